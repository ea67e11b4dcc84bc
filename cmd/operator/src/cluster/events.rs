//! Writes events once, and reads those that tell why something is stuck.

use k8s_openapi::{api::core::v1::Event, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{Api, Client, Resource, api::ListParams};
use serde_json::json;

use super::{Calls, Meta, fingerprint};
use crate::error::Result;

const MAX_MESSAGE_BYTES: usize = 1024;
/// Of one object's events, which expire after an hour.
const MAX_READ: usize = 32;

/// The same event has the same name, so that a repeat adds nothing. A lost one stops nothing.
pub(crate) async fn publish<K: Resource<DynamicType = ()>>(
    client: &Client,
    about: &K,
    is_warning: bool,
    reason: &str,
    message: &str,
) {
    let namespace = about.meta().namespace.as_deref().unwrap_or("default");
    let (kind, name, now) = (K::kind(&()), about.called(), Time(Timestamp::now()));
    let event = json!({
        "metadata": {"name": format!("pvclone.{}", fingerprint(&[about.id(), reason, message]))},
        "involvedObject": about.object_ref(&()),
        "type": if is_warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)],
        "source": {"component": "pvclone"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    match Api::<Event>::namespaced(client.clone(), namespace).add(event).await {
        Ok(true) => tracing::info!(%kind, namespace, name, reason, "{message}"),
        Ok(false) => {}
        Err(error) => tracing::debug!("cannot write an event: {error}"),
    }
}

/// The latest events of the object with this UID, oldest first.
pub(crate) async fn about(client: &Client, namespace: &str, uid: &str) -> Result<Vec<Event>> {
    let filter = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
    let mut events =
        Api::<Event>::namespaced(client.clone(), namespace).gather(filter, Some).await?;
    events.sort_by_key(Meta::revision);
    Ok(events.split_off(events.len().saturating_sub(MAX_READ)))
}

pub(crate) fn is_warning(event: &Event) -> bool {
    event.type_.as_deref() == Some("Warning")
}

pub(crate) async fn last_warning(client: &Client, object: &impl Resource) -> Result<Option<Event>> {
    Ok(about(client, object.ns(), object.id()).await?.into_iter().rfind(is_warning))
}
