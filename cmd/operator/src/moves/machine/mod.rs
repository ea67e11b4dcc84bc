//! The life of a move, as a pure function from its stage and the world to its next step.
//!
//! ```text
//!    .----------------------------- for each PVC -----------------------------.
//!    v                                                                        |
//! Copying -> Stopping -> LastRound -> Deleting -> Confirming -> Binding -> Resuming
//!  |   ^         |           `-----------`---- back to the old PV -------------^
//!  |   v         `-> CallingOff -----------------------------------------------'
//!  | Recreating
//!  `-> Cleaning -> Finished
//! ```

mod copying;
mod ending;
mod planning;
mod stopping;
mod swapping;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub(super) use self::copying::{active_volumes, needs_survey};
use super::{
    guard, manifests,
    step::{Effect, Step},
    world::World,
};
use crate::{
    api::{
        clone::VolumeClone,
        move_stage::{MoveStage, Switch, VanishedWriter},
        reason::{Cause, Reason, cause},
        volume_move::{MovePhase, MoveStatus, MovedVolume, VolumeMove},
    },
    cluster::write::Write,
    error::Objection,
    meta::{Meta, after, since},
    pod_watch::Subject,
};

/// For what is about to happen by itself while pods are down.
const AT_ONCE: Duration = Duration::from_millis(100);
const SOON: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(5);
/// What takes a moment as a rule is reported, or given up, after this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// A pod that is removed by force has its grace period, up to this, and then the kubelet's time to kill it.
const LONGEST_GRACE_SECONDS: i32 = 600;
const KILLING_SECONDS: i32 = 5;
/// A workload is not stopped in vain more often than this.
const MAX_INTERRUPTIONS: i32 = 3;

/// A step in the making. Each stage's method ends in `stay`, or in a method that calls it.
struct Machine<'a> {
    request: &'a VolumeMove,
    world: &'a World,
    stage: MoveStage,
    status: MoveStatus,
    effects: Vec<Effect>,
}

pub(super) fn next(request: &VolumeMove, world: &World) -> Step {
    let mut machine = Machine::new(request, world);
    let stage = machine.stage.clone();
    let is_over = machine.is_over();
    // Nothing can be created in a namespace that is being deleted, and no pod is left to put back.
    let is_abandoned = world.namespace.is_deleted()
        || stage.switch().is_some_and(|switch| switch.index >= request.volumes().len());
    match stage {
        MoveStage::Finished => return machine.finished(),
        MoveStage::Cleaning => {}
        _ if is_abandoned => return machine.enter(MoveStage::Cleaning),
        MoveStage::Copying if is_over => return machine.enter(MoveStage::Cleaning),
        _ => {}
    }
    if let Some(update) = guard::update(request, &world.namespace) {
        return machine.update_guard(update);
    }
    if let Some(cause) = machine.missed_deadline() {
        machine.finish(MovePhase::Failed, cause);
        return machine.stay(AT_ONCE);
    }
    match stage {
        MoveStage::Copying => machine.copying(),
        MoveStage::Stopping { switch } | MoveStage::LastRound { switch, .. } if is_over => {
            machine.resume(switch)
        }
        MoveStage::Stopping { switch } => machine.stopping(switch),
        MoveStage::CallingOff { switch } => machine.calling_off(switch),
        MoveStage::LastRound { switch, pods_revision, idle_since } => {
            machine.last_round(switch, pods_revision, idle_since)
        }
        MoveStage::Deleting { switch, swap } => machine.deleting(switch, swap),
        MoveStage::Confirming { switch, swap, pods_revision } => {
            machine.confirming(switch, swap, pods_revision)
        }
        MoveStage::Binding { switch, swap, takes_new_volume } => {
            machine.binding(switch, swap, takes_new_volume)
        }
        MoveStage::Resuming { switch, since } => machine.resuming(&switch, since),
        MoveStage::Recreating { old } => machine.recreating(&old),
        MoveStage::Cleaning | MoveStage::Finished => machine.cleaning(),
    }
}

/// The step that replaces one whose effect a budget, a quota or a policy has refused.
pub(super) fn after_refusal(request: &VolumeMove, world: &World, cause: Cause) -> Step {
    let mut machine = Machine::new(request, world);
    let is_overdue = |switch: &Switch| since(switch.since, world.now) > PATIENCE;
    match machine.stage.clone() {
        // The pods that were evicted are not replaced meanwhile, so the budget will not recover.
        MoveStage::Stopping { switch } if is_overdue(&switch) && switch.pod_count > 1 => {
            machine.give_up(switch, cause)
        }
        MoveStage::Stopping { switch } if is_overdue(&switch) => machine.resume(switch),
        MoveStage::LastRound { switch, .. } => machine.give_up(switch, cause),
        MoveStage::Deleting { switch, .. }
            if world.pvc.as_ref().is_some_and(|it| !it.pvc.is_deleted()) =>
        {
            machine.give_up(switch, cause)
        }
        MoveStage::Copying => machine.object(Objection::Wait(cause)),
        _ => {
            machine.show(MovePhase::Waiting, cause);
            machine.stay(SOON)
        }
    }
}

impl<'a> Machine<'a> {
    fn new(request: &'a VolumeMove, world: &'a World) -> Self {
        let status = request.status.clone().unwrap_or_default();
        let mut machine =
            Self { request, world, stage: request.stage(), status, effects: Vec::new() };
        machine.record_sightings();
        machine
    }

    /// Every step acknowledges its sightings, so every step must keep what they mean for the copy.
    fn record_sightings(&mut self) {
        let world = self.world;
        let switched = self.stage.switch().map(|switch| switch.index);
        let mut has_lost_writer = false;
        for (index, volume) in self.status.volumes.iter_mut().enumerate() {
            let known = volume.vanished_writer.as_ref().map_or(0, |it| it.pods_revision);
            let sighting = world.sightings.all.get(&Subject::WriterVanished(volume.name.clone()));
            if let Some(found) = sighting.filter(|found| found.revision > known) {
                let seconds =
                    found.latest.grace_seconds.min(LONGEST_GRACE_SECONDS) + KILLING_SECONDS;
                let may_write_until = after(world.now, seconds);
                volume.vanished_writer =
                    Some(VanishedWriter { pods_revision: found.revision, may_write_until });
                has_lost_writer |= switched == Some(index);
            }
        }
        let Some(volume) = switched.and_then(|index| self.status.volumes.get(index)) else {
            return;
        };
        let uses = [Subject::Gap, Subject::Pvc(volume.name.clone())];
        let is_used_after = |revision: u64| {
            has_lost_writer
                || uses
                    .iter()
                    .filter_map(|it| world.sightings.all.get(it))
                    .any(|it| it.revision > revision)
        };
        match &mut self.stage {
            MoveStage::LastRound { pods_revision, .. } => {
                pods_revision.take_if(|free| is_used_after(*free));
            }
            MoveStage::Deleting { swap, .. } | MoveStage::Confirming { swap, .. } => {
                swap.is_outdated |= is_used_after(swap.free_at_revision);
            }
            _ => {}
        }
    }

    fn update_guard(mut self, update: Write) -> Step {
        // The patch fails if the namespace has changed, so two moves cannot both pass these checks.
        match self.stage.clone() {
            MoveStage::Copying => {
                if let Err(objection) = self.check_no_rival() {
                    return self.object(objection);
                }
            }
            MoveStage::Stopping { switch } if self.check_turn(&switch.controllers).is_err() => {
                return self.resume(switch);
            }
            _ => {}
        }
        self.write([update]);
        self.stay(Duration::ZERO)
    }

    fn is_over(&self) -> bool {
        self.request.is_deleted() || self.status.phase.is_final()
    }

    fn missed_deadline(&self) -> Option<Cause> {
        let seconds = self.request.spec.fill.active_deadline_seconds?;
        let last = self.status.message.as_deref().unwrap_or("it had not begun");
        (!self.is_over() && after(self.request.created(), seconds) <= self.world.now)
            .then(|| cause!(Reason::DeadlineExceeded, "not done within {seconds} s: {last}"))
    }

    fn volume(&self, index: usize) -> &'a MovedVolume {
        &self.request.volumes()[index]
    }

    fn clone_of(&self, index: usize) -> Option<&'a VolumeClone> {
        find_clone(self.request, &self.world.clones, index)
    }

    fn write(&mut self, writes: impl IntoIterator<Item = Write>) {
        self.effects.extend(writes.into_iter().map(Effect::Write));
    }

    /// A final phase keeps its cause while the workload is put back.
    fn show(&mut self, phase: MovePhase, cause: Cause) {
        if !self.status.phase.is_final() {
            self.status.show(phase, cause);
        }
    }

    fn finish(&mut self, phase: MovePhase, cause: Cause) {
        if !self.status.phase.is_final() {
            let condition = cause.as_final_condition(phase == MovePhase::Succeeded, self.world.now);
            self.status.show(phase, cause);
            self.status.conditions = vec![condition];
            self.status.completion_time = Some(Time(self.world.now));
        }
    }

    fn finish_step(mut self, requeue: Option<Duration>) -> Step {
        self.status.stage = Some(self.stage);
        Step { effects: self.effects, status: self.status, requeue }
    }

    fn stay(self, pause: Duration) -> Step {
        self.finish_step(Some(pause))
    }

    /// The new stage's effects wait for the next reconcile, when it has been saved.
    fn enter(mut self, stage: MoveStage) -> Step {
        self.stage = stage;
        self.stay(AT_ONCE)
    }

    /// For a stage in which no pod is held back.
    fn object(mut self, objection: Objection) -> Step {
        match objection {
            Objection::Wait(cause) => {
                self.show(MovePhase::Waiting, cause);
                self.stay(POLL)
            }
            Objection::Fail(cause) => {
                self.finish(MovePhase::Failed, cause);
                self.enter(MoveStage::Cleaning)
            }
        }
    }

    /// Lets the pods start again, on whichever PV the PVC has.
    fn resume(self, switch: Switch) -> Step {
        let since = self.world.now;
        match self.stage {
            MoveStage::Stopping { .. } => self.enter(MoveStage::CallingOff { switch }),
            _ => self.enter(MoveStage::Resuming { switch, since }),
        }
    }

    fn give_up(mut self, switch: Switch, cause: Cause) -> Step {
        self.finish(MovePhase::Failed, cause);
        self.resume(switch)
    }

    /// Puts the pods back on the old PV. The move tries again once its clone has caught up.
    fn interrupt(mut self, switch: Switch, why: &str) -> Step {
        let volume = &mut self.status.volumes[switch.index];
        volume.interruptions += 1;
        let what = format!("the pods of {} are put back on the old PV, since {why}", volume.name);
        if volume.interruptions >= MAX_INTERRUPTIONS {
            let cause = cause!(
                Reason::BackoffLimitExceeded,
                "gave up after {MAX_INTERRUPTIONS} tries: {what}"
            );
            return self.give_up(switch, cause);
        }
        self.show(
            MovePhase::Waiting,
            cause!(Reason::Interrupted, "{what}; the move will try again"),
        );
        self.resume(switch)
    }
}

fn find_clone<'a>(
    request: &VolumeMove,
    clones: &'a [VolumeClone],
    index: usize,
) -> Option<&'a VolumeClone> {
    let name = manifests::clone_name(request, index, &request.volumes()[index]);
    clones.iter().find(|clone| clone.name() == name)
}

/// What a clone says, about the PVC that it copies.
fn cause_of(clone: &VolumeClone) -> Cause {
    let status = clone.status.clone().unwrap_or_default();
    let words = status.cause().unwrap_or("its clone is starting");
    let cause =
        cause!(status.reason.unwrap_or(Reason::Starting), "{}: {words}", clone.spec.source.name);
    let mut suggestions = status.suggestions.unwrap_or_default();
    // A move has no such field, since its copy must be exact.
    suggestions.retain(|suggestion| !suggestion.contains_key("allowCrashConsistent"));
    Cause { suggestions, ..cause }
}
