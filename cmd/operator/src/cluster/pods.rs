//! Which claims a pod uses, and how an agent's pod stands.

use k8s_openapi::{
    api::core::v1::{ContainerState, Pod, Volume},
    jiff::Timestamp,
};
use kube::{Api, Client, api::ListParams};
use pvclone::ErrorKind;
use serde::Deserialize;
use serde_json::Value;

use super::{Calls, Meta, agent::CONTAINER, events};
use crate::{
    api::keys,
    error::{Cause, Error, Result, cause},
};

/// One pod's use of one claim.
#[derive(Debug, Clone, Default)]
pub(crate) struct Use {
    pub(crate) claim: String,
    pub(crate) pod: String,
    pub(crate) node: Option<String>,
    pub(crate) writes: bool,
    pub(crate) finished: bool,
    /// The labels of a pod that the operator made.
    pub(crate) role: Option<String>,
    pub(crate) owner: Option<String>,
    pub(crate) last_step: Option<String>,
    pub(crate) created: Timestamp,
}

impl Use {
    /// A user's own pod, which has got as far as a node.
    pub(crate) fn counts_as_use(&self) -> bool {
        self.role.is_none() && self.last_step.is_none() && self.node.is_some()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum AgentState {
    NotStarted,
    Running,
    Succeeded(Value),
    /// It gave a reason of its own.
    Failed {
        kind: ErrorKind,
        message: String,
    },
    /// It was evicted or killed.
    Lost(String),
    Deleted,
}

pub(crate) fn uses(pod: &Pod) -> Vec<Use> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let one = |volume: &Volume| {
        let (claim, read_only) = match &volume.persistent_volume_claim {
            Some(claim) => (claim.claim_name.clone(), claim.read_only == Some(true)),
            None => (
                volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.called(), volume.name))?,
                false,
            ),
        };
        Some(Use {
            claim,
            pod: pod.called().to_owned(),
            node: spec.node_name.clone(),
            writes: !read_only && may_write(pod, &volume.name),
            finished: matches!(phase(pod), "Succeeded" | "Failed"),
            role: pod.label(keys::ROLE).map(String::from),
            owner: pod.label(keys::OWNER_UID).map(String::from),
            last_step: pod.label(keys::LAST_STEP).map(String::from),
            created: pod.created(),
        })
    };
    spec.volumes.iter().flatten().filter_map(one).collect()
}

/// The uses in a namespace that `wanted` keeps, as they are now.
pub(crate) async fn uses_in(
    client: &Client,
    namespace: &str,
    wanted: impl Fn(&Use) -> bool,
) -> Result<Vec<Use>> {
    let pick = |pod: Pod| {
        Some(uses(&pod).into_iter().filter(&wanted).collect::<Vec<_>>())
            .filter(|uses| !uses.is_empty())
    };
    let pods = Api::namespaced(client.clone(), namespace);
    Ok(pods.gather(ListParams::default(), pick).await?.concat())
}

/// No change to a pod so far has a higher revision, and every later one has.
pub(crate) async fn latest_revision(client: &Client) -> Result<u64> {
    let first = ListParams::default().limit(1);
    let list = Api::<Pod>::all(client.clone()).list_metadata(&first).await?;
    let revision = list.metadata.resource_version.and_then(|text| text.parse().ok());
    revision.ok_or(Error::Other("a revision is not a number".to_owned()))
}

pub(crate) fn agent_state(pod: Option<&Pod>) -> AgentState {
    let Some(pod) = pod else { return AgentState::Deleted };
    let state = container_state(pod);
    let ended = state.and_then(|state| state.terminated.as_ref());
    let text = ended.and_then(|ended| ended.message.as_deref()).unwrap_or_default();
    let result: Value = serde_json::from_str(text).unwrap_or_default();
    let failure = ErrorKind::deserialize(&result["kind"]).ok().zip(result["error"].as_str());
    match (ended, failure) {
        (Some(ended), None) if ended.exit_code == 0 && result.is_object() => {
            AgentState::Succeeded(result)
        }
        _ if pod.is_deleted() => AgentState::Deleted,
        (_, Some((kind, message))) => AgentState::Failed { kind, message: message.to_owned() },
        // The command line was refused, and the kubelet has taken the message from the log.
        (Some(ended), _) if ended.exit_code == 2 => AgentState::Failed {
            kind: ErrorKind::Usage,
            message: text.lines().next().unwrap_or_default().to_owned(),
        },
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

/// What keeps a pod from starting, in the words of the scheduler or the kubelet.
pub(crate) async fn obstacle(client: &Client, pod: &Pod) -> Result<Option<Cause>> {
    let words = |message: &Option<String>| message.clone().unwrap_or_default();
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if let Some(unplaced) =
        conditions.find(|found| found.type_ == "PodScheduled" && found.status == "False")
    {
        return Ok(Some(cause!("Unschedulable", "{}", words(&unplaced.message))));
    }
    if let Some(waiting) = container_state(pod).and_then(|state| state.waiting.as_ref()) {
        match waiting.reason.as_deref().unwrap_or_default() {
            "" | "ContainerCreating" | "PodInitializing" => {}
            reason if reason.contains("Image") => {
                return Ok(Some(cause!("ImagePull", "{}", words(&waiting.message))));
            }
            _ => return Ok(Some(cause!("ContainerConfig", "{}", words(&waiting.message)))),
        }
    }
    let warning = events::last_warning(client, pod).await?;
    let warning = warning.filter(|event| event.reason.as_deref() != Some("FailedScheduling"));
    Ok(warning.map(|event| words(&event.message)).map(|message| {
        let lacks_config = message.contains("configmap") && message.ends_with("not found");
        cause!(if lacks_config { "ContainerConfig" } else { "PodNotStarted" }, "{message}")
    }))
}

pub(crate) fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

/// By name, since a mesh may have added containers.
fn container_state(pod: &Pod) -> Option<&ContainerState> {
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    statuses.iter().find(|status| status.name == CONTAINER)?.state.as_ref()
}

fn may_write(pod: &Pod, volume: &str) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let debuggers = spec.ephemeral_containers.iter().flatten();
    let mut places = containers
        .map(|found| (&found.volume_mounts, &found.volume_devices))
        .chain(debuggers.map(|found| (&found.volume_mounts, &found.volume_devices)));
    // The kubelet rewrites groups and modes before such a pod starts, however it is mounted.
    let regroups = spec.security_context.as_ref().is_some_and(|context| context.fs_group.is_some());
    (regroups && phase(pod) == "Pending")
        || places.any(|(mounts, devices)| {
            mounts
                .iter()
                .flatten()
                .any(|mount| mount.name == volume && mount.read_only != Some(true))
                || devices.iter().flatten().any(|device| device.name == volume)
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{mutations, object, patched};

    fn ended(code: i32, message: &str) -> AgentState {
        let state = json!({"terminated": {"exitCode": code, "message": message}});
        let status = json!({"containerStatuses": [{"name": CONTAINER, "state": state}]});
        agent_state(Some(&object(json!({"status": status}))))
    }

    #[test]
    fn a_pod_writes_unless_its_claim_or_every_mount_is_read_only() {
        let place = |kind: &str, read_only: bool| json!([{"name": "c", kind: [{"name": "v", "readOnly": read_only}]}]);
        let volume = |read_only: bool| json!([{"name": "v", "persistentVolumeClaim": {"claimName": "a", "readOnly": read_only}}]);
        let reader = json!({"volumes": volume(false), "containers": place("volumeMounts", true)});
        for (change, writes) in [
            (json!({}), false),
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
    fn only_exit_code_zero_with_a_result_is_success() {
        let result = r#"{"digest":"pv1"}"#;
        assert!(matches!(ended(0, result), AgentState::Succeeded(_)));
        assert!(matches!(ended(0, ""), AgentState::Lost(_)));
        assert!(matches!(ended(137, result), AgentState::Lost(_)));
        let failure = r#"{"error":"full","kind":"no_space"}"#;
        assert_eq!(
            ended(1, failure),
            AgentState::Failed { kind: ErrorKind::NoSpace, message: "full".into() }
        );
        assert!(
            mutations(failure).all(|text| !matches!(ended(1, &text), AgentState::Succeeded(_)))
        );
    }
}
