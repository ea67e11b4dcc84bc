//! The labels and annotations on a target that say who fills it, and whether it is whole.

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{
        clone::{Target, VolumeClone},
        clone_status::{CloneStatus, Phase},
        keys,
        reason::Reason,
    },
    cluster::{
        fingerprint, is_name,
        pvcs::{Pvc, Shape},
        strings,
        write::Write,
    },
    error::{Objection, fail},
    meta::Meta,
};

/// So many completed clones are remembered, in case one of them is created again.
const REMEMBERED: usize = 64;

/// What marking a target replaces.
#[derive(Serialize, Deserialize)]
struct EarlierMarks {
    state: Option<String>,
    writer: Option<String>,
    digest: Option<String>,
}

/// The name and UID of the clone that last began to write.
pub(super) fn writer(target: &Pvc) -> Option<(&str, &str)> {
    target.annotation(keys::WRITER)?.split_once('/').filter(|(name, _)| is_name(name))
}

pub(super) fn is_written_by(clone: &VolumeClone, target: &Pvc) -> bool {
    writer(target).is_some_and(|(_, uid)| uid == clone.uid())
}

/// A PVC that is restored from a backup has the annotation too, but another UID.
pub(super) fn is_created_by(clone: &VolumeClone, target: &Pvc) -> bool {
    let recorded = clone.status.as_ref().and_then(|status| status.record.target_uid.as_deref());
    target.annotation(keys::CREATED_BY) == Some(clone.uid())
        && recorded.is_none_or(|uid| uid == target.uid())
}

/// Whether deleting the clone may delete its target, as far as the PVC itself tells.
pub(super) fn is_disposable(clone: &VolumeClone, target: &Pvc) -> bool {
    is_created_by(clone, target)
        && is_written_by(clone, target)
        && target.annotation(keys::STATE) == Some(keys::INCOMPLETE)
}

/// Whether it holds nothing but what the failed clone `earlier` has copied of this source.
pub(super) fn is_left_over(earlier: &VolumeClone, target: &Pvc, source_uid: &str) -> bool {
    let record = earlier.status.clone().unwrap_or_default().record;
    earlier.phase() == Phase::Failed
        && !earlier.is_deleted()
        && is_disposable(earlier, target)
        && record.target_used.is_none()
        && record.source_uid.as_deref() == Some(source_uid)
}

/// Whether a clone of this name and source has completed the target. Such a clone was most likely
/// created again by a tool, so it never writes, and it fails unless its result still stands.
pub(super) fn has_earlier_result(
    clone: &VolumeClone,
    target: &Pvc,
    source_uid: Option<&str>,
) -> Result<bool, Objection> {
    let Some(place) = filled_by(target).position(|earlier| earlier == identity(clone)) else {
        return Ok(false);
    };
    let differs = |key, uid: Option<&str>| {
        target.annotation(key).zip(uid).is_some_and(|(marked, uid)| marked != uid)
    };
    let why = match () {
        () if differs(keys::FILLED_PVC, Some(target.uid())) => {
            "the PVC has been created anew since, as from a backup"
        }
        () if place > 0 || target.annotation(keys::STATE) != Some(keys::COMPLETE) => {
            "another clone has written to it since"
        }
        () if differs(keys::FILLED_FROM, source_uid) => "the source has been replaced since",
        () => return Ok(true),
    };
    fail!(
        Reason::Superseded,
        "a clone of this name has filled {} before, but {why}. Nothing was written; to copy again, \
         create a VolumeClone with another name, and with overwrite",
        target.name()
    )
}

/// A clone's target that does not exist yet.
pub(super) fn new_target(clone: &VolumeClone, shape: &Shape, volume: Option<&str>) -> Pvc {
    let mut pvc = unfinished_pvc(clone.namespace(), &clone.spec.target, shape, &as_writer(clone));
    pvc.metadata
        .annotations
        .get_or_insert_default()
        .extend(strings([(keys::CREATED_BY, clone.uid())]));
    pvc.spec.get_or_insert_default().volume_name = volume.map(String::from);
    pvc
}

/// The same for any writer.
pub fn unfinished_pvc(namespace: &str, wanted: &Target, shape: &Shape, writer: &str) -> Pvc {
    let mut labels = wanted.labels.clone().unwrap_or_default();
    labels.extend(strings([(keys::STATE, keys::INCOMPLETE)]));
    let mut annotations = wanted.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| {
        !key.starts_with("pvclone.io/") || [keys::GRANT, keys::SOURCE_POD].contains(&&**key)
    });
    annotations.extend(strings([(keys::STATE, keys::INCOMPLETE), (keys::WRITER, writer)]));
    let mut spec = shape.spec();
    spec.volume_attributes_class_name = wanted.volume_attributes_class_name.clone();
    let metadata = ObjectMeta {
        name: Some(wanted.name.clone()),
        namespace: Some(namespace.to_owned()),
        labels: Some(labels),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    Pvc { metadata, spec: Some(spec), status: None }
}

/// Makes a failed clone's unfinished target this one's.
pub(super) fn adopt(clone: &VolumeClone, target: &Pvc) -> Write {
    let annotations = json!({keys::WRITER: as_writer(clone), keys::CREATED_BY: clone.uid()});
    Write::patch(target, json!({"metadata": {"annotations": annotations}}))
}

/// For an existing target, just before a pod may write to it. It remembers what it replaces.
pub fn mark_incomplete(writer: String, target: &Pvc) -> Write {
    let now = |key| target.annotation(key).map(String::from);
    let earlier = EarlierMarks {
        state: now(keys::STATE),
        writer: now(keys::WRITER),
        digest: now(keys::DIGEST),
    };
    let marks = EarlierMarks {
        state: Some(keys::INCOMPLETE.to_owned()),
        writer: Some(writer),
        digest: None,
    };
    set_marks(target, &marks, Some(json!(earlier).to_string()))
}

pub(super) fn can_restore(clone: &VolumeClone, target: &Pvc) -> bool {
    is_written_by(clone, target) && earlier_marks(target).is_some() && !target.is_deleted()
}

/// Only with proof that nothing was written.
pub fn restore(target: &Pvc) -> Option<Write> {
    earlier_marks(target).map(|earlier| set_marks(target, &earlier, None))
}

/// For a target that may have been written.
pub fn forget_earlier(target: &Pvc) -> Write {
    Write::patch(target, json!({"metadata": {"annotations": {keys::EARLIER_MARKS: null}}}))
}

pub(super) fn mark_complete(clone: &VolumeClone, status: &CloneStatus, target: &Pvc) -> Write {
    mark_filled_by(&identity(clone), status, target)
}

/// `own` stands for whatever has filled the target, and has no comma.
pub fn mark_filled_by(own: &str, status: &CloneStatus, target: &Pvc) -> Write {
    let others = filled_by(target).filter(|earlier| *earlier != own);
    let all: Vec<&str> = std::iter::once(own).chain(others).take(REMEMBERED).collect();
    let notes = status.all_notes().join("; ");
    let mut metadata = completion(target);
    let annotations = &mut metadata["annotations"];
    annotations[keys::FILLED_BY] = json!(all.join(","));
    annotations[keys::FILLED_FROM] = json!(status.record.source_uid);
    annotations[keys::DIGEST] = json!(status.digest);
    annotations[keys::NOTES] = json!(Some(notes).filter(|notes| !notes.is_empty()));
    annotations[keys::EARLIER_MARKS] = Value::Null;
    Write::patch(target, json!({"metadata": metadata}))
}

/// The metadata that any filled PVC gets.
pub(crate) fn completion(pvc: &Pvc) -> Value {
    json!({
        "labels": {keys::STATE: keys::COMPLETE},
        "annotations": {keys::STATE: keys::COMPLETE, keys::FILLED_PVC: pvc.uid()},
    })
}

fn set_marks(target: &Pvc, marks: &EarlierMarks, earlier: Option<String>) -> Write {
    let annotations = json!({
        keys::STATE: marks.state,
        keys::WRITER: marks.writer,
        keys::DIGEST: marks.digest,
        keys::EARLIER_MARKS: earlier,
    });
    Write::patch(
        target,
        json!({"metadata": {"labels": {keys::STATE: marks.state}, "annotations": annotations}}),
    )
}

fn earlier_marks(target: &Pvc) -> Option<EarlierMarks> {
    serde_json::from_str(target.annotation(keys::EARLIER_MARKS)?).ok()
}

pub(super) fn as_writer(clone: &VolumeClone) -> String {
    format!("{}/{}", clone.name(), clone.uid())
}

/// What stays the same when a tool creates a clone again.
fn identity(clone: &VolumeClone) -> String {
    let source = &clone.spec.source;
    fingerprint(&[
        clone.name(),
        &format!("{:?}", source.kind),
        clone.source_namespace(),
        &source.name,
    ])
}

/// The latest first.
fn filled_by(target: &Pvc) -> impl Iterator<Item = &str> {
    target.annotation(keys::FILLED_BY).unwrap_or_default().split_terminator(',')
}
