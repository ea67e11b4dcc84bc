//! Converts an image, or extracts an archive, on this machine. The size of its PVC is then known, and
//! its upload can resume.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use pvclone::{ImportOptions, ReceiveOptions};
use pvclone_api::{Summary, printable};
use pvclone_operator::{
    cluster::pods::AgentState,
    error::{Result, other},
};
use tempfile::TempDir;
use tokio::time::sleep;
use url::Url;
use walkdir::WalkDir;

use super::{display::Display, local::LocalEnd, transfer::interruption};
use crate::{flags::FillFlags, follow::POLL, remedy};

/// A raw disk or a directory, which is deleted when this is dropped.
pub(super) struct Unpacked {
    directory: TempDir,
    pub(super) notes: Vec<String>,
}

impl Unpacked {
    pub(super) async fn new(
        path: &Path,
        options: ImportOptions,
        scratch: Option<&Path>,
        fill: &FillFlags,
    ) -> Result<Self> {
        let from_variable =
            env::var_os("TMPDIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        // /tmp is often in memory.
        let scratch = scratch.or(from_variable.as_deref()).unwrap_or(Path::new("/var/tmp"));
        let directory = TempDir::with_prefix_in("pvclone-upload-", scratch).map_err(|cause| {
            other(format!(
                "cannot make a directory in {scratch:?}: {cause}; name another with --scratch"
            ))
        })?;
        let mut unpacked = Self { directory, notes: Vec::new() };
        let summary = tokio::select! {
            summary = import(path, unpacked.volume(), options) => summary?,
            error = interruption(fill.timeout) => return Err(error),
        };
        if summary.not_kept.contains_key("device_node") && !fill.best_effort_metadata {
            let cause = "the archive has device nodes, which only root can extract on this machine";
            return Err(other(remedy::with_switch(cause, "bestEffortMetadata")));
        }
        let lost = summary.not_kept.iter();
        let lost = lost.map(|(kind, entries)| {
            format!("not kept in extracting, for {entries} entries: {kind}")
        });
        unpacked.notes = summary.notes.iter().cloned().chain(lost).collect();
        Ok(unpacked)
    }

    pub(super) fn volume(&self) -> PathBuf {
        self.directory.path().join("volume")
    }
}

impl Drop for Unpacked {
    /// An archive may have directories from which their owner cannot delete.
    fn drop(&mut self) {
        let entries = WalkDir::new(self.directory.path()).into_iter().flatten();
        for directory in entries.filter(|entry| entry.file_type().is_dir()) {
            fs::set_permissions(directory.path(), Permissions::from_mode(0o700)).ok();
        }
        if let Err(cause) = fs::remove_dir_all(self.directory.path()) {
            eprintln!("Warning: cannot remove {:?}: {cause}", self.directory.path());
        }
    }
}

async fn import(path: &Path, into: PathBuf, options: ImportOptions) -> Result<Summary<String>> {
    let url =
        Url::from_file_path(path).map_err(|()| other(format!("cannot use the path {path:?}")))?;
    let receiving = ReceiveOptions::default();
    let monitor = receiving.shared.monitor.clone();
    let mut work = LocalEnd::start(monitor, move || {
        pvclone::import(url.as_str(), into, &options, &receiving)
    })?;
    let mut display = Display::new("Unpacking");
    loop {
        match work.state() {
            AgentState::Succeeded(summary) => return Ok(serde_json::from_value(summary)?),
            AgentState::Failed(failure) => return Err(other(printable(&failure.error))),
            AgentState::Lost(how) => return Err(other(format!("the conversion {how}"))),
            _ => display.show(Some(work.monitor.progress())),
        }
        sleep(POLL / 5).await;
    }
}
