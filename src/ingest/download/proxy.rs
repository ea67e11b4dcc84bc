//! Which proxy, if any, a request goes through.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

use super::location::{Location, parse_url};
use super::{Error, Secret, Settings};

const MAX_NO_PROXY_BYTES: usize = 64 * 1024;

pub(super) struct Proxies {
    /// A bad setting is an error only for a request that would use it.
    http: Option<Result<Proxy, Error>>,
    https: Option<Result<Proxy, Error>>,
    no_proxy: String,
}

pub(super) struct Proxy {
    pub(super) location: Location,
    /// With its user and password.
    url: Url,
}

impl Proxies {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        if settings.no_proxy.len() > MAX_NO_PROXY_BYTES {
            let remedy = "list domains and networks in place of single hosts";
            return Err(Error::setting("no_proxy", "longer than 64 KiB", remedy));
        }
        let parse = |name, url: &Option<Secret>| Some(Proxy::parse(name, url.as_ref()?.expose()));
        Ok(Self {
            http: parse("http_proxy", &settings.http_proxy),
            https: parse("https_proxy", &settings.https_proxy),
            no_proxy: settings.no_proxy.to_ascii_lowercase(),
        })
    }

    /// The same choice as [`Self::route`], in the form that `reqwest` takes.
    pub(super) fn url_for(&self, target: &Url) -> Option<Url> {
        let (target, _) = Location::new("", target.clone()).ok()?;
        Some(self.route(&target).ok()??.url.clone())
    }

    pub(super) fn route(&self, target: &Location) -> Result<Option<&Proxy>, Error> {
        let mut entries = self.no_proxy.split([',', ' ']).map(str::trim);
        if entries.any(|entry| exempts(entry, target)) {
            return Ok(None);
        }
        let proxy = if target.is_tls() { &self.https } else { &self.http };
        proxy.as_ref().map(|proxy| proxy.as_ref().map_err(Error::clone)).transpose()
    }
}

impl Proxy {
    fn parse(subject: &str, text: &str) -> Result<Self, Error> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = parse_url(subject, &format!("{scheme}{}", text.trim()))?;
        // An unescaped `/`, `?` or `#` in a password ends the authority early, and the user name
        // would be looked up and logged as a host.
        if url[url::Position::BeforePath..].contains('@') {
            let remedy = "percent-encode the user and password";
            return Err(Error::setting(subject, "an @ follows the host", remedy));
        }
        let (location, _) = Location::new(subject, url.clone())?;
        Ok(Self { location, url })
    }
}

/// Whether one lower-case entry of `no_proxy` covers `target`, in the syntax of Go programs, for
/// which a cluster's list is written.
fn exempts(entry: &str, target: &Location) -> bool {
    if entry == "*" {
        return true;
    }
    let (pattern, port) = match entry.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (entry, None),
    };
    if port.is_some_and(|port| port.parse() != Ok(target.port())) {
        return false;
    }
    let address = match target.host() {
        Host::Domain(name) => return covers_name(pattern, name),
        Host::Ipv4(address) => IpAddr::from(address),
        Host::Ipv6(address) => IpAddr::from(address),
    };
    let pattern = pattern.trim_matches(['[', ']']);
    pattern.parse() == Ok(address) || pattern.parse().is_ok_and(|net: IpNet| net.contains(&address))
}

fn covers_name(pattern: &str, name: &str) -> bool {
    let pattern = pattern.trim_start_matches('*').trim_end_matches('.');
    let Some(rest) = name.trim_end_matches('.').strip_suffix(pattern) else {
        return false;
    };
    !pattern.is_empty() && (pattern.starts_with('.') || rest.is_empty() || rest.ends_with('.'))
}
