//! The `VolumeClone` controller, through which every way in goes.
//!
//! A clone is a series of passes. Each is recorded before anything is created for it, and is
//! removed whole before the next begins. `plan`, `strategy`, `manifests`, `verdict` and the
//! `Queue` decide without I/O; the rest observes and acts.

mod cleanup;
mod launch;
mod manifests;
mod observe;
mod pass;
mod plan;
mod progress;
mod queue;
#[cfg(test)]
mod released;
mod storage;
mod strategy;
mod target;
mod users;
mod verdict;
mod voiding;

use std::{sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::runtime::controller::Action;

pub(crate) use self::{
    manifests::SOURCE,
    observe::is_granted,
    queue::{Queue, tend_queue},
    target::state_marks,
    voiding::{note_gap, note_use},
};
use crate::{
    api::{
        clone::VolumeClone,
        clone_status::{CloneStatus, Pass, Phase},
        keys,
    },
    cluster::{Calls, Meta, after, events, since},
    context::Context,
    error::{Cause, Error, Result, cause, fail},
};

/// For what is about to happen by itself.
const SOON: Duration = Duration::from_millis(500);

/// One look at one clone. Its status is saved at the end, unless the clone has changed meanwhile.
struct Run<'a> {
    context: &'a Context,
    clone: &'a VolumeClone,
    status: CloneStatus,
    now: Timestamp,
}

pub(crate) async fn reconcile(cached: Arc<VolumeClone>, context: Arc<Context>) -> Result<Action> {
    let clones = context.api::<VolumeClone>(cached.ns());
    // The witness goes by the cache, so no pod may start on a status that the cache lacks.
    let Some(clone) = clones.confirmed(&cached).await? else {
        return Ok(Action::await_change());
    };
    let before = clone.status.clone().unwrap_or_default();
    let mut run =
        Run { context: &context, clone: &clone, status: before.clone(), now: Timestamp::now() };
    let action = match run.step().await.map_err(Error::shown) {
        Ok(action) => action,
        Err(Error::Wait(cause)) => run.wait(cause),
        Err(Error::Fail(cause)) => run.finish(Phase::Failed, cause),
        Err(error) => return Err(error),
    };
    let status = run.status;
    if status != before {
        clones.set_status(&clone, &status).await?;
    }
    if status.record.pass.is_none() && status.queue_position.is_none() {
        context.queue.lock().leave(clone.id());
    }
    if status.phase.is_final() && !before.phase.is_final() {
        context.metrics.finished.with_label_values(&[format!("{:?}", status.phase)]).inc();
    }
    if let (Some(reason), Some(message)) = (&status.reason, &status.message)
        && (status.reason != before.reason || status.retries != before.retries)
    {
        events::publish(&context.client, &clone, status.phase.is_warning(), reason, message).await;
    }
    Ok(action)
}

impl Run<'_> {
    async fn step(&mut self) -> Result<Action> {
        let is_over = self.clone.is_deleted() || self.status.phase.is_final();
        if !is_over && self.status.record.filled == Some(true) {
            return self.complete_target().await;
        }
        // A volume that is changing hands is finished, and stopping now would lose it.
        let may_stop = !is_over && self.status.record.volume.is_none();
        if let Some(seconds) = self.clone.spec.fill.active_deadline_seconds
            && may_stop
            && self.now >= after(self.clone.created(), seconds)
        {
            let last = self.status.message.as_deref().unwrap_or("it had not begun");
            fail!("DeadlineExceeded", "not done within activeDeadlineSeconds, {seconds}: {last}");
        }
        if self.status.record.pass.as_ref().is_some_and(|pass| is_over || pass.ended.is_some()) {
            return self.remove_pass().await;
        }
        if is_over {
            return self.wind_up().await;
        }
        if let Some(volume) = self.status.record.volume.clone() {
            return self.take_over(&volume).await;
        }
        let target =
            self.context.api(self.clone.ns()).get_opt(&self.clone.spec.target.name).await?;
        if let Some(digest) =
            target.as_ref().and_then(|target| target::earlier_result(self.clone, target))
        {
            self.status.digest = digest;
            let cause = cause!(
                "AlreadyComplete",
                "the target records this clone as complete, so nothing was written"
            );
            return Ok(self.finish(Phase::Succeeded, cause));
        }
        let world = observe::world(self.context, self.clone, target).await?;
        let plan = plan::check(self.clone, world, &self.context.settings)?;
        self.status.record.source_uid = Some(plan.source.uid.clone());
        if self.status.strategy.is_none() {
            let facts = observe::storage_facts(self.context, self.clone, &plan).await?;
            let (chosen, why) = strategy::choose(&self.clone.spec, &facts)?;
            self.status.strategy = Some(chosen);
            self.status.strategy_reason = why.map(|why| format!("{}: {}", why.reason, why.message));
        }
        match self.status.record.pass {
            None => self.begin_pass(&plan).await,
            Some(_) => self.drive_pass(&plan).await,
        }
    }

    fn wait(&mut self, cause: Cause) -> Action {
        if !self.status.phase.is_final() {
            self.status.show(Phase::Waiting, cause);
        }
        if self.status.record.pass.is_some() && self.status.record.volume.is_none() {
            self.status.end_pass(self.now);
            self.pause(self.clone.patience());
        }
        self.again(self.clone.patience())
    }

    fn finish(&mut self, phase: Phase, cause: Cause) -> Action {
        self.status.finish(phase, cause, self.now);
        if phase == Phase::Succeeded {
            (self.status.percent, self.status.done_bytes) = (Some(100), self.status.total_bytes);
        }
        Action::await_change()
    }

    /// Holds the next pass back, unless something already does.
    fn pause(&mut self, length: Duration) {
        let until = self.now.checked_add(length).unwrap_or(self.now);
        self.status.record.not_before.get_or_insert(MicroTime(until));
    }

    /// Never later than the deadline.
    fn again(&self, pause: Duration) -> Action {
        let deadline = self
            .clone
            .spec
            .fill
            .active_deadline_seconds
            .map(|seconds| after(self.clone.created(), seconds));
        let left = deadline
            .filter(|&deadline| deadline > self.now)
            .map(|deadline| since(self.now, deadline));
        Action::requeue(left.map_or(pause, |left| left.min(pause)))
    }

    fn pass(&mut self) -> &mut Pass {
        self.status.record.pass.get_or_insert_default()
    }

    /// This changes the clone, so the status is left for the look that follows.
    async fn set_finalizer(&mut self, present: bool) -> Result<Action> {
        self.status = self.clone.status.clone().unwrap_or_default();
        let clones = self.context.api::<VolumeClone>(self.clone.ns());
        clones.set_finalizer(self.clone, keys::CLEANUP_FINALIZER, present).await?;
        Ok(Action::await_change())
    }

    /// Messages from the source's namespace name objects that the author may not know of.
    fn about_source(&self, cause: Cause) -> Cause {
        if !self.clone.crosses_namespaces() {
            return cause;
        }
        cause!(
            cause.reason,
            "the source's side is held up ({}); whoever looks after its namespace can see why, from the objects labelled {}={}",
            cause.reason,
            keys::OWNER_UID,
            self.clone.id()
        )
    }

    /// The same for a refusal by the API server, which only the log then has in full.
    fn in_source_namespace<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| match error.shown() {
            Error::Wait(cause) if self.clone.crosses_namespaces() => {
                tracing::warn!(namespace = self.clone.ns(), name = self.clone.called(), "{}", cause.message);
                Error::Wait(cause!(cause.reason, "the source's namespace refused what the clone needs there; the operator's log says why"))
            }
            error => error,
        })
    }
}
