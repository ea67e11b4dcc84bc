//! Starts the engine's threads, and keeps the first reason that any of them failed for.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::{self, Scope},
};

use parking_lot::Mutex;

use crate::error::{Error, Result, failure};

#[derive(Default)]
pub(super) struct Failures {
    first: Mutex<Option<Error>>,
    /// Each running thread holds a clone.
    running: Arc<()>,
}

impl Failures {
    /// A lasting cause replaces a passing one, which is usually its echo on another thread.
    pub(super) fn report(&self, error: Error) {
        let mut first = self.first.lock();
        if first.as_ref().is_none_or(|first| first.is_passing() && !error.is_passing()) {
            *first = Some(error);
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.first.lock().clone().map_or(Ok(()), Err)
    }

    /// The caller's own error, unless it is a passing one and a thread has a lasting one.
    pub(super) fn best_of(&self, own: Error) -> Error {
        self.check().err().filter(|first| own.is_passing() && !first.is_passing()).unwrap_or(own)
    }

    pub(super) fn any_running(&self) -> bool {
        Arc::strong_count(&self.running) > 1
    }

    /// Runs `work` on a new thread. However that fails, the others get to know.
    pub(super) fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        name: &str,
        work: impl FnOnce() -> Result<()> + Send + 'scope,
    ) {
        let running = Arc::clone(&self.running);
        let run = move || {
            let crashed =
                |_| Err(failure!(Storage, "a thread crashed, which is a bug; please report it"));
            if let Err(error) = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(crashed) {
                self.report(error);
            }
            drop(running);
        };
        if let Err(cause) = thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, run) {
            self.report(cannot_spawn(&cause));
        }
    }
}

fn cannot_spawn(cause: &std::io::Error) -> Error {
    failure!(Refused, "cannot start a thread: {cause}; raise the process limit, or lower --streams")
}

/// Each stream holds a socket and up to two jobs' files, which can exceed the usual soft limit.
pub(super) fn raise_descriptor_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        setrlimit(RLIMIT_NOFILE, soft.max(hard.min(8192)), hard).ok();
    }
}
