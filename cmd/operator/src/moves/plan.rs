//! Decides which PVCs a move takes on, and who stops their pods.

use super::{
    manifests,
    survey::{PvcUser, Survey},
};
use crate::{
    api::{
        clone::VolumeMode,
        move_stage::Controller,
        reason::{Reason, cause},
        volume_move::{MovedVolume, NewStorage, SubjectKind, VolumeMove},
    },
    cluster::pvcs::{self, Pvc, Shape, quantity},
    error::{Objection, fail, wait},
    meta::Meta,
};

type Result<T> = std::result::Result<T, Objection>;

/// Their names must fit in an annotation, and their results in the status.
const MAX_VOLUMES: usize = 256;
/// Kubernetes takes this one off as soon as no pod has the PVC.
const PVC_PROTECTION: &str = "kubernetes.io/pvc-protection";

/// The subject's PVCs that need a new volume, and that the move has not taken on yet.
pub fn new_volumes(request: &VolumeMove, survey: &Survey) -> Result<Vec<MovedVolume>> {
    if request.volumes().is_empty() {
        check_request(request, survey)?;
    }
    let subject = &request.spec.subject;
    let mut volumes = Vec::new();
    for pvc in &survey.pvcs {
        let name = pvc.name();
        if request.has_volume(name) || is_as_wanted(&request.spec.to, pvc) {
            continue;
        }
        let goes_with_pod =
            pvc.metadata.owner_references.iter().flatten().any(|it| it.kind == "Pod");
        let is_leaving = pvc.is_deleted() || goes_with_pod;
        let Some(old_volume) =
            pvcs::volume_name(pvc).filter(|_| pvcs::is_bound(pvc) && !is_leaving)
        else {
            // A StatefulSet that is being scaled has such PVCs, and they hold nothing to keep.
            if subject.kind == SubjectKind::StatefulSet {
                continue;
            }
            fail!(
                Reason::InvalidSource,
                "the PVC {name} has no PV, is being deleted or belongs to a pod, so it cannot be moved"
            );
        };
        let shape = Shape::of(pvc);
        let size = request.spec.to.size.as_ref().and_then(pvcs::bytes);
        if shape.mode == VolumeMode::Block && size.is_some_and(|size| size < pvcs::requested(pvc)) {
            fail!(
                Reason::TargetTooSmall,
                "{name} is a Block PVC, which cannot shrink; ask for {} or more",
                quantity(shape.bytes)
            );
        }
        volumes.push(MovedVolume {
            name: name.to_owned(),
            old_volume: old_volume.to_owned(),
            is_copied_live: !shape.is_for_one_pod(),
            ..MovedVolume::default()
        });
    }
    if request.volumes().len() + volumes.len() > MAX_VOLUMES {
        fail!(
            Reason::InvalidSource,
            "a move takes at most {MAX_VOLUMES} PVCs; move one claim template or one PVC at a time"
        );
    }
    Ok(volumes)
}

/// Those that [`new_volumes`] has passed over, once it gives no more.
pub fn skipped_pvcs<'a>(request: &VolumeMove, survey: &'a Survey) -> Vec<&'a str> {
    let is_skipped =
        |pvc: &&Pvc| !request.has_volume(pvc.name()) && !is_as_wanted(&request.spec.to, pvc);
    survey.pvcs.iter().filter(is_skipped).map(Meta::name).collect()
}

/// Whether the StatefulSet would give a new replica the old storage.
pub fn has_old_template(request: &VolumeMove, survey: &Survey) -> bool {
    survey
        .stateful_set
        .as_ref()
        .is_some_and(|set| manifests::stateful_set(request, set).spec != set.spec)
}

/// The pods that must go before a PVC can be switched, which are all but those of the move's clone.
pub fn users_of<'a>(survey: &'a Survey, pvc: &str, clone_uid: Option<&str>) -> Vec<&'a PvcUser> {
    let is_own = |user: &PvcUser| clone_uid.is_some() && user.usage.owner.as_deref() == clone_uid;
    survey.users.iter().filter(|user| user.usage.pvc == pvc && !is_own(user)).collect()
}

/// Whether the move evicts this pod. Any other is for the user to stop.
pub fn may_evict(request: &VolumeMove, user: &PvcUser) -> bool {
    let subject = &request.spec.subject;
    match (subject.kind, &user.controller) {
        (SubjectKind::PersistentVolumeClaim, controller) => controller.is_some(),
        (SubjectKind::StatefulSet, Some(Controller::StatefulSet(name))) => *name == subject.name,
        (SubjectKind::Deployment, Some(Controller::ReplicaSet(name))) => {
            name.rsplit_once('-').is_some_and(|(deployment, _hash)| deployment == subject.name)
        }
        _ => false,
    }
}

/// Whether these pods of a PVC may be stopped now, without a long wait for something else.
pub fn check_switch(
    request: &VolumeMove,
    survey: &Survey,
    pvc: &Pvc,
    users: &[&PvcUser],
) -> Result<()> {
    let name = pvc.name();
    if let Some(finalizer) = pvc.finalizers().iter().find(|it| *it != PVC_PROTECTION) {
        wait!(
            Reason::OtherFinalizer,
            "the PVC {name} has the finalizer {finalizer}, which would hold up its replacement; \
             wait for its controller, or remove it with `kubectl -n {} edit pvc {name}`",
            pvc.namespace()
        );
    }
    let (ours, others): (Vec<&PvcUser>, Vec<&PvcUser>) =
        users.iter().partition(|it| may_evict(request, it));
    // Alone, such pods are awaited while their replacements are held back.
    if let Some(other) = others.first().filter(|_| !ours.is_empty()) {
        return Err(must_be_stopped(request, other));
    }
    for state in ours.iter().filter_map(|user| survey.state_of(user.controller.as_ref()?)) {
        let Controller::StatefulSet(set) = &state.controller else { continue };
        let count = |is_counted: fn(&PvcUser) -> bool| {
            let of_set = ours.iter().filter(|it| it.controller.as_ref() == Some(&state.controller));
            i32::try_from(of_set.filter(|it| is_counted(it)).count()).unwrap_or(i32::MAX)
        };
        let lacks_others =
            state.available - count(|it| it.is_ready) < state.wanted - count(|_| true);
        if state.is_rolling_out || lacks_others {
            wait!(
                Reason::WorkloadNotReady,
                "the pod of {name} is stopped only once the StatefulSet {set} has rolled out and its \
                 other replicas are Ready; see `kubectl -n {} rollout status statefulset/{set}`",
                request.namespace()
            );
        }
    }
    Ok(())
}

pub fn must_be_stopped(request: &VolumeMove, user: &PvcUser) -> Objection {
    let pod = &user.usage.pod;
    let state = if user.usage.finished { "has ended, but still holds" } else { "uses" };
    Objection::Wait(cause!(
        Reason::PodsMustBeStopped,
        "the pod {pod} {state} {}, and the move does not stop such a pod; stop its owner, or run \
         `kubectl -n {} delete pod {pod}`",
        user.usage.pvc,
        request.namespace()
    ))
}

/// Access modes alone are no reason for a new volume.
fn is_as_wanted(wanted: &NewStorage, pvc: &Pvc) -> bool {
    let size = wanted.size.as_ref().and_then(pvcs::bytes);
    (wanted.storage_class_name.is_none() || wanted.storage_class_name == Shape::of(pvc).class)
        && size.is_none_or(|size| size == pvcs::requested(pvc))
}

fn check_request(request: &VolumeMove, survey: &Survey) -> Result<()> {
    let subject = &request.spec.subject;
    let exists = match subject.kind {
        SubjectKind::PersistentVolumeClaim => !survey.pvcs.is_empty(),
        _ => survey.stateful_set.is_some() || survey.deployment.is_some(),
    };
    let described = format!("the {:?} {}/{}", subject.kind, request.namespace(), subject.name);
    if !exists {
        fail!(
            Reason::SourceUnavailable,
            "{described} does not exist; correct the name or the namespace"
        );
    }
    if let Some(class) = request.spec.to.storage_class_name.as_ref().filter(|_| survey.lacks_class)
    {
        fail!(
            Reason::NoStorageClass,
            "the storage class {class} does not exist; name one from `kubectl get storageclass`"
        );
    }
    if request.spec.to.size.as_ref().is_some_and(|size| pvcs::bytes(size).unwrap_or(0) == 0) {
        fail!(Reason::InvalidSize, "the new volumes need a size of one byte or more, such as 10Gi");
    }
    let names = survey.volume_names();
    if subject.kind != SubjectKind::PersistentVolumeClaim && names.is_empty() {
        fail!(
            Reason::InvalidSource,
            "{described} has no PVC of its own; move a PVC that its pods share by its name"
        );
    }
    if let Some(unknown) =
        subject.only.iter().flatten().find(|name| !names.contains(&name.as_str()))
    {
        fail!(
            Reason::InvalidSource,
            "{described} has no {unknown}; name one of: {}",
            names.join(", ")
        );
    }
    Ok(())
}
