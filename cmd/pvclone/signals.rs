//! Turns SIGTERM and Ctrl-C into a cancellation with a deadline, and SIGUSR1 into a cut-over.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use nix::sys::signal::{SigSet, Signal};
use pvclone::{Error, ErrorKind, Monitor, Result};

/// After this the process ends wherever it is, which a target survives as it does a crash.
const GRACE: Duration = Duration::from_millis(4500);
/// The file for the result may lie on the storage that is stuck.
const REPORT_TIME: Duration = Duration::from_millis(500);

/// `report` gives the result of work that does not end in time.
///
/// Must come before any other thread starts, since threads inherit which signals are blocked.
pub(crate) fn cancel_on_signal(
    monitor: &Monitor,
    report: Arc<dyn Fn(&Error) + Send + Sync>,
) -> Result<()> {
    let signals = Signal::SIGTERM | Signal::SIGINT | Signal::SIGUSR1;
    let monitor = monitor.clone();
    // A write beyond `ulimit -f` then fails with a reason, and does not kill us.
    let blocked: SigSet = signals | Signal::SIGXFSZ;
    let watch = move || {
        while let Ok(signal) = signals.wait() {
            if signal == Signal::SIGUSR1 {
                monitor.cut_over();
                continue;
            }
            monitor.cancel();
            thread::sleep(GRACE);
            give_up(Arc::clone(&report));
        }
    };
    let started = blocked
        .thread_block()
        .map_err(Into::into)
        .and_then(|()| thread::Builder::new().name("signals".into()).spawn(watch));
    started.map(drop).map_err(no_thread)
}

pub(crate) fn no_thread(cause: std::io::Error) -> Error {
    let message =
        format!("cannot start a thread: {cause}; raise the limit on processes with `ulimit -u`");
    Error::new(ErrorKind::Refused, message)
}

fn give_up(report: Arc<dyn Fn(&Error) + Send + Sync>) {
    let message = "stopped while waiting for storage; run the same command again to resume";
    let (reporting, reported) = mpsc::channel::<()>();
    let started = thread::Builder::new().name("report".into()).spawn(move || {
        report(&Error::new(ErrorKind::Interrupted, message));
        drop(reporting);
    });
    if started.is_ok() {
        reported.recv_timeout(REPORT_TIME).ok();
    }
    #[expect(clippy::exit, reason = "a thread may be stuck in a system call")]
    std::process::exit(crate::TRANSIENT_FAILURE.into());
}
