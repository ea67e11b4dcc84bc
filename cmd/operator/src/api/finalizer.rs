//! `VolumeFinalizer`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    options::PodOptions,
    reason::Reason,
    schema::{NAME, builtin, open_object, open_objects},
};

/// Which PVCs, and what to do before each is deleted.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pvclone.io",
    version = "v1alpha1",
    kind = "VolumeFinalizer",
    doc = "Runs a last step on PVCs whose pods have finished, and then deletes those PVCs.",
    namespaced,
    status = "FinalizerStatus",
    category = "pvclone",
    printcolumn(name = "Claims", type_ = "integer", json_path = ".status.held"),
    printcolumn(name = "Dry run", type_ = "boolean", json_path = ".spec.dryRun"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.job) != has(self.archive)", "message": "set either job or archive"},
    {
        "rule": "(has(self.selector.matchLabels) && size(self.selector.matchLabels) > 0) || (has(self.selector.matchExpressions) && size(self.selector.matchExpressions) > 0)",
        "message": "an empty selector would take every PVC; name a label",
    },
]))]
pub struct FinalizerSpec {
    /// The PVCs of this namespace to hold.
    #[schemars(schema_with = "builtin::<LabelSelector>")]
    pub selector: LabelSelector,
    /// The last step as a Job.
    pub job: Option<JobStep>,
    /// The last step as a verified clone.
    pub archive: Option<ArchiveStep>,
    /// How long a PVC must have been without a pod.
    #[serde(default = "default_grace")]
    #[schemars(range(min = 0))]
    pub grace_period_seconds: i32,
    /// Only say in the status what would be done.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobStep {
    /// A Job's spec. Each container also gets CLAIM_NAME, CLAIM_NAMESPACE and CLAIM_PATH.
    #[schemars(schema_with = "open_object")]
    pub spec: Value,
    /// Where each container finds the PVC, as a directory or a device.
    #[serde(default = "default_path")]
    #[schemars(length(max = 1024), pattern("^/.+$"))]
    pub mount_path: String,
    /// Added to each container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "open_objects")]
    pub env: Vec<Value>,
    /// Added to the pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "open_objects")]
    pub volumes: Vec<Value>,
    /// Added to each container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "open_objects")]
    pub volume_mounts: Vec<Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveStep {
    /// The class of the archive PVCs.
    #[schemars(length(max = 253), pattern(NAME))]
    pub storage_class_name: String,
    /// The pod that reads.
    pub source_pod: Option<PodOptions>,
    /// The pod that writes.
    pub target_pod: Option<PodOptions>,
}

/// Where each PVC stands.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FinalizerStatus {
    /// How many PVCs it has selected.
    #[serde(default)]
    pub held: i64,
    /// Why nothing is being done, if that is so.
    pub message: Option<String>,
    /// Up to 100 of the PVCs, failures first.
    #[serde(default)]
    pub claims: Vec<HeldClaim>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldClaim {
    /// Its name.
    pub name: String,
    /// One word for where it stands.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The cause, and the remedy.
    pub message: String,
}

fn default_grace() -> i32 {
    300
}

fn default_path() -> String {
    "/data".to_owned()
}
