//! `VolumeClone`: what a user asks for.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    clone_stage::Attempt,
    clone_status::{CloneStatus, Phase},
    options::{CopyOptions, FillOptions},
    schema::{ACCESS_MODE, CLASS, NAME, NAMESPACE, size},
};
use crate::meta::Meta;

/// What to copy, where to, and how.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pvclone.io",
    version = "v1alpha1",
    kind = "VolumeClone",
    doc = "Fills one PVC with a copy of another PVC, a snapshot or a download.",
    namespaced,
    status = "CloneStatus",
    shortname = "vclone",
    validation = Rule::new(
        "!(self.spec.overwrite && has(self.spec.ttlSecondsAfterFinished)) || has(self.metadata.generateName)"
    ).message("overwrite excludes ttlSecondsAfterFinished, since a recreated VolumeClone could overwrite again"),
    category = "pvclone",
    printcolumn(name = "Source", type_ = "string", json_path = ".spec.source.name"),
    printcolumn(name = "Target", type_ = "string", json_path = ".spec.target.name"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Percent", type_ = "integer", json_path = ".status.percent"),
    printcolumn(name = "ETA", type_ = "string", json_path = ".status.eta"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Strategy",
        type_ = "string",
        json_path = ".status.strategy",
        priority = "1"
    ),
    printcolumn(name = "From", type_ = "string", json_path = ".spec.source.namespace", priority = "1"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.source == oldSelf.source", "message": "source is immutable; create another VolumeClone"},
    {"rule": "self.target == oldSelf.target", "message": "target is immutable; create another VolumeClone"},
    {"rule": "self.overwrite == oldSelf.overwrite", "message": "overwrite is immutable; create another VolumeClone"},
    {"rule": "self.strategy == oldSelf.strategy", "message": "strategy is immutable; create another VolumeClone"},
    {
        "rule": "!has(self.live) || (self.strategy == 'copy' && self.source.kind == 'PersistentVolumeClaim' && !has(self.source.__namespace__))",
        "message": "live needs the strategy copy, and a source that is a PVC and names no namespace",
    },
]))]
pub struct CloneSpec {
    /// What to copy. It is only ever read. Immutable.
    pub source: Source,
    /// The PVC to fill, in this namespace. Immutable.
    pub target: Target,
    /// Re-sync a PVC that exists, deleting what the source lacks. Immutable.
    #[serde(default)]
    pub overwrite: bool,
    /// Who copies: the agents, the storage, or with auto whichever suits. Immutable.
    #[serde(default)]
    pub strategy: Strategy,
    /// Copy a source that is in use, in rounds. Follow keeps the target close behind it. Finish does
    /// so until no pod can write to the source, and then makes the last round.
    pub live: Option<Live>,
    /// Keep this namespace's finished pods, for their logs, until the VolumeClone is deleted.
    #[serde(default)]
    pub keep_pods: bool,
    /// Delete the VolumeClone this long after it has finished.
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
    #[serde(flatten)]
    pub fill: FillOptions,
    #[serde(flatten)]
    pub copy: CopyOptions,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    /// What the name names.
    #[serde(default)]
    pub kind: SourceKind,
    /// Its name.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// Default: this namespace. Another needs the annotation pvclone.io/allow-clone-to.
    #[schemars(length(max = 63), pattern(NAMESPACE))]
    pub namespace: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    #[default]
    PersistentVolumeClaim,
    VolumeSnapshot,
    VolumeImportSource,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// Its name. The other fields shape a new PVC. One that exists must have that class, size and modes.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// Default: the source's.
    #[schemars(length(max = 253), pattern(CLASS))]
    pub storage_class_name: Option<String>,
    /// Default: none.
    #[schemars(length(max = 253), pattern(NAME))]
    pub volume_attributes_class_name: Option<String>,
    /// Default: the source's.
    pub volume_mode: Option<VolumeMode>,
    /// Default: the source's capacity, and room for the filesystem from Block to Filesystem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size")]
    pub size: Option<Quantity>,
    /// Default: the source's.
    #[schemars(length(min = 1, max = 3), inner(pattern(ACCESS_MODE)))]
    pub access_modes: Option<Vec<String>>,
    /// Default: none.
    #[schemars(extend("maxProperties" = 64))]
    pub labels: Option<BTreeMap<String, String>>,
    /// Default: none.
    #[schemars(extend("maxProperties" = 64))]
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[value(rename_all = "PascalCase")]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    Auto,
    #[default]
    Copy,
    CsiClone,
    Snapshot,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Live {
    Follow,
    Finish,
}

impl Strategy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Copy => "copy",
            Self::CsiClone => "csi-clone",
            Self::Snapshot => "snapshot",
        }
    }
}

impl VolumeClone {
    pub fn source_namespace(&self) -> &str {
        self.spec.source.namespace.as_deref().unwrap_or(self.namespace())
    }

    pub fn crosses_namespaces(&self) -> bool {
        self.source_namespace() != self.namespace()
    }

    pub fn is_import(&self) -> bool {
        self.spec.source.kind == SourceKind::VolumeImportSource
    }

    pub fn reads_pvc(&self, namespace: &str, name: &str) -> bool {
        self.spec.source.kind == SourceKind::PersistentVolumeClaim
            && (self.source_namespace(), &*self.spec.source.name) == (namespace, name)
    }

    /// False for a download, and for a copy from a snapshot.
    pub fn reads_source_pvc(&self, attempt: &Attempt) -> bool {
        self.spec.source.kind == SourceKind::PersistentVolumeClaim && !attempt.is_crash_consistent
    }

    pub fn writes_pvc(&self, namespace: &str, name: &str) -> bool {
        (self.namespace(), &*self.spec.target.name) == (namespace, name)
    }

    pub fn phase(&self) -> Phase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }
}
