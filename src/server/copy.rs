//! Both ends in one process.

use std::{net::Ipv4Addr, path::Path};

use super::Server;
use crate::{
    error::{Error, Result},
    monitor::Monitor,
    net::dial::Destination,
    options::{ReceiveOptions, SendOptions},
    summary::Summary,
    transfer::send::send,
};

/// Clones `source` to `target` on this machine, through the same engine and TLS on loopback.
///
/// The sender's monitor shows and stops the whole clone; the receiver's is not used.
pub fn copy(
    source: impl AsRef<Path>,
    target: impl AsRef<Path>,
    sending: &SendOptions,
    receiving: &ReceiveOptions,
) -> Result<Summary> {
    let mut receiving = receiving.clone();
    let monitor = Monitor::default();
    receiving.shared.monitor = monitor.clone();
    let (server, ticket) =
        Server::private(target.as_ref(), (Ipv4Addr::LOCALHOST, 0).into(), &receiving)?;
    let outcome = send(source, &Destination::from_ticket(&ticket, None), sending);
    monitor.cancel();
    drop(server);
    outcome.map_err(|error| match error.to_string().strip_prefix("the receiver says: ") {
        Some(reason) => Error::new(error.kind(), reason),
        None => error,
    })
}
