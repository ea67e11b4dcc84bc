//! Keeps clones following the PVCs, and picks the next PVC to switch.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::json;

use super::{AT_ONCE, Machine, POLL, cause_of, find_clone};
use crate::{
    api::{
        clone::{Live, VolumeClone},
        clone_status::Phase,
        keys,
        move_stage::{Controller, MoveStage, Switch},
        options::PodOptions,
        reason::{Reason, cause},
        volume_move::{MovePhase, SubjectKind, VolumeMove},
    },
    cluster::{
        pvcs::{self, Pvc},
        write::Write,
    },
    error::{Objection, fail, wait},
    meta::Meta,
    moves::{
        guard, manifests, plan,
        step::{Effect, Step},
        survey::{self, PvcUser, Survey},
    },
};

/// Listing a namespace's pods and PVCs is left out while the clones only report progress.
pub(in crate::moves) fn needs_survey(request: &VolumeMove, clones: &[VolumeClone]) -> bool {
    let active = active_volumes(request, clones);
    let has_work = |&index: &usize| match find_clone(request, clones, index) {
        Some(clone) => {
            !has_options(clone, request) || (has_caught_up(clone) && !request.spec.prepare)
        }
        None => request.volumes()[index].is_copied_live || !request.spec.prepare,
    };
    // A StatefulSet that is scaled down may delete PVCs, which must then be let go.
    let may_lose_pvcs = request.spec.subject.kind == SubjectKind::StatefulSet;
    active.is_empty() || may_lose_pvcs || active.iter().any(has_work)
}

/// Whether the last round has not begun, and would be short.
pub(super) fn has_caught_up(clone: &VolumeClone) -> bool {
    clone.spec.live == Some(Live::Follow)
        && !clone.is_deleted()
        && clone.stage().attempt().is_some_and(|attempt| attempt.is_live)
        && clone.status.as_ref().is_some_and(|status| status.reason == Some(Reason::CaughtUp))
}

/// One PVC is copied at a time, unless the user has asked to prepare them all.
pub(in crate::moves) fn active_volumes(request: &VolumeMove, clones: &[VolumeClone]) -> Vec<usize> {
    let volumes = request.volumes();
    let pending = (0..volumes.len()).filter(|&index| volumes[index].is_pending());
    let is_begun =
        |&index: &usize| request.spec.prepare || find_clone(request, clones, index).is_some();
    let begun: Vec<usize> = pending.clone().filter(is_begun).collect();
    if begun.is_empty() { pending.take(1).collect() } else { begun }
}

fn has_options(clone: &VolumeClone, request: &VolumeMove) -> bool {
    let generation = clone.annotation(keys::MOVE_GENERATION).and_then(|text| text.parse().ok());
    generation == request.metadata.generation.or(Some(0)) && clone.spec.live != Some(Live::Finish)
}

fn placement_of(users: &[&PvcUser]) -> PodOptions {
    let running = users.iter().find(|user| user.is_workload());
    running.map(|user| user.placement.clone()).unwrap_or_default()
}

impl<'a> Machine<'a> {
    pub(super) fn copying(mut self) -> Step {
        let Self { request, world, .. } = self;
        if let Some(cause) = world.unchecked_author.clone() {
            return self.object(Objection::Wait(cause));
        }
        let active = active_volumes(request, &world.clones);
        let is_needed = |clone: &&VolumeClone| {
            active.iter().any(|&it| self.clone_of(it).is_some_and(|own| own.uid() == clone.uid()))
        };
        let spent: Vec<Write> = world
            .clones
            .iter()
            .filter(|it| !is_needed(it) && !it.is_deleted())
            .map(Write::delete)
            .collect();
        self.write(spent);
        for &index in &active {
            match self.clone_of(index).filter(|clone| !clone.is_deleted()) {
                Some(clone) if clone.phase() == Phase::Failed => {
                    return self.object(Objection::Fail(cause_of(clone)));
                }
                // It has ended while no pod was held back, or is left from an interrupted switch.
                Some(clone)
                    if clone.phase() == Phase::Succeeded || !self.volume(index).is_copied_live =>
                {
                    self.status.volumes[index].outdated_copies += 1;
                    return self.stay(AT_ONCE);
                }
                _ => {}
            }
        }
        let Some(survey) = &world.survey else { return self.report(&active) };
        if self.let_go_of_deleted_pvcs(survey) {
            return self.stay(AT_ONCE);
        }
        if active.is_empty() {
            return self.look_for_more(survey);
        }
        for &index in &active {
            match self.unchanged_pvc(survey, index) {
                Ok(pvc) => self.follow(survey, index, pvc),
                Err(objection) => return self.object(objection),
            }
        }
        let is_ready = |&&index: &&usize| match self.clone_of(index) {
            Some(clone) => has_caught_up(clone),
            None => !self.volume(index).is_copied_live,
        };
        match active.iter().find(is_ready).filter(|_| !request.spec.prepare) {
            Some(&index) => match self.begin_switch(survey, index) {
                Ok(switch) => self.enter(MoveStage::Stopping { switch }),
                Err(objection) => self.object(objection),
            },
            None => self.report(&active),
        }
    }

    /// Two moves must not stop two replicas of one StatefulSet at once.
    pub(super) fn check_turn(&self, controllers: &[Controller]) -> Result<(), Objection> {
        for (pvc, _) in
            guard::of_other_moves(self.request, &self.world.namespace, keys::HELD_PVC_OF_MOVE)
        {
            let is_of = |controller: &Controller| match controller {
                Controller::StatefulSet(set) => survey::split_replica_pvc(pvc, set).is_some(),
                Controller::ReplicaSet(_) => false,
            };
            if controllers.iter().any(is_of) {
                wait!(
                    Reason::WorkloadNotReady,
                    "another move is switching {pvc}, of the same StatefulSet"
                );
            }
        }
        Ok(())
    }

    /// The pods in the way of a switch.
    pub(super) fn users(&self, survey: &'a Survey, index: usize) -> Vec<&'a PvcUser> {
        plan::users_of(survey, &self.volume(index).name, self.clone_of(index).map(Meta::uid))
    }

    pub(super) fn unchanged_pvc(
        &self,
        survey: &'a Survey,
        index: usize,
    ) -> Result<&'a Pvc, Objection> {
        let volume = self.volume(index);
        match survey.pvc(&volume.name) {
            Some(pvc)
                if !pvc.is_deleted() && pvcs::volume_name(pvc) == Some(&volume.old_volume) =>
            {
                Ok(pvc)
            }
            _ => fail!(
                Reason::SourceReplaced,
                "the PVC {} was deleted or replaced during the move; check it, and move it again",
                volume.name
            ),
        }
    }

    /// Creates the PVC's clone, or gives it the move's current options.
    fn follow(&mut self, survey: &'a Survey, index: usize, pvc: &Pvc) {
        let placement = placement_of(&self.users(survey, index));
        let wanted = manifests::clone(self.request, index, pvc, &placement);
        let write = match self.clone_of(index) {
            None => self.volume(index).is_copied_live.then(|| Write::create(&wanted)),
            Some(clone) => (!has_options(clone, self.request)).then(|| {
                let mut spec = json!(wanted.spec);
                spec["target"] = json!(clone.spec.target);
                Write::patch(
                    clone,
                    json!({"metadata": {"annotations": wanted.metadata.annotations}, "spec": spec}),
                )
            }),
        };
        self.write(write);
    }

    /// Whatever could be refused later is tried first, while the workload still runs.
    fn begin_switch(&mut self, survey: &'a Survey, index: usize) -> Result<Switch, Objection> {
        let request = self.request;
        let pvc = self.unchanged_pvc(survey, index)?;
        let users = self.users(survey, index);
        plan::check_switch(request, survey, pvc, &users)?;
        let evicted: Vec<&PvcUser> =
            users.iter().copied().filter(|it| plan::may_evict(request, it)).collect();
        let mut switch = Switch {
            index,
            since: self.world.now,
            pod_count: users.len(),
            placement: Box::new(placement_of(&users)),
            was_ready: evicted.iter().any(|user| user.is_ready),
            ..Switch::default()
        };
        switch.add_controllers(evicted.iter().filter_map(|user| user.controller.as_ref()));
        self.check_turn(&switch.controllers)?;
        self.effects
            .push(Effect::Rehearse(Write::dry_run(&manifests::old_pvc_again(request, pvc))));
        self.evict(&evicted, true);
        self.show(
            MovePhase::Switching,
            cause!(Reason::Stopping, "stopping the pods of {}", pvc.name()),
        );
        Ok(switch)
    }

    fn report(mut self, active: &[usize]) -> Step {
        let clones = || active.iter().filter_map(|&index| self.clone_of(index));
        let live_count = active.iter().filter(|&&index| self.volume(index).is_copied_live).count();
        // Clones that follow keep their places in the queue, so the others cannot start before the switch.
        let is_queued = |clone: &VolumeClone| {
            clone.status.as_ref().is_some_and(|it| {
                it.queue_position.is_some() || it.reason == Some(Reason::NodeBusy)
            })
        };
        let has_followers = clones().any(has_caught_up);
        let behind =
            clones().find(|clone| !(has_caught_up(clone) || (has_followers && is_queued(clone))));
        let caught_up_count = clones().filter(|clone| has_caught_up(clone)).count();
        match behind {
            Some(clone) => {
                let phase = if clone.phase() == Phase::Waiting {
                    MovePhase::Waiting
                } else {
                    MovePhase::Copying
                };
                self.show(phase, cause_of(clone));
                self.status.percent = clone.status.as_ref().and_then(|status| status.percent);
            }
            None if self.request.spec.prepare && clones().count() == live_count => {
                let cause = cause!(
                    Reason::Prepared,
                    "{caught_up_count} of {} PVCs are copied and being followed; set prepare to false to switch",
                    active.len()
                );
                let condition = Condition {
                    type_: "Prepared".to_owned(),
                    ..cause.as_final_condition(true, self.world.now)
                };
                self.show(MovePhase::Prepared, cause);
                if self.status.conditions.is_empty() {
                    self.status.conditions.push(condition);
                }
            }
            None => self.show(MovePhase::Copying, cause!(Reason::Starting, "the copy is starting")),
        }
        self.stay(POLL)
    }
}
