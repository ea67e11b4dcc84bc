//! Records on a clone what the witness has seen: a pod that voids its pass, or has used its target.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::users::{is_own, source_in_use, target_in_use};
use crate::{
    api::{
        clone::{SourceKind, VolumeClone},
        clone_status::{Pass, Phase},
        keys,
    },
    cluster::{Meta, pods::Use},
    context::Context,
    error::{Error, Result},
};

/// Records that an unfinished pod names a claim.
pub(crate) async fn note_use(context: &Context, pod: &Pod, user: &Use) -> Result<()> {
    let namespace = pod.ns();
    for clone in context.clones.state() {
        let on_target = clone.writes_claim(namespace, &user.claim) && !is_own(&clone, user);
        let why = if on_target {
            target_in_use(user)
        } else if user.writes
            && clone.reads_claim(namespace, &user.claim)
            && reads_live_source(&clone)
        {
            source_in_use(&clone, user)
        } else {
            continue;
        };
        // A new leader hears again of pods that had ended before the pass began.
        let began = open_pass(&clone).and_then(|pass| u64::try_from(pass.pods_revision?).ok());
        let is_news = began.is_none_or(|began| pod.revision() > began);
        record(context, &clone, on_target, is_news.then_some(&why.message)).await?;
    }
    Ok(())
}

/// Records that pods may have come and gone unseen.
pub(crate) async fn note_gap(context: &Context) -> Result<()> {
    for clone in context.clones.state() {
        let why = "the operator could not watch pods for a while, so the copy is checked again";
        record(context, &clone, true, Some(why)).await?;
    }
    Ok(())
}

fn open_pass(clone: &VolumeClone) -> Option<&Pass> {
    clone
        .status
        .as_ref()?
        .record
        .pass
        .as_ref()
        .filter(|pass| pass.ended.is_none() && pass.void.is_none())
}

fn reads_live_source(clone: &VolumeClone) -> bool {
    clone.spec.source.kind == SourceKind::PersistentVolumeClaim
        && open_pass(clone).is_some_and(|pass| pass.crash_consistent.is_none())
}

/// The write makes any reconcile that has not seen it fail, and look again.
async fn record(
    context: &Context,
    clone: &VolumeClone,
    on_target: bool,
    void: Option<&str>,
) -> Result<()> {
    let Some(status) =
        clone.status.as_ref().filter(|_| clone.has_finalizer(keys::CLEANUP_FINALIZER))
    else {
        return Ok(());
    };
    let mut record = Value::Null;
    let may_have_target = status.record.pass.is_some() || status.record.target_uid.is_some();
    if on_target
        && may_have_target
        && status.phase != Phase::Succeeded
        && status.record.target_used.is_none()
    {
        record["targetUsed"] = json!(true);
    }
    if void.is_some() && open_pass(clone).is_some() {
        record["pass"] = json!({"void": void});
    }
    if record.is_null() {
        return Ok(());
    }
    let (clones, patch) = (
        context.api::<VolumeClone>(clone.ns()),
        Patch::Merge(json!({"status": {"record": record}})),
    );
    match clones
        .patch_status(clone.called(), &PatchParams::default(), &patch)
        .await
        .map_err(Error::from)
    {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}
