//! Stops a PVC's pods, and waits for the last round of its clone.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{AT_ONCE, Machine, PATIENCE, SOON, cause_of, copying::has_caught_up};
use crate::{
    api::{
        clone::{Live, VolumeClone},
        clone_stage::Stage,
        clone_status::Phase,
        move_stage::{MoveStage, Swap, Switch},
        reason::{Reason, cause},
        volume_move::MovePhase,
    },
    cluster::{
        pvcs::{self, Pvc},
        volumes::reclaim_policy,
        write::Write,
    },
    meta::{Meta, since},
    moves::{
        manifests, plan,
        step::{Effect, Step},
        survey::PvcUser,
    },
};

/// A clone that starts only once the pods are down may go this long without copying.
const MOST_IDLE: Duration = Duration::from_secs(300);

impl Machine<'_> {
    pub(super) fn stopping(mut self, mut switch: Switch) -> Step {
        let Self { request, world, .. } = self;
        let Some(survey) = &world.survey else { return self.stay(AT_ONCE) };
        let volume = self.volume(switch.index);
        let pvc = match self.unchanged_pvc(survey, switch.index) {
            Ok(pvc) => pvc,
            Err(objection) => return self.give_up(switch, objection.cause().clone()),
        };
        if !world.are_pods_held {
            if since(switch.since, world.now) < PATIENCE {
                return self.stay(AT_ONCE);
            }
            let cause = cause!(
                Reason::NoAdmissionPolicy,
                "the API server does not hold new pods back, so {} cannot be switched safely; \
                 install the chart again, with volumeMoves",
                volume.name
            );
            return self.give_up(switch, cause);
        }
        let users = self.users(survey, switch.index);
        let is_clone_ready =
            self.clone_of(switch.index).map_or(!volume.is_copied_live, has_caught_up);
        match switch.stopped {
            Some(_) if !is_clone_ready => {
                return self.interrupt(switch, "the copy was interrupted");
            }
            None if !is_clone_ready || request.spec.prepare => return self.resume(switch),
            _ => {}
        }
        if let Some(other) = users.iter().find(|user| !plan::may_evict(request, user)) {
            if !switch.controllers.is_empty() {
                return self.resume(switch);
            }
            self.show(MovePhase::Waiting, plan::must_be_stopped(request, other).cause().clone());
            return self.stay(SOON * 5);
        }
        // Another replica may have failed since the switch was decided on.
        if switch.stopped.is_none()
            && plan::check_switch(request, survey, pvc, &users).is_err()
            && users.iter().all(|it| !it.is_terminating())
        {
            return self.resume(switch);
        }
        switch.stopped.get_or_insert(world.now);
        switch.add_controllers(users.iter().filter_map(|user| user.controller.as_ref()));
        switch.pod_count = switch.pod_count.max(users.len());
        // This reconcile acknowledges its sightings, so none may be later than the list of pods.
        let is_current = world.sightings.all.values().all(|it| it.revision <= survey.pods_revision);
        let vanished = self.status.volumes[switch.index].vanished_writer.as_ref();
        if users.is_empty() && vanished.is_some_and(|writer| writer.may_write_until > world.now) {
            let cause = cause!(
                Reason::Stopping,
                "a pod of {} was removed by force, and may write until its grace period is over",
                volume.name
            );
            self.show(MovePhase::Switching, cause);
            self.stage = MoveStage::Stopping { switch };
            return self.stay(SOON);
        }
        if users.is_empty() && is_current {
            let cause = match volume.is_copied_live {
                true => cause!(Reason::LastRound, "copying what has changed in {}", volume.name),
                false => cause!(
                    Reason::LastRound,
                    "{} is ReadWriteOncePod, so its pod is down for the whole copy",
                    volume.name
                ),
            };
            self.show(MovePhase::Switching, cause);
            let pods_revision = Some(survey.pods_revision);
            return self.enter(MoveStage::LastRound { switch, pods_revision, idle_since: None });
        }
        if let Some(user) = users.first() {
            self.show(
                MovePhase::Switching,
                cause!(Reason::Stopping, "waiting for the pod {} to stop", user.usage.pod),
            );
        }
        self.evict(&users, false);
        self.stage = MoveStage::Stopping { switch };
        self.stay(if users.is_empty() { AT_ONCE } else { SOON })
    }

    /// A pod on a node that has failed would never end.
    pub(super) fn calling_off(self, switch: Switch) -> Step {
        let Some(survey) = &self.world.survey else { return self.stay(AT_ONCE) };
        let users = plan::users_of(survey, &self.volume(switch.index).name, None);
        let is_ending = |user: &&PvcUser| {
            let has_time = user.grace_ends.is_some_and(|end| since(end, self.world.now) < PATIENCE);
            has_time && !user.usage.finished && plan::may_evict(self.request, user)
        };
        if users.iter().any(is_ending) { self.stay(SOON) } else { self.resume(switch) }
    }

    pub(super) fn evict(&mut self, users: &[&PvcUser], is_dry_run: bool) {
        self.effects.extend(users.iter().filter(|user| !user.is_terminating()).map(|user| {
            Effect::Evict {
                pod: user.usage.pod.clone(),
                uid: user.usage.pod_uid.clone(),
                is_dry_run,
            }
        }));
    }

    pub(super) fn last_round(
        mut self,
        switch: Switch,
        pods_revision: Option<u64>,
        idle_since: Option<Timestamp>,
    ) -> Step {
        let Self { request, world, .. } = self;
        let volume = self.volume(switch.index);
        let Some(free_at_revision) = pods_revision else {
            return self.interrupt(switch, "a pod may have written to it during the last round");
        };
        let is_old =
            |pvc: &&Pvc| pvcs::volume_name(pvc) == Some(&volume.old_volume) && !pvc.is_deleted();
        let Some(pvc) = world.pvc.as_ref().map(|found| &found.pvc).filter(is_old) else {
            return self.resume(switch);
        };
        let clone = match self.clone_of(switch.index) {
            Some(clone) if !clone.is_deleted() => clone,
            None if !volume.is_copied_live => {
                self.write([Write::create(&manifests::clone(
                    request,
                    switch.index,
                    pvc,
                    &switch.placement,
                ))]);
                return self.stay(SOON);
            }
            _ => return self.interrupt(switch, "its clone was deleted"),
        };
        match clone.phase() {
            Phase::Failed => return self.give_up(switch, cause_of(clone)),
            // Its pod must have let go of both volumes.
            Phase::Succeeded if clone.stage().has_objects() => return self.stay(AT_ONCE),
            Phase::Succeeded => return self.begin_swap(switch, clone, pvc, free_at_revision),
            _ => {}
        }
        if volume.is_copied_live {
            // Another attempt would compare both volumes in full, which the workload need not wait for.
            if !matches!(clone.stage(), Stage::Running { .. } | Stage::Marking) {
                return self.interrupt(
                    switch,
                    &format!("the last round has ended early ({})", cause_of(clone).message),
                );
            }
            let finish = json!({"spec": {"live": Live::Finish}});
            self.write(
                (clone.spec.live != Some(Live::Finish)).then(|| Write::patch(clone, finish)),
            );
            return self.stay(SOON);
        }
        let is_idle = matches!(clone.phase(), Phase::Pending | Phase::Waiting);
        let idle_since = idle_since.or(Some(world.now)).filter(|_| is_idle);
        if idle_since.is_some_and(|time| since(time, world.now) > MOST_IDLE) {
            return self.give_up(switch, cause_of(clone));
        }
        self.status.percent = clone.status.as_ref().and_then(|status| status.percent);
        self.stage = MoveStage::LastRound { switch, pods_revision, idle_since };
        self.stay(SOON)
    }

    fn begin_swap(
        mut self,
        mut switch: Switch,
        clone: &VolumeClone,
        pvc: &Pvc,
        free_at_revision: u64,
    ) -> Step {
        let result = clone.status.clone().unwrap_or_default();
        let is_filled = |pvc: &&Pvc| {
            result.reason == Some(Reason::Complete)
                && result.record.target_uid.as_deref() == Some(pvc.uid())
                && pvcs::is_bound(pvc)
                && !pvc.is_deleted()
        };
        let Some(temporary) = self.world.temporaries.first().map(|it| &it.pvc).filter(is_filled)
        else {
            return self.interrupt(switch, "the copy has gone");
        };
        switch.reclaim_policy =
            self.world.old_pv.as_ref().and_then(reclaim_policy).map(String::from);
        let swap = Box::new(Swap {
            old_pvc: manifests::recorded_pvc(pvc),
            temporary_pvc: manifests::recorded_pvc(temporary),
            notes: result.all_notes(),
            digest: result.digest,
            free_at_revision,
            is_outdated: false,
        });
        self.show(
            MovePhase::Switching,
            cause!(Reason::Rebinding, "giving {} its new volume", pvc.name()),
        );
        self.enter(MoveStage::Deleting { switch, swap })
    }
}
