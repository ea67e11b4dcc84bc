//! All that a clone's next step depends on, as it was read a moment ago.

use k8s_openapi::{
    api::{
        core::v1::{PersistentVolume, Pod, Service},
        storage::v1::StorageClass,
    },
    jiff::Timestamp,
};
use kube::api::ObjectMeta;
use pvclone_api::Progress;

use super::source::Source;
use crate::{
    api::{
        clone::VolumeClone,
        clone_stage::{Layout, Record},
        reason::Cause,
    },
    cluster::{obstacles::ProvisioningError, pods::Uses, snapshots::Snapshot, volumes::Volume},
    pod_watch::Sightings,
    queue::Slot,
};

/// Only what the clone's stage needs is read. The rest is empty.
#[derive(Debug, Clone, Default)]
pub(super) struct World {
    pub(super) now: Timestamp,
    pub(super) slot: Slot,
    /// Taken last, so that it is no older than any object here.
    pub(super) sightings: Sightings,

    /// None if it does not exist, or is not granted.
    pub(super) source: Option<Source>,
    pub(super) source_pv: Option<PersistentVolume>,
    pub(super) source_class: Option<StorageClass>,
    pub(super) source_namespace: ObjectMeta,
    /// The CSI driver that could clone the source, and its class of snapshots.
    pub(super) source_driver: Option<String>,
    pub(super) snapshot_class: Option<String>,
    /// The unfinished pods that name the source.
    pub(super) source_users: Option<Uses>,

    pub(super) target: Option<Volume>,
    /// The class that it has, or is to have.
    pub(super) target_class: Option<StorageClass>,
    pub(super) target_namespace: ObjectMeta,
    /// Another clone that was the last to write to it.
    pub(super) last_writer: Option<VolumeClone>,
    /// The pods of others that name it. They are listed before those of the source.
    pub(super) target_users: Option<Uses>,

    pub(super) source_pod: Option<AgentPod>,
    pub(super) target_pod: Option<AgentPod>,
    pub(super) binder_pod: Option<AgentPod>,
    pub(super) service: Option<Service>,
    pub(super) snapshot: Option<Snapshot>,
    pub(super) temporary: Option<Volume>,
    pub(super) scratch: Option<Volume>,
    pub(super) temporary_error: Option<ProvisioningError>,
    pub(super) target_error: Option<ProvisioningError>,
    /// From the target pod, if it was time to ask and it answered.
    pub(super) progress: Option<Progress>,
}

impl World {
    /// The agent's pod that has the source.
    pub(super) fn reading_pod(&self, layout: Layout) -> Option<&Pod> {
        pod_of(if layout == Layout::OnePod { &self.target_pod } else { &self.source_pod })
    }

    /// Whether the target holds nothing but this clone's work, so that `fsGroup` can harm nothing.
    pub(super) fn may_regroup_target(&self, record: &Record) -> bool {
        let has_old_pv = self.target.as_ref().is_some_and(|it| it.pv.is_some() && !it.has_own_pv());
        let is_new = record.target_is_new.is_some() && record.target_used.is_none() && !has_old_pv;
        is_new || record.target_is_blank.is_some()
    }
}

#[derive(Debug, Clone)]
pub(super) struct AgentPod {
    pub(super) pod: Pod,
    /// Why it has not started.
    pub(super) obstacle: Option<Cause>,
}

pub(super) fn pod_of(found: &Option<AgentPod>) -> Option<&Pod> {
    found.as_ref().map(|found| &found.pod)
}
