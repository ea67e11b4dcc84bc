//! One target, and the connections and uploads that come for it.

use std::{
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    attempt::{Attempt, Memory},
    lifecycle::{Ending, Lease, Lifecycle, Stage},
};
use crate::{
    error::{Error, Result},
    limits::streams_within_limits,
    monitor::{Counter, Phase},
    net::{
        link::{Link, LinkGroup},
        listener::GREETING_TIMEOUT,
    },
    options::ReceiveOptions,
    transfer::control::{ControlConnection, close_with, new_token, receive_control},
    wire::{control::Control, offer::Offer},
};

/// An upload that has just failed, or has stalled, gets this long to make way for the next.
const HANDOVER: Duration = Duration::from_secs(1);
const LEASE_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Receiver {
    pub(crate) target: PathBuf,
    pub(crate) options: ReceiveOptions,
    pub(crate) lifecycle: Lifecycle,
    /// Only the holder of the lease locks this.
    memory: Mutex<Memory>,
}

impl Receiver {
    pub(crate) fn new(target: PathBuf, options: &ReceiveOptions) -> Self {
        let options = options.clone();
        Self { target, options, lifecycle: Lifecycle::default(), memory: Mutex::default() }
    }

    pub(crate) fn new_link_group(&self) -> Arc<LinkGroup> {
        let shared = &self.options.shared;
        LinkGroup::new(&shared.monitor, "sender", shared.environment.silence)
    }

    /// Ends any attempt, and lets go of the target.
    pub(crate) fn close(&self) {
        self.lifecycle.close();
        *self.memory.lock() = Memory::default();
    }

    /// Lets an upload write to the target. False if the target has its volume already.
    pub(crate) fn lend(&self, write: impl FnOnce(&LinkGroup) -> Result<Ending>) -> Result<bool> {
        let session = new_token()?;
        let group = self.new_link_group();
        let start = Instant::now();
        let lease = loop {
            match self.lifecycle.try_lease(&session, &group) {
                Ok(Some(lease)) => break lease,
                Err(busy) if start.elapsed() >= HANDOVER => return Err(busy),
                _ => thread::sleep(LEASE_POLL),
            }
        };
        if !matches!(lease.stage(), Stage::Open) {
            return Ok(false);
        }
        *self.memory.lock() = Memory::default();
        let ending = write(&group).inspect_err(|_| {
            self.options.shared.monitor.add(Counter::Failures, 1);
            self.options.shared.monitor.enter(Phase::Waiting);
        })?;
        lease.advance(Stage::Ended(Box::new(ending)));
        Ok(true)
    }

    /// Takes an upgraded connection. It returns when that has joined an attempt, or has ended.
    pub(crate) fn greet(&self, mut link: Link) {
        link.deadline = Some(Instant::now() + GREETING_TIMEOUT);
        let first = receive_control(&mut link);
        link.deadline = None;
        let error = match first {
            Ok(Control::Join { attempt }) => return self.lifecycle.join(&attempt, link),
            Ok(Control::Offer(offer)) => {
                return self.take_offer(&ControlConnection::new(link), *offer);
            }
            Ok(other) => other.into_error(link.group.peer),
            Err(error) => error,
        };
        self.report(&error);
        close_with(&mut link, &Control::fail(&error));
    }

    fn take_offer(&self, control: &ControlConnection, offer: Offer) {
        let outcome = control.with_keepalive(|| {
            let lease = self.lease(&offer.session, control)?;
            let attempt = Attempt {
                target: &self.target,
                options: &self.options,
                control,
                lease: &lease,
                most_streams: streams_within_limits(),
            };
            attempt.run(offer, &mut self.memory.lock())
        });
        if let Err(error) = outcome {
            self.report(&error);
            control.close_with(&Control::fail(&error));
        }
    }

    fn lease(&self, session: &str, control: &ControlConnection) -> Result<Lease<'_>> {
        loop {
            if let Some(lease) = self.lifecycle.try_lease(session, &control.group)? {
                return Ok(lease);
            }
            control.expect_silence(LEASE_POLL)?;
        }
    }

    fn report(&self, error: &Error) {
        let monitor = &self.options.shared.monitor;
        monitor.add(Counter::Failures, 1);
        if monitor.check().is_ok() {
            tracing::warn!("an attempt failed, and the server stays up: {error}");
        }
    }
}
