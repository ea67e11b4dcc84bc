//! Where a pod listens.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

/// Every address of the machine or pod, in both families where it has them.
pub fn everywhere(port: u16) -> SocketAddr {
    let any = Ipv6Addr::UNSPECIFIED;
    if UdpSocket::bind((any, 0)).is_ok() {
        (any, port).into()
    } else {
        (Ipv4Addr::UNSPECIFIED, port).into()
    }
}
