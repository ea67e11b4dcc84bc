//! An object on an HTTP(S) or S3 server, or a layer in a registry, as a blocking [`Read`].
//!
//! A thread of the download's own fetches, resumes and hashes, so all that overlaps with whatever
//! the reader does with the bytes. The two meet at one bounded queue. `docs/reference/imports.md` describes
//! the behaviour.

mod body;
mod checksum;
mod client;
mod error;
mod guard;
mod headers;
mod location;
mod mounted;
mod parts;
mod proxy;
mod ranges;
mod registry;
mod retry;
mod s3;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod transfer;
mod transport;
mod version;
mod worker;

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, Sender};

use bytes::{Buf, Bytes};

pub(crate) use self::checksum::{Checksum, Verifier};
use self::client::Client;
pub(crate) use self::error::{Error, Failure, with_our_error};
use self::guard::Guard;
pub(crate) use self::headers::MAX_HEADERS;
pub(crate) use self::ranges::Ranges;
pub(crate) use self::registry::ContainerImage;
pub(crate) use self::settings::{
    Credentials, Limits, Protocol, RegistrySettings, S3Settings, Secret, Settings, WebIdentity,
};
use self::transfer::{Event, Opened, Transfer};
use self::transport::Transport;
use self::worker::{Task, Worker};
use super::ContentCodings;

/// The bytes of one version of a remote object.
///
/// They are known to be complete, and to match the checksum, only once `read` has returned 0: a
/// decoder that stops at its own end marker must be followed by a read to the end. A failure is
/// final, and every later `read` repeats it. [`Error::from_io`] recovers it.
pub(crate) struct Download {
    worker: Arc<Worker>,
    name: String,
    checksum: Option<Checksum>,
    opened: Opened,
    piece: Bytes,
    state: State,
}

enum State {
    Running { events: Receiver<Event>, _transfer: Task<()> },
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
        self.opened.length
    }

    pub(crate) fn codings(&self) -> ContentCodings {
        self.opened.codings.clone()
    }

    /// None if the server's answers to ranges could not be tied to this version.
    pub(crate) fn ranges(&self) -> Option<Ranges> {
        Some(Ranges {
            worker: Arc::clone(&self.worker),
            object: self.opened.object.clone()?,
            checksum: self.checksum.clone(),
            name: self.name.clone(),
        })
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
        let client = Client::for_object(settings, Transport::new(settings, guard)?)?;
        let name = client.name();
        let worker = Worker::start(cancel).map_err(|failure| Error::new(&name, failure))?;
        Self::open_with(&worker, name, client, settings.checksum.clone())
    }

    fn open_with(
        worker: &Arc<Worker>,
        name: String,
        client: Client,
        checksum: Option<Checksum>,
    ) -> Result<Self, Error> {
        let verifier = checksum.clone().map(Verifier::new);
        let transfer = |events| Transfer::new(Arc::new(client), verifier, events);
        let mut download = Self { checksum, ..Self::start(worker, name, transfer) };
        download.wait()?;
        Ok(download)
    }

    fn start(
        worker: &Arc<Worker>,
        name: String,
        transfer: impl FnOnce(Sender<Event>) -> Transfer,
    ) -> Self {
        let (sender, events) = mpsc::channel();
        let task = worker.spawn(transfer(sender).run(name.clone()));
        Self {
            worker: Arc::clone(worker),
            name,
            checksum: None,
            opened: Opened::default(),
            piece: Bytes::new(),
            state: State::Running { events, _transfer: task },
        }
    }

    /// Takes in one event, unless the download is over.
    fn wait(&mut self) -> Result<(), Error> {
        if let State::Running { events, .. } = &self.state {
            match self.worker.receive(events).unwrap_or_else(Event::Failed) {
                Event::Opened(opened) => self.opened = opened,
                Event::Piece(piece, _place) => self.piece = piece,
                Event::Complete => self.state = State::Complete,
                Event::Failed(failure) => self.state = State::Failed(failure),
            }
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
            .field("length", &self.length())
            .finish_non_exhaustive()
    }
}
