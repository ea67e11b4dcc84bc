//! The snapshot API, which a cluster need not have.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use super::{Calls, Meta};
use crate::error::Result;

pub(crate) const GROUP: &str = "snapshot.storage.k8s.io";
const IS_DEFAULT: &str = "snapshot.storage.kubernetes.io/is-default-class";

pub(crate) fn snapshots(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &resource("VolumeSnapshot"))
}

/// What the storage says about a snapshot, once it has been taken.
pub(crate) async fn content(
    client: &Client,
    snapshot: &DynamicObject,
) -> Result<Option<DynamicObject>> {
    let Some(name) = snapshot.data["status"]["boundVolumeSnapshotContentName"].as_str() else {
        return Ok(None);
    };
    Ok(Api::all_with(client.clone(), &resource("VolumeSnapshotContent")).get_opt(name).await?)
}

pub(crate) fn is_ready(snapshot: &DynamicObject) -> bool {
    snapshot.data["status"]["readyToUse"] == true
}

/// The driver's default class, or else its first by name.
pub(crate) async fn class_for(client: &Client, driver: &str) -> Result<Option<String>> {
    let classes = Api::<DynamicObject>::all_with(client.clone(), &resource("VolumeSnapshotClass"));
    let ranked = classes.gather(ListParams::default(), |class| {
        let rank = (class.annotation(IS_DEFAULT) != Some("true"), class.called().to_owned());
        (class.data["driver"] == driver).then_some(rank)
    });
    Ok(ranked.await?.into_iter().min().map(|(_, name)| name))
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind))
}
