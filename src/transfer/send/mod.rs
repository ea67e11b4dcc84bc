//! The sender: offers a source, streams it, and tries again after transient failures.

mod attempt;
mod compression;
mod pass;
mod pipelining;
mod sender;
mod stream;

use std::{path::Path, time::Instant};

use self::{attempt::Outcome, sender::Sender};
use crate::{
    dry_run::DryRun,
    error::{Result, failure},
    monitor::{Counter, Phase},
    net::dial::Destination,
    options::SendOptions,
    summary::Summary,
    transfer::retry::Retry,
};

/// Clones a device, an image file or a directory to a server. The source is only read.
///
/// Returns once the copy is durable and its digest matches.
pub fn send(
    source: impl AsRef<Path>,
    destination: &Destination,
    options: &SendOptions,
) -> Result<Summary> {
    send_and_tell(source.as_ref(), destination, options, &|| ())
}

/// The same. `connected` is called when the server first proves to speak our protocol.
pub(crate) fn send_and_tell(
    source: &Path,
    destination: &Destination,
    options: &SendOptions,
    connected: &dyn Fn(),
) -> Result<Summary> {
    let start = Instant::now();
    let monitor = &options.shared.monitor;
    let mut sender = Sender::new(source, destination, options, false)?;
    let Outcome::Done(mut summary) = with_retries(&mut sender, connected)? else {
        return Err(failure!(
            Protocol,
            "the receiver made a dry run in place of a clone; upgrade it"
        ));
    };
    summary.seconds = start.elapsed().as_secs_f64();
    summary.wire_bytes = monitor.get(Counter::Wire);
    summary.retries = monitor.get(Counter::Retries);
    monitor.enter(Phase::Done);
    Ok(sender.cut_over.iter().fold(summary, |summary, cut_over| cut_over.complete(summary)))
}

/// Asks a server what [`send`] would write and delete. The server stays up.
pub fn dry_run_send(
    source: &Path,
    destination: &Destination,
    options: &SendOptions,
) -> Result<DryRun> {
    match with_retries(&mut Sender::new(source, destination, options, true)?, &|| ())? {
        Outcome::DryRun(result) => Ok(result),
        Outcome::Done(_) => {
            Err(failure!(Protocol, "the receiver took a dry run for a clone; upgrade it"))
        }
    }
}

fn with_retries(sender: &mut Sender<'_>, connected: &dyn Fn()) -> Result<Outcome> {
    let monitor = &sender.options.shared.monitor;
    let mut retry = Retry::new(sender.options.retry_for);
    loop {
        let began = Instant::now();
        let error = match attempt::run(sender, connected) {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error,
        };
        retry.wait_after(error, sender.jobs_taken(), began.elapsed(), monitor)?;
    }
}
