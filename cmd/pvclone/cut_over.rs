//! The options of a cut-over, and the ways of telling one to finish.

use std::{path::PathBuf, thread, time::Duration};

use clap::{Args, builder::NonEmptyStringValueParser};
use pvclone::{CutOver, Monitor, Result};

use crate::signals::no_thread;

/// How often the file that ends the live rounds is looked at.
const POLL: Duration = Duration::from_millis(50);

#[derive(Args)]
#[group(multiple = false, conflicts_with = "live")]
#[command(next_help_heading = "Cutting over")]
pub(crate) struct CuttingOver {
    /// Copy a live source in rounds, run this shell command to stop its writer, and copy the rest
    #[arg(long, value_name = "COMMAND", value_parser = NonEmptyStringValueParser::new())]
    cut_over: Option<String>,
    /// Keep the target close behind a live source; SIGUSR1 says that the writer has stopped
    #[arg(long)]
    follow: bool,
    /// The same, and this file says so too by being there
    #[arg(long, value_name = "FILE")]
    follow_until: Option<PathBuf>,
    /// The same, and this file says so too by not being empty, as one of the downward API can
    #[arg(long, value_name = "FILE")]
    follow_until_filled: Option<PathBuf>,
}

impl CuttingOver {
    /// Also starts to watch for the file, if there is one.
    pub(crate) fn start(&self, monitor: &Monitor) -> Result<Option<CutOver>> {
        if let Some(file) = self.follow_until.clone() {
            watch(move || file.exists(), monitor.clone())?;
        }
        if let Some(file) = self.follow_until_filled.clone() {
            watch(move || file.metadata().is_ok_and(|found| found.len() > 0), monitor.clone())?;
        }
        let follows =
            self.follow || self.follow_until.is_some() || self.follow_until_filled.is_some();
        Ok(self.cut_over.clone().map(CutOver::Command).or(follows.then_some(CutOver::OnRequest)))
    }
}

fn watch(has_stopped: impl Fn() -> bool + Send + 'static, monitor: Monitor) -> Result<()> {
    // A sender that is restarted after the writer has stopped needs no live round.
    if has_stopped() {
        monitor.cut_over();
    }
    let wait = move || {
        while !has_stopped() {
            thread::sleep(POLL);
        }
        monitor.cut_over();
    };
    thread::Builder::new().name("follow".into()).spawn(wait).map(drop).map_err(no_thread)
}
