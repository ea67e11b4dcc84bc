//! The server's own HTTP routes: the health check, and the upgrade to our protocol.

use std::{
    sync::{Arc, mpsc},
    thread,
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{CONNECTION, HeaderValue, UPGRADE},
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, sync::Semaphore};
use tokio_rustls::server::TlsStream;

use super::body;
use crate::{
    limits::out_of_threads,
    net::{
        certificate,
        link::{Link, LinkGroup},
        listener::{Peer, Reply, ready, text},
    },
    text::printable,
    transfer::receive::Receiver,
    wire::{CLONE_ROUTE, PROTOCOL, REVISION_HEADER, Revision},
};

/// Upgraded connections that have not become streams. Each has a thread.
const MAX_GREETINGS: usize = 160;

/// Answers every other request. It must ask [`Routes::refusal`] before it touches the target.
pub(crate) type OtherRoutes = fn(&Routes, Request<Incoming>, Arc<Peer>) -> Reply;

pub(crate) struct Routes {
    pub(crate) receiver: Arc<Receiver>,
    client_name: String,
    greetings: Arc<Semaphore>,
    others: OtherRoutes,
}

impl Routes {
    pub(super) fn new(receiver: &Arc<Receiver>, client_name: &str, others: OtherRoutes) -> Self {
        let greetings = Arc::new(Semaphore::new(MAX_GREETINGS));
        Self {
            receiver: Arc::clone(receiver),
            client_name: client_name.to_owned(),
            greetings,
            others,
        }
    }

    pub(super) fn answer(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Reply {
        match request.uri().path() {
            "/healthz" => {
                body::discard(request.into_body());
                ready(text(StatusCode::OK, "OK"))
            }
            CLONE_ROUTE => ready(self.refusal(&peer).unwrap_or_else(|| self.upgrade(request))),
            _ => (self.others)(self, request, peer),
        }
    }

    /// The answer to a client that may not write to the target.
    pub(crate) fn refusal(&self, peer: &Peer) -> Option<Response<Full<Bytes>>> {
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
            let reason = format!("this server speaks {PROTOCOL}");
            return naming_protocol(text(StatusCode::UPGRADE_REQUIRED, reason));
        }
        let Ok(permit) = Arc::clone(&self.greetings).try_acquire_owned() else {
            return text(StatusCode::SERVICE_UNAVAILABLE, "too many connections are open");
        };
        // The thread starts first, so that the client can be told if it does not.
        let (hand_over, handed) = mpsc::channel();
        let receiver = Arc::clone(&self.receiver);
        let greet = move || {
            handed.recv().map(|link| receiver.greet(link)).ok();
            drop(permit);
        };
        if let Err(cause) = thread::Builder::new().name("control".into()).spawn(greet) {
            let error = out_of_threads(&cause);
            tracing::warn!("refused a connection: {error}");
            return text(StatusCode::SERVICE_UNAVAILABLE, error.to_string());
        }
        let group = self.receiver.new_link_group();
        tokio::spawn(async move {
            upgraded(request, &group).await.map(|link| hand_over.send(link).ok())
        });
        let mut response = Response::default();
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        naming_protocol(response)
    }
}

fn naming_protocol(mut response: Response<Full<Bytes>>) -> Response<Full<Bytes>> {
    let headers = response.headers_mut();
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
    headers.insert(REVISION_HEADER, Revision::OURS.as_header());
    response
}

/// None if the connection is lost. It then closes, and the sender tries again.
async fn upgraded(request: Request<Incoming>, group: &Arc<LinkGroup>) -> Option<Link> {
    let revision = Revision::of(request.headers());
    let upgraded = hyper::upgrade::on(request).await.ok()?;
    let parts = upgraded.downcast::<TokioIo<TlsStream<TcpStream>>>().ok()?;
    let (socket, tls) = parts.io.into_inner().into_inner();
    Link::new(socket, tls.into(), parts.read_buf, revision, group).ok()
}
