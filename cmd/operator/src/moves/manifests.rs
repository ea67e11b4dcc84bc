//! The objects that a move creates, as typed values.

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PersistentVolumeClaimSpec, PersistentVolumeClaimStatus},
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::OwnerReference},
};
use kube::api::ObjectMeta;

use super::survey::is_chosen;
use crate::{
    api::{
        clone::{CloneSpec, Live, Source, Target, VolumeClone},
        keys,
        move_stage::Swap,
        options::{CopyOptions, FillOptions, PodOptions},
        volume_move::{MovedVolume, NewStorage, VolumeMove},
    },
    clone::stand_in_for,
    cluster::{
        Role, metadata_for,
        pvcs::{self, Pvc, Shape, quantity},
        strings,
    },
    meta::Meta,
};

/// Kubernetes describes a PVC's binding with annotations of these domains.
const BINDING_DOMAINS: [&str; 3] =
    ["pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/"];

pub(super) fn temporary_name(request: &VolumeMove, index: usize) -> String {
    format!("pvclone-{}-{index}", request.uid())
}

/// A target remembers the clones that have filled it, so each copy needs another name.
pub(super) fn clone_name(request: &VolumeMove, index: usize, volume: &MovedVolume) -> String {
    format!("{}-{}", temporary_name(request, index), volume.outdated_copies)
}

/// `placement` is that of the PVC's pods, which must be able to reach the new volume.
pub(super) fn clone(
    request: &VolumeMove,
    index: usize,
    pvc: &Pvc,
    placement: &PodOptions,
) -> VolumeClone {
    let spec = &request.spec;
    let volume = &request.volumes()[index];
    let tolerant =
        PodOptions { tolerations: placement.tolerations.clone(), ..PodOptions::default() };
    let own = stand_in_for(pvc, temporary_name(request, index));
    let target = Target {
        storage_class_name: spec.to.storage_class_name.clone().or(own.storage_class_name),
        volume_attributes_class_name: own
            .volume_attributes_class_name
            .filter(|_| keeps_class(&spec.to, pvc)),
        size: spec.to.size.clone(),
        access_modes: spec.to.access_modes.clone().or(own.access_modes),
        ..own
    };
    let mut metadata = metadata_for(request, Role::Temporary, request.namespace());
    metadata.name = Some(clone_name(request, index, volume));
    let generation = request.metadata.generation.unwrap_or(0).to_string();
    metadata.annotations = Some(strings([(keys::MOVE_GENERATION, &*generation)]));
    let spec = CloneSpec {
        source: Source { name: pvc.name().to_owned(), ..Source::default() },
        target,
        // The target exists if an earlier copy was outdated.
        overwrite: true,
        live: volume.is_copied_live.then_some(Live::Follow),
        fill: FillOptions {
            target_pod: Some(placement.under(spec.fill.target_pod.as_ref())),
            active_deadline_seconds: None,
            ..spec.fill.clone()
        },
        copy: CopyOptions {
            bandwidth_limit: spec.bandwidth_limit.clone(),
            network_policy: spec.network_policy,
            source_pod: Some(tolerant.under(spec.source_pod.as_ref())),
            ..CopyOptions::default()
        },
        ..CloneSpec::default()
    };
    VolumeClone { metadata, spec, status: None }
}

/// The PVC as it was, on its old PV.
pub(super) fn old_pvc_again(request: &VolumeMove, old: &Pvc) -> Pvc {
    let mut metadata = for_creating_again(&old.metadata);
    metadata.namespace.clone_from(&request.metadata.namespace);
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.retain(|key, _| !BINDING_DOMAINS.iter().any(|domain| key.starts_with(domain)));
    annotations.extend(strings([(keys::MOVED_BY, request.uid())]));
    let mut spec = old.spec.clone().unwrap_or_default();
    spec.storage_class_name = Shape::of(old).class;
    Pvc { metadata, spec: Some(spec), status: None }
}

/// The PVC with all that its users have put on it, on the PV of the temporary one.
pub(super) fn new_pvc(request: &VolumeMove, swap: &Swap) -> Pvc {
    let mut metadata = old_pvc_again(request, &swap.old_pvc).metadata;
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.retain(|key, _| ![keys::DIGEST, keys::NOTES].contains(&key.as_str()));
    annotations.extend(swap.digest.clone().map(|digest| (keys::DIGEST.to_owned(), digest)));
    let notes = Some(swap.notes.join("; ")).filter(|notes| !notes.is_empty());
    annotations.extend(notes.map(|notes| (keys::NOTES.to_owned(), notes)));
    let temporary = &swap.temporary_pvc;
    let shape = Shape::of(temporary);
    // The request stays what a manifest in Git would say, though the PV may be larger.
    let asked = request
        .spec
        .to
        .size
        .as_ref()
        .and_then(pvcs::bytes)
        .unwrap_or(pvcs::requested(&swap.old_pvc));
    let spec = PersistentVolumeClaimSpec {
        volume_name: pvcs::volume_name(temporary).map(String::from),
        volume_attributes_class_name: temporary
            .spec
            .as_ref()
            .and_then(|it| it.volume_attributes_class_name.clone()),
        ..Shape { bytes: asked.min(shape.bytes), ..shape }.spec()
    };
    Pvc { metadata, spec: Some(spec), status: None }
}

/// The StatefulSet, with claim templates that name the new storage.
pub(super) fn stateful_set(request: &VolumeMove, old: &StatefulSet) -> StatefulSet {
    let wanted = &request.spec.to;
    let mut spec = old.spec.clone();
    let templates =
        spec.iter_mut().flat_map(|spec| spec.volume_claim_templates.iter_mut().flatten());
    for template in templates.filter(|it| is_chosen(&request.spec.subject, it.name())) {
        let size = wanted
            .size
            .as_ref()
            .and_then(pvcs::bytes)
            .filter(|size| *size != pvcs::requested(template));
        let changes_class = !keeps_class(wanted, template);
        if let Some(annotations) = template.metadata.annotations.as_mut().filter(|_| changes_class)
        {
            annotations.remove(pvcs::LEGACY_CLASS);
        }
        let claim = template.spec.get_or_insert_default();
        if changes_class {
            claim.storage_class_name.clone_from(&wanted.storage_class_name);
            claim.volume_attributes_class_name = None;
        }
        if let Some(size) = size {
            let requests = claim.resources.get_or_insert_default().requests.get_or_insert_default();
            requests.insert("storage".to_owned(), Quantity(quantity(size)));
        }
        claim.access_modes = wanted.access_modes.clone().or(claim.access_modes.take());
    }
    let metadata = ObjectMeta {
        namespace: request.metadata.namespace.clone(),
        ..for_creating_again(&old.metadata)
    };
    StatefulSet { metadata, spec, status: None }
}

/// What a stage stores of a PVC: which one it is, and what its users have put on it.
pub(super) fn recorded_pvc(pvc: &Pvc) -> Pvc {
    let capacity = pvc.status.as_ref().and_then(|status| status.capacity.clone());
    Pvc {
        metadata: ObjectMeta { uid: pvc.metadata.uid.clone(), ..for_creating_again(&pvc.metadata) },
        spec: pvc.spec.clone(),
        status: Some(PersistentVolumeClaimStatus {
            capacity,
            ..PersistentVolumeClaimStatus::default()
        }),
    }
}

/// The same for a StatefulSet.
pub(super) fn recorded_stateful_set(set: &StatefulSet) -> StatefulSet {
    let metadata =
        ObjectMeta { uid: set.metadata.uid.clone(), ..for_creating_again(&set.metadata) };
    StatefulSet { metadata, spec: set.spec.clone(), status: None }
}

fn for_creating_again(old: &ObjectMeta) -> ObjectMeta {
    // OpenShift lets only those who may finalize an owner block its deletion.
    let unblocking =
        |owner: &OwnerReference| OwnerReference { block_owner_deletion: None, ..owner.clone() };
    ObjectMeta {
        name: old.name.clone(),
        namespace: old.namespace.clone(),
        labels: old.labels.clone(),
        annotations: old.annotations.clone(),
        owner_references: old
            .owner_references
            .as_ref()
            .map(|all| all.iter().map(unblocking).collect()),
        ..ObjectMeta::default()
    }
}

fn keeps_class(wanted: &NewStorage, pvc: &Pvc) -> bool {
    wanted.storage_class_name.is_none() || wanted.storage_class_name == Shape::of(pvc).class
}
