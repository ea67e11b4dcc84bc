//! Runs the user's command that stops the source's writer.

use std::{
    io,
    process::{Command, Stdio},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    error::{Result, bail, failure},
    monitor::Monitor,
    volume::sys::unblock_signals,
};

/// The wait for the command is part of the user's downtime.
const POLL: Duration = Duration::from_millis(2);

/// Waits for as long as it runs, or until the clone is cancelled.
pub(super) fn run(script: &str, monitor: &Monitor) -> Result<()> {
    let fail = |cause: io::Error| {
        failure!(
            Refused,
            "cannot run the --cut-over command with /bin/sh: {cause}; where there is no shell, use \
             --follow"
        )
    };
    let mut command = Command::new("/bin/sh");
    // Standard output is for our result.
    command.args(["-c", script]).stdin(Stdio::null()).stdout(io::stderr());
    // If it runs pvclone, that must not run it again.
    command.env_remove("PVCLONE_CUT_OVER");
    unblock_signals(&mut command);
    tracing::info!("running the --cut-over command");
    let mut child = command.spawn().map_err(fail)?;
    let status = loop {
        if let Some(status) = child.try_wait().map_err(fail)? {
            break status;
        }
        monitor.pause(POLL).inspect_err(|_| {
            kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM).ok();
        })?;
    };
    if !status.success() {
        bail!(
            Refused,
            "the --cut-over command failed ({status}), so the copy is not finished; see its output \
             above, check whether the writer runs, and run again to resume"
        );
    }
    Ok(())
}
