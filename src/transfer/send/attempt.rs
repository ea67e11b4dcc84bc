//! The sender's side of one control connection, from the offer to the confirmation.

use std::{
    ops::ControlFlow,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use super::{
    pipelining::Pipelining,
    sender::{Sender, Stage},
    stream::Stream,
};
use crate::{
    digest::{Digest, Fold},
    dry_run::{DryRun, MAX_LISTED_CHANGES},
    error::{Error, Result, bail, failure},
    limits::default_streams_on_long_link,
    monitor::{Counter, Phase},
    net::link::LinkGroup,
    source::{JobWindow, scan},
    summary::Summary,
    threads::Failures,
    transfer::{
        compare::PageHasher,
        connections::{CONTROL_TICK, DataConnections},
        control::ControlConnection,
        sampler::Sampler,
    },
    volume::{
        job::MAX_ITEMS,
        outline::{Detail, Outlined},
    },
    wire::{
        control::{Accept, Control},
        offer::Seal,
        outline::encode_outline,
    },
};

/// TCP, TLS and the upgrade take a round trip each, so this means one of 10 ms, through any proxy.
const SLOW_HANDSHAKE: Duration = Duration::from_millis(30);

pub(super) enum Outcome {
    Done(Summary),
    DryRun(DryRun),
}

/// `connected` is called if no receiver has taken up the offer before.
pub(super) fn run(sender: &mut Sender<'_>, connected: &dyn Fn()) -> Result<Outcome> {
    let dialled = Instant::now();
    let control = ControlConnection::new(sender.dialer.connect(&new_link_group(sender))?);
    sender.is_long_link = dialled.elapsed() >= SLOW_HANDSHAKE;
    if sender.options.streams.is_none() && sender.is_long_link {
        sender.streams = default_streams_on_long_link();
    }
    if sender.jobs_taken().is_none() {
        connected();
    }
    let outcome = control.with_keepalive(|| converse(sender, &control));
    let outcome = outcome.map_err(|error| control.explain(error));
    match &outcome {
        // The copy is good whether or not this arrives.
        Ok(Outcome::Done(_)) => control.close_with(&Control::Confirm),
        Ok(Outcome::DryRun(_)) => {}
        Err(error) => control.close_with(&Control::fail(error)),
    }
    outcome
}

fn new_link_group(sender: &Sender<'_>) -> Arc<LinkGroup> {
    let shared = &sender.options.shared;
    LinkGroup::new(&shared.monitor, "receiver", shared.environment.silence)
}

fn converse(sender: &mut Sender<'_>, control: &ControlConnection) -> Result<Outcome> {
    sender.options.shared.monitor.enter(Phase::Preparing);
    // An older receiver would ignore these, and write, delete or finish what it should not.
    let needs = [
        (sender.offered.offer.dry_run, "--dry-run"),
        (!sender.offered.offer.exclude.0.is_empty(), "--exclude"),
        (sender.cut_over.is_some(), "a cut-over"),
    ];
    if let Some((_, flag)) =
        needs.iter().find(|(is_set, _)| *is_set && control.peer_revision.is_first())
    {
        bail!(Refused, "the receiver is too old for {flag}; upgrade it, or leave that option out");
    }
    loop {
        let accept = match offer(sender, control)? {
            ControlFlow::Continue(accept) => accept,
            ControlFlow::Break(outcome) => return Ok(outcome),
        };
        let window = window_for(sender, &accept)?;
        let sealed = stream(sender, control, &accept, &window)
            .and_then(|()| seal(sender, control, &accept, &window));
        sender.stage = Stage::Accepted(window);
        let seal = sealed?;
        if !sender.offered.offer.is_live_round() {
            sender.offered.offer.committing = Some(seal);
            control.send(&Control::Commit)?;
            return take_result(sender, control, control.receive()?);
        }
        sender.next_round(|length| control.expect_silence(length))?;
    }
}

/// Offers the source, and answers the receiver's questions until it accepts or has a result.
fn offer(
    sender: &mut Sender<'_>,
    control: &ControlConnection,
) -> Result<ControlFlow<Outcome, Accept>> {
    control.send(&Control::Offer(Box::new(sender.offered.offer.clone())))?;
    let mut changes = Vec::new();
    let outcome = loop {
        match control.receive()? {
            Control::Measure => {
                note_question(sender);
                control.send(&Control::Measured { bytes: sender.offered.measure_image()? })?;
            }
            Control::Outline { as_tree, detail } => {
                note_question(sender);
                send_outline(sender, control, as_tree, detail.into())?;
            }
            Control::Exclude { patterns } => {
                sender.exclude_too(&patterns.0)?;
                control.send(&Control::Offer(Box::new(sender.offered.offer.clone())))?;
            }
            Control::Changes { changes: more } if changes.len() < MAX_LISTED_CHANGES => {
                changes.extend(more)
            }
            Control::DryRun { result } => {
                let notes = [&sender.offered.notes[..], &result.notes].concat();
                break Outcome::DryRun(DryRun { changes, notes, ..result });
            }
            Control::Accept(accept) if !sender.offered.offer.dry_run => {
                return Ok(ControlFlow::Continue(accept));
            }
            Control::Done { source, is_tree, summary }
                if sender.offered.offer.committing.is_none() =>
            {
                let seal = compare_with_finished(sender, source, is_tree)?;
                if control.peer_revision.is_first() {
                    match sender.offered.offer.is_met_by(is_tree, &summary) {
                        true => break Outcome::Done(*summary),
                        false => return Err(already_finished(source)),
                    }
                }
                sender.offered.offer.committing = Some(seal);
                control.send(&Control::Offer(Box::new(sender.offered.offer.clone())))?;
            }
            done => break take_result(sender, control, done)?,
        }
    };
    Ok(ControlFlow::Break(outcome))
}

fn note_question(sender: &mut Sender<'_>) {
    if matches!(sender.stage, Stage::Unanswered) {
        sender.stage = Stage::Asked;
    }
}

fn send_outline(
    sender: &Sender<'_>,
    control: &ControlConnection,
    as_tree: bool,
    detail: Detail,
) -> Result<()> {
    let mut batch: Vec<Outlined> = Vec::new();
    let send = |batch: &[Outlined]| {
        control.expect_silence(Duration::ZERO)?;
        control.send_outline(&encode_outline(batch)?)
    };
    sender.offered.outline(as_tree, detail, |outlined| {
        batch.push(outlined);
        if batch.len() == MAX_ITEMS { send(&std::mem::take(&mut batch)) } else { Ok(()) }
    })?;
    if !batch.is_empty() {
        send(&batch)?;
    }
    control.send_outline(&encode_outline(&[])?)
}

/// Goes on with the pass under way if the receiver remembers it, and starts one otherwise.
fn window_for(sender: &mut Sender<'_>, accept: &Accept) -> Result<Box<JobWindow>> {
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
fn stream(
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
fn seal(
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

/// Fails unless the clone that the receiver has finished for another session was of our source.
fn compare_with_finished(sender: &Sender<'_>, finished: Digest, is_tree: bool) -> Result<Seal> {
    let settings = sender.offered.options.read_settings(is_tree, finished.checksum);
    match scan(&sender.offered.source, settings, |_| {})?.digest() == finished {
        true => Ok(sender.offered.seal(finished)),
        false => Err(already_finished(finished)),
    }
}

/// Accepts a result only for the copy that we asked to commit.
fn take_result(
    sender: &Sender<'_>,
    control: &ControlConnection,
    message: Control,
) -> Result<Outcome> {
    let Control::Done { source, summary, .. } = message else {
        return Err(control.unexpected(message));
    };
    match sender.offered.offer.committing.as_ref().is_some_and(|seal| seal.digest == source) {
        true => Ok(Outcome::Done(*summary)),
        false => Err(already_finished(source)),
    }
}

fn already_finished(source: Digest) -> Error {
    failure!(
        Mismatch,
        "the receiver has already finished another clone, of {source}; to update that copy, start \
         a new server with --overwrite"
    )
}
