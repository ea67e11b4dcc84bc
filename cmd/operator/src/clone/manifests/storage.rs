//! The snapshot and the PVC that the storage fills, and the pod that makes that PVC bind.

use k8s_openapi::api::core::v1::{Pod, TypedLocalObjectReference};
use kube::api::ObjectMeta;

use super::Manifests;
use crate::{
    api::options::PodOptions,
    cluster::{
        Role,
        agent::{Access, Attachment},
        metadata_for, name_for, placement,
        pvcs::{NO_BACKUP, Pvc, Shape},
        snapshots::{self, SnapshotSource, SnapshotSpec, VolumeSnapshot},
        strings,
    },
};

impl Manifests<'_> {
    pub(in crate::clone) fn snapshot(&self, class: &str) -> VolumeSnapshot {
        let spec = SnapshotSpec {
            volume_snapshot_class_name: Some(class.to_owned()),
            source: SnapshotSource {
                persistent_volume_claim_name: Some(self.clone.spec.source.name.clone()),
            },
        };
        VolumeSnapshot { metadata: self.temporary_metadata(), spec, status: None }
    }

    /// From a snapshot of this name, or else from the source. With `is_target`, its PV will be the
    /// target's. Some drivers clone only to the same size, so that is grown afterwards.
    pub(in crate::clone) fn temporary_pvc(&self, snapshot: Option<&str>, is_target: bool) -> Pvc {
        let source = self.plan.source;
        let wanted = &self.clone.spec.target;
        let restore_bytes = self.world.snapshot.as_ref().map_or(0, |it| it.restore_bytes());
        let shape = if is_target { &self.plan.shape } else { &source.shape };
        let mut spec =
            Shape { bytes: source.least_clone_bytes().max(restore_bytes), ..shape.clone() }.spec();
        spec.data_source = Some(TypedLocalObjectReference {
            api_group: snapshot.map(|_| snapshots::GROUP.to_owned()),
            kind: if snapshot.is_some() { "VolumeSnapshot" } else { "PersistentVolumeClaim" }
                .to_owned(),
            name: snapshot.unwrap_or(&self.clone.spec.source.name).to_owned(),
        });
        spec.volume_attributes_class_name =
            wanted.volume_attributes_class_name.clone().filter(|_| is_target);
        let mut metadata = self.temporary_metadata();
        // A class may pick a Secret by these, which must not be one of another namespace.
        metadata.annotations =
            wanted.annotations.clone().filter(|_| is_target && !self.clone.crosses_namespaces());
        Pvc { metadata, spec: Some(spec), status: None }
    }

    /// It lives beside the source. In another namespace it takes only those of the author's options
    /// that say where the volume is wanted.
    pub(in crate::clone) fn binder_pod(&self, pvc: &Pvc, is_target: bool) -> Pod {
        let wanted = &self.plan.target_pod;
        let mut options = self.plan.source_pod.clone();
        if is_target && !self.clone.crosses_namespaces() {
            options = wanted.clone();
        } else if is_target {
            let selector =
                PodOptions { node_selector: wanted.node_selector.clone(), ..PodOptions::default() };
            let nodes = placement::required_nodes(wanted);
            options = selector.under(Some(&options));
            placement::require_nodes(&mut options, &nodes);
            if nodes.iter().any(|term| term.match_fields.as_ref().is_some_and(|it| !it.is_empty()))
            {
                options.tolerations.push(placement::any_no_schedule_taint());
            }
        }
        self.prefer_source_nodes(&mut options);
        let mut pod = self.agent(Role::Volume, options, self.users().reader);
        pod.arguments.push("--version".to_owned());
        pod.pvcs.push(Attachment::new(
            &name_for(self.clone, Role::Volume),
            Shape::of(pvc).mode,
            Access::Touch,
        ));
        pod.build(self.settings)
    }

    fn temporary_metadata(&self) -> ObjectMeta {
        let mut metadata = metadata_for(self.clone, Role::Volume, self.clone.source_namespace());
        metadata.labels.get_or_insert_default().extend(strings([(NO_BACKUP, "true")]));
        metadata
    }
}
