//! Connects to a server and upgrades the connection to our protocol.

use std::{
    error::Error as _,
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::{
    Request, Response, StatusCode,
    body::{Body, Incoming},
    header::{CONNECTION, HOST, UPGRADE},
    http::request::Builder,
};
use hyper_util::rt::TokioIo;
use rustls::{AlertDescription, ClientConfig, pki_types::ServerName};
use tokio::{net::TcpStream, task::JoinSet, time};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    address::Address,
    identity::{Identity, Renewed},
    link::{Link, LinkGroup},
    listener::{GREETING_TIMEOUT, Listener},
    reversed,
    ticket::{SERVER_NAME, Ticket},
    tls,
};
use crate::{
    error::{Error, Result, failure},
    limits::out_of_descriptors,
    text::printable,
    wire::{CLONE_ROUTE, PROTOCOL, REVISION_HEADER, Revision},
};

const MAX_REASON_BYTES: usize = 4096;
const REDIAL_AFTER: Duration = Duration::from_secs(1);

pub(crate) trait RequestBody:
    Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static
{
}

impl<B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static> RequestBody
    for B
{
}

/// A server, and how the sender proves itself to it.
#[derive(Debug, Clone)]
pub struct Destination {
    address: Address,
    identity: Identity,
    /// The name that the server's certificate must have, if not the host's.
    server_name: Option<ServerName<'static>>,
    /// Where the server calls, if it is not dialled.
    listener: Option<Arc<TcpListener>>,
}

impl Destination {
    /// The server at `address`, whose certificate must name that host.
    pub fn new(address: Address, identity: Identity) -> Self {
        Self { address, identity, server_name: None, listener: None }
    }

    /// The server that wrote the ticket, at the address in it unless another is given.
    pub fn from_ticket(ticket: &Ticket, address: Option<Address>) -> Self {
        let mut address = address.unwrap_or_else(|| ticket.address.clone());
        address.port = address.port.or(ticket.address.port);
        Self {
            address,
            identity: ticket.client_identity(),
            server_name: SERVER_NAME.try_into().ok(),
            listener: None,
        }
    }

    /// The same server, which dials this address and is not dialled itself. See
    /// [`ReceiveOptions::sender`](crate::ReceiveOptions::sender). The port is open from now on.
    pub fn listening_on(self, address: SocketAddr) -> Result<Self> {
        let Listener { socket, address, .. } = Listener::bind(address)?;
        tracing::info!("listening on {address} for the receiver");
        Ok(Self { listener: Some(Arc::new(socket)), ..self })
    }
}

pub(crate) struct Dialer {
    pub(crate) address: Address,
    server_name: ServerName<'static>,
    config: Renewed<ClientConfig>,
    listener: Option<Arc<TcpListener>>,
}

impl Dialer {
    pub(crate) fn new(destination: &Destination) -> Result<Self> {
        let Destination { address, identity, server_name, listener } = destination.clone();
        let server_name = server_name.unwrap_or_else(|| address.host.clone());
        let config = Renewed::new(&identity, tls::client_config)?;
        Ok(Self { address, server_name, config, listener })
    }

    pub(crate) fn connect(&self, group: &Arc<LinkGroup>) -> Result<Link> {
        self.run(|| group.check(), async {
            let stream = self.open().await?;
            self.in_time(self.upgrade(stream, group)).await
        })
    }

    /// Sends one ordinary request, and gives the status and the start of the answer.
    /// `check_cancelled` can end the wait.
    pub(crate) fn request<B: RequestBody>(
        &self,
        request: Builder,
        body: B,
        check_cancelled: impl FnMut() -> Result<()>,
    ) -> Result<(StatusCode, String)> {
        self.run(check_cancelled, async {
            let response = self.exchange(self.open().await?, request, body).await?;
            Ok((response.status(), reason_in(response).await))
        })
    }

    fn run<T>(
        &self,
        mut check_cancelled: impl FnMut() -> Result<()>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| self.explain(&cause))?;
        let stopped = async {
            loop {
                time::sleep(Duration::from_millis(50)).await;
                check_cancelled()?;
            }
        };
        let outcome = runtime.block_on(async {
            tokio::select! {
                outcome = work => outcome,
                stopped = stopped => stopped,
            }
        });
        // A name lookup may still be running, and nothing can cancel it.
        runtime.shutdown_background();
        outcome
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| self.unreachable(&format_args!("no answer in {GREETING_TIMEOUT:?}"));
        time::timeout(GREETING_TIMEOUT, work).await.map_err(late)?
    }

    async fn open(&self) -> Result<TlsStream<TcpStream>> {
        let config = self.config.get();
        self.config.check_dates()?;
        let handshake = |socket: TcpStream| {
            socket.set_nodelay(true).ok();
            TlsConnector::from(Arc::clone(&config)).connect(self.server_name.clone(), socket)
        };
        if let Some(listener) = &self.listener {
            let mut last_failure = None;
            let call = reversed::first_trusted(listener, handshake, &mut last_failure);
            let outcome = time::timeout(GREETING_TIMEOUT, call).await;
            return match outcome {
                Ok(stream) => stream.map_err(|cause| self.explain(&cause)),
                Err(_) => Err(nobody_called(last_failure)),
            };
        }
        let place = (self.address.host.to_str().into_owned(), self.address.port());
        let dial =
            async { handshake(first_answer(|| TcpStream::connect(place.clone())).await?).await };
        self.in_time(async { dial.await.map_err(|cause| self.explain(&cause)) }).await
    }

    async fn exchange<B: RequestBody>(
        &self,
        stream: TlsStream<TcpStream>,
        request: Builder,
        body: B,
    ) -> Result<Response<Incoming>> {
        let request = request.header(HOST, self.address.authority()).body(body);
        let request = request
            .map_err(|cause| failure!(Usage, "the server's URL is wrong: {cause}; correct it"))?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
        let (mut requests, connection) = handshake.map_err(|cause| self.explain_http(cause))?;
        let connection = tokio::spawn(connection.with_upgrades());
        match requests.send_request(request).await {
            // An alert that came before the request was written is the connection's error.
            Err(cause) if cause.source().is_none() || cause.is_canceled() => {
                Err(connection.await.ok().and_then(|ended| ended.err()).unwrap_or(cause))
            }
            outcome => outcome,
        }
        .map_err(|cause| self.explain_http(cause))
    }

    async fn upgrade(&self, stream: TlsStream<TcpStream>, group: &Arc<LinkGroup>) -> Result<Link> {
        let request = Request::get(CLONE_ROUTE)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, PROTOCOL)
            .header(REVISION_HEADER, Revision::OURS.as_header());
        let response = self.exchange(stream, request, Empty::new()).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(self.refusal(response.status(), &reason_in(response).await));
        }
        let revision = Revision::of(response.headers());
        let upgraded =
            hyper::upgrade::on(response).await.map_err(|cause| self.explain_http(cause))?;
        let parts = upgraded.downcast::<TokioIo<TlsStream<TcpStream>>>();
        let parts =
            parts.map_err(|_| self.unreachable(&"the upgrade gave an unexpected stream"))?;
        let (socket, tls) = parts.io.into_inner().into_inner();
        Link::new(socket, tls.into(), parts.read_buf, revision, group)
            .map_err(|cause| self.unreachable(&cause))
    }

    pub(crate) fn refusal(&self, status: StatusCode, reason: &str) -> Error {
        let address = &self.address;
        match status.as_u16() {
            401 | 403 => {
                failure!(Identity, "the server at {address} refused our certificate: {reason}")
            }
            426 => {
                failure!(Protocol, "the server at {address} does not speak {PROTOCOL}: {reason}")
            }
            503 if !reason.is_empty() => {
                failure!(Connection, "the server at {address} cannot take the connection: {reason}")
            }
            408 | 429 | 500.. => self.unreachable(&format_args!("it answered {status}: {reason}")),
            _ => failure!(
                Foreign,
                "the server at {address} is not pvclone: it answered {status}; check the address"
            ),
        }
    }

    fn explain_http(&self, cause: hyper::Error) -> Error {
        match cause.source().and_then(|inner| inner.downcast_ref()) {
            Some(inner) => self.explain(inner),
            None => self.unreachable(&cause),
        }
    }

    fn explain(&self, cause: &io::Error) -> Error {
        use rustls::{
            AlertDescription::{CloseNotify, InternalError, UserCanceled},
            Error::{AlertReceived, General, InvalidCertificate},
        };
        let address = &self.address;
        let distrust = |reason: &dyn std::fmt::Display| {
            failure!(
                Identity,
                "cannot trust the server at {address}: {}; check that the ticket or CA is this \
                 server's, and that its certificate is current and names that host",
                printable(&reason.to_string())
            )
        };
        match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(error @ InvalidCertificate(_)) => distrust(error),
            Some(General(reason)) => distrust(reason),
            // A server or a proxy that is shutting down says these, and nothing about us.
            Some(error @ AlertReceived(CloseNotify | UserCanceled | InternalError)) => {
                self.unreachable(error)
            }
            Some(AlertReceived(alert)) if *alert != AlertDescription::ProtocolVersion => failure!(
                Identity,
                "the server at {address} refused our certificate ({alert:?}); use its ticket, or a \
                 current certificate from its CA"
            ),
            Some(error) => failure!(
                Protocol,
                "the server at {address} does not speak TLS 1.3 ({error}); check the address"
            ),
            None => out_of_descriptors(cause).unwrap_or_else(|| self.unreachable(cause)),
        }
    }

    fn unreachable(&self, cause: &dyn std::fmt::Display) -> Error {
        failure!(
            Connection,
            "cannot reach the server at {}: {cause}; check that it is running, and that the \
             address and the network let us through",
            self.address
        )
    }
}

fn nobody_called(last_failure: Option<io::Error>) -> Error {
    match last_failure.filter(|cause| cause.kind() == io::ErrorKind::InvalidData) {
        Some(cause) => failure!(
            Connection,
            "no receiver that can be trusted has called ({}); check that both ends have the same \
             ticket or CA",
            printable(&cause.to_string())
        ),
        None => failure!(
            Connection,
            "no receiver has called; run `pvclone serve` with --from and this machine's address"
        ),
    }
}

async fn reason_in(response: Response<Incoming>) -> String {
    let mut body = response.into_body();
    let mut text = Vec::new();
    while text.len() < MAX_REASON_BYTES
        && let Ok(Some(Ok(frame))) = time::timeout(GREETING_TIMEOUT, body.frame()).await
    {
        text.extend(frame.into_data().unwrap_or_default());
    }
    printable(String::from_utf8_lossy(&text).trim())
}

/// Opens another connection each second, and takes the first that is answered. A connection made
/// before kube-proxy has the rules for a new Service is never answered: conntrack remembers that
/// its address was not translated, and treats each repeated SYN the same way.
async fn first_answer<T: Send + 'static, Call>(mut dial: impl FnMut() -> Call) -> io::Result<T>
where
    Call: Future<Output = io::Result<T>> + Send + 'static,
{
    let mut calls = JoinSet::new();
    loop {
        calls.spawn(dial());
        if let Ok(Some(answer)) = time::timeout(REDIAL_AFTER, calls.join_next()).await {
            return answer?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_that_is_lost_is_overtaken_and_one_that_is_slow_is_kept() {
        for answered in [2, 1] {
            let mut count = 0;
            let dial = || {
                count += 1;
                async move {
                    let pause =
                        if count == answered { REDIAL_AFTER * 3 / 2 } else { REDIAL_AFTER * 60 };
                    time::sleep(pause).await;
                    Ok(count)
                }
            };
            assert_eq!(first_answer(dial).await.unwrap(), answered);
        }
    }
}
