//! Replaces a PVC with one of the same name on the new PV, and lets its pods start again.
//!
//! A PVC cannot change its PV, so it is deleted and created again. From its deletion until the new
//! one is bound, the move goes on whatever its author asks, if only back to the old PV.

use k8s_openapi::{
    api::{
        apps::v1::{ReplicaSet, StatefulSet},
        core::v1::PersistentVolume,
    },
    jiff::Timestamp,
};
use serde_json::json;

use super::{AT_ONCE, Machine, PATIENCE, SOON};
use crate::{
    api::{
        keys,
        move_stage::{Controller, MoveStage, Swap, Switch},
        reason::{Reason, cause},
        volume_move::MovePhase,
    },
    cluster::{
        pvcs::{self, BOUND_BY_CONTROLLER, Pvc},
        volumes::{RETAIN, holder_uid, reclaim_policy},
        write::{Kind, Write},
    },
    meta::{Meta, since},
    moves::{
        manifests, plan,
        step::{Effect, Step},
        survey::Survey,
    },
};

const OUTDATED: &str = "a pod may have written to it after the last round";

impl Machine<'_> {
    pub(super) fn deleting(mut self, switch: Switch, mut swap: Box<Swap>) -> Step {
        let world = self.world;
        let found =
            world.pvc.as_ref().map(|it| &it.pvc).filter(|it| it.uid() == swap.old_pvc.uid());
        let Some(pvc) = found else {
            let Some(pods_revision) = world.pods_revision else { return self.stay(AT_ONCE) };
            return self.enter(MoveStage::Confirming { switch, swap, pods_revision });
        };
        let (namespace, name) = (pvc.namespace(), pvc.name());
        if let Some(pv) = world.old_pv.as_ref().filter(|pv| !is_retained(pv)) {
            let patch = json!({
                "metadata": {"annotations": {keys::MOVED_FROM: format!("{namespace}/{name}")}},
                "spec": {"persistentVolumeReclaimPolicy": RETAIN},
            });
            self.write([Write::patch(pv, patch)]);
            return self.stay(AT_ONCE / 10);
        }
        if let Some(deleted) = &pvc.metadata.deletion_timestamp {
            if since(deleted.0, world.now) < PATIENCE {
                return self.stay(AT_ONCE);
            }
            let cause = cause!(
                Reason::Terminating,
                "the old PVC {name} has not gone yet; see its finalizers and pods with `kubectl -n {namespace} describe pvc {name}`"
            );
            self.show(MovePhase::Waiting, cause);
            return self.stay(SOON);
        }
        if swap.is_outdated {
            return self.interrupt(switch, OUTDATED);
        }
        if self.is_over() || world.old_pv.as_ref().is_none_or(Meta::is_deleted) {
            let cause = cause!(
                Reason::VolumeLost,
                "the PV of {name} is being deleted, so it could not be retained"
            );
            return if self.is_over() { self.resume(switch) } else { self.give_up(switch, cause) };
        }
        let current = manifests::recorded_pvc(pvc);
        if current != swap.old_pvc {
            swap.old_pvc = current;
            return self.enter(MoveStage::Deleting { switch, swap });
        }
        self.effects
            .push(Effect::Rehearse(Write::dry_run(&manifests::new_pvc(self.request, &swap))));
        self.write([Write::delete_exactly(pvc)]);
        self.stay(AT_ONCE)
    }

    pub(super) fn confirming(
        mut self,
        switch: Switch,
        swap: Box<Swap>,
        pods_revision: u64,
    ) -> Step {
        let takes_new_volume = !swap.is_outdated && !self.is_over();
        if takes_new_volume && self.world.sightings.up_to < pods_revision {
            self.effects.push(Effect::AwaitPods(pods_revision));
            return self.stay(AT_ONCE);
        }
        self.enter(MoveStage::Binding { switch, swap, takes_new_volume })
    }

    pub(super) fn binding(
        mut self,
        switch: Switch,
        swap: Box<Swap>,
        takes_new_volume: bool,
    ) -> Step {
        let Self { request, world, .. } = self;
        let (wanted, pv, former) = match takes_new_volume {
            true => (manifests::new_pvc(request, &swap), &world.new_pv, &swap.temporary_pvc),
            false => {
                (manifests::old_pvc_again(request, &swap.old_pvc), &world.old_pv, &swap.old_pvc)
            }
        };
        let (namespace, name) = (wanted.namespace(), wanted.name());
        let pv_name = pvcs::volume_name(&wanted).unwrap_or_default();
        if let Some(found) = world.pvc.as_ref().map(|it| &it.pvc) {
            if found.is_deleted() {
                return self.stay(SOON);
            }
            if pvcs::volume_name(found) != Some(pv_name) {
                let cause = cause!(
                    Reason::TargetTaken,
                    "someone has created another PVC {name}; its pods are held back until you run \
                     `kubectl -n {namespace} delete pvc {name}`"
                );
                self.show(MovePhase::Waiting, cause);
                return self.stay(SOON);
            }
            if pvcs::is_bound(found) {
                return self.record_binding(switch, &swap, takes_new_volume);
            }
            return self.await_binding(found, pv.is_none() && takes_new_volume);
        }
        match pv.as_ref().filter(|pv| !pv.is_deleted()) {
            Some(pv) if is_reserved_for(pv, &wanted) => {
                // The temporary PVC goes first, so that a quota never has to count three.
                let temporary =
                    world.temporaries.first().filter(|it| takes_new_volume && !it.pvc.is_deleted());
                self.write(temporary.map(|it| Write::delete(&it.pvc)));
                self.write([Write::create(&wanted)]);
            }
            Some(pv) if holder_uid(pv) == Some(former.uid()) && !is_being_reclaimed(pv) => {
                // Whoever had protected the old volume will want the new one protected too.
                let is_precious = switch.reclaim_policy.as_deref() == Some(RETAIN);
                self.write([reserve(pv, &wanted, is_precious)]);
            }
            _ if takes_new_volume => {
                return self.enter(MoveStage::Binding { switch, swap, takes_new_volume: false });
            }
            _ => {
                let cause = cause!(
                    Reason::VolumeLost,
                    "the PV {pv_name} was deleted or given to another PVC, so the pods of {name} are \
                     held back; set its claimRef to the namespace {namespace} and the name {name}, without a \
                     UID, or create it again so"
                );
                self.show(MovePhase::Waiting, cause);
                return self.stay(SOON * 5);
            }
        }
        self.stay(AT_ONCE / 10)
    }

    fn await_binding(mut self, pvc: &Pvc, has_lost_copy: bool) -> Step {
        let (namespace, name) = (pvc.namespace(), pvc.name());
        // Once it has gone, the PVC is created on the old PV.
        if has_lost_copy && pvc.annotation(keys::MOVED_BY) == Some(self.request.uid()) {
            self.write([Write::delete_exactly(pvc)]);
        } else {
            // Kubernetes may have tried to bind it before it saw the PV's reservation, and would
            // try again only after 15 seconds.
            self.write(wake_up::<Pvc>(namespace, name));
        }
        if since(pvc.created(), self.world.now) < PATIENCE {
            return self.stay(AT_ONCE * 3);
        }
        let cause = cause!(
            Reason::TargetNotBound,
            "the PVC {name} is not bound yet, so its pods are held back; see `kubectl -n {namespace} describe pvc {name}`"
        );
        self.show(MovePhase::Waiting, cause);
        self.stay(SOON * 5)
    }

    fn record_binding(mut self, switch: Switch, swap: &Swap, has_new_volume: bool) -> Step {
        if !has_new_volume {
            let why = if swap.is_outdated { OUTDATED } else { "the copy has gone" };
            return if self.is_over() { self.resume(switch) } else { self.interrupt(switch, why) };
        }
        let volume = &mut self.status.volumes[switch.index];
        volume.new_volume = pvcs::volume_name(&swap.temporary_pvc).map(String::from);
        volume.digest.clone_from(&swap.digest);
        volume.notes = Some(swap.notes.clone()).filter(|notes| !notes.is_empty());
        let cause =
            cause!(Reason::Resuming, "{} has its new volume, and its pods may start", volume.name);
        self.show(MovePhase::Switching, cause);
        self.resume(switch)
    }

    pub(super) fn resuming(mut self, switch: &Switch, began: Timestamp) -> Step {
        let world = self.world;
        let Some(survey) = &world.survey else { return self.stay(AT_ONCE) };
        let volume = self.volume(switch.index);
        let waited = since(began, world.now);
        if world.are_pods_held && waited < PATIENCE {
            return self.stay(AT_ONCE);
        }
        if volume.new_volume.is_none() {
            self.write(world.old_pv.as_ref().and_then(|pv| self.restore_policy(pv, switch)));
        }
        let mut users = plan::users_of(survey, &volume.name, None);
        users.retain(|user| user.usage.owner.is_none() && !user.is_terminating());
        if users.len() < switch.pod_count {
            self.wake_controllers(survey, switch);
        }
        let wants_pods = switch
            .controllers
            .iter()
            .filter_map(|it| survey.state_of(it))
            .any(|it| it.available < it.wanted);
        // The workload may have been scaled down meanwhile.
        let is_awaited = switch.was_ready && (wants_pods || !users.is_empty() || waited < PATIENCE);
        if is_awaited && !self.is_over() && !users.iter().any(|user| user.is_ready) {
            if waited > PATIENCE * 4 {
                let cause = cause!(
                    Reason::WorkloadNotReady,
                    "no pod of {} is Ready again; the move goes on once one is. See `kubectl -n {} get pods`",
                    volume.name,
                    self.request.namespace()
                );
                self.show(MovePhase::Waiting, cause);
            }
            return self.stay((waited / 10).clamp(SOON, PATIENCE));
        }
        if let Some(stopped) =
            switch.stopped.filter(|_| volume.new_volume.is_some() && switch.pod_count > 0)
        {
            let tenths = (since(stopped, world.now).as_secs_f64() * 10.0).round();
            self.status.volumes[switch.index].downtime_seconds = Some(tenths / 10.0);
        }
        self.enter(MoveStage::Copying)
    }

    /// Only for a PV that is in use again. One that has lost its PVC would be deleted.
    fn restore_policy(&self, pv: &PersistentVolume, switch: &Switch) -> Option<Write> {
        let pvc = &self.world.pvc.as_ref()?.pvc;
        let policy = switch.reclaim_policy.as_ref()?;
        let patch = json!({
            "metadata": {"annotations": {keys::MOVED_FROM: null}},
            "spec": {"persistentVolumeReclaimPolicy": policy},
        });
        (is_retained(pv) && holder_uid(pv) == Some(pvc.uid()) && !pvc.is_deleted())
            .then(|| Write::patch(pv, patch))
    }

    /// A controller whose pods were refused waits longer after each try, unless its object changes.
    fn wake_controllers(&mut self, survey: &Survey, switch: &Switch) {
        let namespace = self.request.namespace();
        for controller in switch.controllers.iter().filter(|it| survey.state_of(it).is_some()) {
            self.write(match controller {
                Controller::StatefulSet(name) => wake_up::<StatefulSet>(namespace, name),
                Controller::ReplicaSet(name) => wake_up::<ReplicaSet>(namespace, name),
            });
        }
    }
}

/// Changes an object and changes it back, so that its controller looks at it again.
fn wake_up<K: Kind>(namespace: &str, name: &str) -> [Write; 2] {
    [Some("true"), None].map(|value| {
        let patch = json!({"metadata": {"annotations": {keys::WAKE_UP: value}}});
        Write::patch_named::<K>(namespace, name, patch)
    })
}

fn is_retained(pv: &PersistentVolume) -> bool {
    reclaim_policy(pv) == Some(RETAIN) && pv.annotation(keys::MOVED_FROM).is_some()
}

/// Its provisioner may be deleting the storage already.
fn is_being_reclaimed(pv: &PersistentVolume) -> bool {
    let phase = pv.status.as_ref().and_then(|status| status.phase.as_deref());
    reclaim_policy(pv) != Some(RETAIN) && matches!(phase, Some("Released" | "Failed"))
}

fn is_reserved_for(pv: &PersistentVolume, pvc: &Pvc) -> bool {
    pv.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()).is_some_and(|claim| {
        claim.uid.is_none()
            && claim.name == pvc.metadata.name
            && claim.namespace == pvc.metadata.namespace
    })
}

/// Without a UID, the PV waits for a PVC of that name, and is neither reclaimed nor given to another.
fn reserve(pv: &PersistentVolume, pvc: &Pvc, must_retain: bool) -> Write {
    let claim = json!({"namespace": pvc.namespace(), "name": pvc.name(), "uid": null, "resourceVersion": null});
    let mut patch = json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: null}}, "spec": {"claimRef": claim}});
    if must_retain {
        patch["spec"]["persistentVolumeReclaimPolicy"] = json!(RETAIN);
    }
    Write::patch(pv, patch)
}
