//! Records on a held claim which pod last took it up. A step belongs to one such pod, so a
//! newcomer voids it.

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::{Value, json};

use crate::{
    api::keys,
    clone::SOURCE,
    cluster::{Calls, Meta, claims::Claim, is_name, pods::Use},
    context::Context,
    error::{Error, Result},
};

pub(crate) async fn note_use(context: &Context, pod: &Pod, user: &Use) -> Result<()> {
    let is_harmless =
        user.last_step.is_some() || (user.role.as_deref() == Some(SOURCE) && !user.writes);
    if is_harmless
        || !is_name(&user.claim)
        || context.finalizers.find(|found| found.ns() == pod.ns()).is_none()
    {
        return Ok(());
    }
    let found = context.api::<Claim>(pod.ns()).get_opt(&user.claim).await?;
    let Some(claim) =
        found.filter(|claim| claim.label(keys::HELD_BY).is_some() && !claim.is_deleted())
    else {
        return Ok(());
    };
    let is_first_use = user.counts_as_use() && claim.annotation(keys::USED).is_none();
    if is_first_use || claim.annotation(keys::LAST_POD) != Some(pod.id()) {
        let used = claim.annotation(keys::USED).or(is_first_use.then_some("true"));
        mark(context, &claim, json!({keys::LAST_POD: pod.id(), keys::USED: used})).await?;
    }
    Ok(())
}

/// Records that pods may have come and gone unseen.
pub(crate) async fn note_gap(context: &Context) -> Result<()> {
    let is_idle = |claim: Claim| {
        (claim.annotation(keys::IDLE_SINCE).is_some() && !claim.is_deleted()).then_some(claim)
    };
    for claim in context.all().gather(ListParams::default().labels(keys::HELD_BY), is_idle).await? {
        mark(context, &claim, unknown_pod()).await?;
    }
    Ok(())
}

pub(super) fn unknown_pod() -> Value {
    json!({keys::LAST_POD: format!("unknown before {}", Timestamp::now())})
}

/// A claim that cannot be marked must not hold up the watch, which every clone depends on.
async fn mark(context: &Context, claim: &Claim, mut annotations: Value) -> Result<()> {
    annotations[keys::IDLE_SINCE] = Value::Null;
    let patch = Patch::Merge(json!({"metadata": {"uid": claim.id(), "annotations": annotations}}));
    let claims = context.api::<Claim>(claim.ns());
    match claims
        .patch(claim.called(), &PatchParams::default(), &patch)
        .await
        .map_err(|error| Error::from(error).shown())
    {
        Err(Error::Wait(cause)) => {
            tracing::warn!(
                namespace = claim.ns(),
                name = claim.called(),
                "cannot mark a claim: {}",
                cause.message
            );
            context.witness.doubt(claim.id());
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}
