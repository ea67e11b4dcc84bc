//! The conversation on a control connection.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use crate::{
    error::{Error, ErrorKind, Result, bail, failure},
    net::link::Link,
    threads::Failures,
    wire::{
        control::{Control, Token},
        frame::Kind,
    },
};

impl Link {
    pub(super) fn send_control(&mut self, message: &Control) -> Result<()> {
        self.send_message(Kind::Control, &message.encode()?)
    }

    /// The next message that this version knows. The peer's failure becomes an error.
    pub(super) fn receive_control(&mut self) -> Result<Control> {
        loop {
            if let Some(message) = self.receive_control_within(Duration::from_millis(100))? {
                return Ok(message);
            }
        }
    }

    pub(super) fn receive_control_within(&mut self, timeout: Duration) -> Result<Option<Control>> {
        if !self.has_frame(timeout)? {
            return Ok(None);
        }
        let (header, message) = self.receive()?;
        if header.kind != Kind::Control {
            bail!(
                Protocol,
                "the {} sent data on its control connection; upgrade it",
                self.group.peer
            );
        }
        match Control::decode(&message)? {
            Control::Unknown => self.group.check().map(|()| None),
            failed @ Control::Fail { .. } => Err(self.unexpected(failed)),
            message => Ok(Some(message)),
        }
    }

    pub(super) fn unexpected(&self, message: Control) -> Error {
        message.into_error(self.group.peer)
    }

    /// A lost connection is often the echo of the peer's own failure, so its reason gets a moment
    /// to arrive.
    pub(super) fn explain(&mut self, error: Error) -> Error {
        let start = Instant::now();
        let timeout = (self.group.silence / 30).min(Duration::from_secs(1));
        while error.kind() == ErrorKind::Connection && start.elapsed() < timeout {
            match self.receive_control_within(timeout / 10) {
                Err(reason) if reason.kind() != ErrorKind::Connection => return reason,
                Err(_) => break,
                Ok(_) => {}
            }
        }
        error
    }

    /// Tells the peer why this end gives up, if it can still be told.
    pub(super) fn give_up(&mut self, error: &Error) {
        if self.send_control(&Control::fail(error)).is_ok() {
            self.linger();
        }
    }

    /// Runs slow work on another thread, and sends keepalives meanwhile. If the connection is
    /// lost the work still ends, so that its result can serve the next attempt.
    pub(super) fn with_keepalive<T: Send>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let failures = Failures::default();
        let (done, result) = mpsc::channel();
        let outcome = thread::scope(|scope| {
            failures.spawn(scope, "work", move || work().map(|value| drop(done.send(value))));
            loop {
                match result.recv_timeout(Duration::from_millis(100)) {
                    Err(RecvTimeoutError::Timeout) => drop(self.keep_alive()),
                    outcome => return outcome,
                }
            }
        });
        failures.check()?;
        outcome.map_err(|_| failure!(Storage, "work ended without a result, which is a bug"))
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
