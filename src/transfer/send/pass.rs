//! The sender's side of one pass over the source, from the receiver's acceptance to the seal.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
};

use super::{
    pipelining::Pipelining,
    sender::{Sender, Stage},
    stream::Stream,
};
use crate::{
    digest::Fold,
    error::Result,
    monitor::{Counter, Phase},
    net::link::LinkGroup,
    source::JobWindow,
    threads::Failures,
    transfer::{
        compare::PageHasher,
        connections::{CONTROL_TICK, DataConnections},
        control::ControlConnection,
        sampler::Sampler,
    },
    wire::{
        control::{Accept, Control},
        offer::Seal,
    },
};

/// Goes on with the pass under way if the receiver remembers it, and starts one otherwise.
pub(super) fn window_for(sender: &mut Sender<'_>, accept: &Accept) -> Result<Box<JobWindow>> {
    let settings = sender.offered.options.read_settings(accept.is_tree, accept.checksum);
    let window = match std::mem::replace(&mut sender.stage, Stage::Asked) {
        Stage::Accepted(window) if accept.resume_at.is_some() && window.settings == settings => {
            window
        }
        _ => {
            let history =
                sender.cut_over.as_mut().map(|cut_over| cut_over.history(accept.is_incremental));
            Box::new(JobWindow::new(&sender.offered.source, settings, history.transpose()?)?)
        }
    };
    window.resume_at(accept.resume_at.unwrap_or(0))?;
    Ok(window)
}

/// Returns once the receiver has acknowledged every job.
pub(super) fn stream(
    sender: &Sender<'_>,
    control: &ControlConnection,
    accept: &Accept,
    window: &JobWindow,
) -> Result<()> {
    sender.options.shared.monitor.enter(Phase::Copying);
    let streams = sender.streams.min(accept.most_streams.unwrap_or(usize::MAX)).max(1);
    let connections = DataConnections::new(streams);
    let failures = Failures::default();
    let group = new_link_group(sender);
    let stream = Stream {
        sender,
        window,
        attempt: &accept.attempt,
        group: &group,
        hasher: PageHasher::new(&accept.attempt),
        sampler: Sampler::new(accept.compare),
        pipelining: Pipelining::new(control.peer_revision, accept.compare, sender.is_long_link),
        answers: Default::default(),
        peer_revision: control.peer_revision,
    };
    let outcome = thread::scope(|scope| {
        for connection in &connections.all {
            failures.spawn(scope, "sender", || stream.run(connection));
        }
        if sender.offered.total_bytes(accept.is_tree).is_none() {
            failures.spawn(scope, "counter", || {
                sender.offered.count_tree(|| group.check());
                Ok(())
            });
        }
        let check_streams = || failures.check().and_then(|()| connections.keep_alive());
        let outcome = follow(control, &stream, streams, check_streams);
        group.cancel();
        outcome
    });
    outcome.map_err(|error| failures.best_of(error))
}

/// Takes acknowledgements, and with them steers the compression.
fn follow(
    control: &ControlConnection,
    stream: &Stream<'_>,
    streams: usize,
    check_streams: impl Fn() -> Result<()>,
) -> Result<()> {
    let Stream { sender, window, group, .. } = stream;
    let monitor = &sender.options.shared.monitor;
    let mut waits = sender.compression.waits(0, 0);
    let mut announced = None;
    while !window.is_all_acknowledged() {
        check_streams()?;
        let total = sender.offered.total_bytes(window.settings.as_tree);
        if let Some(bytes) = total.filter(|_| total != announced) {
            monitor.set(Counter::Total, bytes);
            control.send(&Control::Total { bytes })?;
            announced = total;
        }
        match control.receive_within(CONTROL_TICK * 4)? {
            Some(Control::Ack { next, starved_micros }) => {
                window.acknowledge(next)?;
                window.with_fold(|fold| fold.show(monitor));
                let now =
                    sender.compression.waits(group.blocked_micros.load(Relaxed), starved_micros);
                sender.compression.adjust(&mut waits, now, streams);
            }
            Some(Control::Differs { job, held }) => stream.hand_back(job, held)?,
            Some(other) => return Err(control.unexpected(other)),
            None => {}
        }
    }
    Ok(())
}

/// Has the receiver make the copy durable, and meanwhile checks that the source has not changed.
pub(super) fn seal(
    sender: &Sender<'_>,
    control: &ControlConnection,
    accept: &Accept,
    window: &JobWindow,
) -> Result<Seal> {
    let monitor = &sender.options.shared.monitor;
    let digest = window.with_fold(Fold::digest);
    monitor.set(Counter::Total, monitor.get(Counter::Done));
    monitor.enter(if accept.verify && !sender.offered.offer.is_live_round() {
        Phase::Verifying
    } else {
        Phase::Flushing
    });
    let seal = sender.offered.seal(digest);
    control.send(&Control::Seal(seal.clone()))?;
    sender.offered.check_unchanged(window, digest, accept.verify)?;
    loop {
        match control.receive()? {
            Control::Sealed => return Ok(seal),
            Control::Ack { .. } => {}
            other => return Err(control.unexpected(other)),
        }
    }
}

pub(super) fn new_link_group(sender: &Sender<'_>) -> Arc<LinkGroup> {
    let shared = &sender.options.shared;
    LinkGroup::new(&shared.monitor, "receiver", shared.environment.silence)
}
