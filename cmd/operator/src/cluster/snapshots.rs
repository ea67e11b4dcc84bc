//! As much of the snapshot API as a clone needs. A cluster need not have it.

use kube::{
    Api, Client, CustomResource, Resource,
    api::{ListParams, ObjectMeta},
};
use pvclone_api::parse_claim_size;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Calls, is_name, write::Write};
use crate::{error::Result, meta::Meta};

pub const GROUP: &str = "snapshot.storage.k8s.io";
const IS_DEFAULT: &str = "snapshot.storage.kubernetes.io/is-default-class";

#[derive(Debug, Clone, Default, Serialize, Deserialize, CustomResource)]
#[kube(group = "snapshot.storage.k8s.io", version = "v1", kind = "VolumeSnapshot")]
#[kube(namespaced, status = "SnapshotStatus", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotSpec {
    pub volume_snapshot_class_name: Option<String>,
    pub source: SnapshotSource,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotSource {
    pub persistent_volume_claim_name: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotStatus {
    bound_volume_snapshot_content_name: Option<String>,
    ready_to_use: Option<bool>,
    restore_size: Option<k8s_openapi::apimachinery::pkg::api::resource::Quantity>,
    error: Option<SnapshotError>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct SnapshotError {
    message: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, CustomResource)]
#[kube(group = "snapshot.storage.k8s.io", version = "v1", kind = "VolumeSnapshotContent")]
#[kube(schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct ContentSpec {
    pub driver: String,
    pub source_volume_mode: Option<String>,
    deletion_policy: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSnapshotClass {
    metadata: ObjectMeta,
    driver: String,
    deletion_policy: Option<String>,
}

impl k8s_openapi::Resource for VolumeSnapshotClass {
    const API_VERSION: &str = "snapshot.storage.k8s.io/v1";
    const GROUP: &str = GROUP;
    const KIND: &str = "VolumeSnapshotClass";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "volumesnapshotclasses";
    type Scope = k8s_openapi::ClusterResourceScope;
}

impl k8s_openapi::Metadata for VolumeSnapshotClass {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[derive(Debug, Clone)]
pub struct Snapshot {
    pub object: VolumeSnapshot,
    /// What the storage says about it, once it has been taken.
    pub content: Option<VolumeSnapshotContent>,
}

impl Snapshot {
    pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Option<Self>> {
        let snapshots = Api::<VolumeSnapshot>::namespaced(client.clone(), namespace);
        let Some(object) = snapshots.get_opt(name).await? else { return Ok(None) };
        let status = object.status.clone().unwrap_or_default();
        let content = match status.bound_volume_snapshot_content_name.filter(|name| is_name(name)) {
            Some(name) => Api::all(client.clone()).get_opt(&name).await?,
            None => None,
        };
        Ok(Some(Self { object, content }))
    }

    pub fn is_ready(&self) -> bool {
        self.object.status.as_ref().is_some_and(|status| status.ready_to_use == Some(true))
    }

    pub fn error(&self) -> Option<&str> {
        self.object.status.as_ref()?.error.as_ref()?.message.as_deref()
    }

    /// The least that a PVC must ask for to be restored from it. 0 if that is not known.
    pub fn restore_bytes(&self) -> u64 {
        let size = self.object.status.as_ref().and_then(|status| status.restore_size.as_ref());
        size.and_then(|size| parse_claim_size(&size.0)).unwrap_or(0)
    }

    /// Deletes a temporary one with its data, even if its class says `Retain`.
    pub fn delete(&self) -> Vec<Write> {
        let is_retained = |it: &&VolumeSnapshotContent| retains(it.spec.deletion_policy.as_deref());
        let release = (self.content.iter().filter(is_retained))
            .map(|content| Write::patch(content, json!({"spec": {"deletionPolicy": "Delete"}})));
        let delete = self.object.meta().deletion_timestamp.is_none();
        release.chain(delete.then(|| Write::delete(&self.object))).collect()
    }
}

/// Of the driver's classes: one that deletes its snapshots, then the default, then the first by name.
pub async fn class_for(client: &Client, driver: &str) -> Result<Option<String>> {
    let classes = Api::<VolumeSnapshotClass>::all(client.clone());
    let ranked = classes.list_paged(ListParams::default(), |class| {
        let is_default = class.annotation(IS_DEFAULT) == Some("true");
        let rank =
            (retains(class.deletion_policy.as_deref()), !is_default, class.name().to_owned());
        (class.driver == driver).then_some(rank)
    });
    Ok(ranked.await?.into_iter().min().map(|(.., name)| name))
}

fn retains(policy: Option<&str>) -> bool {
    policy == Some("Retain")
}
