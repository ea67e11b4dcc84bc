//! Which PVCs a pod uses, and how an agent's pod stands.

use k8s_openapi::{
    api::core::v1::{ContainerState, ContainerStatus, Pod, PodCondition, Volume},
    jiff::Timestamp,
};
use kube::{Api, Client, api::ListParams};
use pvclone_api::{ErrorKind, Failure};
use serde_json::{Value, json};

use super::{PAGE, agent::CONTAINER, write::Write};
use crate::{
    api::keys,
    error::{Result, other},
    meta::Meta,
};

/// One pod's use of one PVC.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Use {
    pub pvc: String,
    pub pod: String,
    pub pod_uid: String,
    pub node: Option<String>,
    pub writes: bool,
    pub finished: bool,
    /// The labels of a pod that the operator made.
    pub owner: Option<String>,
    pub last_step: Option<String>,
    pub created: Timestamp,
    /// How long its containers may take to stop.
    pub grace_seconds: i32,
}

/// Some uses in one namespace.
#[derive(Debug, Clone, Default)]
pub struct Uses {
    pub list: Vec<Use>,
    /// No change to a pod so far has a higher revision, and every later one has.
    pub revision: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum AgentState {
    NotStarted,
    Running,
    Succeeded(Value),
    /// It gave a reason of its own.
    Failed(Box<Failure>),
    /// It was killed.
    Lost(String),
    Deleted,
}

impl Use {
    /// A user's own pod, which has got as far as a node.
    pub fn counts_as_use(&self) -> bool {
        self.owner.is_none() && self.last_step.is_none() && self.node.is_some()
    }

    /// A clone reads the PVC as its source.
    pub fn is_read_by_clone(&self) -> bool {
        self.owner.is_some() && !self.writes
    }
}

pub fn uses(pod: &Pod) -> Vec<Use> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let one = |volume: &Volume| {
        let source = volume.persistent_volume_claim.as_ref();
        let ephemeral =
            volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name(), volume.name));
        let is_read_only = source.is_some_and(|source| source.read_only == Some(true));
        Some(Use {
            pvc: source.map(|source| source.claim_name.clone()).or(ephemeral)?,
            pod: pod.name().to_owned(),
            pod_uid: pod.uid().to_owned(),
            node: spec.node_name.clone(),
            writes: !is_read_only && may_write(pod, &volume.name),
            finished: has_finished(pod),
            owner: pod.label(keys::OWNER_UID).map(String::from),
            last_step: pod.label(keys::LAST_STEP).map(String::from),
            created: pod.created(),
            grace_seconds: spec
                .termination_grace_period_seconds
                .unwrap_or(0)
                .try_into()
                .unwrap_or(i32::MAX),
        })
    };
    spec.volumes.iter().flatten().filter_map(one).collect()
}

/// The uses in a namespace that `wanted` keeps, as they are now.
pub async fn uses_in(
    client: &Client,
    namespace: &str,
    wanted: impl Fn(&Use) -> bool,
) -> Result<Uses> {
    let mut list = Vec::new();
    let revision =
        visit_all(client, namespace, |pod| list.extend(uses(pod).into_iter().filter(&wanted)))
            .await?;
    Ok(Uses { list, revision })
}

/// Gives the revision of the list.
pub async fn visit_all(
    client: &Client,
    namespace: &str,
    mut visit: impl FnMut(&Pod),
) -> Result<u64> {
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let mut page = ListParams::default().limit(PAGE);
    loop {
        let found = pods.list(&page).await?;
        found.items.iter().for_each(&mut visit);
        page.continue_token = found.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return parse_revision(found.metadata.resource_version);
        }
    }
}

pub async fn latest_revision(client: &Client) -> Result<u64> {
    let first = ListParams::default().limit(1);
    let list = Api::<Pod>::all(client.clone()).list_metadata(&first).await?;
    parse_revision(list.metadata.resource_version)
}

pub fn agent_state(pod: Option<&Pod>) -> AgentState {
    let Some(pod) = pod else { return AgentState::Deleted };
    let state = container_state(pod);
    let ended = state.and_then(|state| state.terminated.as_ref());
    let text = ended.and_then(|ended| ended.message.as_deref()).unwrap_or_default();
    let result: Value = serde_json::from_str(text).unwrap_or_default();
    match (ended, failure_of(pod)) {
        (Some(ended), None) if ended.exit_code == 0 && result.is_object() => {
            AgentState::Succeeded(result)
        }
        _ if pod.is_deleted() => AgentState::Deleted,
        (_, Some(failure)) => AgentState::Failed(Box::new(failure)),
        // The command line was refused, and the kubelet has taken the message from the log.
        (Some(ended), _) if ended.exit_code == 2 => AgentState::Failed(Box::new(Failure {
            error: text.lines().next().unwrap_or_default().to_owned(),
            kind: ErrorKind::Usage,
            at_peer: false,
            source_owners: None,
            target: None,
        })),
        (Some(ended), _) => AgentState::Lost(format!(
            "ended with code {} ({})",
            ended.exit_code,
            ended.reason.as_deref().unwrap_or("no reason")
        )),
        _ if phase(pod) == "Failed" => {
            let reason = pod.status.as_ref().and_then(|status| status.reason.as_deref());
            AgentState::Lost(format!("was stopped by its node ({})", reason.unwrap_or("no reason")))
        }
        _ if state.is_some_and(|state| state.running.is_some()) => AgentState::Running,
        _ => AgentState::NotStarted,
    }
}

pub fn failure_of(pod: &Pod) -> Option<Failure> {
    serde_json::from_str(container_state(pod)?.terminated.as_ref()?.message.as_ref()?).ok()
}

/// Ends a pod, and keeps its result.
pub fn stop(pod: &Pod) -> Option<Write> {
    let is_stopping = pod.spec.as_ref().is_some_and(|spec| spec.active_deadline_seconds == Some(1));
    (!is_stopping).then(|| Write::patch(pod, json!({"spec": {"activeDeadlineSeconds": 1}})))
}

/// Whether an agent's pod has ended, and is known to have written nothing.
pub fn has_left_target_unchanged(pod: &Pod) -> bool {
    has_never_run(pod) || failure_of(pod).is_some_and(|failure| failure.target.is_some())
}

/// Whether its deadline has ended it before its container was created. A kubelet that has lost
/// track of a container, as in an eviction, also reports no ID for it.
fn has_never_run(pod: &Pod) -> bool {
    let reason = pod.status.as_ref().and_then(|status| status.reason.as_deref());
    let is_unborn = |status: &ContainerStatus| {
        let has_history = status.last_state.as_ref().is_some_and(|last| last.terminated.is_some());
        status.container_id.is_none() && status.restart_count == 0 && !has_history
    };
    reason == Some("DeadlineExceeded")
        && !is_evicted(pod)
        && container_status(pod).is_some_and(is_unborn)
}

pub fn has_finished(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|found| found.status == "True")
}

/// By a drain, an autoscaler, preemption or a node's shutdown.
pub fn is_evicted(pod: &Pod) -> bool {
    condition(pod, "DisruptionTarget").is_some_and(|found| found.status == "True")
}

/// The scheduler's words, if it has found no node.
pub fn why_unscheduled(pod: &Pod) -> Option<&str> {
    let found = condition(pod, "PodScheduled").filter(|found| found.status == "False")?;
    Some(found.message.as_deref().unwrap_or_default())
}

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn container_state(pod: &Pod) -> Option<&ContainerState> {
    container_status(pod)?.state.as_ref()
}

fn parse_revision(text: Option<String>) -> Result<u64> {
    text.and_then(|text| text.parse().ok()).ok_or_else(|| other("a revision is not a number"))
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|found| found.type_ == kind)
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

/// By name, since a mesh may have added containers.
fn container_status(pod: &Pod) -> Option<&ContainerStatus> {
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    statuses.iter().find(|status| status.name == CONTAINER)
}

fn may_write(pod: &Pod, volume: &str) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let debuggers = spec.ephemeral_containers.iter().flatten();
    let places = containers
        .map(|found| (&found.volume_mounts, &found.volume_devices))
        .chain(debuggers.map(|found| (&found.volume_mounts, &found.volume_devices)));
    let mut is_mounted = false;
    for (mounts, devices) in places {
        for mount in mounts.iter().flatten().filter(|mount| mount.name == volume) {
            is_mounted = true;
            if mount.read_only != Some(true) {
                return true;
            }
        }
        if devices.iter().flatten().any(|device| device.name == volume) {
            return true;
        }
    }
    // The kubelet rewrites groups and modes before such a pod starts, however it is mounted.
    let regroups = spec.security_context.as_ref().is_some_and(|context| context.fs_group.is_some());
    // KubeVirt holds a VM's hot-plugged disk with a pod that does not mount it.
    !is_mounted || (regroups && phase(pod) == "Pending")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mutations, object, patched};

    fn ended(code: i32, message: &str) -> AgentState {
        let state = json!({"terminated": {"exitCode": code, "message": message}});
        let status = json!({"containerStatuses": [{"name": CONTAINER, "state": state}]});
        agent_state(Some(&object(json!({"status": status}))))
    }

    #[test]
    fn a_pod_writes_unless_its_pvc_or_every_mount_is_read_only() {
        let place = |kind: &str, read_only: bool| json!([{"name": "c", kind: [{"name": "v", "readOnly": read_only}]}]);
        let volume = |read_only: bool| json!([{"name": "v", "persistentVolumeClaim": {"claimName": "a", "readOnly": read_only}}]);
        let reader = json!({"volumes": volume(false), "containers": place("volumeMounts", true)});
        for (change, writes) in [
            (json!({}), false),
            (json!({"containers": [{"name": "c"}]}), true),
            (json!({"containers": [{"name": "c"}], "volumes": volume(true)}), false),
            (json!({"containers": place("volumeMounts", false)}), true),
            (json!({"initContainers": place("volumeMounts", false)}), true),
            (json!({"ephemeralContainers": place("volumeMounts", false)}), true),
            (json!({"containers": place("volumeDevices", true)}), true),
            (json!({"securityContext": {"fsGroup": 5}}), true),
            (json!({"containers": place("volumeDevices", false), "volumes": volume(true)}), false),
        ] {
            let pod = object(json!({"spec": patched(reader.clone(), change.clone())}));
            assert_eq!(uses(&pod)[0].writes, writes, "{change}");
        }
    }

    #[test]
    fn a_container_that_the_kubelet_has_lost_may_have_run() {
        for (reason, container, expected) in [
            ("DeadlineExceeded", json!({}), true),
            ("Evicted", json!({}), false),
            ("DeadlineExceeded", json!({"containerID": "a"}), false),
            ("DeadlineExceeded", json!({"restartCount": 1}), false),
            ("DeadlineExceeded", json!({"lastState": {"terminated": {"exitCode": 137}}}), false),
        ] {
            let statuses = [patched(json!({"name": CONTAINER}), container)];
            let pod = object(
                json!({"status": {"phase": "Failed", "reason": reason, "containerStatuses": statuses}}),
            );
            assert_eq!(has_never_run(&pod), expected, "{pod:?}");
        }
    }

    #[test]
    fn only_exit_code_zero_with_a_result_is_success() {
        let result = r#"{"digest":"pv1"}"#;
        assert!(matches!(ended(0, result), AgentState::Succeeded(_)));
        assert!(matches!(ended(0, ""), AgentState::Lost(_)));
        assert!(matches!(ended(137, result), AgentState::Lost(_)));
        let failure = r#"{"error":"full","kind":"no_space"}"#;
        assert!(
            matches!(ended(1, failure), AgentState::Failed(it) if it.kind == ErrorKind::NoSpace)
        );
        assert!(
            mutations(failure).all(|text| !matches!(ended(1, &text), AgentState::Succeeded(_)))
        );
    }
}
