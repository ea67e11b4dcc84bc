//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::{
    Request, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use pvclone_api::everywhere;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    context::Context,
    error::{Error, other},
};

/// At this many, all are closed, so that idle clients cannot keep a probe out.
const MAX_CONNECTIONS: usize = 256;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// Returns only if it cannot listen.
pub(crate) async fn serve(context: &Arc<Context>) -> Error {
    let address = context.settings.listen.unwrap_or_else(|| everywhere(8080));
    let listener = match TcpListener::bind(address).await {
        Ok(listener) => listener,
        Err(cause) => return other(format!("cannot listen on {address}: {cause}; set --listen")),
    };
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.shutdown().await;
        }
        connections.spawn(timeout(CONNECTION_TIME, answer(socket, Arc::clone(context))));
    }
}

async fn answer(socket: TcpStream, context: Arc<Context>) {
    let service = service_fn(|request: Request<_>| {
        let page = page(&context, request.uri().path());
        let status = if page.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
        let mut response = Response::new(page.unwrap_or_default());
        *response.status_mut() = status;
        let kind = HeaderValue::from_static(prometheus::TEXT_FORMAT);
        response.headers_mut().insert(CONTENT_TYPE, kind);
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).serve_connection(TokioIo::new(socket), service).await.ok();
}

fn page(context: &Context, path: &str) -> Option<String> {
    match path {
        "/healthz" => Some("ok\n".to_owned()),
        "/readyz" => (context.metrics.connected.get() == 1).then(|| "ok\n".to_owned()),
        "/metrics" => context.metrics.page(&context.clones.state(), context.queue.lock().waiting()),
        _ => None,
    }
}
