//! Facts about claims, and handing a filled volume from one claim to another.

use k8s_openapi::{
    api::{
        core::v1::{PersistentVolume, PersistentVolumeClaim},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Api, Client};
use pvclone::internals::parse_claim_size;
use serde_json::{Value, json};

use super::{Calls, Meta};
use crate::{
    api::{
        clone::VolumeMode,
        keys::{self, cdi},
    },
    error::{Result, fail},
};

pub(crate) type Claim = PersistentVolumeClaim;

/// The label that keeps a temporary claim out of Velero's backups.
pub(crate) const NO_BACKUP: &str = "velero.io/exclude-from-backup";

/// What a new claim can inherit.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Shape {
    /// None is the cluster's default.
    pub(crate) class: Option<String>,
    pub(crate) mode: VolumeMode,
    pub(crate) access_modes: Vec<String>,
    pub(crate) bytes: u64,
}

impl Default for Shape {
    fn default() -> Self {
        let access_modes = vec!["ReadWriteOnce".to_owned()];
        Self { class: None, mode: VolumeMode::Filesystem, access_modes, bytes: 0 }
    }
}

impl Shape {
    /// With the real capacity, or the request until there is one.
    pub(crate) fn of(claim: &Claim) -> Self {
        let spec = claim.spec.clone().unwrap_or_default();
        let capacity = claim.status.as_ref().and_then(|status| status.capacity.as_ref());
        let legacy_class = claim.annotation("volume.beta.kubernetes.io/storage-class");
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
                .unwrap_or(requested(claim)),
        }
    }

    pub(crate) fn spec(&self) -> Value {
        json!({
            "storageClassName": self.class,
            "volumeMode": self.mode,
            "accessModes": self.access_modes,
            "resources": {"requests": {"storage": quantity(self.bytes)}},
        })
    }

    pub(crate) fn is_for_one_pod(&self) -> bool {
        self.access_modes == ["ReadWriteOncePod"]
    }

    pub(crate) fn is_for_one_node(&self) -> bool {
        self.access_modes == ["ReadWriteOnce"]
    }
}

pub(crate) fn bytes(quantity: &Quantity) -> Option<u64> {
    parse_claim_size(&quantity.0)
}

/// In the largest unit that divides it.
pub(crate) fn quantity(bytes: u64) -> String {
    let units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    let unit = units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
    unit.map_or(bytes.to_string(), |(shift, name)| format!("{}{name}", bytes >> shift))
}

pub(crate) fn requested(claim: &Claim) -> u64 {
    let requests = || claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage");
    requests().and_then(bytes).unwrap_or(0)
}

pub(crate) fn volume_name(claim: &Claim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

pub(crate) fn is_bound(claim: &Claim) -> bool {
    claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound")
}

pub(crate) fn waits_for_consumer(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

/// Whether pvclone or CDI has yet to finish filling it.
pub(crate) fn is_unfinished(claim: &Claim) -> bool {
    let has = |key| claim.annotation(key).is_some();
    let is_not_done = |key| claim.annotation(key).is_some_and(|phase| phase != "Succeeded");
    match claim.annotation(keys::STATE) {
        Some(state) => state != keys::COMPLETE,
        None if has(cdi::CLONE_REQUEST) => !has(cdi::CLONE_OF),
        None if [cdi::ENDPOINT, cdi::IMPORT_SOURCE, cdi::UPLOAD_TARGET].into_iter().any(has) => {
            claim.annotation(cdi::POD_PHASE) != Some("Succeeded")
        }
        None => is_not_done(keys::PHASE) || is_not_done(cdi::CLONE_PHASE),
    }
}

pub(crate) fn holder_uid(volume: &PersistentVolume) -> Option<&str> {
    volume.spec.as_ref()?.claim_ref.as_ref()?.uid.as_deref()
}

/// Gives a volume to `to`, if the claim `from` still has it. One write does it, so the volume is
/// never without a claim that would reclaim it.
pub(crate) async fn hand_over(
    client: &Client,
    volume: &str,
    from: &Claim,
    to: &Claim,
) -> Result<()> {
    let volumes = Api::<PersistentVolume>::all(client.clone());
    let found = volumes.get_opt(volume).await?;
    if found.as_ref().and_then(holder_uid) == Some(to.id()) {
        return Ok(());
    }
    let Some(found) = found.filter(|found| holder_uid(found) == Some(from.id())) else {
        fail!(
            "VolumeLost",
            "the filled volume was deleted, or given to another claim; clone again"
        );
    };
    let claim =
        json!({"namespace": to.ns(), "name": to.called(), "uid": to.id(), "resourceVersion": null});
    let mark = json!({"annotations": {keys::FILLED_FOR: to.id()}});
    volumes.amend(&found, json!({"metadata": mark, "spec": {"claimRef": claim}})).await.map(drop)
}
