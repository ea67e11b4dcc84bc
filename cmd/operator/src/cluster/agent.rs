//! The pod in which an agent runs, whatever it is there for.

use k8s_openapi::{
    api::core::v1::{
        Capabilities, Container, EnvVar, PersistentVolumeClaimVolumeSource, Pod, PodSchedulingGate,
        PodSecurityContext, PodSpec, Probe, ResourceRequirements, SeccompProfile, Secret,
        SecretVolumeSource, SecurityContext, Volume, VolumeDevice, VolumeMount,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::api::ObjectMeta;

use pvclone_api::Authority;

use super::{Role, strings};
use crate::{
    api::{
        clone::VolumeMode,
        clone_stage::User,
        options::{POD_ANNOTATIONS, PodOptions},
    },
    error::{Result, other},
    settings::Settings,
};

pub const CONTAINER: &str = "pvclone";
pub const DATA_PORT: u16 = 8443;
pub const METRICS_PORT: u16 = 9090;
const IDENTITY: [&str; 3] = ["--cert=/tls/tls.crt", "--key=/tls/tls.key", "--ca=/tls/ca.crt"];
/// The baseline level allows all of these. It does not allow the weaker DAC_READ_SEARCH.
const TO_READ_TREES: &[&str] = &["DAC_OVERRIDE"];
const TO_WRITE_TREES: &[&str] = &["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"];
const FOR_SPECIAL_FILES: &[&str] = &["MKNOD", "SETFCAP"];
/// No sidecars, and no eviction by an autoscaler that would like to save a node.
const ANNOTATIONS: [(&str, &str); 4] = [
    ("sidecar.istio.io/inject", "false"),
    ("linkerd.io/inject", "disabled"),
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
];

#[derive(Clone)]
pub struct AgentPod<'a> {
    pub metadata: ObjectMeta,
    /// Only those on placement, resources and annotations count.
    pub options: PodOptions,
    pub user: User,
    /// The kubelet then gives all files of the writable volumes to the user's group.
    pub sets_fs_group: bool,
    pub cpu_limit_millis: Option<i32>,
    pub image: &'a str,
    pub arguments: Vec<String>,
    pub pvcs: Vec<Attachment>,
    /// Each is mounted at its name, below the root.
    pub volumes: Vec<Volume>,
    pub variables: Vec<EnvVar>,
    pub readiness_probe: Option<Probe>,
}

/// A PVC in an agent's pod.
#[derive(Clone)]
pub struct Attachment {
    volume: &'static str,
    pvc: String,
    mode: VolumeMode,
    access: Access,
    /// Where the agent finds it.
    pub path: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// Mounted read-write, so that the volume binds or grows, but with no right to change it.
    Touch,
}

impl Attachment {
    pub fn new(pvc: &str, mode: VolumeMode, access: Access) -> Self {
        let path = if mode == VolumeMode::Block { "/dev/volume" } else { "/data" };
        Self { volume: "volume", pvc: pvc.to_owned(), mode, access, path }
    }

    /// The source, in a pod that has the target too.
    pub fn beside_target(pvc: &str, mode: VolumeMode) -> Self {
        let path = if mode == VolumeMode::Block { "/dev/source" } else { "/source" };
        Self { volume: "source", pvc: pvc.to_owned(), mode, access: Access::Read, path }
    }

    fn volume(&self) -> Volume {
        // The kubelet applies no `fsGroup` to a volume that is read-only here.
        let read_only = Some(self.access == Access::Read);
        let source = PersistentVolumeClaimVolumeSource { claim_name: self.pvc.clone(), read_only };
        Volume {
            name: self.volume.to_owned(),
            persistent_volume_claim: Some(source),
            ..Volume::default()
        }
    }
}

/// The kubelet would replace `$(NAME)` with a variable, which may be a secret.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// The flags among these that are set.
pub fn switches<const N: usize>(all: [(&str, bool); N]) -> impl Iterator<Item = String> {
    all.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| format!("--{name}"))
}

/// The Secret for [`AgentPod::add_identity`]. With `hosts` it is a server's.
pub fn identity_secret(
    metadata: ObjectMeta,
    authority: &Authority,
    role: Role,
    hosts: Vec<String>,
) -> Result<Secret> {
    let (certificate, key) = authority.issue(role.as_str(), hosts).map_err(other)?;
    let files = [("tls.crt", &*certificate), ("tls.key", &key), ("ca.crt", &authority.pem())];
    Ok(Secret { metadata, string_data: Some(strings(files)), ..Secret::default() })
}

impl<'a> AgentPod<'a> {
    pub fn new(metadata: ObjectMeta, user: User, image: &'a str) -> Self {
        Self {
            metadata,
            options: PodOptions::default(),
            user,
            sets_fs_group: false,
            cpu_limit_millis: None,
            image,
            arguments: Vec::new(),
            pvcs: Vec::new(),
            volumes: Vec::new(),
            variables: Vec::new(),
            readiness_probe: None,
        }
    }

    pub fn add_identity(&mut self, secret: String) {
        let source =
            SecretVolumeSource { secret_name: Some(secret), ..SecretVolumeSource::default() };
        self.volumes.push(Volume {
            name: "tls".to_owned(),
            secret: Some(source),
            ..Volume::default()
        });
        self.arguments.extend(IDENTITY.map(String::from));
    }

    pub(crate) fn build(self, settings: &Settings) -> Pod {
        self.build_with_pull_policy(settings.image_pull_policy.clone())
    }

    pub fn build_with_pull_policy(mut self, policy: Option<String>) -> Pod {
        let annotations = self.metadata.annotations.get_or_insert_default();
        annotations.extend(strings(ANNOTATIONS));
        let asked = self.options.annotations.clone().into_iter().flatten();
        annotations.extend(asked.filter(|(key, _)| POD_ANNOTATIONS.contains(&key.as_str())));
        let spec = PodSpec {
            restart_policy: Some("Never".to_owned()),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            security_context: Some(self.security_context()),
            containers: vec![self.container(policy)],
            volumes: Some(self.pvcs.iter().map(Attachment::volume).chain(self.volumes).collect()),
            node_selector: self.options.node_selector,
            tolerations: Some(self.options.tolerations),
            affinity: self.options.affinity,
            priority_class_name: self.options.priority_class_name,
            image_pull_secrets: Some(self.options.image_pull_secrets),
            ..PodSpec::default()
        };
        Pod { metadata: self.metadata, spec: Some(spec), status: None }
    }

    fn security_context(&self) -> PodSecurityContext {
        let (uid, groups) = match &self.user {
            User::Plain { uid, groups } => (*uid, groups.iter().map(|&it| it.into()).collect()),
            _ => (0, vec![self.options.run_as_group.unwrap_or(0).into()]),
        };
        let group = groups.first().copied();
        let fs_group = group.filter(|_| self.sets_fs_group && !self.user.is_root());
        PodSecurityContext {
            run_as_non_root: Some(!self.user.is_root()),
            run_as_user: Some(uid.into()),
            run_as_group: group,
            supplemental_groups: Some(groups.into_iter().skip(1).collect()),
            fs_group,
            // This spares the files of an earlier attempt.
            fs_group_change_policy: fs_group.map(|_| "OnRootMismatch".to_owned()),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".to_owned(),
                localhost_profile: None,
            }),
            ..PodSecurityContext::default()
        }
    }

    fn container(&self, image_pull_policy: Option<String>) -> Container {
        let mount = |name: &str, mount_path: String, read_only: Option<bool>| VolumeMount {
            name: name.to_owned(),
            mount_path,
            read_only,
            ..VolumeMount::default()
        };
        let others = self.volumes.iter().map(|it| mount(&it.name, format!("/{}", it.name), None));
        let mut mounts: Vec<VolumeMount> = others.collect();
        let mut devices = Vec::new();
        for Attachment { volume, mode, access, path, .. } in &self.pvcs {
            let path = (*path).to_owned();
            match mode {
                VolumeMode::Block => {
                    devices.push(VolumeDevice { name: (*volume).to_owned(), device_path: path });
                }
                VolumeMode::Filesystem => {
                    mounts.push(mount(volume, path, Some(*access != Access::Write)));
                }
            }
        }
        let result_file = "--result-file=/dev/termination-log".to_owned();
        let arguments = self.arguments.iter().map(|argument| literal(argument));
        let capabilities =
            Capabilities { drop: Some(vec!["ALL".to_owned()]), add: Some(self.capabilities()) };
        Container {
            name: CONTAINER.to_owned(),
            image: Some(self.image.to_owned()),
            image_pull_policy,
            readiness_probe: self.readiness_probe.clone(),
            args: Some(std::iter::once(result_file).chain(arguments).collect()),
            env: Some(self.variables.clone()),
            termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
            resources: Some(self.resources()),
            security_context: Some(SecurityContext {
                allow_privilege_escalation: Some(false),
                read_only_root_filesystem: Some(true),
                capabilities: Some(capabilities),
                ..SecurityContext::default()
            }),
            volume_mounts: Some(mounts),
            volume_devices: Some(devices),
            ..Container::default()
        }
    }

    /// Root owns a device's file, and so needs none for a Block volume.
    fn capabilities(&self) -> Vec<String> {
        let has_tree = |access: Access| {
            self.pvcs.iter().any(|it| it.mode == VolumeMode::Filesystem && it.access == access)
        };
        let sets: &[&[&str]] = match self.user {
            User::Plain { .. } => &[],
            User::Root if has_tree(Access::Write) => &[TO_WRITE_TREES],
            _ if has_tree(Access::Write) => &[TO_WRITE_TREES, FOR_SPECIAL_FILES],
            _ if has_tree(Access::Read) => &[TO_READ_TREES],
            _ => &[],
        };
        sets.concat().into_iter().map(String::from).collect()
    }

    fn resources(&self) -> ResourceRequirements {
        let mut resources =
            self.options.resources.clone().unwrap_or_else(|| usual_resources("100m"));
        if let Some(millis) = self.cpu_limit_millis {
            let limits = resources.limits.get_or_insert_default();
            limits.entry("cpu".to_owned()).or_insert(Quantity(format!("{millis}m")));
        }
        resources
    }
}

/// A pod in the operator's namespace that is never scheduled, and that any policy should admit.
pub(crate) fn marker_pod(settings: &Settings) -> Pod {
    let metadata = ObjectMeta {
        name: Some("pvclone-watch-marker".to_owned()),
        namespace: Some(settings.namespace.clone()),
        ..ObjectMeta::default()
    };
    let user = User::Plain { uid: 1, groups: Vec::new() };
    let agent =
        AgentPod { cpu_limit_millis: Some(100), ..AgentPod::new(metadata, user, &settings.image) };
    let mut pod = agent.build(settings);
    let spec = pod.spec.get_or_insert_default();
    spec.scheduling_gates = Some(vec![PodSchedulingGate { name: "pvclone.io/never".to_owned() }]);
    // OpenShift chooses the user itself.
    spec.security_context.get_or_insert_default().run_as_user = None;
    pod
}

pub fn usual_resources(cpu_request: &str) -> ResourceRequirements {
    let amounts = |pairs: &[(&str, &str)]| {
        let pairs = strings(pairs.iter().copied()).into_iter();
        Some(pairs.map(|(name, amount)| (name, Quantity(amount))).collect())
    };
    ResourceRequirements {
        requests: amounts(&[("cpu", cpu_request), ("memory", "64Mi")]),
        limits: amounts(&[("memory", "600M")]),
        ..ResourceRequirements::default()
    }
}
