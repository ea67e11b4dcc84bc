//! One request on one new connection: look-up, guard, TCP, proxy and TLS, each with a time limit.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::Host;

use super::error::{find, root_cause};
use super::guard::Guard;
use super::location::Location;
use super::proxy::{Proxies, Proxy};
use super::{Error, Failure, Limits, Settings, tls};

pub(super) const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("pvclone/", env!("CARGO_PKG_VERSION")));
/// Bounds a response's head, and a piece of its body.
const READ_BUFFER_BYTES: usize = 256 * 1024;
const MAX_RESPONSE_HEADERS: usize = 256;
const MAX_ADDRESSES_TRIED: usize = 8;
/// Behind a proxy, outside names often do not resolve at all, so that look-up gets little time.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Connector {
    guard: Guard,
    proxies: Proxies,
    tls: TlsConnector,
    limits: Limits,
}

impl Connector {
    pub(super) fn new(settings: &Settings, guard: Guard) -> Result<Self, Error> {
        Ok(Self {
            guard,
            proxies: Proxies::new(settings)?,
            tls: tls::connector(settings)?,
            limits: settings.limits,
        })
    }

    /// Sends a GET. The connection closes when the response is dropped.
    pub(super) async fn get(
        &self,
        target: &Location,
        mut headers: HeaderMap,
    ) -> Result<Response<Incoming>, Failure> {
        self.guard.check(&target.host(), &[])?;
        let path = target.path_and_query();
        let Some(proxy) = self.route(target)? else {
            let stream = self.dial(target).await?;
            return self.send(stream, target, Method::GET, path, headers).await;
        };
        // The proxy does its own look-up, which we cannot see. Ours is the best guess at it.
        if self.guard.refuses.is_some()
            && let Ok(addresses) = resolve(target, PROXIED_LOOKUP_TIMEOUT).await
        {
            self.guard.check(&target.host(), &addresses)?;
        }
        let stream = self.dial(&proxy.location).await?;
        if target.is_tls() {
            let stream = self.tunnel(stream, proxy, target).await?;
            let stream = self.secure(stream, target).await?;
            return self.send(stream, target, Method::GET, path, headers).await;
        }
        if let Some(value) = &proxy.authorization {
            headers.insert(PROXY_AUTHORIZATION, value.clone());
        }
        let peer = &proxy.location;
        let url = target.url().as_str();
        let response = self.send(stream, peer, Method::GET, url, headers).await?;
        if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(refusal(proxy, response.status()));
        }
        Ok(response)
    }

    fn route(&self, target: &Location) -> Result<Option<&Proxy>, Failure> {
        self.proxies.route(target).map_err(Error::into_failure)
    }

    /// Connects to the very addresses that the guard saw: a second look-up could answer otherwise.
    async fn dial(&self, peer: &Location) -> Result<Box<dyn Stream>, Failure> {
        self.guard.check(&peer.host(), &[])?;
        let limit = self.limits.connect_timeout;
        let addresses = resolve(peer, limit).await?;
        self.guard.check(&peer.host(), &addresses)?;
        let mut failure = network(peer, "the name has no address");
        for address in alternate_families(&addresses).take(MAX_ADDRESSES_TRIED) {
            match within(limit, peer, TcpStream::connect((address, peer.port()))).await {
                Ok(stream) if peer.is_tls() => return self.secure(Box::new(stream), peer).await,
                Ok(stream) => return Ok(Box::new(stream)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn secure(
        &self,
        stream: Box<dyn Stream>,
        peer: &Location,
    ) -> Result<Box<dyn Stream>, Failure> {
        let name = match peer.host() {
            Host::Ipv4(address) => ServerName::from(address),
            Host::Ipv6(address) => ServerName::from(address),
            Host::Domain(name) => {
                ServerName::try_from(name.to_owned()).map_err(|error| tls_failure(peer, &error))?
            }
        };
        match timeout(self.limits.stall_timeout, self.tls.connect(name, stream)).await {
            Ok(Ok(stream)) => Ok(Box::new(stream)),
            Ok(Err(error)) => Err(match find::<rustls::Error>(&error) {
                Some(error) => tls_failure(peer, error),
                None => network(peer, root_cause(&error)),
            }),
            Err(_) => Err(network(peer, "the TLS handshake timed out")),
        }
    }

    async fn tunnel(
        &self,
        stream: Box<dyn Stream>,
        proxy: &Proxy,
        target: &Location,
    ) -> Result<Box<dyn Stream>, Failure> {
        let peer = &proxy.location;
        let authority = format!("{}:{}", target.host(), target.port());
        let mut headers = HeaderMap::new();
        headers.insert(HOST, host_header(&authority)?);
        headers.insert(USER_AGENT, AGENT);
        if let Some(value) = &proxy.authorization {
            headers.insert(PROXY_AUTHORIZATION, value.clone());
        }
        let response = self.send(stream, peer, Method::CONNECT, &authority, headers).await?;
        if !response.status().is_success() {
            return Err(refusal(proxy, response.status()));
        }
        let upgrade = hyper::upgrade::on(response);
        let tunnel = within(self.limits.stall_timeout, peer, upgrade).await?;
        Ok(Box::new(TokioIo::new(tunnel)))
    }

    async fn send(
        &self,
        stream: Box<dyn Stream>,
        peer: &Location,
        method: Method,
        target: &str,
        headers: HeaderMap,
    ) -> Result<Response<Incoming>, Failure> {
        let mut request = Request::new(Empty::<Bytes>::new());
        *request.method_mut() = method;
        *request.uri_mut() = target.parse().map_err(|_| unsendable())?;
        *request.headers_mut() = headers;
        let exchange = async {
            let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
                .title_case_headers(true)
                .max_buf_size(READ_BUFFER_BYTES)
                .max_headers(MAX_RESPONSE_HEADERS)
                .handshake(TokioIo::new(stream))
                .await?;
            // The task's errors reach us through the response or its body.
            tokio::spawn(connection.with_upgrades());
            sender.send_request(request).await
        };
        match timeout(self.limits.stall_timeout, exchange).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) if error.is_parse() => {
                Err(Failure::Protocol("sent a response head that is not HTTP/1 or is too large"))
            }
            // In TLS 1.3, a server refuses a client only after the client's handshake is over.
            Ok(Err(error)) => Err(match find(&error) {
                Some(alert @ rustls::Error::AlertReceived(_)) => tls_failure(peer, alert),
                _ => network(peer, root_cause(&error)),
            }),
            Err(_) => Err(network(peer, "no response came in time")),
        }
    }
}

pub(super) fn host_header(authority: &str) -> Result<HeaderValue, Failure> {
    HeaderValue::from_str(authority).map_err(|_| unsendable())
}

/// IPv4 and IPv6 in turn, the resolver's first choice first, so that a family with no route does
/// not use up every try.
pub(super) fn alternate_families(addresses: &[IpAddr]) -> impl Iterator<Item = IpAddr> {
    let first_is_v4 = addresses.first().is_some_and(IpAddr::is_ipv4);
    let (first, second): (Vec<IpAddr>, Vec<IpAddr>) =
        addresses.iter().partition(|address| address.is_ipv4() == first_is_v4);
    (0..addresses.len())
        .flat_map(move |index| [first.get(index).copied(), second.get(index).copied()])
        .flatten()
}

async fn resolve(peer: &Location, limit: Duration) -> Result<Vec<IpAddr>, Failure> {
    Ok(match peer.host() {
        Host::Ipv4(address) => vec![address.into()],
        Host::Ipv6(address) => vec![address.into()],
        Host::Domain(name) => within(limit, peer, lookup_host((name, peer.port())))
            .await?
            .map(|address| address.ip())
            .collect(),
    })
}

async fn within<T, E: std::error::Error + 'static>(
    limit: Duration,
    peer: &Location,
    step: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    match timeout(limit, step).await {
        Ok(outcome) => outcome.map_err(|error| network(peer, root_cause(&error))),
        Err(_) => Err(network(peer, format!("no answer within {limit:?}"))),
    }
}

fn network(peer: &Location, cause: impl Into<String>) -> Failure {
    Failure::Network { peer: peer.origin().to_owned(), cause: cause.into() }
}

fn tls_failure(peer: &Location, error: &dyn std::error::Error) -> Failure {
    // The text can list the names in the server's certificate.
    const MAX_CHARS: usize = 300;
    let text = error.to_string();
    let printable = text.chars().filter(|char| !char.is_control());
    Failure::Tls { peer: peer.origin().to_owned(), cause: printable.take(MAX_CHARS).collect() }
}

fn refusal(proxy: &Proxy, status: StatusCode) -> Failure {
    let proxy = proxy.location.origin().to_owned();
    Failure::Proxy { proxy, status }
}

fn unsendable() -> Failure {
    Failure::Setting {
        cause: "the URL, or one that it redirects to, has a character that HTTP forbids".into(),
        remedy: "percent-encode it",
    }
}
