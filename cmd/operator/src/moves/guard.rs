//! Keeps others from a move's PVCs, through annotations on its namespace that the chart's admission
//! policy reads. They last whether or not the operator runs.
//!
//! A guarded PVC can be neither deleted nor created by anyone else, so nothing can put an empty volume
//! in its place. While a PVC is held, no new pod may name it, so none starts on a stale volume.

use k8s_openapi::api::core::v1::Namespace;
use kube::Client;
use serde_json::json;

use super::manifests;
use crate::{
    api::{keys, move_stage::MoveStage, volume_move::VolumeMove},
    cluster::{pvcs::Pvc, write::Write},
    error::Result,
    meta::Meta,
};

/// The policy's message for a held PVC has these words.
pub(super) const HELD_WORDS: &str = "pvclone is switching";

/// The patch that gives the namespace what the move's stage needs, unless it has that.
pub(super) fn update(request: &VolumeMove, namespace: &Namespace) -> Option<Write> {
    let stage = request.stage();
    let names =
        request.volumes().iter().filter(|it| it.was_deleted.is_none()).map(|it| it.name.as_str());
    let switched =
        stage.switch().and_then(|it| request.volumes().get(it.index)).map(|it| it.name.as_str());
    let held = switched.filter(|_| !matches!(stage, MoveStage::Resuming { .. }));
    let guarded: Vec<&str> = match stage {
        MoveStage::Cleaning | MoveStage::Finished => Vec::new(),
        // Holding it keeps it from being created, and a user must be able to delete an intruder.
        MoveStage::Binding { .. } => names.filter(|name| Some(*name) != held).collect(),
        _ => names.collect(),
    };
    let guarded = Some(guarded.join(",")).filter(|list| !list.is_empty());
    let guarded_key = format!("{}{}", keys::GUARDED_PVCS, request.uid());
    let held_key = format!("{}{}", keys::HELD_PVC_OF_MOVE, request.uid());
    // The policy applies only to namespaces with this label, which the last move takes off.
    let of_others = |prefix| of_other_moves(request, namespace, prefix).next().is_some();
    let is_needed = guarded.is_some() || held.is_some();
    let label = (is_needed || of_others(keys::GUARDED_PVCS) || of_others(keys::HELD_PVC_OF_MOVE))
        .then_some("true");
    let is_current = namespace.annotation(&guarded_key) == guarded.as_deref()
        && namespace.annotation(&held_key) == held
        && (!is_needed || namespace.label(keys::MOVING) == label);
    let annotations = json!({guarded_key: guarded, held_key: held});
    let patch = json!({"metadata": {"annotations": annotations, "labels": {keys::MOVING: label}}});
    (!is_current).then(|| Write::patch(namespace, patch))
}

/// The PVCs that other moves list under a prefix, each with the annotation's key.
pub(super) fn of_other_moves<'a>(
    request: &'a VolumeMove,
    namespace: &'a Namespace,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let all = namespace.metadata.annotations.iter().flatten();
    all.filter(move |(key, _)| key.strip_prefix(prefix).is_some_and(|uid| uid != request.uid()))
        .flat_map(|(key, list)| list.split(',').map(move |pvc| (pvc, key.as_str())))
}

/// Asks the API server itself, whose policy sees a change to a namespace only after a moment.
/// It asks for a PVC like the real one, so that no other rule refuses it first.
pub(super) async fn are_pods_held(
    client: &Client,
    request: &VolumeMove,
    pvc: &Pvc,
) -> Result<bool> {
    let mut probe = manifests::old_pvc_again(request, pvc);
    probe.metadata.annotations.get_or_insert_default().remove(keys::MOVED_BY);
    match Write::dry_run(&probe).apply(client).await {
        Ok(()) => Ok(false),
        Err(error) => error.refusal().map(|it| it.message.contains(HELD_WORDS)).ok_or(error),
    }
}
