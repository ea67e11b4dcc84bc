//! The sender's side of one control connection, from the offer to the confirmation.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use super::{
    pass::{new_link_group, seal, stream, window_for},
    sender::{Sender, Stage},
};
use crate::{
    digest::Digest,
    dry_run::{DryRun, MAX_LISTED_CHANGES},
    error::{Error, Result, bail, failure},
    limits::default_streams_on_long_link,
    monitor::Phase,
    source::scan,
    summary::Summary,
    transfer::control::ControlConnection,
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
