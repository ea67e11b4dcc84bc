//! An object on an HTTP(S) or S3 server, as a blocking [`Read`].
//!
//! A thread of the download's own fetches, resumes and hashes, so all that overlaps with whatever
//! the reader does with the bytes. The two meet at one bounded queue. `docs/imports.md` describes
//! the behaviour.

mod checksum;
mod client;
mod connect;
mod error;
mod guard;
mod headers;
mod location;
mod mounted;
mod proxy;
mod retry;
mod s3;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod transfer;
mod version;

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{fmt, thread};

use bytes::{Buf, Bytes};
use tokio::sync::oneshot;

pub(crate) use self::checksum::Checksum;
use self::client::Client;
pub(crate) use self::error::{Error, Failure};
use self::guard::Guard;
pub(crate) use self::headers::MAX_HEADERS;
pub(crate) use self::settings::{Credentials, Limits, Protocol, Secret, Settings};
use self::transfer::{Event, Transfer};

/// Pieces of the body that may wait for the reader. Each pins at most one read buffer.
const QUEUE_PIECES: usize = 16;
/// How often a waiting reader looks at the cancel flag.
const CANCEL_POLL: Duration = Duration::from_millis(100);
/// Name look-ups cannot be interrupted, so those that timed out may still hold a thread.
const MAX_LOOKUP_THREADS: usize = 4;

/// The bytes of one version of a remote object.
///
/// They are known to be complete, and to match the checksum, only once `read` has returned 0: a
/// decoder that stops at its own end marker must be followed by a read to the end. A failure is
/// final, and every later `read` repeats it. [`Error::from_io`] recovers it.
pub(crate) struct Download {
    name: String,
    length: Option<u64>,
    cancel: Arc<AtomicBool>,
    piece: Bytes,
    state: State,
}

enum State {
    Running {
        events: Receiver<Event>,
        /// Dropping this ends the thread, whatever it is waiting for.
        _stop: oneshot::Sender<()>,
    },
    Complete,
    Failed(Failure),
}

impl Download {
    /// Checks the settings, then waits until the server has begun to send the object.
    pub(crate) fn open(settings: &Settings, cancel: Arc<AtomicBool>) -> Result<Self, Error> {
        Self::open_guarded(settings, Guard::new(settings.allow_metadata), cancel)
    }

    /// The object's length in bytes, if the server stated it.
    pub(crate) fn length(&self) -> Option<u64> {
        self.length
    }

    /// The URL without credentials or query, fit for a log.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    fn open_guarded(
        settings: &Settings,
        guard: Guard,
        cancel: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let client = Client::new(settings, guard)?;
        let name = client.name();
        if cancel.load(Ordering::Relaxed) {
            return Err(Error::new(name, Failure::Cancelled));
        }
        let (sender, events) = mpsc::sync_channel(QUEUE_PIECES);
        let (stop, stopped) = oneshot::channel();
        let transfer = Transfer::new(client, settings, sender.clone());
        // The thread logs where its caller does.
        let log = tracing::dispatcher::get_default(Clone::clone);
        let span = tracing::Span::current();
        thread::Builder::new()
            .name("download".into())
            .spawn(move || {
                let _log = tracing::dispatcher::set_default(&log);
                span.in_scope(|| work(transfer, &sender, stopped));
            })
            .map_err(|error| Error::new(&name, Failure::Local(error.to_string())))?;
        let mut download = Self {
            name,
            length: None,
            cancel,
            piece: Bytes::new(),
            state: State::Running { events, _stop: stop },
        };
        download.wait()?;
        Ok(download)
    }

    /// Takes in one event, unless the download is over.
    fn wait(&mut self) -> Result<(), Error> {
        while let State::Running { events, .. } = &self.state {
            let event = if self.cancel.load(Ordering::Relaxed) {
                Event::Failed(Failure::Cancelled)
            } else {
                match events.recv_timeout(CANCEL_POLL) {
                    Ok(event) => event,
                    Err(RecvTimeoutError::Timeout) => continue,
                    Err(RecvTimeoutError::Disconnected) => {
                        Event::Failed(Failure::Local("it ended early".into()))
                    }
                }
            };
            match event {
                Event::Opened { length } => self.length = length,
                Event::Piece(piece) => self.piece = piece,
                Event::Complete => self.state = State::Complete,
                Event::Failed(failure) => self.state = State::Failed(failure),
            }
            break;
        }
        match &self.state {
            State::Failed(failure) => Err(Error::new(&self.name, failure.clone())),
            State::Running { .. } | State::Complete => Ok(()),
        }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() && !matches!(self.state, State::Complete) {
            self.wait()?;
        }
        let count = buffer.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download")
            .field("name", &self.name)
            .field("length", &self.length)
            .finish_non_exhaustive()
    }
}

/// The download's thread. A failed send means that the reader has gone, and wants no answer.
fn work(transfer: Transfer, events: &SyncSender<Event>, stopped: oneshot::Receiver<()>) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_LOOKUP_THREADS)
        .build();
    let outcome = match runtime {
        Ok(runtime) => {
            let outcome = runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = stopped => Err(Failure::Cancelled),
                    outcome = transfer.run() => outcome,
                }
            });
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Failure::Local(error.to_string())),
    };
    let _ = events.send(outcome.map_or_else(Event::Failed, |()| Event::Complete));
}
