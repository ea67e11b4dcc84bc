//! Both ends in one process.

use std::{net::Ipv4Addr, path::Path};

use super::server::Server;
use crate::{
    dry_run::DryRun,
    error::{Error, Result},
    monitor::Monitor,
    net::dial::Destination,
    options::{ReceiveOptions, SendOptions},
    summary::Summary,
    transfer::send::{dry_run_send, send},
};

/// Clones `source` to `target` on this machine, through the same engine and TLS on loopback.
///
/// The sender's monitor shows and cancels the whole clone; the receiver's is not used.
pub fn copy(
    source: impl AsRef<Path>,
    target: impl AsRef<Path>,
    sending: &SendOptions,
    receiving: &ReceiveOptions,
) -> Result<Summary> {
    with_server(target.as_ref(), receiving, |server| send(source, server, sending))
}

/// Says what [`copy`] would write and delete, and changes nothing.
pub fn dry_run_copy(
    source: &Path,
    target: &Path,
    sending: &SendOptions,
    receiving: &ReceiveOptions,
) -> Result<DryRun> {
    with_server(target, receiving, |server| dry_run_send(source, server, sending))
}

fn with_server<T>(
    target: &Path,
    receiving: &ReceiveOptions,
    send: impl FnOnce(&Destination) -> Result<T>,
) -> Result<T> {
    let mut receiving = receiving.clone();
    receiving.shared.monitor = Monitor::default();
    let (server, ticket) = Server::local(target, (Ipv4Addr::LOCALHOST, 0).into(), &receiving)?;
    let outcome = send(&Destination::from_ticket(&ticket, None));
    receiving.shared.monitor.cancel();
    outcome.map_err(|error| match server.service.exhausted_limit() {
        Some(limit) if error.is_transient() => limit,
        _ => Error::without_speaker(error),
    })
}
