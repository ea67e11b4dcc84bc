//! The options that every way in shares.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, ResourceRequirements, Toleration,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{NAME, RATE, builtin};

/// The filesystem's share of a new PVC that is to hold a disk.
pub const USUAL_OVERHEAD_PERCENT: u8 = 6;
/// What CDI passes on to its pods. Other annotations could loosen a pod's confinement.
pub const POD_ANNOTATIONS: [&str; 4] = [
    "k8s.v1.cni.cncf.io/networks",
    DEFAULT_NETWORK,
    "sidecar.istio.io/inject",
    "linkerd.io/inject",
];
pub const DEFAULT_NETWORK: &str = "v1.multus-cni.io/default-network";

/// How a target is filled, whatever from.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FillOptions {
    /// The checksum under the digest. xxh3, the default, catches accidents, and sha256 forgery too.
    #[schemars(extend("enum" = ["xxh3", "sha256"]))]
    pub digest_checksum: Option<String>,
    /// Leave the target fully allocated.
    #[serde(default)]
    pub preallocate: bool,
    /// Read the volumes again, and compare, before reporting success.
    #[serde(default)]
    pub verify: bool,
    /// Go on where an owner, mode, time or xattr cannot be kept, and count it in the status.
    #[serde(default)]
    pub best_effort_metadata: bool,
    /// How often a pod may fail or be lost. Each retry resumes.
    #[serde(default = "default_backoff_limit")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub backoff_limit: i32,
    /// Fail if not done this long after creation, waiting included.
    #[schemars(range(min = 1))]
    pub active_deadline_seconds: Option<i32>,
    /// The pod that writes.
    pub target_pod: Option<PodOptions>,
}

/// How a source is read.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CopyOptions {
    /// Leave out what the filesystems, LVM and swap areas inside a disk do not use.
    #[serde(default)]
    pub skip_free: bool,
    /// From Filesystem to Block, leave behind all but disk.img.
    #[serde(default)]
    pub image_only: bool,
    /// Bytes a second, such as 50M or 1.5Gi; or bits, such as 500Mbit.
    #[schemars(pattern(RATE))]
    pub bandwidth_limit: Option<String>,
    /// Copy a source that is in use from a temporary snapshot, as if its writer had crashed.
    #[serde(default)]
    pub allow_crash_consistent: bool,
    /// Add NetworkPolicies that let the two pods talk, for namespaces that deny by default.
    #[serde(default)]
    pub network_policy: bool,
    /// The pod that reads. Ignored for a source in another namespace.
    pub source_pod: Option<PodOptions>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))",
    "message": "set runAsRoot or runAsUser, not both",
}]))]
pub struct PodOptions {
    /// The user. Default: the files' owner, or root if there are several and that is allowed.
    #[schemars(range(min = 1))]
    pub run_as_user: Option<i32>,
    /// The group. Default: the user's number.
    #[schemars(range(min = 0))]
    pub run_as_group: Option<i32>,
    /// Run as root with few capabilities, to keep mixed owners or open a device. Needs the baseline level.
    pub run_as_root: Option<bool>,
    /// As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "builtin::<ResourceRequirements>")]
    pub resources: Option<ResourceRequirements>,
    /// As in a pod.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "builtin::<Vec<Toleration>>")]
    pub tolerations: Vec<Toleration>,
    /// As in a pod. The operator adds its own terms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "builtin::<Affinity>")]
    pub affinity: Option<Affinity>,
    /// As in a pod.
    #[schemars(length(max = 253), pattern(NAME))]
    pub priority_class_name: Option<String>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "builtin::<Vec<LocalObjectReference>>")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
    #[schemars(extend("maxProperties" = 4, "x-kubernetes-validations" = [{
        "rule": format!("self.all(key, key in {POD_ANNOTATIONS:?})"),
        "message": format!("only {} are passed on", POD_ANNOTATIONS.join(", ")),
    }]))]
    pub annotations: Option<BTreeMap<String, String>>,
}

fn default_backoff_limit() -> i32 {
    6
}

impl Default for FillOptions {
    fn default() -> Self {
        Self {
            digest_checksum: None,
            preallocate: false,
            verify: false,
            best_effort_metadata: false,
            backoff_limit: default_backoff_limit(),
            active_deadline_seconds: None,
            target_pod: None,
        }
    }
}

impl PodOptions {
    /// Otherwise the operator finds one that works.
    pub fn names_user(&self) -> bool {
        self.run_as_user.is_some() || self.run_as_root.is_some()
    }

    /// Reads YAML or JSON that no schema has checked.
    pub fn parse(text: &str) -> Result<Self, String> {
        let given: serde_json::Map<String, serde_json::Value> = serde_saphyr::from_str(text)
            .map_err(|_| "it is not a YAML or JSON object".to_owned())?;
        let schema = schemars::schema_for!(Self).to_value();
        if let Some(unknown) = given.keys().find(|key| schema["properties"].get(key).is_none()) {
            return Err(format!("{unknown} is not a pod option"));
        }
        let options: Self =
            serde_json::from_value(given.into()).map_err(|cause| cause.to_string())?;
        match options.run_as_user {
            Some(..=0) => Err("runAsUser must be positive; for root set runAsRoot".to_owned()),
            _ => Ok(options),
        }
    }

    /// These options, under `upper`. Lists and maps are joined.
    pub fn under(&self, upper: Option<&Self>) -> Self {
        let lower = self.clone();
        let upper = upper.cloned().unwrap_or_default();
        let join = |lower: Option<BTreeMap<_, _>>, upper| {
            Some(lower.into_iter().chain(upper).flatten().collect())
        };
        let user = if upper.names_user() { &upper } else { &lower };
        Self {
            run_as_user: user.run_as_user,
            run_as_root: user.run_as_root,
            run_as_group: upper.run_as_group.or(user.run_as_group),
            resources: upper.resources.or(lower.resources),
            node_selector: join(lower.node_selector, upper.node_selector),
            tolerations: [lower.tolerations, upper.tolerations].concat(),
            affinity: upper.affinity.or(lower.affinity),
            priority_class_name: upper.priority_class_name.or(lower.priority_class_name),
            image_pull_secrets: [lower.image_pull_secrets, upper.image_pull_secrets].concat(),
            annotations: join(lower.annotations, upper.annotations),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    const TEXT: &str = "runAsUser: 999\nnodeSelector: {zone: a}\ntolerations: [{operator: Exists}]";

    #[test]
    fn a_named_user_replaces_root_and_placement_is_joined() {
        let lower =
            PodOptions::parse(r#"{"runAsRoot": true, "nodeSelector": {"disk": "b"}}"#).unwrap();
        let joined = lower.under(Some(&PodOptions::parse(TEXT).unwrap()));
        assert_eq!((joined.run_as_user, joined.run_as_root), (Some(999), None));
        assert_eq!((joined.node_selector.unwrap().len(), joined.tolerations.len()), (2, 1));
    }

    #[test]
    fn any_text_gives_options_or_an_error() {
        assert_eq!(PodOptions::parse("runAsUsr: 1").unwrap_err(), "runAsUsr is not a pod option");
        assert!(PodOptions::parse("runAsUser: 0").is_err());
        let read = mutations(TEXT).filter(|text| PodOptions::parse(text).is_ok()).count();
        assert!(read > 0 && read < mutations(TEXT).count());
    }
}
