//! Hands a finished copy to its target, and winds a clone up when it is over.

use std::time::Duration;

use serde_json::json;

use super::{Machine, SOON};
use crate::{
    api::{
        clone::Strategy,
        clone_stage::{Attempt, Stage},
        clone_status::Phase,
        keys,
        reason::{Reason, cause},
    },
    clone::{
        marks, plan,
        step::{Effect, Step},
    },
    cluster::{
        events::Notice,
        pvcs::{self, Shape},
        volumes::Volume,
        write::Write,
    },
    meta::{Meta, after, since},
};

pub(super) const CRASH_NOTE: &str =
    "the source was in use, so the copy is crash-consistent: as if its writer had lost power";
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

impl<'a> Machine<'a> {
    pub(super) fn confirming(
        mut self,
        attempt: &Attempt,
        volume: String,
        pods_revision: u64,
    ) -> Step {
        if self.clone.reads_source_pvc(attempt) && self.world.sightings.up_to < pods_revision {
            return self.await_pods(pods_revision);
        }
        if attempt.is_crash_consistent {
            self.status.strategy = Some(Strategy::Snapshot);
            self.status.notes = Some(vec![CRASH_NOTE.to_owned()]);
        }
        self.enter(Stage::Rebinding { volume })
    }

    pub(super) fn rebinding(mut self, volume: &str) -> Step {
        let Self { clone, world, .. } = self;
        if let Err(objection) = plan::check_target(clone, world, false) {
            return self.object(objection);
        }
        let Some(temporary) = &world.temporary else {
            return self
                .fail(cause!(Reason::VolumeLost, "the temporary PVC was deleted; clone again"));
        };
        let Some(Volume { pvc: target, .. }) = &world.target else {
            let shape =
                Shape { bytes: pvcs::requested(&temporary.pvc), ..Shape::of(&temporary.pvc) };
            self.write([Write::create(&marks::new_target(clone, &shape, Some(volume)))]);
            return self.stay(Duration::ZERO);
        };
        self.status.record.target_uid = Some(target.uid().to_owned());
        match temporary.hand_over(target) {
            Err(objection) => return self.object(objection),
            Ok(None) if pvcs::is_bound(target) => return self.enter(Stage::Marking),
            Ok(write) => self.write(write),
        }
        // Kubernetes would otherwise reconcile a PVC that names its PV only every 15 s.
        if target.annotation(keys::STRATEGY).is_none() {
            let annotations = json!({keys::STRATEGY: self.status.strategy});
            self.write([Write::patch(target, json!({"metadata": {"annotations": annotations}}))]);
        }
        self.stay(SOON)
    }

    pub(super) fn marking(mut self) -> Step {
        let Self { clone, world, .. } = self;
        if let Err(objection) = plan::check_target(clone, world, false) {
            return self.object(objection);
        }
        self.write(
            world
                .target
                .as_ref()
                .map(|target| marks::mark_complete(clone, &self.status, &target.pvc)),
        );
        self.end(
            Phase::Succeeded,
            cause!(Reason::Complete, "the PVC {} is filled", clone.spec.target.name),
        )
    }

    /// A failed clone keeps its finalizer, and its target for another to resume.
    pub(super) fn finished(mut self) -> Step {
        let Self { clone, world, .. } = self;
        let is_held = clone.has_finalizer(keys::CLEANUP_FINALIZER);
        if let Some(pods) =
            world.target_users.as_ref().filter(|_| is_held && self.disposable_target().is_some())
        {
            return self.enter(Stage::Discarding { pods_revision: pods.revision });
        }
        if is_held && (clone.is_deleted() || self.status.phase == Phase::Succeeded) {
            self.effects.push(Effect::SetFinalizer(false));
            return self.finish_step(None);
        }
        let expiry =
            self.status.completion_time.as_ref().zip(clone.spec.ttl_seconds_after_finished);
        match expiry.map(|(time, seconds)| after(time.0, seconds)).filter(|_| !clone.is_deleted()) {
            Some(expiry) if expiry > world.now => {
                return self.stay(since(world.now, expiry).min(LONGEST_SLEEP));
            }
            Some(_) => self.write([Write::delete_exactly(clone)]),
            None => {}
        }
        self.finish_step(None)
    }

    pub(super) fn discarding(mut self, pods_revision: u64) -> Step {
        let world = self.world;
        let has_users = world.target_users.as_ref().is_none_or(|pods| !pods.list.is_empty());
        match self.disposable_target() {
            None => {}
            Some(target) if has_users || self.status.record.target_used.is_some() => {
                let message = "its clone was deleted unfinished; the PVC was kept, since another pod may have used it";
                let notice = Notice::new(&target.pvc, "IncompleteTargetKept", message);
                self.effects.push(Effect::Publish(notice.warning_if(true)));
            }
            Some(_) if world.sightings.up_to < pods_revision => {
                return self.await_pods(pods_revision);
            }
            Some(target) => {
                self.write(target.make_disposable());
                self.write([Write::delete_exactly(&target.pvc)]);
            }
        }
        self.effects.push(Effect::SetFinalizer(false));
        self.finish_step(None)
    }

    fn disposable_target(&self) -> Option<&'a Volume> {
        let is_abandoned = self.clone.is_deleted() && self.status.phase != Phase::Succeeded;
        let target = self.world.target.as_ref().filter(|_| is_abandoned)?;
        (marks::is_disposable(self.clone, &target.pvc) && !target.pvc.is_deleted())
            .then_some(target)
    }

    fn await_pods(mut self, revision: u64) -> Step {
        self.effects.push(Effect::AwaitPods(revision));
        self.stay(SOON)
    }
}
