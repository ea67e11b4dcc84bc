//! The pod in which an agent runs, whatever it is there for.

use k8s_openapi::api::core::v1::{Affinity, NodeSelectorRequirement, NodeSelectorTerm};
use serde_json::{Value, json};

use crate::{
    api::{
        clone::VolumeMode,
        options::{POD_ANNOTATIONS, PodOptions},
    },
    settings::Settings,
};

pub(crate) const CONTAINER: &str = "pvclone";
/// Leaving out further alternatives only narrows the choice.
const MAX_TERMS: usize = 256;
const DEFAULT_USER: i32 = 107;
/// The baseline level allows all of these. It does not allow the weaker DAC_READ_SEARCH.
const TO_READ_TREES: &[&str] = &["DAC_OVERRIDE"];
const TO_WRITE_TREES: &[&str] = &["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Mounted read-write, so that the volume binds or grows, but with no right to change it.
    Touch,
}

pub(crate) struct AgentPod<'a> {
    pub(crate) metadata: Value,
    pub(crate) options: PodOptions,
    pub(crate) image: &'a str,
    pub(crate) arguments: Vec<String>,
    pub(crate) claim: &'a str,
    pub(crate) mode: VolumeMode,
    pub(crate) access: Access,
    pub(crate) extras: Extras,
}

#[derive(Default)]
pub(crate) struct Extras {
    /// Each is mounted at its name, below the root.
    pub(crate) volumes: Vec<Value>,
    pub(crate) variables: Vec<Value>,
    /// One of the volumes must be writable.
    pub(crate) needs_group: bool,
}

/// Where the agent finds its volume.
pub(crate) fn volume_path(mode: VolumeMode) -> &'static str {
    match mode {
        VolumeMode::Block => "/dev/volume",
        VolumeMode::Filesystem => "/data",
    }
}

/// The kubelet would replace `$(NAME)` with a variable, which may be a secret.
pub(crate) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// Narrows whatever the user asked for to one node.
pub(crate) fn require_node(affinity: &mut Affinity, node: &str) {
    let by_name = NodeSelectorRequirement {
        key: "metadata.name".to_owned(),
        operator: "In".to_owned(),
        values: Some(vec![node.to_owned()]),
    };
    require_nodes(
        affinity,
        &[NodeSelectorTerm { match_fields: Some(vec![by_name]), match_expressions: None }],
    );
}

/// Narrows it to the nodes that also meet one of `terms`.
pub(crate) fn require_nodes(affinity: &mut Affinity, terms: &[NodeSelectorTerm]) {
    let nodes = affinity.node_affinity.get_or_insert_default();
    let own = &mut nodes
        .required_during_scheduling_ignored_during_execution
        .get_or_insert_default()
        .node_selector_terms;
    if own.is_empty() {
        own.push(NodeSelectorTerm::default());
    }
    let join = |one: &Option<Vec<_>>, other: &Option<Vec<_>>| {
        Some(one.iter().chain(other).flatten().cloned().collect())
    };
    let pairs = own.iter().flat_map(|one| terms.iter().map(move |other| (one, other)));
    *own = pairs
        .take(MAX_TERMS)
        .map(|(one, other)| NodeSelectorTerm {
            match_expressions: join(&one.match_expressions, &other.match_expressions),
            match_fields: join(&one.match_fields, &other.match_fields),
        })
        .collect();
}

impl AgentPod<'_> {
    pub(crate) fn manifest(mut self, settings: &Settings) -> Value {
        let annotations = &mut self.metadata["annotations"];
        annotations["sidecar.istio.io/inject"] = json!("false");
        annotations["linkerd.io/inject"] = json!("disabled");
        for (key, value) in self.options.annotations.iter().flatten() {
            if POD_ANNOTATIONS.contains(&key.as_str()) {
                annotations[key] = json!(value);
            }
        }
        let claim = json!({"claimName": self.claim, "readOnly": self.access == Access::Read});
        let own = json!({"name": "volume", "persistentVolumeClaim": claim});
        json!({
            "metadata": self.metadata,
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": self.security_context(),
                "nodeSelector": self.options.node_selector,
                "tolerations": self.options.tolerations,
                "affinity": self.options.affinity,
                "priorityClassName": self.options.priority_class_name,
                "imagePullSecrets": self.options.image_pull_secrets,
                "containers": [self.container(settings)],
                "volumes": ([&[own], &self.extras.volumes[..]].concat()),
            },
        })
    }

    fn is_root(&self) -> bool {
        self.options.run_as_root == Some(true)
    }

    fn uses_tree(&self, access: Access) -> bool {
        self.mode == VolumeMode::Filesystem && self.access == access
    }

    fn security_context(&self) -> Value {
        let user =
            if self.is_root() { 0 } else { self.options.run_as_user.unwrap_or(DEFAULT_USER) };
        let group = self.options.run_as_group.unwrap_or(user);
        // A new volume's root belongs to root. The policy spares the files of a resumed one.
        let needs_group =
            !self.is_root() && (self.uses_tree(Access::Write) || self.extras.needs_group);
        json!({
            "runAsNonRoot": !self.is_root(),
            "runAsUser": user,
            "runAsGroup": group,
            "fsGroup": needs_group.then_some(group),
            "fsGroupChangePolicy": needs_group.then_some("OnRootMismatch"),
            "seccompProfile": {"type": "RuntimeDefault"},
        })
    }

    fn container(&self, settings: &Settings) -> Value {
        let capabilities = match self.is_root() {
            true if self.uses_tree(Access::Write) => TO_WRITE_TREES,
            true if self.uses_tree(Access::Read) => TO_READ_TREES,
            _ => &[],
        };
        let mount = |volume: &Value| json!({"name": volume["name"], "mountPath": format!("/{}", volume["name"].as_str().unwrap_or_default())});
        let (mut mounts, mut devices): (Vec<_>, _) =
            (self.extras.volumes.iter().map(mount).collect(), Vec::new());
        let path = volume_path(self.mode);
        match self.mode {
            VolumeMode::Block => devices.push(json!({"name": "volume", "devicePath": path})),
            VolumeMode::Filesystem => {
                mounts.push(json!({"name": "volume", "mountPath": path, "readOnly": self.access != Access::Write}));
            }
        }
        let arguments = self.arguments.iter().map(|argument| literal(argument));
        let usual =
            json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "600M"}});
        json!({
            "name": CONTAINER,
            "image": self.image,
            "imagePullPolicy": settings.image_pull_policy,
            "args": std::iter::once("--result-file=/dev/termination-log".to_owned()).chain(arguments).collect::<Vec<_>>(),
            "env": self.extras.variables,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": self.options.resources.as_ref().map_or(usual, |resources| json!(resources)),
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"], "add": capabilities},
            },
            "volumeMounts": mounts,
            "volumeDevices": devices,
        })
    }
}
