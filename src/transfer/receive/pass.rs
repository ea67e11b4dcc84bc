//! The receiver's side of one pass over the source, from its acceptance to the seal.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    thread,
    time::{Duration, Instant},
};

use super::{attempt::Attempt, session::Session, stream::Stream};
use crate::{
    error::{Error, Result, failure},
    limits::MAX_STREAMS,
    monitor::{Counter, Phase},
    net::link::LinkGroup,
    target::Target,
    threads::Failures,
    transfer::{
        compare::{PageHasher, when_to_compare},
        connections::{CONTROL_TICK, DataConnections},
    },
    volume::job::WINDOW_JOBS,
    wire::{
        control::{Accept, Control},
        offer::Seal,
    },
};

/// An acknowledgement also steers the sender's compression, so it comes even without progress.
const ACK_AT_LEAST_EVERY: Duration = Duration::from_millis(100);

impl Attempt<'_> {
    /// Accepts the offer, and writes jobs until the sender seals them.
    pub(super) fn take_pass(&self, session: &Session, resume_at: Option<u64>) -> Result<Seal> {
        let control = self.control;
        let monitor = &self.options.shared.monitor;
        let target = &session.target;
        control.send(&Control::Accept(Accept {
            attempt: self.lease.attempt.clone(),
            resume_at,
            is_tree: target.is_tree(),
            compare: when_to_compare(target),
            checksum: session.checksum,
            verify: session.verify,
            most_streams: Some(if target.is_tight() { 1 } else { self.most_streams }),
            is_incremental: target.is_incremental(),
        }))?;
        monitor.enter(Phase::Copying);
        // The sender hangs these up first, so that it never takes our close for a failure.
        let connections = DataConnections::new(MAX_STREAMS);
        self.stream(target, &connections)?;
        let seal = loop {
            match control.receive()? {
                Control::Seal(seal) => break seal,
                Control::Total { .. } => {}
                other => return Err(control.unexpected(other)),
            }
        };
        target.show_progress();
        monitor.set(Counter::Total, monitor.get(Counter::Done));
        Ok(seal)
    }

    /// Runs a stream for each connection that joins, until every job is written and acknowledged.
    fn stream(&self, target: &Target, connections: &DataConnections) -> Result<()> {
        let control = self.control;
        let failures = Failures::default();
        let group =
            LinkGroup::new(&control.group.monitor, control.group.peer, control.group.silence);
        let hasher = PageHasher::new(&self.lease.attempt);
        let (answer, answers) =
            mpsc::sync_channel(usize::try_from(WINDOW_JOBS).unwrap_or_default());
        let acknowledge = |next: u64| {
            target.show_progress();
            control.send(&Control::Ack { next, starved_micros: group.starved_micros.load(Relaxed) })
        };
        let outcome = thread::scope(|scope| {
            let mut unused = connections.all.iter();
            let mut acknowledged = target.next_job();
            let mut acknowledged_at = Instant::now();
            let mut follow = || {
                while !target.has_all_jobs() {
                    failures.check()?;
                    // A stream finds out for itself that its connection is dead.
                    connections.keep_alive().ok();
                    for mut link in self.lease.joins.try_iter() {
                        let connection = unused.next().ok_or_else(too_many_streams)?;
                        link.group = Arc::clone(&group);
                        connection.open(link);
                        let stream =
                            Stream::new(target, connection, &group, &hasher, answer.clone());
                        failures.spawn(scope, "receiver", || stream.run());
                    }
                    answers.try_iter().try_for_each(|answer| control.send(&answer))?;
                    let next = target.next_job();
                    if next != acknowledged || acknowledged_at.elapsed() >= ACK_AT_LEAST_EVERY {
                        acknowledge(next)?;
                        acknowledged = next;
                        acknowledged_at = Instant::now();
                    }
                    // The last acknowledgement may be out already, and its answer is not for here.
                    if !control.has_frame(CONTROL_TICK)? || target.has_all_jobs() {
                        continue;
                    }
                    match control.receive_within(Duration::ZERO)? {
                        Some(Control::Total { bytes }) => group.monitor.set(Counter::Total, bytes),
                        Some(other) => return Err(control.unexpected(other)),
                        None => {}
                    }
                }
                acknowledge(target.next_job())
            };
            follow().inspect_err(|_| group.cancel())
        });
        outcome.map_err(|error| failures.best_of(error))?;
        failures.check()
    }
}

fn too_many_streams() -> Error {
    failure!(Protocol, "the sender opened over {MAX_STREAMS} streams; lower --streams")
}
