//! The receiver's side of one control connection, from the offer to the confirmation.

use std::{path::Path, time::Instant};

use super::{
    lifecycle::{Ending, Lease, Stage},
    session::{Finished, Session},
};
use crate::{
    error::{Error, Result, bail, failure},
    monitor::{Counter, Phase},
    options::ReceiveOptions,
    transfer::{
        agreement::{agreed_policy, plan},
        control::ControlConnection,
    },
    wire::{
        PROTOCOL,
        control::{CHANGES_PER_MESSAGE, Control},
        offer::{Offer, Patterns, Token},
    },
};

pub(super) struct Attempt<'a> {
    pub(super) target: &'a Path,
    pub(super) options: &'a ReceiveOptions,
    pub(super) control: &'a ControlConnection,
    pub(super) lease: &'a Lease<'a>,
    /// How many streams the limits on memory and descriptors allow.
    pub(super) most_streams: usize,
}

/// What a receiver keeps from one attempt for the next.
#[derive(Default)]
pub(super) enum Memory {
    #[default]
    Nothing,
    /// The sender may go on from where it was.
    Session(Box<Session>),
    /// The sender may have lost its connection before it heard why it failed.
    Failure(Token, Error),
}

impl Attempt<'_> {
    pub(super) fn run(&self, offer: Offer, memory: &mut Memory) -> Result<()> {
        let finished = match self.lease.stage() {
            Stage::Open => self.try_clone(offer, memory)?,
            Stage::Unconfirmed(finished, _) if finished.session == offer.session => Some(*finished),
            Stage::Unconfirmed(finished, _) => self.follow_another(*finished, offer, memory)?,
            Stage::Ended(_) => return Err(already_finished()),
            Stage::Closed => {
                bail!(Interrupted, "the server is shutting down; start it again to resume")
            }
        };
        let Some(finished) = finished else {
            return Ok(());
        };
        self.send_result(&finished)?;
        match self.control.receive()? {
            Control::Confirm => {
                self.lease.advance(Stage::Ended(Box::new(Ending::of_clone(&finished))))
            }
            other => return Err(self.control.unexpected(other)),
        }
        Ok(())
    }

    fn send_result(&self, finished: &Finished) -> Result<()> {
        let &Finished { source, is_tree, .. } = finished;
        let summary = Box::new(finished.summary.clone());
        self.control.send(&Control::Done { source, is_tree, summary })
    }

    /// A sender that was killed just before it heard its result comes back as another session. If
    /// its source has the same digest, it clones again as an update, and so earns its own result.
    fn follow_another(
        &self,
        finished: Finished,
        mut offer: Offer,
        memory: &mut Memory,
    ) -> Result<Option<Finished>> {
        if self.control.peer_revision.is_first() {
            return match offer.is_met_by(finished.is_tree, &finished.summary) {
                true => Ok(Some(finished)),
                false => Err(already_finished()),
            };
        }
        offer = self.with_our_exclusions(offer)?;
        if offer.committing.is_none() && !offer.dry_run {
            self.send_result(&finished)?;
            offer = match self.control.receive()? {
                Control::Offer(offer) => *offer,
                other => return Err(self.control.unexpected(other)),
            };
        }
        match &mut offer.committing {
            // The target's digest differs from the source's if it lacks a device node.
            Some(seal) if seal.digest == finished.source && !offer.dry_run => {
                seal.digest = finished.summary.digest.unwrap_or(seal.digest);
            }
            _ => return Err(already_finished()),
        }
        self.try_clone(offer, memory)
    }

    /// None after a dry run.
    fn try_clone(&self, offer: Offer, memory: &mut Memory) -> Result<Option<Finished>> {
        let monitor = &self.options.shared.monitor;
        let token = offer.session.clone();
        let mut session = match std::mem::take(memory) {
            Memory::Failure(failed, error) if failed == token => {
                *memory = Memory::Failure(failed, error.clone());
                return Err(error);
            }
            Memory::Session(session) if session.token == token && session.target.rewind() => {
                Some(session)
            }
            _ => None,
        };
        monitor.enter(Phase::Preparing);
        let outcome =
            self.converse(offer, &mut session).map_err(|error| self.control.explain(error));
        // Unless the session is kept, the target is free before the sender hears anything more.
        *memory = match (&outcome, session) {
            (Err(error), Some(session)) if error.is_transient() => Memory::Session(session),
            (Err(error), _) if !error.is_transient() => Memory::Failure(token, error.clone()),
            _ => Memory::Nothing,
        };
        match &outcome {
            Ok(Some(finished)) => {
                monitor.enter(Phase::Done);
                self.lease.advance(Stage::Unconfirmed(Box::new(finished.clone()), Instant::now()));
            }
            Ok(None) | Err(_) => monitor.enter(Phase::Waiting),
        }
        outcome
    }

    fn converse(
        &self,
        mut offer: Offer,
        kept: &mut Option<Box<Session>>,
    ) -> Result<Option<Finished>> {
        let control = self.control;
        let monitor = &self.options.shared.monitor;
        tracing::info!("receiving a clone in pvclone's own protocol, {PROTOCOL}");
        loop {
            let is_live_round = offer.is_live_round();
            monitor.set(Counter::Round, offer.round.map_or(0, |round| round.number));
            let resumed = kept.as_ref().filter(|session| session.is_at(&offer));
            let is_resumed = resumed.is_some();
            // Until a job has come, the sender may not have heard that this pass is a new one.
            let begun = resumed.filter(|session| session.target.has_begun());
            let resume_at = begun.map(|session| session.target.next_job());
            monitor.add(Counter::Retries, is_resumed.into());
            let can_go_on = |session: &mut Session| {
                Ok::<bool, Error>(is_resumed || session.advance_to(&offer)?)
            };
            if kept.as_deref_mut().map(can_go_on).transpose()? == Some(false) {
                // That lets go of the target.
                *kept = None;
            }
            let session = match kept {
                Some(session) => session,
                None => match self.open(offer)? {
                    Some(opened) => kept.insert(Box::new(opened)),
                    None => return Ok(None),
                },
            };
            let seal = self
                .take_pass(session, resume_at)
                .map_err(|error| session.target.or_give_up(error))?;
            if !is_live_round {
                return session.finish(seal, || self.await_commit()).map(Some);
            }
            session.end_round(&seal)?;
            control.send(&Control::Sealed)?;
            monitor.enter(Phase::Waiting);
            offer = match control.receive()? {
                Control::Offer(next) if next.session == session.token => *next,
                other => return Err(control.unexpected(other)),
            };
        }
    }

    /// Says that the copy is durable, and waits to hear that the source has not changed.
    fn await_commit(&self) -> Result<()> {
        self.control.send(&Control::Sealed)?;
        match self.control.receive()? {
            Control::Commit => Ok(()),
            other => Err(self.control.unexpected(other)),
        }
    }

    /// Opens the target for a new session. None after a dry run.
    fn open(&self, offer: Offer) -> Result<Option<Session>> {
        let began = Instant::now();
        let offer = self.with_our_exclusions(offer)?;
        let policy = agreed_policy(self.options, &offer)?;
        let checksum = policy.checksum;
        let verify = policy.verify;
        let plan = plan(self.target, &offer, policy, self.options)?;
        if offer.dry_run {
            let mut result = plan.dry_run(self.control)?;
            for changes in std::mem::take(&mut result.changes).chunks(CHANGES_PER_MESSAGE) {
                self.control.send(&Control::Changes { changes: changes.to_vec() })?;
            }
            self.control.close_with(&Control::DryRun { result });
            return Ok(None);
        }
        for counter in [Counter::Total, Counter::Done, Counter::Data] {
            self.options.shared.monitor.set(counter, 0);
        }
        // The result of an earlier session holds until here, and a stopped server has reported it.
        self.lease.advance(Stage::Open);
        self.options.shared.monitor.check()?;
        let target = plan.open(self.control)?;
        let round = offer.round.map(|round| (round, began));
        Ok(Some(Session { token: offer.session, target, checksum, verify, round }))
    }

    /// Asks for a new offer if this one was made without some of our patterns.
    fn with_our_exclusions(&self, offer: Offer) -> Result<Offer> {
        let ours = &self.options.shared.exclude;
        if self.control.peer_revision.is_first()
            || ours.iter().all(|pattern| offer.exclude.0.contains(pattern))
        {
            return Ok(offer);
        }
        self.control.send(&Control::Exclude { patterns: Patterns(ours.clone()) })?;
        match self.control.receive()? {
            Control::Offer(again) if again.session == offer.session => Ok(*again),
            other => Err(self.control.unexpected(other)),
        }
    }
}

fn already_finished() -> Error {
    failure!(
        Mismatch,
        "this server has already finished another clone; to update that copy, start a new server \
         with --overwrite"
    )
}
