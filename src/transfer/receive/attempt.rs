//! The receiver's side of one connection, from its first message to the confirmation.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    gate::{Gate, Pass},
    plan::Plan,
    session::{self, Finished, Session},
    stream::Stream,
};
use crate::{
    error::{Error, Result, bail, failure},
    monitor::{Counter, Phase},
    net::{
        link::{Link, LinkGroup},
        listener::GREETING_TIMEOUT,
    },
    options::{MAX_STREAMS, ReceiveOptions},
    threads::Failures,
    transfer::{
        compare::PageHasher,
        connections::{CONTROL_TICK, DataConnections},
        control::new_token,
    },
    wire::{
        PROTOCOL,
        control::{Accept, Control, Offer, Token},
    },
};

/// An acknowledgement also steers the sender's compression, so it comes even without progress.
const ACK_AT_LEAST_EVERY: Duration = Duration::from_millis(100);
/// An upload that has just failed, or has stalled, gets this long to make way for the next.
const HANDOVER: Duration = Duration::from_secs(1);

pub(crate) struct Receiver {
    pub(crate) target: PathBuf,
    pub(crate) options: ReceiveOptions,
    /// False where the sender is in this process, and does the logging.
    log: bool,
    pub(crate) gate: Gate,
    /// Only the holder of the gate locks this.
    memory: Mutex<Memory>,
    /// The result, and when it was reached.
    pub(crate) finished: Mutex<Option<(Finished, Instant)>>,
    pub(crate) confirmed: AtomicBool,
    pub(crate) closed: AtomicBool,
}

#[derive(Default)]
struct Memory {
    session: Option<Session>,
    /// For a sender that lost its connection before it heard why it failed.
    failure: Option<(Token, Error)>,
    /// What the target holds is the work of this server.
    has_written: bool,
}

impl Receiver {
    pub(crate) fn new(target: PathBuf, options: &ReceiveOptions, log: bool) -> Self {
        let gate = Default::default();
        let memory = Default::default();
        let finished = Default::default();
        let confirmed = Default::default();
        let closed = Default::default();
        Self { target, options: options.clone(), log, gate, memory, finished, confirmed, closed }
    }

    pub(crate) fn group(&self) -> Arc<LinkGroup> {
        let shared = &self.options.shared;
        LinkGroup::new(&shared.monitor, "sender", shared.environment.silence)
    }

    /// Lets go of the target. The gate must be free.
    pub(crate) fn forget(&self) {
        self.memory.lock().session = None;
    }

    /// Lends the target to an upload, with whether this server has written there before.
    /// Nothing may use it after a success. None if that has been.
    pub(crate) fn lend<T>(
        &self,
        write: impl FnOnce(&LinkGroup, &mut bool) -> Result<T>,
    ) -> Result<Option<T>> {
        let session = new_token()?;
        let group = self.group();
        let start = Instant::now();
        let _pass = loop {
            match self.gate.try_enter(&session, &group) {
                Err(_) if start.elapsed() < HANDOVER => thread::sleep(CONTROL_TICK),
                entered => break entered?,
            }
        };
        if self.closed.load(Relaxed) || self.finished.lock().is_some() {
            return Ok(None);
        }
        let memory = &mut *self.memory.lock();
        let monitor = &self.options.shared.monitor;
        memory.session = None;
        let written = write(&group, &mut memory.has_written).inspect_err(|_| {
            monitor.add(Counter::Failures, 1);
            monitor.enter(Phase::Waiting);
        })?;
        self.closed.store(true, Relaxed);
        Ok(Some(written))
    }

    pub(crate) fn greet(&self, mut link: Link) {
        link.deadline = Some(Instant::now() + GREETING_TIMEOUT);
        let first = link.receive_control();
        link.deadline = None;
        let outcome = match first {
            Ok(Control::Join { attempt }) => return self.gate.join(&attempt, link),
            Ok(Control::Offer(offer)) => self.attempt(&mut link, &offer),
            Ok(other) => Err(link.unexpected(other)),
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            self.options.shared.monitor.add(Counter::Failures, 1);
            if self.log && self.options.shared.monitor.check().is_ok() {
                tracing::warn!("an attempt failed, and the server stays up: {error}");
            }
            link.give_up(&error);
        }
    }

    fn attempt(&self, control: &mut Link, offer: &Offer) -> Result<()> {
        let pass = self.gate.enter(&offer.session, control)?;
        if self.closed.load(Relaxed) {
            bail!(Interrupted, "the server is shutting down; start it again to resume");
        }
        let memory = &mut *self.memory.lock();
        if let Some((_, error)) =
            memory.failure.as_ref().filter(|(session, _)| *session == offer.session)
        {
            return Err(error.clone());
        }
        let earlier = self.finished.lock().clone();
        let outcome = match earlier {
            Some((finished, _)) => Ok(finished),
            None => self
                .clone_volume(control, offer, &pass, memory)
                .map_err(|error| control.explain(error)),
        };
        let monitor = &self.options.shared.monitor;
        let finished = outcome.inspect_err(|error| {
            monitor.enter(Phase::Waiting);
            if !error.is_transient() {
                memory.session = None;
                memory.failure = Some((offer.session.clone(), error.clone()));
            }
        })?;
        // The target is free before the sender hears that it is ready.
        memory.session = None;
        self.finished.lock().get_or_insert_with(|| (finished.clone(), Instant::now()));
        monitor.enter(Phase::Done);
        let Finished { source, is_tree, summary } = finished;
        control.send_control(&Control::Done { source, is_tree, summary: Box::new(summary) })?;
        match control.receive_control()? {
            Control::Confirm => self.confirmed.store(true, Relaxed),
            other => return Err(control.unexpected(other)),
        }
        Ok(())
    }

    fn clone_volume(
        &self,
        control: &mut Link,
        offer: &Offer,
        pass: &Pass<'_>,
        memory: &mut Memory,
    ) -> Result<Finished> {
        let monitor = &self.options.shared.monitor;
        monitor.enter(Phase::Preparing);
        let remembered = memory.session.take().filter(|session| session.token == offer.session);
        let resume_at = remembered.as_ref().map(|session| session.ledger.next());
        monitor.add(Counter::Retries, resume_at.is_some().into());
        let session = match remembered {
            Some(session) => session,
            None => {
                let options = session::agree(&self.options, offer);
                if let Some(finished) = control
                    .with_keepalive(|| session::find_finished(&self.target, offer, &options))?
                {
                    return Ok(finished);
                }
                self.begin(control, offer, options, memory.has_written)?
            }
        };
        if self.log {
            tracing::info!("receiving a clone in pvclone's own protocol, {PROTOCOL}");
        }
        memory.has_written = true;
        let session = &*memory.session.insert(session);
        session.ledger.rewind();
        control.send_control(&Control::Accept(Accept {
            attempt: pass.attempt.clone(),
            resume_at,
            is_tree: session.target.image().is_none(),
            compare: session.target.compare(),
            checksum: session.options.shared.checksum,
            verify: session.options.shared.verify,
        }))?;
        monitor.enter(Phase::Copying);
        // The sender hangs these up first, so that it never takes our close for a failure.
        let connections = DataConnections::new(MAX_STREAMS);
        self.stream(control, session, pass, &connections)?;
        let seal = loop {
            match control.receive_control()? {
                Control::Seal(seal) => break seal,
                Control::Total { .. } => {}
                other => return Err(control.unexpected(other)),
            }
        };
        monitor.set(Counter::Total, monitor.get(Counter::Done));
        control.with_keepalive(|| session.seal(&seal))?;
        control.send_control(&Control::Sealed)?;
        match control.receive_control()? {
            Control::Commit => control.with_keepalive(|| session.publish(seal)),
            other => Err(control.unexpected(other)),
        }
    }

    fn begin(
        &self,
        control: &mut Link,
        offer: &Offer,
        options: ReceiveOptions,
        ours: bool,
    ) -> Result<Session> {
        let plan = control.with_keepalive(|| Plan::new(&self.target, offer, &options))?;
        plan.check_room(offer, options.shared.preallocate, || {
            control.send_control(&Control::Measure)?;
            match control.receive_control()? {
                Control::Measured { bytes } => Ok(bytes),
                other => Err(control.unexpected(other)),
            }
        })?;
        for counter in [Counter::Total, Counter::Done, Counter::Data] {
            options.shared.monitor.set(counter, 0);
        }
        control.with_keepalive(|| Session::open(plan, offer, options, ours))
    }

    /// Runs a stream for each connection that joins, until every job is written and acknowledged.
    fn stream(
        &self,
        control: &mut Link,
        session: &Session,
        pass: &Pass<'_>,
        connections: &DataConnections,
    ) -> Result<()> {
        let failures = Failures::default();
        let group = self.group();
        let hasher = PageHasher::new(&pass.attempt);
        let acknowledge = |control: &mut Link, next: u64| {
            control.send_control(&Control::Ack {
                next,
                starved_micros: group.starved_micros.load(Relaxed),
            })
        };
        let outcome = thread::scope(|scope| {
            let mut unused = connections.all.iter();
            let mut acknowledged = (session.ledger.next(), Instant::now());
            let mut follow = || {
                while !session.ledger.is_complete() {
                    failures.check()?;
                    // A stream finds out for itself that its connection is dead.
                    connections.keep_alive().ok();
                    for mut link in pass.joins.try_iter() {
                        let connection = unused.next().ok_or_else(|| {
                            failure!(
                                Protocol,
                                "the sender opened over {MAX_STREAMS} streams; lower --streams"
                            )
                        })?;
                        link.group = Arc::clone(&group);
                        connection.open(link);
                        let stream = Stream::new(session, connection, &group, &hasher);
                        failures.spawn(scope, "receiver", || stream.run());
                    }
                    let next = session.ledger.next();
                    if next != acknowledged.0 || acknowledged.1.elapsed() >= ACK_AT_LEAST_EVERY {
                        acknowledge(control, next)?;
                        acknowledged = (next, Instant::now());
                    }
                    // The last acknowledgement may be out already, and its answer is not for here.
                    if !control.has_frame(CONTROL_TICK)? || session.ledger.is_complete() {
                        continue;
                    }
                    match control.receive_control_within(Duration::ZERO)? {
                        Some(Control::Total { bytes }) => group.monitor.set(Counter::Total, bytes),
                        Some(other) => return Err(control.unexpected(other)),
                        None => {}
                    }
                }
                acknowledge(control, session.ledger.next())
            };
            let outcome = follow();
            if outcome.is_err() {
                group.cancel();
            }
            // A stream may wait long for storage, and the sender must not take that for our death.
            while failures.any_running() {
                control.send_keepalive().ok();
                thread::sleep(Duration::from_millis(1));
            }
            outcome
        });
        outcome.map_err(|error| failures.best_of(error))?;
        failures.check()
    }
}
