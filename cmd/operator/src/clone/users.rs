//! What other pods on the source or the target mean for a clone.

use super::{
    Run,
    manifests::{SOURCE, TARGET},
    plan::Plan,
};
use crate::{
    api::clone::{Strategy, VolumeClone},
    cluster::{
        Meta, name_for,
        pods::{self, Use},
    },
    error::{Cause, Error, Result, cause},
};

impl Run<'_> {
    /// Gives the pods that only read it.
    pub(super) async fn check_source_is_free(&mut self, plan: &Plan) -> Result<Vec<Use>> {
        if !self.reads_source_claim() {
            return Ok(Vec::new());
        }
        let wanted = |user: &Use| user.claim == self.clone.spec.source.name && !user.finished;
        let found =
            pods::uses_in(&self.context.client, self.clone.source_namespace(), wanted).await?;
        let is_exclusive =
            plan.source.shape.is_for_one_pod() && self.status.strategy == Some(Strategy::Copy);
        match holding_source(&found, is_exclusive) {
            Some(user) => Err(Error::Wait(source_in_use(self.clone, user))),
            None => Ok(found),
        }
    }

    pub(super) async fn check_target_is_free(&mut self, plan: &Plan) -> Result<()> {
        let wanted = |user: &Use| {
            user.claim == self.clone.spec.target.name && !user.finished && !is_own(self.clone, user)
        };
        let found = pods::uses_in(&self.context.client, self.clone.ns(), wanted).await?;
        let Some(user) = found.first() else { return Ok(()) };
        if plan.target.is_some() {
            self.status.record.target_used = Some(true);
        }
        Err(Error::Wait(target_in_use(user)))
    }
}

/// A pod that rules out reading the source. The queue keeps other clones' pods in turn.
fn holding_source(users: &[Use], for_one_pod: bool) -> Option<&Use> {
    users.iter().find(|user| user.writes || (for_one_pod && user.role.as_deref() != Some(SOURCE)))
}

pub(super) fn source_in_use(clone: &VolumeClone, user: &Use) -> Cause {
    let pod = if clone.crosses_namespaces() {
        "a pod".to_owned()
    } else {
        format!("the pod {}", user.pod)
    };
    cause!(
        "SourceInUse",
        "{pod} is using the source; the clone starts when it has ended, or with allowCrashConsistent from a snapshot"
    )
}

pub(super) fn target_in_use(user: &Use) -> Cause {
    cause!(
        "TargetInUse",
        "the pod {} is using the target; the clone starts when it has ended",
        user.pod
    )
}

pub(super) fn is_own(clone: &VolumeClone, user: &Use) -> bool {
    user.pod == name_for(clone, TARGET)
}
