//! The local volume and claim through which a pod reaches a disk, with no privilege.

use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::{
    api::{clone::VolumeMode, devices::BlockDevice},
    cluster::{
        Calls, Meta,
        claims::{Claim, Shape},
    },
    context::Context,
    error::{Result, wait},
};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// The volume is never reclaimed by Kubernetes, and binds to that claim only.
pub(super) async fn publish(
    context: &Context,
    device: &BlockDevice,
    name: &str,
    namespace: &str,
    claim: Value,
) -> Result<Claim> {
    let volumes = context.all::<PersistentVolume>();
    let shape = Shape {
        class: Some(String::new()),
        mode: VolumeMode::Block,
        bytes: device.spec.size_bytes.unsigned_abs(),
        ..Shape::default()
    };
    if volumes.get_opt(name).await?.is_none() {
        // Kubernetes matches a volume's node by labels only.
        let on_node = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [hostname(context, device).await?]}]});
        let spec = json!({
            "capacity": shape.spec()["resources"]["requests"],
            "accessModes": shape.access_modes,
            "volumeMode": shape.mode,
            "persistentVolumeReclaimPolicy": "Retain",
            "local": {"path": device.spec.path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            "claimRef": {"namespace": namespace, "name": claim["name"]},
        });
        volumes
            .add(json!({"metadata": {"name": name, "labels": claim["labels"]}, "spec": spec}))
            .await?;
    }
    let mut spec = shape.spec();
    spec["volumeName"] = json!(name);
    context.api(namespace).ensure(json!({"metadata": claim, "spec": spec})).await
}

/// Refuses while any volume but `own` names the disk.
pub(super) async fn check_unshared(
    context: &Context,
    device: &BlockDevice,
    own: &str,
) -> Result<()> {
    let (volumes, host) =
        (context.all::<PersistentVolume>(), json!(hostname(context, device).await?).to_string());
    let others = volumes.gather(ListParams::default(), |volume| {
        let spec = volume.spec.as_ref()?;
        let nodes = json!(spec.node_affinity).to_string();
        let may_be_here = nodes.contains(&host) || !nodes.contains(HOSTNAME);
        (spec.local.as_ref()?.path == device.spec.path && may_be_here && volume.called() != own)
            .then(|| volume.called().to_owned())
    });
    match others.await?.first() {
        Some(other) => {
            wait!("VolumeExists", "the PersistentVolume {other} names this disk; delete it first")
        }
        None => Ok(()),
    }
}

async fn hostname(context: &Context, device: &BlockDevice) -> Result<String> {
    let node = context.all::<Node>().get_metadata_opt(&device.spec.node_name).await?;
    match node.as_ref().and_then(|node| node.label(HOSTNAME)) {
        Some(hostname) => Ok(hostname.to_owned()),
        None => wait!(
            "NoSuchNode",
            "there is no node {} with the label {HOSTNAME}",
            device.spec.node_name
        ),
    }
}
