//! The `VolumeFinalizer` controller: holds PVCs, and deletes each only after its last step.

mod decide;
mod referrers;
mod step;
mod usage;

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::PersistentVolume, jiff::Timestamp};
use kube::{
    api::ListParams,
    core::{Selector, SelectorExt},
    runtime::controller::Action,
};
use serde_json::{Value, json};

pub(crate) use self::usage::note;
use self::{
    decide::{Decision, Facts, StepState, decide},
    usage::Marks,
};
use crate::{
    api::{
        finalizer::{FinalizerStatus, HeldClaim, VolumeFinalizer},
        keys,
        reason::{Cause, Reason, cause},
    },
    cluster::{
        Calls, admission,
        events::Notice,
        finalizers_with,
        pods::{self, Uses},
        pvcs::{self, Pvc},
        volumes::holder_uid,
    },
    context::Context,
    error::{Error, Objection, Result, wait},
    meta::Meta,
    pod_watch::Subject,
};

const MAX_LISTED: usize = 100;
/// For the pod watch to prove that it is current. If it cannot, nothing is deleted for now.
const WATCH_TIME: Duration = Duration::from_secs(10);
const BUSY: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(30);

/// One reconcile of one `VolumeFinalizer` and its namespace.
struct Reconcile<'a> {
    context: &'a Context,
    finalizer: &'a VolumeFinalizer,
    users: Uses,
    /// Read only once a PVC is about to be acted on.
    referrers: Option<referrers::Referrers>,
}

pub(crate) async fn reconcile(
    cached: Arc<VolumeFinalizer>,
    context: Arc<Context>,
) -> Result<Action> {
    let all = context.api::<VolumeFinalizer>(cached.namespace());
    let Some(finalizer) = all.if_current(&cached).await? else {
        return Ok(Action::await_change());
    };
    let is_deleted = finalizer.is_deleted();
    if !is_deleted && !finalizer.has_finalizer(keys::CLEANUP_FINALIZER) {
        return all
            .set_finalizer(&finalizer, keys::CLEANUP_FINALIZER, true)
            .await
            .map(|_| Action::await_change());
    }
    let mut work = Reconcile {
        context: &context,
        finalizer: &finalizer,
        users: Uses::default(),
        referrers: None,
    };
    let before = finalizer.status.clone().unwrap_or_default();
    let (mut pvcs, message) = match work.all_pvcs().await {
        Ok(pvcs) => (pvcs, None),
        Err(Error::Objection(Objection::Wait(cause))) => {
            if before.message.as_ref() != Some(&cause.message) {
                context.events.publish(Notice::warning(&finalizer, &cause)).await;
            }
            (Vec::new(), Some(cause.message))
        }
        Err(error) => return Err(error),
    };
    if is_deleted && pvcs.is_empty() && message.is_none() {
        return all
            .set_finalizer(&finalizer, keys::CLEANUP_FINALIZER, false)
            .await
            .map(|_| Action::await_change());
    }
    let is_busy = pvcs.iter().any(|pvc| decide::TRANSIENT.contains(&pvc.reason));
    let held = pvcs.len().try_into().unwrap_or(i64::MAX);
    pvcs.sort_by_key(|pvc| pvc.reason != Reason::StepFailed);
    pvcs.truncate(MAX_LISTED);
    all.set_status(&finalizer, &FinalizerStatus { held, message, claims: pvcs }).await?;
    Ok(Action::requeue(if is_busy {
        BUSY
    } else {
        finalizer.poll_interval(Timestamp::now()).min(IDLE)
    }))
}

/// What the operator made for its own ends, archives above all, is never selected.
fn selects(finalizer: &VolumeFinalizer, pvc: &Pvc) -> bool {
    let selector = Selector::try_from(finalizer.spec.selector.clone());
    !finalizer.is_deleted()
        && [keys::ARCHIVE_OF, keys::ROLE].iter().all(|label| pvc.label(label).is_none())
        && selector.is_ok_and(|selector| {
            !selector.selects_all() && selector.matches(kube::ResourceExt::labels(pvc))
        })
}

impl Reconcile<'_> {
    async fn all_pvcs(&mut self) -> Result<Vec<HeldClaim>> {
        let Self { context, finalizer, .. } = *self;
        // A PVC whose holder was removed by force may be taken over.
        let is_ours = |pvc: &Pvc| match pvc.label(keys::HELD_BY) {
            Some(uid) if uid == finalizer.uid() => true,
            Some(uid) if context.finalizers.find(|other| other.uid() == uid).is_some() => false,
            _ => selects(finalizer, pvc) && !pvc.is_deleted(),
        };
        let api = context.api::<Pvc>(finalizer.namespace());
        let mut pvcs =
            api.list_paged(ListParams::default(), |pvc| is_ours(&pvc).then_some(pvc)).await?;
        let is_wanted = |user: &pods::Use| pvcs.iter().any(|pvc| pvc.name() == user.pvc);
        self.users = pods::uses_in(&context.client, finalizer.namespace(), is_wanted).await?;
        // Before anything can stop this, since the lease's checkpoint waits for it.
        let mut unrecorded = self.record_sightings(&mut pvcs).await;
        if !finalizer.is_deleted() {
            let policy = context.settings.volume_finalizers.as_deref().unwrap_or_default();
            admission::check_author(&context.client, policy, finalizer).await?;
            if Selector::try_from(finalizer.spec.selector.clone()).is_err() {
                wait!(
                    Reason::InvalidSelector,
                    "the selector is malformed; use In, NotIn, Exists or DoesNotExist"
                );
            }
        }
        let steps = self.steps(&pvcs).await?;
        let mut held = Vec::new();
        for pvc in &pvcs {
            let outcome = match unrecorded.remove(pvc.name()) {
                Some(error) => Err(error),
                None => self.one_pvc(pvc, steps.get(&self.step_name(pvc)).cloned()).await,
            };
            // One PVC's trouble holds up no other.
            let cause = match outcome {
                Ok(cause) => cause,
                Err(error) if error.code() == Some(409) => {
                    cause!(Reason::Working, "the PVC has just changed")
                }
                Err(error) => {
                    Cause { reason: Reason::StepFailed, ..error.into_objection()?.cause().clone() }
                }
            };
            let entry = HeldClaim {
                name: pvc.name().to_owned(),
                reason: cause.reason,
                message: cause.to_string(),
            };
            let is_known =
                finalizer.status.as_ref().is_some_and(|status| status.claims.contains(&entry));
            if cause.reason == Reason::StepFailed && !is_known {
                context.events.publish(Notice::warning(pvc, &cause)).await;
            }
            held.push(entry);
        }
        Ok(held)
    }

    /// Whether the pod watch has passed the list of pods, and has nothing on this PVC.
    async fn is_surely_unused(&self, pvc: &Pvc) -> bool {
        self.await_pod_watch().await;
        let watch = &self.context.pod_watch;
        let sightings = watch.sightings(self.finalizer.uid());
        let subjects = [Subject::Gap, Subject::Pvc(pvc.name().to_owned())];
        sightings.up_to >= self.users.revision
            && !subjects.iter().any(|it| sightings.all.contains_key(it))
    }

    /// A pod may have come and gone, and the news still be on its way.
    async fn await_pod_watch(&self) {
        let watch = &self.context.pod_watch;
        watch.hurry_to(self.users.revision);
        let reached = async {
            while watch.sightings(self.finalizer.uid()).up_to < self.users.revision {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::time::timeout(WATCH_TIME, reached).await.ok();
    }

    async fn one_pvc(&mut self, pvc: &Pvc, step: Option<StepState>) -> Result<Cause> {
        let Self { context, finalizer, .. } = *self;
        let pvcs = context.api::<Pvc>(pvc.namespace());
        let step_name = self.step_name(pvc);
        let mut facts = Facts::new(finalizer, pvc, &self.users.list, &step_name, step);
        facts.is_selected = selects(finalizer, pvc);
        if matches!(decide(&facts), Decision::Start | Decision::Delete | Decision::WouldStart) {
            facts.referrer = self.referrer(pvc).await?;
        }
        let annotate = async |key: &str, value: Value| {
            pvcs.patch_if_unchanged(
                pvc,
                json!({"metadata": {"annotations": {key: value, keys::HELD_PVC: pvc.uid()}}}),
            )
            .await
            .map(drop)
        };
        match decide(&facts) {
            Decision::Stay(cause) => return Ok(cause),
            Decision::WouldStart => {
                return Ok(cause!(
                    Reason::DryRun,
                    "the last step would run now, and the PVC then be deleted"
                ));
            }
            Decision::Hold => {
                // Nothing watched it until now, so no earlier step may count.
                let marks = Marks::of(pvc).after_gap();
                let finalizers =
                    finalizers_with(pvc, keys::LAST_STEP_FINALIZER, !finalizer.spec.dry_run);
                pvcs.patch_if_unchanged(pvc, json!({"metadata": {"labels": {keys::HELD_BY: finalizer.uid()}, "annotations": marks, "finalizers": finalizers}})).await?;
            }
            Decision::MarkUsed => annotate(keys::USED, json!("true")).await?,
            Decision::MarkIdle(is_idle) => {
                annotate(keys::IDLE_SINCE, json!(is_idle.then(|| Timestamp::now().to_string())))
                    .await?
            }
            Decision::Start => self.start_step(pvc).await?,
            Decision::Delete => {
                if !self.is_surely_unused(pvc).await {
                    return Ok(cause!(Reason::Working, "recent pods are being checked"));
                }
                self.check_archive(pvc).await?;
                pvcs.remove_exactly(pvc).await?;
                let message =
                    format!("deleted the PVC {} after its last step, {step_name}", pvc.name());
                context
                    .events
                    .publish(Notice::new(finalizer, "ClaimDeleted", &message).related_to(pvc))
                    .await;
            }
            Decision::Free { retain } => {
                if pvc.is_deleted()
                    && !retain
                    && pvc.has_finalizer(keys::LAST_STEP_FINALIZER)
                    && !self.is_surely_unused(pvc).await
                {
                    return Ok(cause!(Reason::Working, "recent pods are being checked"));
                }
                let is_archive_lost = async || match self.check_archive(pvc).await {
                    Err(Error::Objection(_)) => Ok(true),
                    outcome => outcome.map(|()| false),
                };
                if retain
                    || (pvc.is_deleted()
                        && pvc.has_finalizer(keys::LAST_STEP_FINALIZER)
                        && is_archive_lost().await?)
                {
                    self.retain(pvc).await?;
                }
                let marks = json!({keys::USED: null, keys::LAST_POD: null, keys::IDLE_SINCE: null, keys::HELD_PVC: null});
                let finalizers = finalizers_with(pvc, keys::LAST_STEP_FINALIZER, false);
                pvcs.patch_if_unchanged(pvc, json!({"metadata": {"labels": {keys::HELD_BY: null}, "annotations": marks, "finalizers": finalizers}})).await?;
            }
        }
        Ok(cause!(Reason::Working, "the PVC is being looked after"))
    }

    /// No pod can start on a PVC that is being deleted, so its volume is kept instead.
    async fn retain(&self, pvc: &Pvc) -> Result<()> {
        let volumes = self.context.all::<PersistentVolume>();
        let Some(name) = pvcs::volume_name(pvc).filter(|_| pvcs::is_bound(pvc)) else {
            return Ok(());
        };
        let Some(volume) =
            volumes.get_opt(name).await?.filter(|volume| holder_uid(volume) == Some(pvc.uid()))
        else {
            return Ok(());
        };
        volumes
            .patch_if_unchanged(
                &volume,
                json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
            )
            .await?;
        let message = format!(
            "the PVC {} was deleted before its last step; its volume {name} is set to Retain, and still has the data",
            pvc.name()
        );
        let of_finalizer = Notice::new(self.finalizer, "VolumeRetained", &message).related_to(pvc);
        for notice in [Notice::new(pvc, "VolumeRetained", &message), of_finalizer] {
            self.context.events.publish(notice.warning_if(true)).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        context::Caches,
        settings::Settings,
        testing::{api_server::client, object},
    };

    #[tokio::test]
    async fn a_pvc_counts_as_unused_only_under_a_pod_watch_that_is_current_and_saw_nothing() {
        let finalizer = object(json!({"metadata": {"uid": "f"}, "spec": {"selector": {}}}));
        let pvc = object(json!({"metadata": {"name": "data"}}));
        for (watched_to, sighting, is_unused) in [
            (7, None, true),
            (7, Some(Subject::Pvc("other".to_owned())), true),
            (6, None, false),
            (7, Some(Subject::Pvc("data".to_owned())), false),
            (7, Some(Subject::Gap), false),
        ] {
            let client = client(&Arc::default());
            let context = Context::new(client, Settings::default(), &Caches::default()).unwrap();
            if let Some(subject) = sighting {
                context.pod_watch.note("f", subject, 5, &pods::Use::default());
            }
            context.pod_watch.advance_to(watched_to);
            let users = Uses { list: Vec::new(), revision: 7 };
            let work =
                Reconcile { context: &context, finalizer: &finalizer, users, referrers: None };
            assert_eq!(work.is_surely_unused(&pvc).await, is_unused);
        }
    }
}
