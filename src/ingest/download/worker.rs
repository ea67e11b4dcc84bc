//! The thread that does an import's network I/O, and how other threads wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::Failure;

/// How often a waiting thread looks at the cancel flag.
const CANCEL_POLL: Duration = Duration::from_millis(100);
/// Name look-ups cannot be interrupted, so those that timed out may still hold a thread.
const MAX_LOOKUP_THREADS: usize = 4;

pub(super) struct Worker {
    runtime: Handle,
    cancel: Arc<AtomicBool>,
    /// Dropping this ends the thread, whatever it is waiting for.
    _stop: oneshot::Sender<()>,
}

/// Work that ends when this is dropped.
pub(super) struct Task<T>(pub(super) JoinHandle<T>);

impl Worker {
    pub(super) fn start(cancel: Arc<AtomicBool>) -> Result<Arc<Self>, Failure> {
        if cancel.load(Ordering::Relaxed) {
            return Err(Failure::Cancelled);
        }
        let (stop, stopped) = oneshot::channel::<()>();
        let (sender, started) = mpsc::channel();
        // The thread logs where its caller does.
        let log = tracing::dispatcher::get_default(Clone::clone);
        let span = tracing::Span::current();
        let serve = move || {
            let _log = tracing::dispatcher::set_default(&log);
            let _span = span.enter();
            let runtime = Builder::new_current_thread()
                .enable_all()
                .max_blocking_threads(MAX_LOOKUP_THREADS)
                .build();
            match runtime {
                Ok(runtime) => {
                    sender.send(Ok(runtime.handle().clone())).ok();
                    runtime.block_on(stopped).ok();
                    runtime.shutdown_background();
                }
                Err(error) => drop(sender.send(Err(error))),
            }
        };
        let local = |error: std::io::Error| Failure::Local(error.to_string());
        thread::Builder::new().name("download".into()).spawn(serve).map_err(local)?;
        let runtime = started.recv().map_err(|_| ended_early())?.map_err(local)?;
        Ok(Arc::new(Self { runtime, cancel, _stop: stop }))
    }

    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task<()> {
        Task(self.runtime.spawn(work))
    }

    /// Waits for `work`, or until the import is cancelled.
    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, outcome) = mpsc::channel();
        let _task = self.spawn(async move { drop(sender.send(work.await)) });
        self.receive(&outcome)?
    }

    /// Waits for a message from a task, or until the import is cancelled.
    pub(super) fn receive<T>(&self, messages: &Receiver<T>) -> Result<T, Failure> {
        while !self.cancel.load(Ordering::Relaxed) {
            match messages.recv_timeout(CANCEL_POLL) {
                Ok(message) => return Ok(message),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(ended_early()),
            }
        }
        Err(Failure::Cancelled)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) fn ended_early() -> Failure {
    Failure::Local("it ended early".into())
}
