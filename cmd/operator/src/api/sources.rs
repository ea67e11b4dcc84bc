//! What a PVC's `dataSourceRef` can name.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    clone::{Source, Strategy},
    options::{CopyOptions, FillOptions},
    schema::NAME,
};

const URL: &str = r"^(https?|s3)://[^\s]+$";
const URL_OR_IMAGE: &str = r"^(https?|s3|docker)://[^\s]+$";

/// What to copy, and how.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pvclone.io",
    version = "v1alpha1",
    kind = "VolumeCloneSource",
    doc = "A PVC or snapshot that new PVCs can name in their dataSourceRef.",
    namespaced,
    category = "pvclone",
    printcolumn(name = "Kind", type_ = "string", json_path = ".spec.source.kind"),
    printcolumn(name = "Source", type_ = "string", json_path = ".spec.source.name"),
    printcolumn(name = "Strategy", type_ = "string", json_path = ".spec.strategy"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct CloneSourceSpec {
    /// What to copy. It is only ever read.
    pub source: Source,
    /// Who copies: the agents, the storage, or with auto whichever suits.
    #[serde(default = "auto")]
    pub strategy: Strategy,
    #[serde(flatten)]
    pub fill: FillOptions,
    #[serde(flatten)]
    pub copy: CopyOptions,
}

/// What to download. The options from digestChecksum on apply to PVCs that name this object.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "pvclone.io",
    version = "v1alpha1",
    kind = "VolumeImportSource",
    doc = "A disk image or archive that new PVCs can name in their dataSourceRef.",
    namespaced,
    category = "pvclone",
    printcolumn(name = "Content", type_ = "string", json_path = ".spec.content"),
    printcolumn(name = "URL", type_ = "string", json_path = ".spec.url"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ImportSourceSpec {
    /// http://, https://, s3://BUCKET/KEY or docker://REGISTRY/NAME:TAG. Whoever can read pods here
    /// can read it.
    #[schemars(length(max = 8192), pattern(URL_OR_IMAGE))]
    pub url: String,
    /// The server for an s3:// URL. Default: Amazon's.
    #[schemars(length(max = 2048), pattern(URL))]
    pub s3_endpoint: Option<String>,
    /// The region for an s3:// URL.
    #[schemars(length(max = 63))]
    pub s3_region: Option<String>,
    /// A Secret with accessKeyId and secretKey: a user and password, or an S3 key. A temporary S3
    /// key also has sessionToken.
    #[schemars(length(max = 253), pattern(NAME))]
    pub credentials_secret: Option<String>,
    /// An image pull Secret, for a docker:// URL.
    #[schemars(length(max = 253), pattern(NAME))]
    pub pull_secret: Option<String>,
    /// Which image of a multi-architecture index to take, such as arm64. Default: the node's.
    #[schemars(length(max = 63))]
    pub architecture: Option<String>,
    /// The file in an archive or a container image that is the disk, if there are several.
    #[schemars(length(max = 4096))]
    pub member: Option<String>,
    /// Accept any certificate, and a registry without TLS. Not for S3.
    pub insecure_skip_verify: Option<bool>,
    /// A ConfigMap of PEM certificates to trust beside the system's.
    #[schemars(length(max = 253), pattern(NAME))]
    pub ca_config_map: Option<String>,
    /// ALGORITHM:HEX over the bytes as downloaded. A mismatch is final.
    #[schemars(pattern("^(md5|sha1|sha256|sha512):[0-9a-fA-F]{32,128}$"))]
    pub checksum: Option<String>,
    /// What the download is. auto extracts what looks like tar, and raw writes any bytes as they are.
    #[serde(default = "auto_content")]
    #[schemars(extend("enum" = ["auto", "image", "archive", "raw"]))]
    pub content: String,
    /// The class of the scratch volume for an image that must be converted. Default: the target's.
    #[schemars(length(max = 253), pattern(NAME))]
    pub scratch_storage_class_name: Option<String>,
    #[serde(flatten)]
    pub fill: FillOptions,
}

fn auto() -> Strategy {
    Strategy::Auto
}

fn auto_content() -> String {
    "auto".to_owned()
}
