//! The server's HTTP routes: the health check, the upgrade to our protocol, and uploads.

use std::{sync::Arc, thread};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONNECTION, HeaderValue, UPGRADE},
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_rustls::server::TlsStream;

use super::{
    body,
    upload::{Route, Uploads},
};
use crate::{
    net::{
        certificate,
        link::Link,
        listener::{Peer, Reply, ready, text},
    },
    text::printable,
    transfer::receive::Receiver,
    wire::{CLONE_ROUTE, PROTOCOL},
};

/// Upgraded connections that have not become streams. Each has a thread.
const MAX_GREETINGS: usize = 160;

pub(super) struct Routes {
    receiver: Arc<Receiver>,
    uploads: Arc<Uploads>,
    client_name: String,
    greetings: Arc<Semaphore>,
}

impl Routes {
    pub(super) fn new(receiver: &Arc<Receiver>, uploads: &Arc<Uploads>, client_name: &str) -> Self {
        let receiver = Arc::clone(receiver);
        let uploads = Arc::clone(uploads);
        let greetings = Arc::new(Semaphore::new(MAX_GREETINGS));
        Self { receiver, uploads, client_name: client_name.to_owned(), greetings }
    }

    /// The order of the checks is CDI's, and `virtctl` relies on the answers to HEAD.
    pub(super) fn answer(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Reply {
        let path = request.uri().path();
        let method = request.method();
        let response = match (path, Route::at(path)) {
            ("/healthz", _) => text(StatusCode::OK, "OK"),
            (CLONE_ROUTE, _) => {
                return ready(self.refusal(&peer).unwrap_or_else(|| self.upgrade(request)));
            }
            (_, Some(route)) if route.is_async && method == Method::HEAD => {
                text(StatusCode::OK, "")
            }
            (_, Some(route)) if method == Method::POST => match self.refusal(&peer) {
                Some(refusal) => refusal,
                None => return self.uploads.take(route, request, peer),
            },
            _ => text(
                StatusCode::NOT_FOUND,
                "no such route; uploads are POSTed to /v1beta1/upload\n",
            ),
        };
        body::discard(request.into_body());
        ready(response)
    }

    fn refusal(&self, peer: &Peer) -> Option<Response<Full<Bytes>>> {
        let reason = match peer.certificate.get() {
            Some(leaf) if certificate::has_name(leaf, &self.client_name) => return None,
            Some(leaf) => format!(
                "the client certificate is named {}, and this server expects \"{}\"; use the \
                 certificate issued for this clone",
                certificate::describe(leaf),
                printable(&self.client_name)
            ),
            None => "no client certificate was shown; use the server's ticket".to_owned(),
        };
        tracing::warn!("refused the client at {}: {reason}", peer.address);
        Some(text(StatusCode::UNAUTHORIZED, reason))
    }

    fn upgrade(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let offered =
            request.headers().get_all(UPGRADE).iter().filter_map(|value| value.to_str().ok());
        if !offered.flat_map(|value| value.split(',')).any(|protocol| protocol.trim() == PROTOCOL) {
            return naming_protocol(text(
                StatusCode::UPGRADE_REQUIRED,
                format!("this server speaks {PROTOCOL}"),
            ));
        }
        let Ok(permit) = Arc::clone(&self.greetings).try_acquire_owned() else {
            return text(StatusCode::SERVICE_UNAVAILABLE, "too many connections are open");
        };
        tokio::spawn(hand_over(request, Arc::clone(&self.receiver), permit));
        let mut response = Response::default();
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        naming_protocol(response)
    }
}

fn naming_protocol(mut response: Response<Full<Bytes>>) -> Response<Full<Bytes>> {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
    response.headers_mut().insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
    response
}

/// Moves a connection to a thread of its own. If that fails it closes, and the sender tries again.
async fn hand_over(
    request: Request<Incoming>,
    receiver: Arc<Receiver>,
    permit: OwnedSemaphorePermit,
) -> Option<()> {
    let upgraded = hyper::upgrade::on(request).await.ok()?;
    let parts = upgraded.downcast::<TokioIo<TlsStream<TcpStream>>>().ok()?;
    let (socket, tls) = parts.io.into_inner().into_inner();
    let link = Link::new(socket, tls.into(), parts.read_buf, &receiver.group()).ok()?;
    let greet = move || {
        receiver.greet(link);
        drop(permit);
    };
    thread::Builder::new().name("control".into()).spawn(greet).ok().map(drop)
}
