//! Keeps downloads away from instance metadata services, which hand a node's cloud credentials to
//! whoever asks. Nothing here does I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::Host;

use super::Failure;

/// Metadata services outside the link-local ranges.
const SERVICES_V4: [Ipv4Addr; 3] = [
    Ipv4Addr::new(100, 100, 100, 200), // Alibaba Cloud
    Ipv4Addr::new(168, 63, 129, 16),   // Azure's WireServer
    Ipv4Addr::new(192, 0, 0, 192),     // Oracle Cloud Classic
];
const SERVICES_V6: [Ipv6Addr; 6] = [
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254), // EC2
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23),  // EKS Pod Identity
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),  // Google Cloud
    Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe), // Oracle Cloud
    Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1), // Akamai
    Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42),   // Scaleway
];
/// Names are refused too, because a proxy may resolve one that we cannot.
const SERVICE_NAMES: [&str; 6] = [
    "metadata",
    "metadata.google.internal",
    "metadata.goog",
    "metadata.tencentyun.com",
    "instance-data",
    "instance-data.ec2.internal",
];

/// Decides which hosts may be contacted.
#[derive(Clone, Copy)]
pub(super) struct Guard {
    /// What to refuse; `None` allows everything. Tests put a loopback address here.
    pub(super) refuses: Option<fn(IpAddr) -> bool>,
}

impl Guard {
    pub(super) fn new(allow_metadata: bool) -> Self {
        Self { refuses: (!allow_metadata).then_some(is_metadata) }
    }

    /// Checks `host` as written, and the addresses that it resolved to. One bad address among
    /// good ones refuses the host.
    pub(super) fn check(self, host: &Host<&str>, resolved: &[IpAddr]) -> Result<(), Failure> {
        let Some(refuses) = self.refuses else {
            return Ok(());
        };
        let as_written = match *host {
            Host::Domain(name) => SERVICE_NAMES
                .iter()
                .any(|service| service.eq_ignore_ascii_case(name.trim_end_matches('.'))),
            Host::Ipv4(address) => refuses(address.into()),
            Host::Ipv6(address) => refuses(address.into()),
        };
        if as_written || resolved.iter().copied().any(refuses) {
            let host = host.to_string();
            return Err(Failure::Metadata { host });
        }
        Ok(())
    }
}

fn is_metadata(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local() || SERVICES_V4.contains(&address),
        IpAddr::V6(address) => {
            address.is_unicast_link_local()
                || SERVICES_V6.contains(&address)
                || embedded_v4(address).is_some_and(|inner| is_metadata(inner.into()))
        }
    }
}

/// The IPv4 address that the kernel or a gateway would turn `address` into.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let (high, low) = match address.segments() {
        // Compatible, mapped and translated.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0, 0, 0, 0, 0xffff, 0, high, low] => (high, low),
        // NAT64.
        [0x64, 0xff9b, .., high, low] => (high, low),
        // 6to4.
        [0x2002, high, low, ..] => (high, low),
        _ => return None,
    };
    Some((u32::from(high) << 16 | u32::from(low)).into())
}
