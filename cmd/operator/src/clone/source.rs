//! A clone's source, whatever its kind.

use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ObjectMeta;

use crate::{
    api::{
        clone::{VolumeClone, VolumeMode},
        keys,
        reason::{Cause, Reason, cause},
        sources::{ImportSourceSpec, VolumeImportSource},
    },
    cluster::{
        pvcs::{self, Pvc, Shape},
        snapshots::Snapshot,
    },
    meta::annotation,
};

/// The CSI drivers that serve the classes of Kubernetes' former built-in ones.
const MIGRATED: [(&str, &str); 7] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("kubernetes.io/azure-file", "file.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

#[derive(Debug, Clone, Default)]
pub(super) struct Source {
    pub(super) metadata: ObjectMeta,
    /// For a snapshot, that of a PVC which could be restored from it.
    pub(super) shape: Shape,
    /// Of a PVC. Below its capacity where the storage has rounded up, and above while it grows.
    pub(super) requested_bytes: Option<u64>,
    pub(super) import: Option<ImportSourceSpec>,
    pub(super) not_ready: Option<Cause>,
}

impl Source {
    pub(super) fn of_pvc(pvc: &Pvc) -> Self {
        let not_ready = match () {
            () if pvcs::is_unfinished(pvc) => Some(cause!(
                Reason::SourceIncomplete,
                "the source is itself still being filled, or its filling failed; see its {} and its events",
                keys::STATE
            )),
            () if !pvcs::is_bound(pvc) => Some(cause!(
                Reason::SourceNotBound,
                "the source has no PV yet, so there is nothing to copy"
            )),
            () => None,
        };
        Self {
            metadata: pvc.metadata.clone(),
            shape: Shape::of(pvc),
            requested_bytes: Some(pvcs::requested(pvc)),
            import: None,
            not_ready,
        }
    }

    pub(super) fn of_import(import: VolumeImportSource) -> Self {
        Self { metadata: import.metadata, import: Some(import.spec), ..Self::default() }
    }

    /// `origin` is the PVC that it was taken of, if that still exists.
    pub(super) fn of_snapshot(
        clone: &VolumeClone,
        snapshot: &Snapshot,
        origin: Option<&Pvc>,
        classes: &[StorageClass],
    ) -> Self {
        let target = &clone.spec.target;
        let mut source = Self { metadata: snapshot.object.metadata.clone(), ..Self::default() };
        let Some(content) = snapshot.content.as_ref().filter(|_| snapshot.is_ready()) else {
            source.not_ready =
                Some(cause!(Reason::SourceNotReady, "the snapshot is not ready to use yet"));
            return source;
        };
        let mut shape = origin.map(Shape::of).unwrap_or_default();
        // `restoreSize` is only a minimum: some drivers give the size of a compressed archive.
        let asked = target.size.as_ref().and_then(pvcs::bytes);
        let known = origin.map(|_| shape.bytes);
        let fallback = asked.filter(|_| snapshot.restore_bytes() == 0);
        let likely = known.map(|known| known.min(asked.unwrap_or(known))).or(fallback);
        shape.bytes = snapshot.restore_bytes().max(likely.unwrap_or(0));
        shape.mode = match content.spec.source_volume_mode.as_deref() {
            Some("Block") => VolumeMode::Block,
            Some(_) => VolumeMode::Filesystem,
            None if origin.is_none() => target.volume_mode.unwrap_or_default(),
            None => shape.mode,
        };
        let names = classes.iter().filter(|class| csi_driver(class) == content.spec.driver);
        let names = names.map(|class| class.metadata.name.clone());
        let rank = |name: &Option<String>| {
            (*name != shape.class, *name != target.storage_class_name, name.clone())
        };
        shape.class = names.min_by_key(rank).flatten();
        source.not_ready = match () {
            () if shape.class.is_none() => Some(cause!(
                Reason::NoStorageClass,
                "no storage class has the snapshot's driver; create one"
            )),
            () if shape.bytes == 0 => Some(cause!(
                Reason::SourceNotReady,
                "the snapshot has no restoreSize; create the clone again with target.size"
            )),
            () => None,
        };
        Self { shape, ..source }
    }

    pub(super) fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        annotation(&self.metadata, key)
    }

    /// The least that a provisioner accepts for a clone of it.
    pub(super) fn least_clone_bytes(&self) -> u64 {
        self.shape.bytes.max(self.requested_bytes.unwrap_or(0))
    }

    pub(super) fn import_generation(&self) -> Option<i64> {
        self.import.as_ref().and(self.metadata.generation)
    }
}

pub(super) fn csi_driver(class: &StorageClass) -> &str {
    let migrated = MIGRATED.iter().find(|(built_in, _)| *built_in == class.provisioner);
    migrated.map_or(&class.provisioner, |(_, driver)| driver)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn a_snapshots_size_is_never_below_its_restore_size_and_may_be_unknown() {
        let classes =
            [object(json!({"metadata": {"name": "gp2"}, "provisioner": "kubernetes.io/aws-ebs"}))];
        for (restore_size, origin_size, asked, expected) in [
            (Some("5"), Some("90"), None, 90),
            (Some("90"), Some("50"), None, 90),
            (Some("50"), Some("90"), Some("60"), 60),
            (Some("50"), None, Some("60"), 50),
            (None, None, Some("60"), 60),
            (None, None, None, 0),
        ] {
            let clone = object(
                json!({"metadata": {}, "spec": {"source": {"name": "a"}, "target": {"name": "b", "size": asked}}}),
            );
            let snapshot = Snapshot {
                object: object(
                    json!({"metadata": {}, "spec": {}, "status": {"readyToUse": true, "restoreSize": restore_size}}),
                ),
                content: Some(object(
                    json!({"metadata": {}, "spec": {"driver": "ebs.csi.aws.com"}}),
                )),
            };
            let origin =
                origin_size.map(|size| object(json!({"status": {"capacity": {"storage": size}}})));
            let source = Source::of_snapshot(&clone, &snapshot, origin.as_ref(), &classes);
            assert_eq!((source.shape.bytes, source.not_ready.is_some()), (expected, expected == 0));
            assert_eq!(source.shape.class.as_deref(), Some("gp2"));
        }
    }
}
