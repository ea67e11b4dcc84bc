//! The result of a clone.

use std::time::Instant;

use crate::{
    digest::Digest,
    monitor::{Counter, Monitor},
};

/// What a finished clone did.
pub type Summary = pvclone_api::Summary<Digest>;

/// What the clock and the monitor tell, with nothing copied.
pub(crate) fn measured(monitor: &Monitor, began: Instant) -> Summary {
    let mut summary = Summary::default();
    summary.wire_bytes = monitor.get(Counter::Wire);
    summary.seconds = began.elapsed().as_secs_f64();
    summary.retries = monitor.get(Counter::Retries);
    summary.consistent = true;
    summary
}
