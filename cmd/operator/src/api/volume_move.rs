//! `VolumeMove`: what a user asks for, and how far it has got.

use k8s_openapi::apimachinery::pkg::{
    api::resource::Quantity,
    apis::meta::v1::{Condition, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    move_stage::{MoveStage, VanishedWriter},
    options::{FillOptions, PodOptions},
    reason::{Cause, Reason, Suggestion},
    schema::{ACCESS_MODE, NAME, RATE, builtin, open_object, size},
};

/// Whose PVCs to move, and to what storage.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pvclone.io",
    version = "v1alpha1",
    kind = "VolumeMove",
    doc = "Gives PVCs new volumes under the same names, and stops their pods only briefly.",
    namespaced,
    status = "MoveStatus",
    shortname = "vmove",
    category = "pvclone",
    printcolumn(name = "Kind", type_ = "string", json_path = ".spec.subject.kind"),
    printcolumn(name = "Subject", type_ = "string", json_path = ".spec.subject.name"),
    printcolumn(name = "Class", type_ = "string", json_path = ".spec.to.storageClassName"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Stage",
        type_ = "string",
        json_path = ".status.stage.name",
        priority = "1"
    ),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.subject == oldSelf.subject", "message": "subject is immutable; create another VolumeMove"},
    {"rule": "self.to == oldSelf.to", "message": "to is immutable; create another VolumeMove"},
    {"rule": "has(self.to.storageClassName) || has(self.to.size)", "message": "set to.storageClassName or to.size"},
]))]
pub struct MoveSpec {
    /// A PVC, or the workload whose PVCs are moved, in this namespace. Immutable.
    pub subject: MoveSubject,
    /// What the new volumes are to be. A PVC that is so already stays. Immutable.
    pub to: NewStorage,
    /// Stay in live rounds, and stop no pod, until this is set to false.
    #[serde(default)]
    pub prepare: bool,
    #[serde(flatten)]
    pub fill: FillOptions,
    /// Bytes a second, such as 50M or 1.5Gi; or bits, such as 500Mbit. It holds for the last round too.
    #[schemars(pattern(RATE))]
    pub bandwidth_limit: Option<String>,
    /// Add NetworkPolicies that let two pods talk, for namespaces that deny by default.
    #[serde(default)]
    pub network_policy: bool,
    /// The pod that reads.
    pub source_pod: Option<PodOptions>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MoveSubject {
    /// What the name names.
    #[serde(default)]
    pub kind: SubjectKind,
    /// Its name.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// Only these claim templates of a StatefulSet, or these PVCs of a Deployment. Default: all.
    #[schemars(length(min = 1, max = 64), inner(length(max = 253), pattern(NAME)))]
    pub only: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SubjectKind {
    #[default]
    PersistentVolumeClaim,
    StatefulSet,
    Deployment,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewStorage {
    /// Default: each PVC's own.
    #[schemars(length(max = 253), pattern(NAME))]
    pub storage_class_name: Option<String>,
    /// Default: each PVC's own. A Filesystem PVC may shrink, if its files fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size")]
    pub size: Option<Quantity>,
    /// Default: each PVC's own, without ReadOnlyMany.
    #[schemars(length(min = 1, max = 3), inner(pattern(ACCESS_MODE)))]
    pub access_modes: Option<Vec<String>>,
}

/// How far the move has got.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MoveStatus {
    /// Pods are down only while it is Switching, or Waiting in a switch. Succeeded and Failed are final.
    #[serde(default)]
    pub phase: MovePhase,
    /// One word for the cause of the phase.
    #[schemars(with = "Option<String>")]
    pub reason: Option<Reason>,
    /// The cause, and the remedy.
    pub message: Option<String>,
    /// The remedies of the message that are fields to set. Any one will do.
    pub suggestions: Option<Vec<Suggestion>>,
    /// Prepared while the phase is that, and in the end Complete or Failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "builtin::<Vec<Condition>>")]
    pub conditions: Vec<Condition>,
    /// Of the first copy of the PVC that the message names.
    pub percent: Option<i64>,
    /// The PVCs, in the order in which they are moved.
    #[serde(default)]
    pub volumes: Vec<MovedVolume>,
    /// Whether the StatefulSet's claim templates name the new storage, once that has been tried.
    pub template_updated: Option<bool>,
    /// When it succeeded or failed.
    pub completion_time: Option<Time>,
    /// What the operator is doing. Programs should not read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "open_object")]
    pub stage: Option<MoveStage>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MovedVolume {
    /// The PVC's name.
    pub name: String,
    /// The PV that it had. After the move that is kept, whatever its reclaim policy was.
    pub old_volume: String,
    /// The PV that it has, once it is moved.
    pub new_volume: Option<String>,
    /// False for a ReadWriteOncePod PVC, whose pod is down for the whole copy.
    pub is_copied_live: bool,
    /// What `pvclone digest --check` accepted for both volumes when the pods were stopped.
    pub digest: Option<String>,
    /// From when its pods were told to stop until one was Ready again, or could start again.
    pub downtime_seconds: Option<f64>,
    /// How often its pods were stopped and then put back on the old PV.
    #[serde(default)]
    pub interruptions: i32,
    /// How many finished copies were outdated before they could be used.
    #[serde(default)]
    pub outdated_copies: i32,
    /// Anything else to know about the copy.
    pub notes: Option<Vec<String>>,
    /// The StatefulSet was scaled down during the move, and has deleted this PVC.
    pub was_deleted: Option<bool>,
    /// The latest pod that was removed by force. Programs should not read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "open_object")]
    pub vanished_writer: Option<VanishedWriter>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum MovePhase {
    #[default]
    Pending,
    Waiting,
    Copying,
    Prepared,
    Switching,
    Succeeded,
    Failed,
}

impl MovedVolume {
    pub fn is_pending(&self) -> bool {
        self.new_volume.is_none() && self.was_deleted.is_none()
    }
}

impl MovePhase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl MoveStatus {
    pub fn show(&mut self, phase: MovePhase, cause: Cause) {
        self.conditions.retain(|_| phase == self.phase);
        self.phase = phase;
        self.percent = None;
        self.reason = Some(cause.reason);
        self.message = Some(cause.to_string());
        self.suggestions = Some(cause.suggestions).filter(|all| !all.is_empty());
    }
}

impl VolumeMove {
    pub fn stage(&self) -> MoveStage {
        self.status.as_ref().and_then(|status| status.stage.clone()).unwrap_or(MoveStage::Copying)
    }

    pub fn volumes(&self) -> &[MovedVolume] {
        self.status.as_ref().map_or(&[], |status| &status.volumes)
    }

    /// Whether the move has taken the PVC of this name on.
    pub fn has_volume(&self, pvc: &str) -> bool {
        self.volumes().iter().any(|volume| volume.name == pvc && volume.was_deleted.is_none())
    }
}
