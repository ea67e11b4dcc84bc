//! The sender's side of one control connection, from the offer to the confirmation.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::Instant,
};

use super::{
    answers::{measure_image, send_outline},
    compression::Waits,
    sender::{Sender, Stage},
    stream::Stream,
};
use crate::{
    digest::{Digest, Fold},
    dry_run::{DryRun, MAX_LISTED_CHANGES},
    error::{Error, Result, bail, failure},
    monitor::{Counter, Phase},
    net::link::LinkGroup,
    source::{JobWindow, ReadSettings, TreeFingerprint, scan},
    summary::Summary,
    text::quoted,
    threads::Failures,
    transfer::{
        compare::{PageHasher, Sampler},
        connections::{CONTROL_TICK, DataConnections},
        control::ControlConnection,
    },
    volume::filesystem::Filesystem,
    wire::{
        control::{Accept, Control},
        offer::Seal,
    },
};

pub(super) enum Outcome {
    Done(Summary),
    DryRun(DryRun),
}

/// `connected` is called if no receiver has taken up the offer before.
pub(super) fn run(sender: &mut Sender<'_>, connected: &dyn Fn()) -> Result<Outcome> {
    let control = ControlConnection::new(sender.dialer.connect(&new_link_group(sender))?);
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
    // An older receiver would ignore both, and write or delete what it should not.
    let needs =
        [(sender.offer.dry_run, "--dry-run"), (!sender.offer.exclude.0.is_empty(), "--exclude")];
    if let Some((_, flag)) =
        needs.iter().find(|(is_set, _)| *is_set && control.peer_revision.is_first())
    {
        bail!(Refused, "the receiver is too old for {flag}; upgrade it, or leave that option out");
    }
    control.send(&Control::Offer(Box::new(sender.offer.clone())))?;
    let mut changes = Vec::new();
    let accept = loop {
        match control.receive()? {
            Control::Measure => {
                note_question(sender);
                control.send(&Control::Measured { bytes: measure_image(sender)? })?;
            }
            Control::Outline { as_tree, detail } => {
                note_question(sender);
                send_outline(sender, control, as_tree, detail.into())?;
            }
            Control::Exclude { patterns } => {
                sender.exclude_too(&patterns.0)?;
                control.send(&Control::Offer(Box::new(sender.offer.clone())))?;
            }
            Control::Changes { changes: more } if changes.len() < MAX_LISTED_CHANGES => {
                changes.extend(more)
            }
            Control::DryRun { result } => {
                let notes = [&sender.notes[..], &result.notes].concat();
                return Ok(Outcome::DryRun(DryRun { changes, notes, ..result }));
            }
            Control::Accept(accept) if !sender.offer.dry_run => break accept,
            Control::Done { source, is_tree, summary } if sender.offer.committing.is_none() => {
                let seal = compare_with_finished(sender, source, is_tree)?;
                if control.peer_revision.is_first() {
                    return match sender.offer.is_met_by(is_tree, &summary) {
                        true => Ok(Outcome::Done(*summary)),
                        false => Err(already_finished(source)),
                    };
                }
                sender.offer.committing = Some(seal);
                control.send(&Control::Offer(Box::new(sender.offer.clone())))?;
            }
            done => return take_result(sender, control, done),
        }
    };
    let window = window_for(sender, &accept)?;
    let sealed = stream(sender, control, &accept, &window)
        .and_then(|()| seal(sender, control, &accept, &window));
    sender.stage = Stage::Accepted(window);
    sender.offer.committing = Some(sealed?);
    control.send(&Control::Commit)?;
    take_result(sender, control, control.receive()?)
}

fn note_question(sender: &mut Sender<'_>) {
    if matches!(sender.stage, Stage::Unanswered) {
        sender.stage = Stage::Asked;
    }
}

/// Goes on with the pass under way if the receiver remembers it, and starts one otherwise.
fn window_for(sender: &mut Sender<'_>, accept: &Accept) -> Result<Box<JobWindow>> {
    let settings = sender.settings(accept.is_tree, accept.checksum);
    let window = match std::mem::replace(&mut sender.stage, Stage::Asked) {
        Stage::Accepted(window) if accept.resume_at.is_some() && window.settings == settings => {
            window
        }
        _ => Box::new(JobWindow::new(&sender.source, settings)?),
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
        peer_revision: control.peer_revision,
    };
    let outcome = thread::scope(|scope| {
        for connection in &connections.all {
            failures.spawn(scope, "sender", || stream.run(connection));
        }
        let is_uncounted = accept.is_tree && sender.tree_bytes.get().is_none();
        if let Some(root) = sender.source.root().filter(|_| is_uncounted) {
            // Only for progress: the main walk reports whatever is wrong with the tree.
            failures.spawn(scope, "counter", || {
                let counted = TreeFingerprint::take(root, || group.check());
                counted.map(|tree| sender.tree_bytes.set(tree.mapped_bytes)).ok();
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
    &Stream { sender, window, group, .. }: &Stream<'_>,
    streams: usize,
    check_streams: impl Fn() -> Result<()>,
) -> Result<()> {
    let monitor = &sender.options.shared.monitor;
    let mut waits = Waits { at: Instant::now(), blocked_micros: 0, starved_micros: 0 };
    let mut announced = None;
    while !window.is_all_acknowledged() {
        check_streams()?;
        let total = match window.settings.as_tree {
            true => sender.tree_bytes.get().copied(),
            false => sender.offer.image.as_ref().map(|image| image.mapped_bytes),
        };
        if let Some(bytes) = total.filter(|_| total != announced) {
            monitor.set(Counter::Total, bytes);
            control.send(&Control::Total { bytes })?;
            announced = total;
        }
        match control.receive_within(CONTROL_TICK * 4)? {
            Some(Control::Ack { next, starved_micros }) => {
                window.acknowledge(next)?;
                window.with_fold(|fold| fold.show(monitor));
                let blocked_micros = group.blocked_micros.load(Relaxed);
                let now = Waits { at: Instant::now(), blocked_micros, starved_micros };
                sender.compression.adjust(&mut waits, now, streams);
            }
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
    monitor.enter(if accept.verify { Phase::Verifying } else { Phase::Flushing });
    let seal = seal_of(sender, digest);
    control.send(&Control::Seal(seal.clone()))?;
    if accept.verify && !sender.options.live {
        verify(sender, window.settings, digest)?;
    }
    window.check_unchanged(&sender.source, sender.outlined.get())?;
    loop {
        match control.receive()? {
            Control::Sealed => return Ok(seal),
            Control::Ack { .. } => {}
            other => return Err(control.unexpected(other)),
        }
    }
}

/// Reads every byte, so that neither a wrong map of holes nor a server's made-up inode numbers can
/// fool both passes.
fn verify(sender: &Sender<'_>, first: ReadSettings, sent: Digest) -> Result<()> {
    let source = &sender.source;
    let find_hard_links = source.root().is_none_or(|root| root.filesystem != Filesystem::Remote);
    let settings = ReadSettings { ignore_holes: true, attributes: false, find_hard_links, ..first };
    let now = scan(source, settings, |_| {})?.digest();
    if now != sent {
        bail!(
            Mismatch,
            "the source {} now reads as {now}, but {sent} was sent; stop whatever writes to it, \
             or use --ignore-holes if its filesystem misreports holes",
            quoted(&source.path)
        );
    }
    Ok(())
}

fn seal_of(sender: &Sender<'_>, digest: Digest) -> Seal {
    Seal {
        digest,
        source_io: sender.source.storage.mode_used().to_owned(),
        consistent: !sender.options.live,
        free_bytes: sender.source.free_bytes(),
        notes: sender.notes.clone(),
    }
}

/// Fails unless the clone that the receiver has finished for another session was of our source.
fn compare_with_finished(sender: &Sender<'_>, finished: Digest, is_tree: bool) -> Result<Seal> {
    let settings = sender.settings(is_tree, finished.checksum);
    match scan(&sender.source, settings, |_| {})?.digest() == finished {
        true => Ok(seal_of(sender, finished)),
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
    match sender.offer.committing.as_ref().is_some_and(|seal| seal.digest == source) {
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
