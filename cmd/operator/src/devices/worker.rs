//! The pod, in the operator's namespace, that looks at a disk or zeroes it.

use k8s_openapi::{
    api::core::v1::{PersistentVolume, Pod, Toleration},
    jiff::Timestamp,
};
use serde_json::Value;

use super::volume;
use crate::{
    api::{
        clone::VolumeMode, clone_stage::User, devices::BlockDevice, options::PodOptions,
        reason::Reason,
    },
    cluster::{
        Calls, Role,
        agent::{Access, AgentPod, Attachment},
        metadata_for, name_for, obstacles,
        pods::{self, AgentState},
        pvcs::Pvc,
    },
    context::Context,
    error::{Objection, Result, fail},
    meta::Meta,
};

const ROLE: Role = Role::Device;

#[derive(Clone, Copy)]
pub(super) enum Task {
    Check,
    Wipe,
}

/// The agent's result, once there is one.
pub(super) async fn run(
    context: &Context,
    device: &BlockDevice,
    task: Task,
) -> Result<Option<Value>> {
    let namespace = &context.settings.namespace;
    let name = name_for(device, ROLE);
    let pods = context.api::<Pod>(namespace);
    let Some(pod) = pods.get_opt(&name).await? else {
        // What an interrupted removal has left would never bind.
        let claim = context.api::<Pvc>(namespace).get_opt(&name).await?;
        if claim.is_none_or(|claim| claim.is_deleted()) && !remove(context, device).await? {
            return Ok(None);
        }
        volume::check_unshared(context, device, &name).await?;
        volume::publish(context, device, &name, namespace, metadata_for(device, ROLE, namespace))
            .await?;
        return pods.add(manifest(context, device, task)).await.map(|_| None);
    };
    match pods::agent_state(Some(&pod)) {
        AgentState::Succeeded(result) => Ok(Some(result)),
        AgentState::Running => Ok(None),
        AgentState::NotStarted => {
            let obstacle = obstacles::of_pod(&context.client, &pod, Timestamp::now()).await?;
            obstacle.map_or(Ok(None), |cause| Err(Objection::Wait(cause).into()))
        }
        AgentState::Failed(failure) => fail!(Reason::AgentFailed, "{}", failure.error),
        AgentState::Deleted => Ok(None),
        AgentState::Lost(how) => fail!(Reason::PodLost, "the pod {} {how}", pod.name()),
    }
}

/// True once the pod, its claim and its volume have gone.
pub(super) async fn remove(context: &Context, device: &BlockDevice) -> Result<bool> {
    let namespace = &context.settings.namespace;
    let name = name_for(device, ROLE);
    Ok(context.api::<Pod>(namespace).remove(&name).await?
        && context.api::<Pvc>(namespace).remove(&name).await?
        && context.all::<PersistentVolume>().remove(&name).await?)
}

fn manifest(context: &Context, device: &BlockDevice, task: Task) -> Pod {
    let settings = &context.settings;
    let (command, access) = match task {
        Task::Check => ("devices", Access::Read),
        Task::Wipe => ("wipe", Access::Write),
    };
    let disk = Attachment::new(&name_for(device, ROLE), VolumeMode::Block, access);
    let mut arguments = vec![command.to_owned(), disk.path.to_owned()];
    if access == Access::Write {
        arguments.push(format!("--expect-identity={}", device.spec.identity));
        arguments.push(format!("--expect-size={}", device.spec.size_bytes));
    }
    // The disk decides the node.
    let tolerations =
        vec![Toleration { operator: Some("Exists".to_owned()), ..Toleration::default() }];
    let options = PodOptions {
        tolerations,
        node_selector: None,
        affinity: None,
        ..settings.pod_defaults.clone()
    };
    let metadata = metadata_for(device, ROLE, &settings.namespace);
    let pod = AgentPod {
        options,
        arguments,
        pvcs: vec![disk],
        ..AgentPod::new(metadata, User::Root, &settings.image)
    };
    pod.build(settings)
}
