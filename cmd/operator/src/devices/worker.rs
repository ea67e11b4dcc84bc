//! The pod, in the operator's namespace, that looks at a disk or zeroes it.

use k8s_openapi::api::core::v1::{PersistentVolume, Pod, Toleration};
use serde_json::Value;

use super::volume;
use crate::{
    api::{clone::VolumeMode, devices::BlockDevice, options::PodOptions},
    cluster::{
        Calls, Meta,
        agent::{Access, AgentPod, Extras, volume_path},
        claims::Claim,
        metadata_for, name_for,
        pods::{self, AgentState},
    },
    context::Context,
    error::{Error, Result, fail},
};

const ROLE: &str = "device";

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
    let (namespace, name) = (&context.settings.namespace, name_for(device, ROLE));
    let pods = context.api::<Pod>(namespace);
    let Some(pod) = pods.get_opt(&name).await? else {
        // What an interrupted removal has left would never bind.
        let claim = context.api::<Claim>(namespace).get_opt(&name).await?;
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
            pods::obstacle(&context.client, &pod).await?.map(Error::Wait).map_or(Ok(None), Err)
        }
        AgentState::Failed { message, .. } => fail!("AgentFailed", "{message}"),
        AgentState::Deleted => Ok(None),
        AgentState::Lost(how) => fail!("PodLost", "the pod {} {how}", pod.called()),
    }
}

/// True once the pod, its claim and its volume have gone.
pub(super) async fn remove(context: &Context, device: &BlockDevice) -> Result<bool> {
    let (namespace, name) = (&context.settings.namespace, name_for(device, ROLE));
    Ok(context.api::<Pod>(namespace).remove(&name).await?
        && context.api::<Claim>(namespace).remove(&name).await?
        && context.all::<PersistentVolume>().remove(&name).await?)
}

fn manifest(context: &Context, device: &BlockDevice, task: Task) -> Value {
    let (settings, spec, path) =
        (&context.settings, &device.spec, volume_path(VolumeMode::Block).to_owned());
    let (arguments, access) = match task {
        Task::Check => (vec!["devices".to_owned(), path], Access::Read),
        Task::Wipe => {
            let expected = [
                format!("--expect-identity={}", spec.identity),
                format!("--expect-size={}", spec.size_bytes),
            ];
            ([["wipe".to_owned(), path], expected].concat(), Access::Write)
        }
    };
    // The disk decides the node. Root owns the device's file, and so needs no capability.
    let tolerations =
        vec![Toleration { operator: Some("Exists".to_owned()), ..Toleration::default() }];
    let own = PodOptions { run_as_root: Some(true), tolerations, ..PodOptions::default() };
    AgentPod {
        metadata: metadata_for(device, ROLE, &settings.namespace),
        options: PodOptions {
            node_selector: None,
            affinity: None,
            ..settings.pod_defaults.under(Some(&own))
        },
        image: &settings.image,
        arguments,
        claim: &name_for(device, ROLE),
        mode: VolumeMode::Block,
        access,
        extras: Extras::default(),
    }
    .manifest(settings)
}
