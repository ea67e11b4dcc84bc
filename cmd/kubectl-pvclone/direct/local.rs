//! The engine on this machine, as one end of a transfer.

use std::{
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

use clap::ValueEnum;
use pvclone::{Checksum, Identity, Monitor, SharedOptions, Summary, internals::describe_failure};
use pvclone_api::Authority;
use pvclone_operator::{
    cluster::{Role, pods::AgentState},
    error::{Result, other},
};
use serde_json::json;

use crate::flags::FillFlags;

/// Work of the engine on a thread of its own. Dropping it cancels the work, and waits for it.
pub(super) struct LocalEnd {
    pub(super) monitor: Monitor,
    thread: Option<JoinHandle<AgentState>>,
    state: AgentState,
}

impl LocalEnd {
    /// `work` must heed the monitor.
    pub(super) fn start(
        monitor: Monitor,
        work: impl FnOnce() -> pvclone::Result<Summary> + Send + 'static,
    ) -> Result<Self> {
        let run = move || match work() {
            Ok(summary) => AgentState::Succeeded(json!(summary)),
            Err(error) => AgentState::Failed(Box::new(describe_failure(
                &error,
                None,
                None,
                &SharedOptions::default(),
            ))),
        };
        let thread = thread::Builder::new().name("engine".to_owned()).spawn(run).map_err(other)?;
        Ok(Self { monitor, thread: Some(thread), state: AgentState::Running })
    }

    /// In the terms of an agent's pod.
    pub(super) fn state(&mut self) -> AgentState {
        if let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) {
            self.state =
                thread.join().unwrap_or_else(|_| AgentState::Lost("has crashed".to_owned()));
        }
        self.state.clone()
    }
}

impl Drop for LocalEnd {
    fn drop(&mut self) {
        self.monitor.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

/// With a monitor of their own.
pub(super) fn shared_options(fill: &FillFlags) -> SharedOptions {
    let mut options = SharedOptions::default();
    options.verify = fill.verify;
    options.preallocate = fill.preallocate;
    let checksum = fill.checksum.as_deref().and_then(|name| Checksum::from_str(name, true).ok());
    options.checksum = checksum.unwrap_or_default();
    options
}

/// Its key never leaves this process. With hosts it is a server's.
pub(super) fn identity(authority: &Authority, role: Role, hosts: Vec<String>) -> Result<Identity> {
    let (certificate, key) = authority.issue(role.as_str(), hosts).map_err(other)?;
    Ok(Identity::from_text(
        [&certificate, &key, &authority.pem()].map(|text| ("this transfer", text.as_str())),
    ))
}

/// The same for each run of a command, wherever it is typed.
pub(super) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path)
        .map_err(|cause| other(format!("cannot use the path {path:?}: {cause}")))
}
