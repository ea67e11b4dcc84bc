//! Removes what a pass made, and at the very end an unfinished target that nobody else has used.

use std::time::Duration;

use k8s_openapi::api::{
    core::v1::{Pod, Secret, Service},
    networking::v1::NetworkPolicy,
};
use kube::runtime::controller::Action;
use serde_json::json;

use super::{
    Run, SOON,
    manifests::{SOURCE, TARGET},
    storage::VOLUME,
    target,
};
use crate::{
    api::{clone::VolumeClone, clone_status::Phase, keys},
    cluster::{
        Calls, Meta, after,
        claims::Claim,
        events, name_for,
        pods::{self, AgentState, Use},
        since, snapshots,
    },
    error::{Result, cause},
    witness::is_up_to_date,
};

/// Longer than a pod's grace period.
const TO_TERMINATE: Duration = Duration::from_secs(60);

impl Run<'_> {
    pub(super) async fn remove_pass(&mut self) -> Result<Action> {
        let (clone, context) = (self.clone, self.context);
        let (home, abroad) = (clone.ns(), clone.source_namespace());
        let mut is_gone = true;
        for (role, namespace) in [(SOURCE, abroad), (VOLUME, abroad), (TARGET, home)] {
            is_gone &= self.remove_pod(role, namespace).await?;
        }
        let staged = name_for(clone, VOLUME);
        is_gone = is_gone
            && context.api::<Claim>(abroad).remove(&staged).await?
            && snapshots::snapshots(&context.client, abroad).remove(&staged).await?;
        if !is_gone {
            let now = self.now;
            let waited =
                self.pass().ended.as_ref().map_or(Duration::ZERO, |time| since(time.0, now));
            if waited > TO_TERMINATE {
                context.queue.lock().leave(clone.id());
            }
            if waited > TO_TERMINATE && !self.status.phase.is_final() {
                let cause = cause!(
                    "Terminating",
                    "a pod or claim labelled {}={} has not gone yet; check its node",
                    keys::OWNER_UID,
                    clone.id()
                );
                self.status.show(Phase::Waiting, cause);
            }
            self.status.end_pass(now);
            return Ok(self.again((waited / 10).clamp(SOON, TO_TERMINATE)));
        }
        for (role, namespace) in [(SOURCE, abroad), (TARGET, home)] {
            context.api::<Secret>(namespace).remove(&name_for(clone, role)).await?;
            context.api::<NetworkPolicy>(namespace).remove(&name_for(clone, role)).await?;
        }
        context.api::<Service>(home).remove(&name_for(clone, TARGET)).await?;
        self.status.record.pass = None;
        Ok(Action::await_change())
    }

    /// For a clone that has finished or is being deleted, and has no pass left.
    pub(super) async fn wind_up(&mut self) -> Result<Action> {
        let (clone, succeeded) = (self.clone, self.status.phase == Phase::Succeeded);
        // A failed clone keeps its finalizer, and its target for another to resume.
        if clone.has_finalizer(keys::CLEANUP_FINALIZER) && (clone.is_deleted() || succeeded) {
            if !succeeded && !self.discard_target().await? {
                return Ok(Action::requeue(SOON));
            }
            return self.set_finalizer(false).await;
        }
        let expiry =
            self.status.completion_time.as_ref().zip(clone.spec.ttl_seconds_after_finished);
        match expiry.map(|(time, seconds)| after(time.0, seconds)).filter(|_| !clone.is_deleted()) {
            Some(expiry) if expiry > self.now => {
                return Ok(Action::requeue(since(self.now, expiry).min(Duration::from_secs(3600))));
            }
            Some(_) => self.context.api::<VolumeClone>(clone.ns()).remove_exactly(clone).await?,
            None => {}
        }
        Ok(Action::await_change())
    }

    /// True once the pod is gone, or has ended and is to be kept.
    async fn remove_pod(&self, role: &str, namespace: &str) -> Result<bool> {
        let Some(pod) = self.pod(role).await? else { return Ok(true) };
        let (clone, pods) = (self.clone, self.context.api::<Pod>(namespace));
        let is_wanted = clone.spec.keep_pods && self.status.phase.is_final() && !clone.is_deleted();
        // A kept pod would hold a temporary claim, and one that never started has no log.
        let may_stay = namespace == clone.ns()
            && (role == TARGET || (role == SOURCE && self.reads_source_claim()));
        match pods::agent_state(Some(&pod)) {
            state if !is_wanted || !may_stay || state == AgentState::NotStarted => {
                pods.remove(pod.called()).await
            }
            AgentState::Running => {
                pods.amend(&pod, json!({"spec": {"activeDeadlineSeconds": 1}})).await.map(|_| false)
            }
            _ => Ok(true),
        }
    }

    /// False while it cannot be told yet whether another pod has used it.
    async fn discard_target(&self) -> Result<bool> {
        let (clone, context) = (self.clone, self.context);
        let claims = context.api::<Claim>(clone.ns());
        let found = claims.get_opt(&clone.spec.target.name).await?;
        let Some(target) =
            found.filter(|target| target::is_disposable(clone, target) && !target.is_deleted())
        else {
            return Ok(true);
        };
        let is_foreign =
            |user: &Use| user.claim == target.called() && user.owner.as_deref() != Some(clone.id());
        let users = pods::uses_in(&context.client, clone.ns(), is_foreign).await?;
        if self.status.record.target_used.is_some() || !users.is_empty() {
            let message = "its clone was deleted unfinished; the claim was kept, since another pod may have used it";
            events::publish(&context.client, &target, true, "IncompleteTargetKept", message).await;
        } else if is_up_to_date(context, clone.ns(), target.called()).await?
            && context.api(clone.ns()).confirmed(clone).await?.is_some()
        {
            claims.remove_exactly(&target).await?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
