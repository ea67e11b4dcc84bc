//! Begins an attempt once the clone has a slot, and both PVCs are free.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};

use super::Machine;
use crate::{
    api::{
        clone::{Live, SourceKind, Strategy, VolumeClone},
        clone_stage::{Attempt, Stage},
        clone_status::Phase,
        keys,
        reason::{Cause, Reason, cause},
    },
    clone::{
        marks,
        plan::{self, Plan},
        step::{Effect, Step},
        strategy::{self, Facts},
    },
    cluster::pods::{self, Use},
    meta::{Meta, since},
    queue::{Demand, Request, Shared, Slot},
    settings::Settings,
};

/// What a clone asks of the queue, as far as its own object tells.
pub(in crate::clone) fn basic_demand(clone: &VolumeClone, settings: &Settings) -> Demand {
    let status = clone.status.clone().unwrap_or_default();
    // A clone by the storage loads no node, but takes quota beside its source.
    let limit = match (status.strategy, status.record.source_uid) {
        (Some(Strategy::Copy) | None, _) | (_, None) => (Shared::Agents, settings.max_clones),
        (_, Some(uid)) => (Shared::Source(uid), settings.max_clones_per_node),
    };
    Demand {
        namespace: clone.namespace().to_owned(),
        since: status.record.requeued.map_or(clone.created(), |time| time.0),
        limits: [(limit.0, limit.1.into())].into(),
    }
}

impl<'a> Machine<'a> {
    pub(super) fn queued(mut self, not_before: Option<Timestamp>) -> Step {
        let Self { clone, world, .. } = self;
        let target =
            world.target.as_ref().map(|target| &target.pvc).filter(|pvc| !pvc.is_deleted());
        if let Some(target) = target.filter(|_| self.status.record.target_uid.is_none()) {
            match marks::has_earlier_result(clone, target, world.source.as_ref().map(|it| it.uid()))
            {
                Ok(false) => {}
                Ok(true) => {
                    self.status.digest = target.annotation(keys::DIGEST).map(String::from);
                    let cause = cause!(
                        Reason::AlreadyComplete,
                        "a clone of this name has filled the target before, so nothing was written; \
                         to copy again, create one with another name"
                    );
                    return self.end(Phase::Succeeded, cause);
                }
                Err(objection) => return self.object(objection),
            }
        }
        let plan = match plan::check(clone, world, self.settings) {
            Ok(plan) => plan,
            Err(objection) => return self.object(objection),
        };
        if self.status.strategy.is_none() || self.status.record.source_uid.is_none() {
            return self.choose_strategy(&plan);
        }
        if let Some(time) = not_before.filter(|time| *time > world.now) {
            return self.stay(since(world.now, time));
        }
        if world.slot.is_held() {
            return self.begin_attempt(&plan);
        }
        self.queue = Request::Join(self.demand(&plan, &Attempt::default(), &[]));
        let Slot::Waiting(position) = world.slot else { return self.stay(super::POLL) };
        let cause = cause!(
            Reason::Queued,
            "it is behind the limits on clones at once, on one node and of one source"
        );
        self.status.show(Phase::Pending, cause);
        self.status.queue_position = position.try_into().ok();
        self.stay(Duration::from_secs(position.clamp(5, 300) as u64))
    }

    pub(super) fn demand(&self, plan: &Plan<'_>, attempt: &Attempt, pods: &[&Pod]) -> Demand {
        let mut demand = basic_demand(self.clone, self.settings);
        let per_node = usize::from(self.settings.max_clones_per_node);
        let nodes = pods.iter().filter_map(|pod| pods::node_of(pod));
        demand.limits.extend(nodes.map(|node| (Shared::Node(node.to_owned()), per_node)));
        let readers = match &plan.source.shape {
            _ if !self.uses_agents() || !self.clone.reads_source_pvc(attempt) => None,
            shape if shape.is_for_one_pod() => Some(1),
            shape => shape.is_for_one_node().then_some(per_node),
        };
        demand
            .limits
            .extend(readers.map(|limit| (Shared::Source(plan.source.uid().to_owned()), limit)));
        demand
    }

    fn choose_strategy(mut self, plan: &Plan<'_>) -> Step {
        self.status.record.source_uid = Some(plan.source.uid().to_owned());
        match strategy::choose(&self.clone.spec, &Facts::new(self.world, plan)) {
            Ok((chosen, why)) => {
                self.status.strategy = Some(chosen);
                self.status.strategy_reason =
                    why.map(|why| format!("{}: {}", why.reason, why.message));
                self.stay(super::SOON)
            }
            Err(objection) => self.object(objection),
        }
    }

    fn begin_attempt(mut self, plan: &Plan<'_>) -> Step {
        let Self { clone, world, .. } = self;
        let Some(target_users) = &world.target_users else { return self.stay(super::SOON) };
        // This reconcile acknowledges its sightings, so none may be later than the attempt's start.
        if world.sightings.all.values().any(|found| found.revision > target_users.revision) {
            return self.stay(super::SOON);
        }
        if let Some(user) = target_users.list.iter().find(|user| !user.finished) {
            if plan.target.is_some() {
                self.status.record.target_used = Some(true);
                self.status.record.target_is_blank = None;
            }
            return self.wait(target_in_use(user, plan.target.is_some()));
        }
        // The queue keeps the pods of other clones in turn.
        let is_exclusive = plan.source.shape.is_for_one_pod() && self.uses_agents();
        let is_in_the_way = |user: &&Use| user.writes || (is_exclusive && !user.is_read_by_clone());
        let source_users = || world.source_users.iter().flat_map(|users| &users.list);
        let holder = source_users().find(is_in_the_way);
        let is_live = match clone.spec.live {
            _ if is_exclusive || clone.crosses_namespaces() || !self.uses_agents() => false,
            Some(Live::Follow) => true,
            Some(Live::Finish) => holder.is_some(),
            None => false,
        };
        let holder = holder.filter(|_| !is_live);
        if let Some(user) = holder
            .filter(|_| !clone.spec.copy.allow_crash_consistent || world.snapshot_class.is_none())
        {
            let cause = self.source_in_use(user);
            return self.wait(cause);
        }
        let reads_pvc =
            clone.spec.source.kind == SourceKind::PersistentVolumeClaim && holder.is_none();
        let readers = source_users().filter(|user| !user.is_read_by_clone());
        let attempt = Attempt {
            since: world.now,
            pods_revision: target_users.revision,
            is_crash_consistent: holder.is_some(),
            is_live,
            writer_stopped_revision: 0,
            reader_node: (readers.filter_map(|user| user.node.clone()).next())
                .filter(|_| reads_pvc && plan.source.shape.is_for_one_node()),
            generation: clone.metadata.generation,
            import_generation: plan.source.import_generation(),
        };
        // Any other cause stays on show until it has passed.
        if matches!(self.status.reason, None | Some(Reason::Queued)) {
            self.status.show(Phase::Pending, cause!(Reason::Starting, "preparing the clone"));
        }
        self.effects.push(Effect::SetFinalizer(true));
        self.queue = Request::Stay;
        self.enter(Stage::Preparing { attempt })
    }

    fn source_in_use(&self, user: &Use) -> Cause {
        let pod = self.source_user(&user.pod);
        let cause = format!("{pod} is using the source; the clone starts when it has ended");
        match self.clone.spec.copy.allow_crash_consistent {
            true => {
                cause!(Reason::SourceInUse, "{cause}, since its driver has no VolumeSnapshotClass")
            }
            false => cause!(Reason::SourceInUse, "{cause}, or can copy a snapshot")
                .suggesting("allowCrashConsistent", true),
        }
    }
}

fn target_in_use(user: &Use, target_exists: bool) -> Cause {
    let pod = &user.pod;
    match target_exists {
        true => cause!(
            Reason::TargetInUse,
            "the pod {pod} is using the target; the clone starts when it has ended"
        ),
        false => cause!(
            Reason::TargetInUse,
            "the pod {pod} waits for the target, and would start before that is filled; delete or \
             scale down the pod, or create the PVC with a dataSourceRef to a VolumeCloneSource"
        ),
    }
}
