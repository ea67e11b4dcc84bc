//! Where a server is reached.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use nix::net::if_::InterfaceFlags;
use rustls::pki_types::ServerName;

use crate::error::{Error, Result, bail, failure};

pub(crate) const DEFAULT_PORT: u16 = 8443;

/// A host and a port. Parses from `HOST[:PORT]` or `https://HOST[:PORT][/PATH]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub(crate) host: ServerName<'static>,
    pub(crate) port: Option<u16>,
}

impl Address {
    /// The address by which others can most likely reach a socket bound to `local`.
    pub(crate) fn reaching(local: SocketAddr) -> Self {
        let ip = Some(local.ip()).filter(|ip| !ip.is_unspecified());
        let ip = ip.or_else(|| first_interface(local.is_ipv4())).unwrap_or([127, 0, 0, 1].into());
        Self { host: ip.into(), port: Some(local.port()) }
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.unwrap_or(DEFAULT_PORT)
    }

    /// `HOST:PORT`.
    pub(crate) fn authority(&self) -> String {
        match self.host.to_str() {
            host if host.contains(':') => format!("[{host}]:{}", self.port()),
            host => format!("{host}:{}", self.port()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "https://{}", self.authority())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rest = match text.split_once("://") {
            Some(("https", rest)) => rest,
            Some(_) => bail!(Usage, "pvclone speaks only TLS; start the address with https://"),
            None => text,
        };
        let authority = rest.split('/').next().unwrap_or_default();
        parse_authority(authority).ok_or_else(|| {
            failure!(Usage, "an address looks like HOST, HOST:PORT or https://HOST:PORT")
        })
    }
}

fn parse_authority(text: &str) -> Option<Address> {
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    if let Ok(ip) = bare.parse::<Ipv6Addr>() {
        return Some(Address { host: ip.into(), port: None });
    }
    if let Ok(socket) = text.parse::<SocketAddr>() {
        return (socket.port() != 0)
            .then(|| Address { host: socket.ip().into(), port: Some(socket.port()) });
    }
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, Some(port.parse().ok().filter(|&port| port != 0)?)),
        None => (text, None),
    };
    Some(Address { host: host.to_owned().try_into().ok()?, port })
}

fn first_interface(only_ipv4: bool) -> Option<IpAddr> {
    let usable = nix::ifaddrs::getifaddrs().ok()?.filter(|interface| {
        interface.flags.contains(InterfaceFlags::IFF_RUNNING)
            && !interface.flags.contains(InterfaceFlags::IFF_LOOPBACK)
    });
    usable.filter_map(|interface| interface.address).find_map(|address| {
        let ipv6 = address.as_sockaddr_in6().map(|socket| socket.ip());
        let ipv6 = ipv6.filter(|ip| !only_ipv4 && !ip.is_unicast_link_local());
        address.as_sockaddr_in().map(|socket| socket.ip().into()).or(ipv6.map(IpAddr::from))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn addresses_parse_as_people_write_them() {
        for (text, full) in [
            ("node-1", "https://node-1:8443"),
            ("10.0.0.7:9", "https://10.0.0.7:9"),
            ("::1", "https://[::1]:8443"),
            ("https://[::1]:9/", "https://[::1]:9"),
            ("https://up.ns.svc:8443/v1beta1/upload", "https://up.ns.svc:8443"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), full);
        }
        for wrong in ["", "http://a", "a:0", "a:99999", "a b", "user@a", "a\r\nb"] {
            assert!(wrong.parse::<Address>().is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn an_accepted_address_is_safe_in_a_header() {
        for bytes in mutations(b"https://up.ns.svc:8443/v1") {
            if let Ok(address) = String::from_utf8_lossy(&bytes).parse::<Address>() {
                assert!(address.authority().bytes().all(|byte| byte.is_ascii_graphic()));
            }
        }
    }
}
