//! Gets the volumes ready: the target for the agents, and whatever the storage is to fill.
//!
//! The storage clones into a temporary PVC beside the source, whose PV the target then takes over.
//! So no pod sees it unfinished, and namespaces need not match.

use std::time::Duration;

use serde_json::json;

use super::{Machine, SOON};
use crate::{
    api::{
        clone::{SourceKind, Strategy},
        clone_stage::{Agents, Attempt, Stage},
        clone_status::Phase,
        reason::{Cause, Reason, cause},
    },
    clone::{layout, marks, plan::Plan, step::Step},
    cluster::{
        obstacles::SETTLING_TIME,
        pods,
        pvcs::{self, Pvc, Shape, quantity},
        volumes::Volume,
        write::Write,
    },
    meta::{Meta, since},
};

/// `auto` gives a driver that reports errors this long before the agents copy instead.
const DRIVER_TIME: Duration = Duration::from_secs(120);

impl<'a> Machine<'a> {
    pub(super) fn preparing(mut self, plan: &Plan<'a>, attempt: &Attempt) -> Step {
        let Self { clone, world, .. } = self;
        if self.uses_agents() {
            let Some(target) = plan.target else {
                self.write([Write::create(&marks::new_target(clone, &plan.shape, None))]);
                let is_dynamic = world.target_class.as_ref().is_some_and(pvcs::provisions);
                self.status.record.target_is_new = is_dynamic.then_some(true);
                return self.stay(Duration::ZERO);
            };
            self.status.record.target_uid = Some(target.uid().to_owned());
            self.write(plan.adopts.then(|| marks::adopt(clone, target)));
            let binds_at_once = !world.target_class.as_ref().is_some_and(pvcs::waits_for_consumer);
            if binds_at_once && !pvcs::is_bound(target) {
                if let Some(cause) = self.why_unbound(target) {
                    self.status.show(Phase::Waiting, cause);
                }
                return self.await_start(attempt);
            }
            if clone.is_import() || clone.reads_source_pvc(attempt) {
                return self.launch(plan, attempt);
            }
        }
        match &world.temporary {
            None => self.create_temporary(plan, attempt),
            Some(temporary) => self.await_temporary(plan, attempt, temporary),
        }
    }

    pub(super) fn why_unbound(&self, target: &Pvc) -> Option<Cause> {
        let name = target.name();
        let class = Shape::of(target).class.unwrap_or_default();
        let is_preparing = matches!(self.stage, Stage::Preparing { .. });
        let lacks_class = is_preparing && !class.is_empty() && self.world.target_class.is_none();
        if lacks_class && since(target.created(), self.world.now) >= SETTLING_TIME {
            return Some(cause!(
                Reason::TargetNotBound,
                "the storage class {class} does not exist; create it, or run `kubectl -n {} delete volumeclone {}` and name another",
                self.clone.namespace(),
                self.clone.name()
            ));
        }
        let error = self.world.target_error.as_ref()?;
        Some(cause!(Reason::TargetNotBound, "the PVC {name} has no PV: {}", error.message))
    }

    fn launch(self, plan: &Plan<'_>, attempt: &Attempt) -> Step {
        let layout = layout::choose(self.clone, plan, self.world, &self.status.record, attempt);
        self.enter(Stage::Launching {
            attempt: attempt.clone(),
            agents: Agents { layout, ..Agents::default() },
        })
    }

    fn create_temporary(mut self, plan: &Plan<'_>, attempt: &Attempt) -> Step {
        let Self { clone, world, .. } = self;
        let is_target = !self.uses_agents();
        if is_target && world.snapshot.is_none() {
            // Nothing is taken from the source's quota for a target that would be refused.
            self.write([Write::dry_run(&marks::new_target(clone, &plan.shape, None))]);
        }
        let snapshot = match (&world.snapshot, &world.snapshot_class) {
            _ if clone.spec.source.kind == SourceKind::VolumeSnapshot => {
                Some(&*clone.spec.source.name)
            }
            _ if self.status.strategy == Some(Strategy::CsiClone)
                && !attempt.is_crash_consistent =>
            {
                None
            }
            (Some(snapshot), _) if snapshot.is_ready() => Some(snapshot.object.name()),
            (Some(snapshot), _) => {
                let has_settled = since(snapshot.object.created(), world.now) >= SETTLING_TIME;
                let error = snapshot.error().filter(|_| has_settled);
                let obstacle = error
                    .map(|error| cause!(Reason::SnapshotFailed, "the snapshot fails: {error}"));
                return self.await_storage(attempt, obstacle, "the storage is taking a snapshot");
            }
            (None, Some(class)) => {
                self.write([Write::create(&self.manifests(plan, attempt).snapshot(class))]);
                return self.stay(SOON);
            }
            (None, None) => {
                let cause = cause!(
                    Reason::NoVolumeSnapshotClass,
                    "the source's driver has no VolumeSnapshotClass; create one"
                );
                return self.wait(cause);
            }
        };
        self.write([Write::create(
            &self.manifests(plan, attempt).temporary_pvc(snapshot, is_target),
        )]);
        self.stay(Duration::ZERO)
    }

    fn await_temporary(mut self, plan: &Plan<'_>, attempt: &Attempt, temporary: &Volume) -> Step {
        let world = self.world;
        let pvc = &temporary.pvc;
        let is_target = !self.uses_agents();
        let wanted_bytes = if is_target { plan.shape.bytes } else { 0 };
        let is_bound = pvcs::is_bound(pvc);
        if temporary.has_spare_pv() {
            return self.fail(cause!(
                Reason::NotCloned,
                "Kubernetes bound a spare PV of the class in place of a copy; remove the spare PVs"
            ));
        }
        if let Some(pv) =
            temporary.pv.as_ref().filter(|_| is_bound && Shape::of(pvc).bytes >= wanted_bytes)
        {
            return match (&world.binder_pod, &world.target_users) {
                (None, _) if !is_target => self.launch(plan, attempt),
                (None, Some(pods)) => self.enter(Stage::Confirming {
                    attempt: attempt.clone(),
                    volume: pv.name().to_owned(),
                    pods_revision: pods.revision,
                }),
                (binder, _) => {
                    self.write(binder.as_ref().map(|binder| Write::delete(&binder.pod)));
                    self.stay(SOON)
                }
            };
        }
        if is_bound && pvcs::requested(pvc) < wanted_bytes {
            let request =
                json!({"spec": {"resources": {"requests": {"storage": quantity(wanted_bytes)}}}});
            self.write([Write::patch(pvc, request)]);
        }
        let class = if is_target { &world.target_class } else { &world.source_class };
        let mut conditions =
            pvc.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let needs_pod = match is_bound {
            true => conditions.any(|condition| condition.type_ == "FileSystemResizePending"),
            false => class.as_ref().is_some_and(pvcs::waits_for_consumer),
        };
        self.write(match &world.binder_pod {
            None => needs_pod
                .then(|| Write::create(&self.manifests(plan, attempt).binder_pod(pvc, is_target))),
            // It may have mounted the volume before there was anything to grow.
            Some(binder) => pods::has_finished(&binder.pod).then(|| Write::delete(&binder.pod)),
        });
        let error = world.temporary_error.as_ref().map(|error| {
            cause!(Reason::TargetNotBound, "the storage has not made the copy: {}", error.message)
        });
        let obstacle =
            error.or(world.binder_pod.as_ref().and_then(|binder| binder.obstacle.clone()));
        self.await_storage(attempt, obstacle, "the storage is making the copy")
    }

    fn await_storage(mut self, attempt: &Attempt, obstacle: Option<Cause>, doing: &str) -> Step {
        let Some(obstacle) = obstacle.map(|obstacle| self.about_source(obstacle)) else {
            self.status.show(Phase::Copying, cause!(Reason::Copying, "{doing}"));
            return self.await_start(attempt);
        };
        let is_drivers =
            [Reason::TargetNotBound, Reason::SnapshotFailed].contains(&obstacle.reason);
        let is_final = self.world.temporary_error.as_ref().is_some_and(|error| error.is_final);
        let will_not =
            is_drivers && (is_final || since(attempt.since, self.world.now) >= DRIVER_TIME);
        if will_not && self.clone.spec.strategy == Strategy::Auto && !self.uses_agents() {
            self.status.strategy = Some(Strategy::Copy);
            self.status.strategy_reason =
                Some(format!("{}: {}", Reason::DriverRefused, obstacle.message));
            self.status.show(
                Phase::Pending,
                cause!(Reason::DriverRefused, "the driver will not clone, so the agents copy"),
            );
            return self.end_attempt(Duration::ZERO);
        }
        self.status.show(Phase::Waiting, obstacle);
        self.await_start(attempt)
    }
}
