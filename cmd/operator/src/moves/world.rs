//! All that a move's next step depends on, as it was read a moment ago.

use k8s_openapi::{
    api::core::v1::{Namespace, PersistentVolume},
    jiff::Timestamp,
};

use super::survey::Survey;
use crate::{
    api::{clone::VolumeClone, reason::Cause},
    cluster::volumes::Volume,
    pod_watch::Sightings,
};

/// Only what the move's stage needs is read. The rest is empty.
#[derive(Debug, Clone, Default)]
pub(super) struct World {
    pub(super) now: Timestamp,
    pub(super) namespace: Namespace,
    /// Why it is not known that the author may do what the move does.
    pub(super) unchecked_author: Option<Cause>,
    pub(super) survey: Option<Survey>,
    /// The move's own. They are read after the survey's pods.
    pub(super) clones: Vec<VolumeClone>,
    /// The API server refuses new pods that name the PVC being switched.
    pub(super) are_pods_held: bool,

    /// What has the name of the PVC being switched.
    pub(super) pvc: Option<Volume>,
    pub(super) old_pv: Option<PersistentVolume>,
    pub(super) new_pv: Option<PersistentVolume>,
    /// That of the PVC being switched, or while cleaning up, those of all.
    pub(super) temporaries: Vec<Volume>,
    /// Of the pods, once the old PVC has gone.
    pub(super) pods_revision: Option<u64>,
    /// Taken last, so that it is no older than any object here.
    pub(super) sightings: Sightings,
}
