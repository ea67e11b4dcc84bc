//! Sends one request through `reqwest`, behind the address guard, and says why that failed.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::HeaderMap;
use hyper::{Method, StatusCode, Uri};
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::net::lookup_host;
use tokio::time::timeout;
use url::Host;

use super::error::{find, root_cause};
use super::guard::Guard;
use super::location::Location;
use super::proxy::Proxies;
use super::{Error, Failure, Limits, Settings, tls};

const USER_AGENT: &str = concat!("pvclone/", env!("CARGO_PKG_VERSION"));
const MAX_RESPONSE_HEADERS: usize = 256;
/// Behind a proxy, outside names often do not resolve at all, so that look-up gets little time.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// A NAT gateway may forget a connection that is idle for long, which only a stall would show.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// `hyper-util` does not export this type by its name.
type TunnelError = <Tunnel<HttpConnector> as tower::Service<Uri>>::Error;

pub(super) type Response = hyper::Response<reqwest::Body>;

pub(super) struct Transport {
    client: reqwest::Client,
    guard: Guard,
    proxies: Arc<Proxies>,
    pub(super) limits: Limits,
}

impl Transport {
    pub(super) fn new(settings: &Settings, guard: Guard) -> Result<Arc<Self>, Error> {
        let proxies = Arc::new(Proxies::new(settings)?);
        let routes = Arc::clone(&proxies);
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::config(settings)?)
            .dns_resolver(guard)
            .proxy(reqwest::Proxy::custom(move |url| routes.url_for(url)))
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(USER_AGENT)
            .connect_timeout(settings.limits.connect_timeout)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_only()
            .http1_title_case_headers()
            .http1_max_headers(MAX_RESPONSE_HEADERS)
            .build()
            .map_err(|error| Error::setting("HTTP", root_cause(&error), "report this as a bug"))?;
        Ok(Arc::new(Self { client, guard, proxies, limits: settings.limits }))
    }

    /// Sends a GET, or a POST of `form`. Redirects are not followed.
    pub(super) async fn send(
        &self,
        target: &Location,
        headers: HeaderMap,
        form: Option<Bytes>,
    ) -> Result<Response, Failure> {
        let proxy = self.check_route(target).await?;
        let method = if form.is_some() { Method::POST } else { Method::GET };
        let mut request = reqwest::Request::new(method, target.url().clone());
        *request.headers_mut() = headers;
        *request.body_mut() = form.map(Into::into);
        let patience = self.limits.connect_timeout + self.limits.stall_timeout;
        let response = match timeout(patience, self.client.execute(request)).await {
            Ok(outcome) => outcome.map_err(|error| explain(&error, target, proxy))?,
            Err(_) => return Err(network(target, "no response came in time".into())),
        };
        match proxy {
            Some(proxy) if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(Failure::ProxyLogin { proxy: proxy.origin().to_owned() })
            }
            _ => Ok(response.into()),
        }
    }

    /// Gives the proxy, if there is one. The guard sees names when they are looked up, so this
    /// shows it what is never looked up here: addresses, and the target behind a proxy.
    async fn check_route(&self, target: &Location) -> Result<Option<&Location>, Failure> {
        self.guard.check(&target.host(), &[])?;
        let Some(proxy) = self.proxies.route(target).map_err(Error::into_failure)? else {
            return Ok(None);
        };
        self.guard.check(&proxy.location.host(), &[])?;
        // The proxy does its own look-up, which we cannot see. Ours is the best guess at it.
        if let (Some(_), Host::Domain(name)) = (self.guard.refuses, target.host())
            && let Ok(Ok(addresses)) = timeout(PROXIED_LOOKUP_TIMEOUT, look_up(name)).await
        {
            self.guard.check(&target.host(), &addresses)?;
        }
        Ok(Some(&proxy.location))
    }
}

/// Connections go to the very addresses that the guard saw: a second look-up could answer otherwise.
impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = *self;
        Box::pin(async move {
            let addresses = look_up(name.as_str()).await?;
            guard.check(&Host::Domain(name.as_str()), &addresses)?;
            let sockets = addresses.into_iter().map(|address| SocketAddr::new(address, 0));
            Ok(Box::new(sockets) as Addrs)
        })
    }
}

async fn look_up(name: &str) -> std::io::Result<Vec<IpAddr>> {
    Ok(lookup_host((name, 0)).await?.map(|socket| socket.ip()).collect())
}

fn explain(error: &reqwest::Error, target: &Location, proxy: Option<&Location>) -> Failure {
    if let Some(refusal) = find::<Failure>(error) {
        return refusal.clone();
    }
    let first_hop = proxy.unwrap_or(target);
    let peer = match find::<TunnelError>(error) {
        Some(TunnelError::ProxyAuthRequired) => {
            return Failure::ProxyLogin { proxy: first_hop.origin().to_owned() };
        }
        Some(TunnelError::TunnelUnsuccessful) => {
            return Failure::ProxyTunnel { proxy: first_hop.origin().to_owned() };
        }
        None if target.is_tls() => target,
        _ => first_hop,
    };
    match find::<rustls::Error>(error) {
        Some(rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType))
            if error.is_connect() =>
        {
            Failure::NotTls { peer: peer.origin().to_owned() }
        }
        Some(cause) if error.is_connect() => tls_failure(peer, cause),
        // In TLS 1.3, a server refuses a client only after the client's handshake is over.
        Some(alert @ rustls::Error::AlertReceived(_)) => tls_failure(peer, alert),
        _ if find::<hyper::Error>(error).is_some_and(hyper::Error::is_parse) => {
            Failure::Protocol("sent a response head that is not HTTP/1 or is too large")
        }
        _ if error.is_builder() => unsendable(),
        _ if error.is_timeout() => network(peer, "no answer came in time".into()),
        _ => network(peer, root_cause(error)),
    }
}

fn network(peer: &Location, cause: String) -> Failure {
    Failure::Network { peer: peer.origin().to_owned(), cause }
}

fn tls_failure(peer: &Location, error: &rustls::Error) -> Failure {
    // The text can list the names in the server's certificate.
    const MAX_CHARS: usize = 300;
    let text = error.to_string();
    let printable = text.chars().filter(|char| !char.is_control());
    Failure::Tls { peer: peer.origin().to_owned(), cause: printable.take(MAX_CHARS).collect() }
}

pub(super) fn unsendable() -> Failure {
    Failure::Setting {
        cause: "the URL, or one that it redirects to, has a character that HTTP forbids".into(),
        remedy: "percent-encode it",
    }
}
