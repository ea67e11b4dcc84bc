//! `BlockDevice` and `BlockDeviceClaim`.

use k8s_openapi::apimachinery::pkg::{
    api::resource::Quantity,
    apis::meta::v1::{LabelSelector, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{NAME, builtin, size};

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
pub(crate) struct DeviceSpec {
    /// The node that has the disk. Immutable.
    #[schemars(length(max = 253), pattern(NAME))]
    pub(crate) node_name: String,
    /// Its path on that node; best one that outlasts a reboot. Immutable.
    #[schemars(length(max = 1024), pattern("^/dev/.+$"))]
    pub(crate) path: String,
    /// Its WWID or serial number. A disk with another is never wiped. Immutable.
    #[schemars(length(min = 1, max = 1024))]
    pub(crate) identity: String,
    /// Its exact size. A disk with another is never wiped. Immutable.
    #[schemars(range(min = 1))]
    pub(crate) size_bytes: i64,
    /// The namespaces that may claim it, or "*".
    #[serde(default)]
    #[schemars(length(max = 1000))]
    pub(crate) allowed_namespaces: Vec<String>,
    /// Offer it although it holds data, which the first claim can then read and destroy.
    #[serde(default)]
    pub(crate) accept_existing_data: bool,
}

/// Whether the disk is free.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeviceStatus {
    /// Checking until it has been found on its node and may be offered; Released until it is wiped.
    #[serde(default)]
    pub(crate) phase: DevicePhase,
    /// One word for what holds it up.
    pub(crate) reason: Option<String>,
    /// The cause, and the remedy.
    pub(crate) message: Option<String>,
    /// The claim that has it.
    pub(crate) claim: Option<Holder>,
    /// What the check found on it.
    pub(crate) holds: Option<String>,
    /// The check or the wipe has passed, and its pod is being removed.
    pub(crate) cleared: Option<bool>,
    /// When a check or wipe that failed is tried again. Changing the spec does so at once.
    pub(crate) retry_time: Option<Time>,
    /// The generation that this status is about.
    pub(crate) observed_generation: Option<i64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum DevicePhase {
    #[default]
    Checking,
    Unclaimed,
    Claimed,
    Released,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Holder {
    /// Its namespace.
    pub(crate) namespace: String,
    /// Its name.
    pub(crate) name: String,
    /// Its UID.
    pub(crate) uid: String,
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
pub(crate) struct DeviceClaimSpec {
    /// This BlockDevice only.
    #[schemars(length(max = 253), pattern(NAME))]
    pub(crate) device_name: Option<String>,
    /// At least this size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size")]
    pub(crate) capacity: Option<Quantity>,
    /// On this node.
    #[schemars(length(max = 253), pattern(NAME))]
    pub(crate) node_name: Option<String>,
    /// With these labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "builtin::<LabelSelector>")]
    pub(crate) selector: Option<LabelSelector>,
}

/// Whether the claim has a disk.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeviceClaimStatus {
    /// Bound once its PersistentVolumeClaim can be used.
    #[serde(default)]
    pub(crate) phase: DeviceClaimPhase,
    /// One word for what holds it up.
    pub(crate) reason: Option<String>,
    /// The cause, and the remedy.
    pub(crate) message: Option<String>,
    /// The BlockDevice that it has.
    pub(crate) device_name: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum DeviceClaimPhase {
    #[default]
    Pending,
    Bound,
}
