//! The options that every way in shares.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, ResourceRequirements, Toleration,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{NAME, builtin};

/// What CDI passes on to its pods. Other annotations could loosen a pod's confinement.
pub(crate) const POD_ANNOTATIONS: [&str; 4] = [
    "k8s.v1.cni.cncf.io/networks",
    DEFAULT_NETWORK,
    "sidecar.istio.io/inject",
    "linkerd.io/inject",
];
pub(crate) const DEFAULT_NETWORK: &str = "v1.multus-cni.io/default-network";

/// How a target is filled, whatever from.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FillOptions {
    /// Leave the target fully allocated.
    #[serde(default)]
    pub(crate) preallocate: bool,
    /// Read the volumes again, and compare, before reporting success.
    #[serde(default)]
    pub(crate) verify: bool,
    /// Go on where an owner, mode, time or xattr cannot be kept, and count it in the status.
    #[serde(default)]
    pub(crate) best_effort_metadata: bool,
    /// How often a pod may fail or be lost. Each retry resumes.
    #[serde(default = "default_backoff_limit")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub(crate) backoff_limit: i32,
    /// Fail if not done this long after creation, waiting included.
    #[schemars(range(min = 1))]
    pub(crate) active_deadline_seconds: Option<i32>,
    /// The pod that writes.
    pub(crate) target_pod: Option<PodOptions>,
}

/// How a source is read.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CopyOptions {
    /// Leave out what the filesystems, LVM and swap areas inside a disk do not use.
    #[serde(default)]
    pub(crate) skip_free: bool,
    /// From Filesystem to Block, leave behind all but disk.img.
    #[serde(default)]
    pub(crate) image_only: bool,
    /// Bytes a second, such as 50M or 1.5Gi; or bits, such as 500Mbit.
    #[schemars(pattern(r"^[0-9]{1,15}(\.[0-9]{1,9})?([kKMGT]i?)?(B|bit)?$"))]
    pub(crate) bandwidth_limit: Option<String>,
    /// Copy a source that is in use from a temporary snapshot, as if its writer had crashed.
    #[serde(default)]
    pub(crate) allow_crash_consistent: bool,
    /// Add NetworkPolicies that let the two pods talk, for namespaces that deny by default.
    #[serde(default)]
    pub(crate) network_policy: bool,
    /// The pod that reads. Ignored for a source in another namespace.
    pub(crate) source_pod: Option<PodOptions>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))",
    "message": "set runAsRoot or runAsUser, not both",
}]))]
pub(crate) struct PodOptions {
    /// The user, who must own the files of a Filesystem volume. Default 107.
    #[schemars(range(min = 1))]
    pub(crate) run_as_user: Option<i32>,
    /// The group. Default: the user's number.
    #[schemars(range(min = 0))]
    pub(crate) run_as_group: Option<i32>,
    /// Run as root with few capabilities, to keep mixed owners or open a device. Needs the baseline level.
    pub(crate) run_as_root: Option<bool>,
    /// As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "builtin::<ResourceRequirements>")]
    pub(crate) resources: Option<ResourceRequirements>,
    /// As in a pod.
    pub(crate) node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "builtin::<Vec<Toleration>>")]
    pub(crate) tolerations: Vec<Toleration>,
    /// As in a pod. The operator adds its own terms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "builtin::<Affinity>")]
    pub(crate) affinity: Option<Affinity>,
    /// As in a pod.
    #[schemars(length(max = 253), pattern(NAME))]
    pub(crate) priority_class_name: Option<String>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "builtin::<Vec<LocalObjectReference>>")]
    pub(crate) image_pull_secrets: Vec<LocalObjectReference>,
    /// Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
    #[schemars(extend("maxProperties" = 4, "x-kubernetes-validations" = [{
        "rule": format!("self.all(key, key in {POD_ANNOTATIONS:?})"),
        "message": format!("only {} are passed on", POD_ANNOTATIONS.join(", ")),
    }]))]
    pub(crate) annotations: Option<BTreeMap<String, String>>,
}

fn default_backoff_limit() -> i32 {
    6
}

impl PodOptions {
    /// Reads YAML or JSON that no schema has checked.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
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
    pub(crate) fn under(&self, upper: Option<&Self>) -> Self {
        let (lower, upper) = (self.clone(), upper.cloned().unwrap_or_default());
        let join = |lower: Option<BTreeMap<_, _>>, upper| {
            Some(lower.into_iter().chain(upper).flatten().collect())
        };
        let names_user = upper.run_as_user.is_some() || upper.run_as_root.is_some();
        let user = if names_user { &upper } else { &lower };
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
