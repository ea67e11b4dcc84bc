//! `VolumeMove`: the stages of its life, and what the operator must remember across a crash.

use k8s_openapi::{
    api::{apps::v1::StatefulSet, core::v1::PersistentVolumeClaim},
    jiff::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::options::PodOptions;

/// A stage is saved before anything is done for it. Those with a switch repeat for each PVC.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all_fields = "camelCase")]
pub enum MoveStage {
    /// Clones follow the PVCs, and the workload runs.
    Copying,
    /// Holds new pods back, and evicts those that run or waits for the user to stop them.
    Stopping {
        switch: Switch,
    },
    /// The switch is called off. New pods are held back until the evicted ones have ended, since a
    /// Deployment would otherwise run two at once on the volume.
    CallingOff {
        switch: Switch,
    },
    /// Waits for the clone. No pod had the PVC at `pods_revision`, which is None if one may have since.
    LastRound {
        switch: Switch,
        pods_revision: Option<u64>,
        idle_since: Option<Timestamp>,
    },
    /// Retains the old PV, and deletes its PVC.
    Deleting {
        switch: Switch,
        swap: Box<Swap>,
    },
    /// The copy is good if no writer shows up until `pods_revision`, when the old PVC had gone.
    Confirming {
        switch: Switch,
        swap: Box<Swap>,
        pods_revision: u64,
    },
    /// Creates the PVC again: on the new PV, or after a doubt on the old one.
    Binding {
        switch: Switch,
        swap: Box<Swap>,
        takes_new_volume: bool,
    },
    /// Lets pods start again, and waits until they are Ready.
    Resuming {
        switch: Switch,
        since: Timestamp,
    },
    /// Replaces the StatefulSet, whose claim templates cannot be changed, and keeps its pods.
    Recreating {
        old: Box<StatefulSet>,
    },
    /// Removes the clones, their PVCs and the namespace's annotations.
    Cleaning,
    Finished,
}

/// One stop of the pods of one PVC.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Switch {
    /// The PVC's place in `status.volumes`.
    pub index: usize,
    pub since: Timestamp,
    /// When the downtime began.
    pub stopped: Option<Timestamp>,
    /// What replaces the pods that are evicted. Empty if the user must stop them.
    pub controllers: Vec<Controller>,
    pub pod_count: usize,
    /// Where the pods could run, for a clone that starts once they have gone.
    pub placement: Box<PodOptions>,
    /// A pod was Ready before, so one must be afterwards.
    pub was_ready: bool,
    /// That of the old PV, before it was set to `Retain`.
    pub reclaim_policy: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Controller {
    StatefulSet(String),
    /// A Deployment's.
    ReplicaSet(String),
}

/// All that it takes to create a PVC again, on either PV.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Swap {
    pub old_pvc: PersistentVolumeClaim,
    /// The one that the clone has filled.
    pub temporary_pvc: PersistentVolumeClaim,
    pub digest: Option<String>,
    pub notes: Vec<String>,
    /// No pod had the old PVC at this revision, before the last round.
    pub free_at_revision: u64,
    /// A pod may have written to the old PV since.
    pub is_outdated: bool,
}

/// A pod whose object went at once, while its containers could still write for their grace period.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VanishedWriter {
    pub pods_revision: u64,
    pub may_write_until: Timestamp,
}

impl Switch {
    pub fn add_controllers<'a>(&mut self, controllers: impl Iterator<Item = &'a Controller>) {
        for controller in controllers {
            if !self.controllers.contains(controller) {
                self.controllers.push(controller.clone());
            }
        }
    }
}

impl MoveStage {
    pub fn switch(&self) -> Option<&Switch> {
        match self {
            Self::Stopping { switch }
            | Self::CallingOff { switch }
            | Self::LastRound { switch, .. }
            | Self::Deleting { switch, .. }
            | Self::Confirming { switch, .. }
            | Self::Binding { switch, .. }
            | Self::Resuming { switch, .. } => Some(switch),
            Self::Copying | Self::Recreating { .. } | Self::Cleaning | Self::Finished => None,
        }
    }
}
