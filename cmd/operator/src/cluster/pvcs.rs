//! Facts about PVCs and their classes.

use k8s_openapi::{
    api::{
        core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use pvclone_api::parse_claim_size;

use crate::{
    api::{
        clone::VolumeMode,
        keys::{self, cdi},
    },
    meta::Meta,
};

pub type Pvc = PersistentVolumeClaim;

pub const MIB: u64 = 1 << 20;
/// The journal and tables of a small ext4 or XFS outgrow any usual percentage.
const FIXED_OVERHEAD_BYTES: u64 = 64 * MIB;

pub const READ_ONLY_MANY: &str = "ReadOnlyMany";
/// Kubernetes puts this on a PVC whose PV it chose, and on a PV whose PVC it chose.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// It outranks `storageClassName`.
pub const LEGACY_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
/// The label that keeps a temporary PVC out of Velero's backups.
pub const NO_BACKUP: &str = "velero.io/exclude-from-backup";

/// What a new PVC can inherit.
#[derive(Debug, Clone, PartialEq)]
pub struct Shape {
    /// None is the cluster's default.
    pub class: Option<String>,
    pub mode: VolumeMode,
    pub access_modes: Vec<String>,
    pub bytes: u64,
}

impl Default for Shape {
    fn default() -> Self {
        let access_modes = vec!["ReadWriteOnce".to_owned()];
        Self { class: None, mode: VolumeMode::Filesystem, access_modes, bytes: 0 }
    }
}

impl Shape {
    /// With the real capacity, or the request until there is one.
    pub fn of(pvc: &Pvc) -> Self {
        let spec = pvc.spec.clone().unwrap_or_default();
        let capacity = pvc.status.as_ref().and_then(|status| status.capacity.as_ref());
        let legacy_class = pvc.annotation(LEGACY_CLASS);
        Self {
            class: legacy_class.map(String::from).or(spec.storage_class_name),
            mode: if spec.volume_mode.as_deref() == Some("Block") {
                VolumeMode::Block
            } else {
                VolumeMode::Filesystem
            },
            access_modes: spec.access_modes.unwrap_or_default(),
            bytes: capacity
                .and_then(|sizes| bytes(sizes.get("storage")?))
                .unwrap_or(requested(pvc)),
        }
    }

    pub fn spec(&self) -> PersistentVolumeClaimSpec {
        let requests = Some([("storage".to_owned(), Quantity(quantity(self.bytes)))].into());
        PersistentVolumeClaimSpec {
            storage_class_name: self.class.clone(),
            volume_mode: Some(format!("{:?}", self.mode)),
            access_modes: Some(self.access_modes.clone()),
            resources: Some(VolumeResourceRequirements { requests, limits: None }),
            ..PersistentVolumeClaimSpec::default()
        }
    }

    pub fn is_for_one_pod(&self) -> bool {
        self.access_modes == ["ReadWriteOncePod"]
    }

    pub fn is_for_one_node(&self) -> bool {
        self.access_modes == ["ReadWriteOnce"]
    }
}

pub fn bytes(quantity: &Quantity) -> Option<u64> {
    parse_claim_size(&quantity.0)
}

/// In the largest unit that divides it.
pub fn quantity(bytes: u64) -> String {
    let units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    let unit = units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
    unit.map_or(bytes.to_string(), |(shift, name)| format!("{}{name}", bytes >> shift))
}

/// The size of a filesystem that can hold so many bytes.
pub fn with_overhead(bytes: u64, percent: u8) -> u64 {
    let share = (bytes / 100).saturating_mul(percent.into());
    bytes
        .saturating_add(share)
        .saturating_add(FIXED_OVERHEAD_BYTES)
        .div_ceil(MIB)
        .saturating_mul(MIB)
}

pub fn requested(pvc: &Pvc) -> u64 {
    let requests = || pvc.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage");
    requests().and_then(bytes).unwrap_or(0)
}

pub fn volume_name(pvc: &Pvc) -> Option<&str> {
    pvc.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

pub fn is_bound(pvc: &Pvc) -> bool {
    pvc.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound")
}

pub fn waits_for_consumer(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

/// Whether its new PVCs get new, empty volumes.
pub fn provisions(class: &StorageClass) -> bool {
    class.provisioner != "kubernetes.io/no-provisioner"
}

/// Kubernetes has asked a provisioner for its PV.
pub fn is_being_provisioned(pvc: &Pvc) -> bool {
    pvc.annotation("volume.kubernetes.io/storage-provisioner").is_some()
}

/// Modes in which a pod can fill a volume. CSI refuses `ReadOnlyMany` beside `ReadWriteOnce`.
pub fn writable_modes(modes: &[String]) -> Vec<String> {
    let writable: Vec<String> =
        modes.iter().filter(|mode| *mode != READ_ONLY_MANY).cloned().collect();
    if writable.is_empty() { Shape::default().access_modes } else { writable }
}

/// Whether pvclone or CDI has yet to finish filling it.
pub fn is_unfinished(pvc: &Pvc) -> bool {
    let has = |key| pvc.annotation(key).is_some();
    let is_not_done = |key| pvc.annotation(key).is_some_and(|phase| phase != "Succeeded");
    match pvc.annotation(keys::STATE) {
        // Between the checkpoints of a warm migration, CDI's pod has succeeded.
        _ if has(cdi::CHECKPOINT) && !has(cdi::CHECKPOINTS_DONE) => true,
        Some(state) => state != keys::COMPLETE,
        None if has(cdi::CLONE_REQUEST) => !has(cdi::CLONE_OF),
        None if [cdi::ENDPOINT, cdi::IMPORT_SOURCE, cdi::UPLOAD_TARGET].into_iter().any(has) => {
            pvc.annotation(cdi::POD_PHASE) != Some("Succeeded")
        }
        None => is_not_done(keys::PHASE) || is_not_done(cdi::CLONE_PHASE),
    }
}
