//! `BlockDevice` and `BlockDeviceClaim`.

use k8s_openapi::apimachinery::pkg::{
    api::resource::Quantity,
    apis::meta::v1::{LabelSelector, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    reason::Reason,
    schema::{NAME, builtin, size},
};

/// The disk, as `pvclone devices --manifests NODE` prints it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pvclone.io",
    version = "v1alpha1",
    kind = "BlockDevice",
    doc = "A whole disk that may be claimed, and is zeroed after each claim.",
    status = "DeviceStatus",
    category = "pvclone",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Bytes", type_ = "integer", json_path = ".spec.sizeBytes"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Claim", type_ = "string", json_path = ".status.claim.name"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.nodeName == oldSelf.nodeName && self.path == oldSelf.path && self.identity == oldSelf.identity && self.sizeBytes == oldSelf.sizeBytes",
    "message": "nodeName, path, identity and sizeBytes are immutable; create another BlockDevice",
}]))]
pub struct DeviceSpec {
    /// The node that has the disk. Immutable.
    #[schemars(length(max = 253), pattern(NAME))]
    pub node_name: String,
    /// Its path on that node; best one that outlasts a reboot. Immutable.
    #[schemars(length(max = 1024), pattern("^/dev/.+$"))]
    pub path: String,
    /// Its WWID or serial number. A disk with another is never wiped. Immutable.
    #[schemars(length(min = 1, max = 1024))]
    pub identity: String,
    /// Its exact size. A disk with another is never wiped. Immutable.
    #[schemars(range(min = 1))]
    pub size_bytes: i64,
    /// The namespaces that may claim it, or "*".
    #[serde(default)]
    #[schemars(length(max = 1000))]
    pub allowed_namespaces: Vec<String>,
    /// Offer it although it holds data, which the first claim can then read and destroy.
    #[serde(default)]
    pub accept_existing_data: bool,
}

/// Whether the disk is free.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceStatus {
    /// Checking until it has been found on its node and may be offered; Released until it is wiped.
    #[serde(default)]
    pub phase: DevicePhase,
    /// One word for what holds it up.
    #[schemars(with = "Option<String>")]
    pub reason: Option<Reason>,
    /// The cause, and the remedy.
    pub message: Option<String>,
    /// The claim that has it.
    pub claim: Option<Holder>,
    /// Its identity must be checked again before its claim gets it.
    pub awaits_check: Option<bool>,
    /// What the check found on it.
    pub holds: Option<String>,
    /// The check or the wipe has passed, and its pod is being removed.
    pub cleared: Option<bool>,
    /// When a check or wipe that failed is tried again. Changing the spec does so at once.
    pub retry_time: Option<Time>,
    /// The generation that this status is about.
    pub observed_generation: Option<i64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DevicePhase {
    #[default]
    Checking,
    Unclaimed,
    Claimed,
    Released,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

/// Which disk is wanted. Of those that meet every field, the smallest is taken. Immutable.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pvclone.io",
    version = "v1alpha1",
    kind = "BlockDeviceClaim",
    doc = "Takes a BlockDevice, and yields a Block PersistentVolumeClaim of the same name.",
    namespaced,
    status = "DeviceClaimStatus",
    category = "pvclone",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Device", type_ = "string", json_path = ".status.deviceName"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "the spec is immutable; create another BlockDeviceClaim"},
]))]
pub struct DeviceClaimSpec {
    /// This BlockDevice only.
    #[schemars(length(max = 253), pattern(NAME))]
    pub device_name: Option<String>,
    /// At least this size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size")]
    pub capacity: Option<Quantity>,
    /// On this node.
    #[schemars(length(max = 253), pattern(NAME))]
    pub node_name: Option<String>,
    /// With these labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "builtin::<LabelSelector>")]
    pub selector: Option<LabelSelector>,
}

/// Whether the claim has a disk.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceClaimStatus {
    /// Bound once its PersistentVolumeClaim can be used.
    #[serde(default)]
    pub phase: DeviceClaimPhase,
    /// One word for what holds it up.
    #[schemars(with = "Option<String>")]
    pub reason: Option<Reason>,
    /// The cause, and the remedy.
    pub message: Option<String>,
    /// The BlockDevice that it has.
    pub device_name: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeviceClaimPhase {
    #[default]
    Pending,
    Bound,
}
