//! An HTTP/1.1 server on a thread of its own, which idle and broken clients cannot wedge.

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::{ServerConfig, pki_types::CertificateDer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::AbortHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{address::Address, reversed};
use crate::{
    error::{Error, Result, failure},
    limits::{out_of_descriptors, out_of_threads},
};

/// For the TLS handshake, and again for a request's headers.
pub(crate) const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// At this many, the oldest connection without a certificate makes room for a new one.
const MAX_CONNECTIONS: usize = 256;
const MAX_BUFFER_BYTES: usize = 64 << 10;

pub(crate) type Reply = Pin<Box<dyn Future<Output = Response<Full<Bytes>>> + Send>>;
pub(crate) type Routes = Arc<dyn Fn(Request<Incoming>, Arc<Peer>) -> Reply + Send + Sync>;
/// Asked for each connection.
pub(crate) type TlsSource = Arc<dyn Fn() -> Arc<ServerConfig> + Send + Sync>;

pub(crate) struct Peer {
    pub(crate) address: SocketAddr,
    /// The client's leaf certificate, once its chain has been verified.
    pub(crate) certificate: OnceLock<CertificateDer<'static>>,
    /// The connection is over, so every answer on it has been sent.
    pub(crate) closed: AtomicBool,
}

pub(crate) struct Listener {
    pub(super) socket: std::net::TcpListener,
    pub(crate) address: SocketAddr,
    /// A sender to dial, whose connections are then served like any other.
    pub(crate) dials: Option<Address>,
}

/// A running listener. Dropping it closes the port and every connection not handed on.
#[derive(Debug)]
pub(crate) struct Background {
    pub(crate) address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Listener {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self> {
        let fail = |cause| cannot_listen(address, cause);
        let socket = std::net::TcpListener::bind(address).map_err(fail)?;
        socket.set_nonblocking(true).map_err(fail)?;
        Ok(Self { address: socket.local_addr().map_err(fail)?, socket, dials: None })
    }

    pub(crate) fn spawn(self, tls: Option<TlsSource>, routes: Routes) -> Result<Background> {
        let Self { socket, address, dials } = self;
        let fail = |cause| cannot_listen(address, cause);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(fail)?;
        let socket = {
            let _inside = runtime.enter();
            TcpListener::from_std(socket).map_err(fail)?
        };
        let (stop, stopped) = oneshot::channel();
        let (greeted, dialled) = mpsc::channel(1);
        let accepting = accept(socket, dialled, tls, routes);
        let run = move || {
            dials.map(|sender| runtime.spawn(reversed::keep_dialling(sender, greeted)));
            runtime.spawn(accepting);
            runtime.block_on(stopped).ok();
        };
        let thread = thread::Builder::new()
            .name("listener".into())
            .spawn(run)
            .map_err(|cause| out_of_threads(&cause))?;
        Ok(Background { address, running: Some((stop, thread)) })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

pub(crate) fn ready(response: Response<Full<Bytes>>) -> Reply {
    Box::pin(std::future::ready(response))
}

pub(crate) fn text(status: StatusCode, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    typed(status, "text/plain; charset=utf-8", body)
}

pub(crate) fn typed(
    status: StatusCode,
    kind: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn cannot_listen(address: SocketAddr, cause: std::io::Error) -> Error {
    out_of_descriptors(&cause).unwrap_or_else(|| {
        failure!(Refused, "cannot listen on {address}: {cause}; choose another address or port")
    })
}

async fn accept(
    socket: TcpListener,
    mut dialled: mpsc::Receiver<(TcpStream, SocketAddr)>,
    tls: Option<TlsSource>,
    routes: Routes,
) {
    let mut has_warned = false;
    let mut open: VecDeque<(AbortHandle, Arc<Peer>)> = VecDeque::new();
    loop {
        let next = tokio::select! {
            accepted = socket.accept() => accepted,
            Some(connection) = dialled.recv() => Ok(connection),
        };
        let (stream, address) = match next {
            Ok(accepted) => accepted,
            Err(cause) => {
                if let Some(error) = out_of_descriptors(&cause)
                    && !std::mem::replace(&mut has_warned, true)
                {
                    tracing::warn!("{error}");
                }
                // Spinning would not bring any descriptor back.
                sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let stranger = open.iter().position(|(_, peer)| peer.certificate.get().is_none());
            let Some((task, _)) = stranger.and_then(|oldest| open.remove(oldest)) else {
                continue;
            };
            task.abort();
        }
        let peer = Arc::new(Peer {
            address,
            certificate: OnceLock::new(),
            closed: AtomicBool::new(false),
        });
        let task = tokio::spawn(greet(stream, tls.clone(), Arc::clone(&peer), Arc::clone(&routes)));
        open.push_back((task.abort_handle(), peer));
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsSource>, peer: Arc<Peer>, routes: Routes) {
    stream.set_nodelay(true).ok();
    let Some(tls) = tls else {
        return serve(stream, peer, routes).await;
    };
    match timeout(GREETING_TIMEOUT, TlsAcceptor::from(tls()).accept(stream).into_fallible()).await {
        Ok(Ok(stream)) => {
            if let Some([leaf, ..]) = stream.get_ref().1.peer_certificates() {
                peer.certificate.set(leaf.clone()).ok();
            }
            serve(stream, peer, routes).await;
        }
        Ok(Err((cause, mut stream))) => {
            match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::AlertReceived(alert)) => tracing::warn!(
                    "the client at {} refused our certificate ({alert:?}); it needs this server's \
                     ticket or CA",
                    peer.address
                ),
                _ => tracing::debug!("no TLS handshake with {}: {cause}", peer.address),
            }
            // Closing on unread data sends a reset, which could overtake the alert that says why.
            let mut nowhere = tokio::io::sink();
            timeout(Duration::from_secs(1), tokio::io::copy(&mut stream, &mut nowhere)).await.ok();
        }
        Err(_) => tracing::debug!("{} connected and said nothing", peer.address),
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: Arc<Peer>,
    routes: Routes,
) {
    let service = service_fn(|request| {
        let reply = routes(request, Arc::clone(&peer));
        async { Ok::<_, Infallible>(reply.await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(GREETING_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    if let Err(cause) = connection.await {
        tracing::debug!("the connection from {} ended: {cause}", peer.address);
    }
    peer.closed.store(true, Relaxed);
}
