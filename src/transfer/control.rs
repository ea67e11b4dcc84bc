//! The conversation on a control connection.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    error::{Error, ErrorKind, Result, failure},
    limits::out_of_threads,
    net::link::{Link, LinkGroup},
    threads::unless_crashed,
    wire::{
        Revision,
        control::Control,
        frame::{Header, Kind},
        offer::Token,
    },
};

const KEEPALIVE_TICK: Duration = Duration::from_millis(50);

/// One thread talks on it, and another keeps it alive while the first waits for storage.
pub(super) struct ControlConnection {
    link: Mutex<Link>,
    pub(super) group: Arc<LinkGroup>,
    pub(super) peer_revision: Revision,
}

impl ControlConnection {
    pub(super) fn new(link: Link) -> Self {
        Self {
            group: Arc::clone(&link.group),
            peer_revision: link.peer_revision,
            link: link.into(),
        }
    }

    /// Runs `work`, and meanwhile sends keepalives whenever it is not using the connection. If the
    /// connection is lost the work goes on, so that its result can serve the next attempt.
    pub(super) fn with_keepalive<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (running, ended) = mpsc::channel::<()>();
        let keep_alive = move || {
            while ended.recv_timeout(KEEPALIVE_TICK) == Err(RecvTimeoutError::Timeout) {
                self.link.try_lock().map(|mut link| link.keep_alive());
            }
        };
        thread::scope(|scope| {
            let _running = running;
            let started =
                thread::Builder::new().name("keepalive".into()).spawn_scoped(scope, keep_alive);
            started.map_err(|cause| out_of_threads(&cause))?;
            unless_crashed(work)
        })
    }

    pub(super) fn send(&self, message: &Control) -> Result<()> {
        send_control(&mut self.link.lock(), message)
    }

    pub(super) fn send_outline(&self, message: &[u8]) -> Result<()> {
        self.link.lock().send_message(Kind::Outline, message)
    }

    pub(super) fn receive_outline(&self) -> Result<Vec<u8>> {
        receive_data(&mut self.link.lock(), &[Kind::Outline]).map(|(_, message)| message)
    }

    /// The next message that this release knows. The peer's failure becomes an error.
    pub(super) fn receive(&self) -> Result<Control> {
        receive_control(&mut self.link.lock())
    }

    pub(super) fn receive_within(&self, timeout: Duration) -> Result<Option<Control>> {
        receive_control_within(&mut self.link.lock(), timeout)
    }

    /// Whether a frame has begun to arrive within `timeout`.
    pub(super) fn has_frame(&self, timeout: Duration) -> Result<bool> {
        self.link.lock().has_frame(timeout)
    }

    /// Fails if the peer says anything within `timeout`, as it does when it gives up.
    pub(super) fn expect_silence(&self, timeout: Duration) -> Result<()> {
        self.receive_within(timeout)?.map_or(Ok(()), |message| Err(self.unexpected(message)))
    }

    pub(super) fn unexpected(&self, message: Control) -> Error {
        message.into_error(self.group.peer)
    }

    /// A connection is often lost because the peer has failed, so its reason gets a moment to arrive.
    pub(super) fn explain(&self, error: Error) -> Error {
        let start = Instant::now();
        let timeout = (self.group.silence / 30).min(Duration::from_secs(1));
        while error.kind() == ErrorKind::Connection && start.elapsed() < timeout {
            match self.receive_within(timeout / 10) {
                // What was left of a frame or an outline is no reason.
                Err(reason) if reason.kind() != ErrorKind::Connection && reason.is_from_peer() => {
                    return reason;
                }
                Err(_) => break,
                Ok(_) => {}
            }
        }
        error
    }

    /// Sends a last message, if the peer can still be told, and closes.
    pub(super) fn close_with(&self, message: &Control) {
        close_with(&mut self.link.lock(), message);
    }
}

pub(crate) fn send_control(link: &mut Link, message: &Control) -> Result<()> {
    link.send_message(Kind::Control, &message.encode()?)
}

pub(super) fn close_with(link: &mut Link, message: &Control) {
    if send_control(link, message).is_ok() {
        link.linger();
    }
}

pub(crate) fn receive_control(link: &mut Link) -> Result<Control> {
    loop {
        if let Some(message) = receive_control_within(link, Duration::from_millis(100))? {
            return Ok(message);
        }
    }
}

/// The next frame, which must be of one of these kinds. A peer that gives up says why on whichever
/// connection it is using, so that can come in its place.
pub(super) fn receive_data(link: &mut Link, kinds: &[Kind]) -> Result<(Header, Vec<u8>)> {
    loop {
        let (header, message) =
            link.receive(|kind| kind == Kind::Control || kinds.contains(&kind))?;
        if header.kind != Kind::Control {
            return Ok((header, message));
        }
        match Control::decode(&message)? {
            Control::Unknown => link.group.check()?,
            other => return Err(other.into_error(link.group.peer)),
        }
    }
}

fn receive_control_within(link: &mut Link, timeout: Duration) -> Result<Option<Control>> {
    if !link.has_frame(timeout)? {
        return Ok(None);
    }
    let (_, message) = link.receive(|kind| kind == Kind::Control)?;
    match Control::decode(&message)? {
        Control::Unknown => link.group.check().map(|()| None),
        failed @ Control::Fail { .. } => Err(failed.into_error(link.group.peer)),
        message => Ok(Some(message)),
    }
}

/// 128 random bits.
pub(crate) fn new_token() -> Result<Token> {
    let mut bytes = [0; 16];
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random
        .fill(&mut bytes)
        .map_err(|_| failure!(Refused, "the kernel gave no random numbers; allow getrandom"))?;
    Ok(hex::encode(bytes))
}
