//! Turns SIGTERM and Ctrl-C into a request to stop, with a deadline.

use std::{thread, time::Duration};

use nix::sys::signal::{SigSet, Signal};
use pvclone::{Error, ErrorKind, Monitor, Result};

/// After this the process ends wherever it is, which a target survives as it does a crash.
const GRACE: Duration = Duration::from_secs(5);

/// Must come before any other thread starts, since threads inherit which signals are blocked.
pub(crate) fn stop_on_signal(monitor: &Monitor) -> Result<()> {
    let signals = Signal::SIGTERM | Signal::SIGINT;
    let monitor = monitor.clone();
    // A write beyond `ulimit -f` then fails with a reason, and does not kill us.
    let blocked: SigSet = signals | Signal::SIGXFSZ;
    let watch = move || {
        if signals.wait().is_ok() {
            monitor.cancel();
            thread::sleep(GRACE);
            tracing::error!(
                "stopped while waiting for storage; run the same command again to resume"
            );
            #[expect(clippy::exit, reason = "a thread may be stuck in a system call")]
            std::process::exit(crate::TRANSIENT_FAILURE.into());
        }
    };
    let started = blocked
        .thread_block()
        .map_err(Into::into)
        .and_then(|()| thread::Builder::new().name("signals".into()).spawn(watch));
    started.map(drop).map_err(|cause| {
        Error::new(
            ErrorKind::Refused,
            format!("cannot start a thread: {cause}; raise the process limit"),
        )
    })
}
