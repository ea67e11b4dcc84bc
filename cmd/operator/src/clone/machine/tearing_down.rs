//! Removes what an attempt has made, and gives an unwritten target its earlier marks back.

use std::time::Duration;

use k8s_openapi::{
    api::{
        core::v1::{Pod, Secret, Service},
        networking::v1::NetworkPolicy,
    },
    jiff::Timestamp,
};

use super::{Machine, SOON};
use crate::{
    api::{
        clone_stage::Stage,
        clone_status::Phase,
        reason::{Reason, cause},
    },
    clone::{marks, step::Step, world::pod_of},
    cluster::{
        Role, name_for,
        pods::{self, AgentState, stop},
        pvcs::{self, Pvc},
        write::Write,
    },
    meta::{Meta, since},
    queue::Request,
};

/// Longer than a pod's grace period.
pub(super) const TO_TERMINATE: Duration = Duration::from_secs(60);
/// A kubelet that waits for a volume does nothing else for that pod for two minutes.
const TO_STOP: Duration = Duration::from_secs(180);
/// What is deleted while a driver is still making it may be left behind, so that gets this long.
const TO_PROVISION: Duration = Duration::from_secs(30);

impl Machine<'_> {
    pub(super) fn tearing_down(mut self, began: Timestamp, not_before: Option<Timestamp>) -> Step {
        let clone = self.clone;
        let waited = since(began, self.world.now);
        if let Some(kind) = self.remove_next(waited) {
            if waited > TO_TERMINATE {
                self.queue = Request::Leave;
            }
            if waited > TO_TERMINATE && !self.status.phase.is_final() {
                let cause = cause!(
                    Reason::Terminating,
                    "a {kind} whose name starts with pvclone-{} has not gone yet; check its finalizers and events",
                    clone.uid()
                );
                self.status.show(Phase::Waiting, cause);
            }
            return self.stay((waited / 10).clamp(SOON, TO_TERMINATE));
        }
        for (role, namespace) in
            [(Role::Source, clone.source_namespace()), (Role::Target, clone.namespace())]
        {
            let name = name_for(clone, role);
            self.write([
                Write::delete_named::<Secret>(namespace, &name),
                Write::delete_named::<NetworkPolicy>(namespace, &name),
            ]);
        }
        self.write([Write::delete_named::<Service>(
            clone.namespace(),
            &name_for(clone, Role::Target),
        )]);
        let next = if self.is_over() { Stage::Finished } else { Stage::Queued { not_before } };
        self.queue = Request::Leave;
        self.enter(next)
    }

    /// Gives the kind of object that is still there.
    fn remove_next(&mut self, waited: Duration) -> Option<&'static str> {
        let world = self.world;
        let mut has_pods = false;
        self.write(world.scratch.as_ref().and_then(|scratch| scratch.make_disposable()));
        for pod in pod_of(&world.source_pod).into_iter().chain(pod_of(&world.binder_pod)) {
            has_pods |= self.remove_pod(pod);
        }
        if let Some(target) =
            world.target.as_ref().filter(|it| marks::can_restore(self.clone, &it.pvc))
        {
            self.settle_marks(&target.pvc, waited);
            return Some("Pod");
        }
        has_pods |= pod_of(&world.target_pod).is_some_and(|pod| self.remove_pod(pod));
        if has_pods {
            return Some("Pod");
        }
        let is_young = |created: Timestamp| since(created, world.now) < TO_PROVISION;
        if let Some(temporary) = &world.temporary {
            let is_being_made = pvcs::volume_name(&temporary.pvc).is_none()
                && pvcs::is_being_provisioned(&temporary.pvc)
                && world.temporary_error.is_none();
            if !is_being_made || !is_young(temporary.pvc.created()) {
                self.write(temporary.delete());
            }
            return Some("PersistentVolumeClaim");
        }
        let snapshot = world.snapshot.as_ref()?;
        if snapshot.is_ready() || snapshot.error().is_some() || !is_young(snapshot.object.created())
        {
            self.write(snapshot.delete());
        }
        Some("VolumeSnapshot")
    }

    /// Only the target pod can tell whether it has written.
    fn settle_marks(&mut self, target: &Pvc, waited: Duration) {
        let is_alive = |pod: &Pod| !pods::has_finished(pod) && !pod.is_deleted();
        match pod_of(&self.world.target_pod) {
            Some(pod) if pods::has_left_target_unchanged(pod) => self.write(marks::restore(target)),
            // The deletion fails if the pod has got a node meanwhile.
            Some(pod) if pods::node_of(pod).is_none() => {
                self.write([Write::delete_exactly(pod)]);
                self.write(marks::restore(target));
            }
            Some(pod) if is_alive(pod) && waited < TO_STOP => self.write(stop(pod)),
            _ => self.write([marks::forget_earlier(target)]),
        }
    }

    /// False once the pod has ended, if it is to be kept.
    fn remove_pod(&mut self, pod: &Pod) -> bool {
        let clone = self.clone;
        let is_wanted = clone.spec.keep_pods && self.status.phase.is_final() && !clone.is_deleted();
        // A kept pod would hold a temporary PVC, and one that never started has no log.
        let holds_temporary =
            pods::uses(pod).iter().any(|it| it.pvc == name_for(clone, Role::Volume));
        let may_stay = is_wanted && pod.namespace() == clone.namespace() && !holds_temporary;
        match pods::agent_state(Some(pod)) {
            _ if pod.is_deleted() => {}
            AgentState::Running if may_stay => self.write(stop(pod)),
            state if may_stay && state != AgentState::NotStarted => return false,
            _ => self.write([Write::delete(pod)]),
        }
        true
    }
}
