//! The `VolumeFinalizer` controller: holds claims, and deletes each only after its last step.

mod decide;
mod keepers;
mod policy;
mod step;
mod usage;

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::PersistentVolume, jiff::Timestamp};
use kube::{
    ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
    runtime::controller::Action,
};
use serde_json::{Value, json};

use self::decide::{Decision, Facts, StepState, decide};
pub(crate) use self::usage::{note_gap, note_use};
use crate::{
    api::{
        finalizer::{FinalizerStatus, HeldClaim, VolumeFinalizer},
        keys,
    },
    cluster::{
        Calls, Meta,
        claims::{self, Claim},
        events, finalizers_with,
        pods::{self, Use},
    },
    context::Context,
    error::{Cause, Error, Result, cause, wait},
    witness::is_up_to_date,
};

const MAX_LISTED: usize = 100;
const BUSY: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(30);

/// One look at one `VolumeFinalizer` and its namespace.
struct Look<'a> {
    context: &'a Context,
    finalizer: &'a VolumeFinalizer,
    users: Vec<Use>,
    /// Read only once a claim is about to be acted on.
    keepers: Option<keepers::Keepers>,
}

pub(crate) async fn reconcile(
    cached: Arc<VolumeFinalizer>,
    context: Arc<Context>,
) -> Result<Action> {
    let all = context.api::<VolumeFinalizer>(cached.ns());
    let Some(finalizer) = all.confirmed(&cached).await? else {
        return Ok(Action::await_change());
    };
    let is_deleted = finalizer.is_deleted();
    if !is_deleted && !finalizer.has_finalizer(keys::CLEANUP_FINALIZER) {
        return all
            .set_finalizer(&finalizer, keys::CLEANUP_FINALIZER, true)
            .await
            .map(|_| Action::await_change());
    }
    let mut look =
        Look { context: &context, finalizer: &finalizer, users: Vec::new(), keepers: None };
    let (mut claims, message) = match look.at_all().await {
        Ok(claims) => (claims, None),
        Err(Error::Wait(cause)) => {
            events::publish(&context.client, &finalizer, true, cause.reason, &cause.message).await;
            (Vec::new(), Some(cause.message))
        }
        Err(error) => return Err(error),
    };
    if is_deleted && claims.is_empty() && message.is_none() {
        return all
            .set_finalizer(&finalizer, keys::CLEANUP_FINALIZER, false)
            .await
            .map(|_| Action::await_change());
    }
    let is_busy = claims.iter().any(|claim| decide::TRANSIENT.contains(&&*claim.reason));
    let held = claims.len().try_into().unwrap_or(i64::MAX);
    claims.sort_by_key(|claim| claim.reason != decide::STEP_FAILED);
    claims.truncate(MAX_LISTED);
    all.set_status(&finalizer, &FinalizerStatus { held, message, claims }).await?;
    Ok(Action::requeue(if is_busy { BUSY } else { finalizer.patience().min(IDLE) }))
}

/// What the operator made for its own ends, archives above all, is never selected.
fn selects(finalizer: &VolumeFinalizer, claim: &Claim) -> bool {
    let selector = Selector::try_from(finalizer.spec.selector.clone());
    !finalizer.is_deleted()
        && [keys::ARCHIVE_OF, keys::ROLE].iter().all(|label| claim.label(label).is_none())
        && selector
            .is_ok_and(|selector| !selector.selects_all() && selector.matches(claim.labels()))
}

impl Look<'_> {
    async fn at_all(&mut self) -> Result<Vec<HeldClaim>> {
        let (context, finalizer) = (self.context, self.finalizer);
        if !finalizer.is_deleted() {
            policy::check(context, finalizer).await?;
            if Selector::try_from(finalizer.spec.selector.clone()).is_err() {
                wait!(
                    "InvalidSelector",
                    "the selector is malformed; use In, NotIn, Exists or DoesNotExist"
                );
            }
        }
        // A claim whose holder was removed by force may be taken over.
        let is_ours = |claim: &Claim| match claim.label(keys::HELD_BY) {
            Some(uid) if uid == finalizer.id() => true,
            Some(uid) if context.finalizers.find(|other| other.id() == uid).is_some() => false,
            _ => selects(finalizer, claim) && !claim.is_deleted(),
        };
        let api = context.api::<Claim>(finalizer.ns());
        let claims =
            api.gather(ListParams::default(), |claim| is_ours(&claim).then_some(claim)).await?;
        let is_wanted = |user: &Use| claims.iter().any(|claim| claim.called() == user.claim);
        self.users = pods::uses_in(&context.client, finalizer.ns(), is_wanted).await?;
        let steps = self.steps(&claims).await?;
        let mut held = Vec::new();
        for claim in &claims {
            let cause = match self
                .at_one(claim, steps.get(&self.step_name(claim)).cloned())
                .await
                .map_err(Error::shown)
            {
                Ok(cause) => cause,
                // One claim's trouble holds up no other.
                Err(error) if error.code() == Some(409) => {
                    cause!(decide::WORKING, "the claim has just changed")
                }
                Err(Error::Wait(cause)) => Cause { reason: decide::STEP_FAILED, ..cause },
                Err(error) => return Err(error),
            };
            if cause.reason == decide::STEP_FAILED {
                events::publish(&context.client, claim, true, cause.reason, &cause.message).await;
            }
            held.push(HeldClaim {
                name: claim.called().to_owned(),
                reason: cause.reason.to_owned(),
                message: cause.message,
            });
        }
        Ok(held)
    }

    async fn at_one(&mut self, claim: &Claim, step: Option<StepState>) -> Result<Cause> {
        let (context, finalizer) = (self.context, self.finalizer);
        let (claims, step_name) = (context.api::<Claim>(claim.ns()), self.step_name(claim));
        if context.witness.doubts(claim.id()) {
            let mut marks = usage::unknown_pod();
            marks[keys::IDLE_SINCE] = Value::Null;
            claims.amend(claim, json!({"metadata": {"annotations": marks}})).await?;
            context.witness.settle(claim.id());
            return Ok(cause!(decide::WORKING, "a pod's use is being recorded"));
        }
        let mut facts = Facts::new(finalizer, claim, &self.users, &step_name, step);
        facts.is_selected = selects(finalizer, claim);
        if matches!(decide(&facts), Decision::Start | Decision::Delete | Decision::WouldStart) {
            facts.keeper = self.keeper(claim).await?;
        }
        let annotate = async |key: &str, value: Value| {
            claims.amend(claim, json!({"metadata": {"annotations": {key: value}}})).await.map(drop)
        };
        match decide(&facts) {
            Decision::Stay(cause) => return Ok(cause),
            Decision::WouldStart => {
                return Ok(cause!(
                    "DryRun",
                    "the last step would run now, and the claim then be deleted"
                ));
            }
            Decision::Hold => {
                // Nothing watched it until now, so no earlier step may count.
                let marks = usage::unknown_pod();
                let finalizers =
                    finalizers_with(claim, keys::LAST_STEP_FINALIZER, !finalizer.spec.dry_run);
                claims.amend(claim, json!({"metadata": {"labels": {keys::HELD_BY: finalizer.id()}, "annotations": marks, "finalizers": finalizers}})).await?;
            }
            Decision::MarkUsed => annotate(keys::USED, json!("true")).await?,
            Decision::MarkIdle(is_idle) => {
                annotate(keys::IDLE_SINCE, json!(is_idle.then(|| Timestamp::now().to_string())))
                    .await?
            }
            Decision::Start => self.start_step(claim).await?,
            // A pod may have come and gone, and the news still be on its way.
            Decision::Delete
                if !is_up_to_date(context, claim.ns(), claim.called()).await?
                    || context.witness.doubts(claim.id()) => {}
            Decision::Delete => {
                self.check_archive(claim).await?;
                claims.remove_exactly(claim).await?;
                let message = format!(
                    "deleted the claim {} after its last step, {step_name}",
                    claim.called()
                );
                events::publish(&context.client, finalizer, false, "ClaimDeleted", &message).await;
            }
            Decision::Free { retain } => {
                let is_archive_lost = async || match self.check_archive(claim).await {
                    Err(Error::Wait(_)) => Ok(true),
                    outcome => outcome.map(|()| false),
                };
                if retain
                    || (claim.is_deleted()
                        && claim.has_finalizer(keys::LAST_STEP_FINALIZER)
                        && is_archive_lost().await?)
                {
                    self.retain(claim).await?;
                }
                let marks = json!({keys::USED: null, keys::LAST_POD: null, keys::IDLE_SINCE: null});
                let finalizers = finalizers_with(claim, keys::LAST_STEP_FINALIZER, false);
                claims.amend(claim, json!({"metadata": {"labels": {keys::HELD_BY: null}, "annotations": marks, "finalizers": finalizers}})).await?;
            }
        }
        Ok(cause!(decide::WORKING, "the claim is being looked after"))
    }

    /// No pod can start on a claim that is being deleted, so its volume is kept instead.
    async fn retain(&self, claim: &Claim) -> Result<()> {
        let volumes = self.context.all::<PersistentVolume>();
        let Some(name) = claims::volume_name(claim).filter(|_| claims::is_bound(claim)) else {
            return Ok(());
        };
        let Some(volume) = volumes
            .get_opt(name)
            .await?
            .filter(|volume| claims::holder_uid(volume) == Some(claim.id()))
        else {
            return Ok(());
        };
        volumes
            .amend(&volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}))
            .await?;
        let message = format!(
            "the claim {} was deleted before its last step; its volume {name} is set to Retain, and still has the data",
            claim.called()
        );
        events::publish(&self.context.client, claim, true, "VolumeRetained", &message).await;
        events::publish(&self.context.client, self.finalizer, true, "VolumeRetained", &message)
            .await;
        Ok(())
    }
}
