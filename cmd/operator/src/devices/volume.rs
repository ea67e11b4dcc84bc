//! The local volume and claim through which a pod reaches a disk, with no privilege.

use k8s_openapi::api::core::v1::{
    LocalVolumeSource, Node, NodeSelector, ObjectReference, PersistentVolume, PersistentVolumeSpec,
    VolumeNodeAffinity,
};
use kube::api::{ListParams, ObjectMeta};
use serde_json::json;

use crate::{
    api::{clone::VolumeMode, devices::BlockDevice, reason::Reason},
    cluster::{
        Calls,
        placement::{HOSTNAME, nodes_labelled},
        pvcs::{Pvc, Shape},
    },
    context::Context,
    error::{Result, wait},
    meta::Meta,
};

/// The volume is never reclaimed by Kubernetes, and binds to that claim only.
pub(super) async fn publish(
    context: &Context,
    device: &BlockDevice,
    name: &str,
    namespace: &str,
    claim: ObjectMeta,
) -> Result<Pvc> {
    let volumes = context.all::<PersistentVolume>();
    let shape = Shape {
        class: Some(String::new()),
        mode: VolumeMode::Block,
        bytes: device.spec.size_bytes.unsigned_abs(),
        ..Shape::default()
    };
    let mut wanted = shape.spec();
    if volumes.get_opt(name).await?.is_none() {
        // Kubernetes matches a PV's node by labels only.
        let node_selector_terms =
            nodes_labelled([(HOSTNAME.to_owned(), vec![hostname(context, device).await?])]);
        let holder = ObjectReference {
            namespace: Some(namespace.to_owned()),
            name: claim.name.clone(),
            ..ObjectReference::default()
        };
        let spec = PersistentVolumeSpec {
            capacity: wanted.resources.clone().and_then(|resources| resources.requests),
            access_modes: wanted.access_modes.clone(),
            volume_mode: wanted.volume_mode.clone(),
            persistent_volume_reclaim_policy: Some("Retain".to_owned()),
            local: Some(LocalVolumeSource { path: device.spec.path.clone(), fs_type: None }),
            node_affinity: Some(VolumeNodeAffinity {
                required: Some(NodeSelector { node_selector_terms }),
            }),
            claim_ref: Some(holder),
            ..PersistentVolumeSpec::default()
        };
        let metadata = ObjectMeta {
            name: Some(name.to_owned()),
            labels: claim.labels.clone(),
            ..ObjectMeta::default()
        };
        volumes.add(PersistentVolume { metadata, spec: Some(spec), status: None }).await?;
    }
    wanted.volume_name = Some(name.to_owned());
    context.api(namespace).ensure(Pvc { metadata: claim, spec: Some(wanted), status: None }).await
}

/// Refuses while any volume but `own` names the disk.
pub(super) async fn check_unshared(
    context: &Context,
    device: &BlockDevice,
    own: &str,
) -> Result<()> {
    let volumes = context.all::<PersistentVolume>();
    let host = json!(hostname(context, device).await?).to_string();
    let others = volumes.list_paged(ListParams::default(), |volume| {
        let spec = volume.spec.as_ref()?;
        let nodes = json!(spec.node_affinity).to_string();
        let may_be_here = nodes.contains(&host) || !nodes.contains(HOSTNAME);
        (spec.local.as_ref()?.path == device.spec.path && may_be_here && volume.name() != own)
            .then(|| volume.name().to_owned())
    });
    match others.await?.first() {
        Some(other) => {
            wait!(
                Reason::VolumeExists,
                "the PersistentVolume {other} names this disk; delete it first"
            )
        }
        None => Ok(()),
    }
}

async fn hostname(context: &Context, device: &BlockDevice) -> Result<String> {
    let node = context.all::<Node>().get_metadata_opt(&device.spec.node_name).await?;
    match node.as_ref().and_then(|node| node.label(HOSTNAME)) {
        Some(hostname) => Ok(hostname.to_owned()),
        None => wait!(
            Reason::NoSuchNode,
            "there is no node {} with the label {HOSTNAME}",
            device.spec.node_name
        ),
    }
}
