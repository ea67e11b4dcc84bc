//! The life of a clone, as a pure function from its stage and the world to its next step.
//!
//! ```text
//! Queued -> Preparing -> Launching -> Running -----> Marking -> TearingDown -> Finished
//!    ^          `------> Confirming -> Rebinding -----'             |              |
//!    `------------ any attempt that ends early ---------------------'         Discarding
//! ```

mod finishing;
mod following;
mod launching;
mod preparing;
mod queued;
mod refusals;
mod running;
mod tearing_down;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub(super) use self::{queued::basic_demand, refusals::after_refusal};
use super::{
    manifests::Manifests,
    plan::{self, Plan},
    step::{Effect, Step},
    world::World,
};
use crate::{
    api::{
        clone::{Strategy, VolumeClone},
        clone_stage::{Attempt, FirstRelease, Stage},
        clone_status::{CloneStatus, Phase},
        keys,
        reason::{Cause, Reason, cause},
    },
    cluster::write::Write,
    error::Objection,
    meta::{Meta, after, since},
    pod_watch::{Sighting, Subject},
    queue::{Request, Slot},
    settings::Settings,
};

/// For what is about to happen by itself.
const SOON: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_secs(2);
/// An attempt that cannot start gives its slot to a waiting clone after this long.
const SLOT_WHILE_BLOCKED: Duration = Duration::from_secs(30);
/// The same while it is only slow, as when a volume attaches or an autoscaler adds a node.
const SLOT_WHILE_SLOW: Duration = Duration::from_secs(900);

/// A step in the making. Each stage's method ends in one of `stay`, `enter`, `end_attempt` or `fail`.
struct Machine<'a> {
    clone: &'a VolumeClone,
    world: &'a World,
    settings: &'a Settings,
    stage: Stage,
    status: CloneStatus,
    effects: Vec<Effect>,
    queue: Request,
}

pub(super) fn next(clone: &VolumeClone, world: &World, settings: &Settings) -> Step {
    let machine = Machine::new(clone, world, settings);
    let is_over = machine.is_over();
    match machine.stage.clone() {
        Stage::Finished => machine.finished(),
        Stage::Discarding { pods_revision } => machine.discarding(pods_revision),
        Stage::Queued { .. } if is_over => machine.enter(Stage::Finished),
        Stage::TearingDown { since, not_before } if is_over => {
            machine.tearing_down(since, not_before)
        }
        _ if is_over => machine.end_attempt(Duration::ZERO),
        // The copy is made, and stopping now would lose it.
        Stage::Marking => machine.marking(),
        Stage::Rebinding { volume } if world.target.is_some() => machine.rebinding(&volume),
        _ if machine.time_left() == Some(Duration::ZERO) => machine.miss_deadline(),
        Stage::Rebinding { volume } => machine.rebinding(&volume),
        Stage::TearingDown { since, not_before } => machine.tearing_down(since, not_before),
        Stage::Queued { not_before } => machine.queued(not_before),
        Stage::Preparing { attempt } => {
            machine.during(&attempt, |it, plan| it.preparing(plan, &attempt))
        }
        Stage::Launching { attempt, agents } => {
            machine.during(&attempt, |it, plan| it.launching(plan, &attempt, agents))
        }
        Stage::Running { attempt, agents } => {
            machine.during(&attempt, |it, plan| it.running(plan, &attempt, agents))
        }
        Stage::Confirming { attempt, volume, pods_revision } => {
            machine.during(&attempt, |it, _| it.confirming(&attempt, volume, pods_revision))
        }
    }
}

impl<'a> Machine<'a> {
    fn new(clone: &'a VolumeClone, world: &'a World, settings: &'a Settings) -> Self {
        let stage = clone.stage();
        let mut status = clone.status.clone().unwrap_or_default();
        // Only once a stage has been stored, which an older CRD would not do.
        if status.stage.is_some() {
            status.record.first_release = FirstRelease::default();
        }
        let may_have_target = stage.has_objects() || status.record.target_uid.is_some();
        let is_used = [Subject::TargetUsed, Subject::Gap]
            .iter()
            .any(|it| world.sightings.all.contains_key(it));
        if is_used && may_have_target && status.phase != Phase::Succeeded {
            status.record.target_used = Some(true);
            status.record.target_is_blank = None;
        }
        let queue = if stage.has_objects() { Request::Stay } else { Request::Leave };
        Self { clone, world, settings, stage, status, effects: Vec::new(), queue }
    }

    /// Runs a stage of an attempt, unless something has ended that attempt.
    fn during(mut self, attempt: &Attempt, stage: impl FnOnce(Self, &Plan<'a>) -> Step) -> Step {
        let plan = match plan::check(self.clone, self.world, self.settings) {
            Ok(plan) => plan,
            Err(objection) => return self.object(objection),
        };
        if let Some(why) = self.invalidation(&plan, attempt) {
            self.status.show(
                Phase::Waiting,
                cause!(Reason::PassVoid, "{why}, so the copy is checked again"),
            );
            return self.end_attempt(Duration::ZERO);
        }
        if self.world.slot == Slot::Reclaimed && !matches!(self.stage, Stage::Confirming { .. }) {
            let cause =
                cause!(Reason::Queued, "it has made room for another namespace, and will resume");
            self.status.show(Phase::Pending, cause);
            return self.give_up_slot(Duration::ZERO);
        }
        // A changed option may be the remedy for what holds the attempt up.
        if self.status.phase == Phase::Waiting
            && attempt.generation != self.clone.metadata.generation
        {
            return self.end_attempt(Duration::ZERO);
        }
        stage(self, &plan)
    }

    fn invalidation(&self, plan: &Plan<'_>, attempt: &Attempt) -> Option<String> {
        if self.sighting(Subject::Gap, attempt).is_some() {
            return Some("the operator could not watch pods for a while".to_owned());
        }
        if let Some(found) = self.sighting(Subject::TargetUsed, attempt) {
            return Some(format!("the pod {} has named the target", found.latest.pod));
        }
        if attempt.is_live {
            return self.writer_on_other_node(plan, attempt);
        }
        if let Some(found) = self.sighting(Subject::SourceWritten, attempt)
            && self.clone.reads_source_pvc(attempt)
            && found.revision > attempt.writer_stopped_revision
        {
            return Some(format!(
                "{} may have written to the source",
                self.source_user(&found.latest.pod)
            ));
        }
        (attempt.import_generation != plan.source.import_generation())
            .then(|| "the VolumeImportSource has changed".to_owned())
    }

    /// A new leader hears again of pods that had ended before the attempt began.
    fn sighting(&self, subject: Subject, attempt: &Attempt) -> Option<&'a Sighting> {
        self.world
            .sightings
            .all
            .get(&subject)
            .filter(|found| found.revision > attempt.pods_revision)
    }

    fn write(&mut self, writes: impl IntoIterator<Item = Write>) {
        self.effects.extend(writes.into_iter().map(Effect::Write));
    }

    fn manifests<'b>(&'b self, plan: &'b Plan<'b>, attempt: &'b Attempt) -> Manifests<'b> {
        let Self { clone, world, settings, .. } = *self;
        Manifests { clone, plan, world, attempt, record: &self.status.record, settings }
    }

    fn is_over(&self) -> bool {
        self.clone.is_deleted() || self.status.phase.is_final()
    }

    fn uses_agents(&self) -> bool {
        self.status.strategy == Some(Strategy::Copy)
    }

    fn poll_interval(&self) -> Duration {
        self.clone.poll_interval(self.world.now)
    }

    fn time_left(&self) -> Option<Duration> {
        let seconds = self.clone.spec.fill.active_deadline_seconds?;
        Some(since(self.world.now, after(self.clone.created(), seconds)))
    }

    /// Names nothing of another namespace, whose objects the author may not know of.
    fn source_user(&self, pod: &str) -> String {
        if self.clone.crosses_namespaces() { "a pod".to_owned() } else { format!("the pod {pod}") }
    }

    /// The same for a whole message.
    fn about_source(&self, cause: Cause) -> Cause {
        if !self.clone.crosses_namespaces() {
            return cause;
        }
        cause!(
            cause.reason,
            "the source's side is held up ({}); its owner can see why with `kubectl -n {} describe pod,pvc -l {}={}`",
            cause.reason,
            self.clone.source_namespace(),
            keys::OWNER_UID,
            self.clone.uid()
        )
    }

    fn finish_step(mut self, requeue: Option<Duration>) -> Step {
        let left = self.time_left().filter(|left| !left.is_zero());
        let requeue = requeue.map(|pause| pause.min(left.unwrap_or(pause)));
        self.status.stage = Some(self.stage);
        Step { effects: self.effects, status: self.status, queue: self.queue, requeue }
    }

    fn stay(self, pause: Duration) -> Step {
        self.finish_step(Some(pause))
    }

    /// The new stage's effects wait for the next reconcile, when it has been saved.
    fn enter(mut self, stage: Stage) -> Step {
        self.stage = stage;
        self.stay(SOON)
    }

    /// The next attempt begins after `pause` at the earliest.
    fn end_attempt(self, pause: Duration) -> Step {
        let now = self.world.now;
        let not_before = now.checked_add(pause).ok().filter(|_| !pause.is_zero());
        self.enter(Stage::TearingDown { since: now, not_before })
    }

    fn give_up_slot(mut self, pause: Duration) -> Step {
        let record = &mut self.status.record;
        record.requeued = Some(Time(self.world.now));
        record.requeues = Some(record.requeues.unwrap_or(0).saturating_add(1));
        self.end_attempt(pause)
    }

    /// For an attempt that has not begun to copy. It does not hold a slot, or another namespace's
    /// quota, for ever.
    fn await_start(self, attempt: &Attempt) -> Step {
        let waited = since(attempt.since, self.world.now);
        let is_waiting = self.status.phase == Phase::Waiting;
        let may_be_slow =
            [Reason::Unschedulable, Reason::TargetNotBound, Reason::PodNotStarted].map(Some);
        let is_blocked = is_waiting && !may_be_slow.contains(&self.status.reason);
        // It grows, so that clones whose snapshots are slow cannot displace each other for ever.
        let while_slow =
            SLOT_WHILE_SLOW * (1 << self.status.record.requeues.unwrap_or(0).clamp(0, 8));
        let allowed = if is_blocked { SLOT_WHILE_BLOCKED } else { while_slow };
        if self.world.slot == Slot::Wanted && waited > allowed {
            return self.give_up_slot(SLOT_WHILE_BLOCKED);
        }
        if self.clone.crosses_namespaces() && is_waiting && waited > SLOT_WHILE_SLOW {
            return self.give_up_slot(while_slow);
        }
        self.stay((waited / 10).clamp(SOON * 2, SLOT_WHILE_BLOCKED))
    }

    fn object(self, objection: Objection) -> Step {
        match objection {
            Objection::Fail(cause) => self.fail(cause),
            Objection::Wait(cause) => self.wait(cause),
        }
    }

    /// For a cause under which no attempt may run.
    fn wait(mut self, cause: Cause) -> Step {
        let pause = self.poll_interval();
        self.status.show(Phase::Waiting, cause);
        if self.stage.attempt().is_some() { self.end_attempt(pause) } else { self.stay(pause) }
    }

    fn fail(self, cause: Cause) -> Step {
        self.end(Phase::Failed, cause)
    }

    fn end(mut self, phase: Phase, cause: Cause) -> Step {
        self.status.finish(phase, cause, self.world.now);
        if self.stage.has_objects() {
            self.end_attempt(Duration::ZERO)
        } else {
            self.enter(Stage::Finished)
        }
    }

    fn miss_deadline(self) -> Step {
        let seconds = self.clone.spec.fill.active_deadline_seconds.unwrap_or_default();
        let last = self.status.cause().unwrap_or("it had not begun");
        let cause = cause!(Reason::DeadlineExceeded, "not done within {seconds} s: {last}");
        let suggestions = self.status.suggestions.clone().unwrap_or_default();
        self.fail(Cause { suggestions, ..cause })
    }
}
