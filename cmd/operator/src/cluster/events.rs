//! Writes events, and reads those that tell why something is stuck.

use k8s_openapi::api::core::v1::{Event, ObjectReference};
use kube::{
    Api, Client, Resource,
    api::ListParams,
    runtime::events::{self, EventType, Recorder, Reporter},
};

use super::Calls;
use crate::{api::reason::Cause, error::Result, meta::Meta};

const MAX_MESSAGE_BYTES: usize = 1024;
/// Of one object's events, which expire after an hour.
const MAX_READ: usize = 32;

/// Repeats of one reason within a few minutes are counted in the first event, and keep its message.
pub struct Events(Recorder);

/// An event to be written.
#[derive(Debug, Clone)]
pub struct Notice {
    pub about: ObjectReference,
    /// Events that differ in this are not taken for repeats.
    pub related: Option<ObjectReference>,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    pub fn new<K: Resource<DynamicType = ()>>(about: &K, reason: &str, message: &str) -> Self {
        Self {
            about: about.object_ref(&()),
            related: None,
            is_warning: false,
            reason: reason.to_owned(),
            message: message.to_owned(),
        }
    }

    pub fn warning<K: Resource<DynamicType = ()>>(about: &K, cause: &Cause) -> Self {
        Self::new(about, &cause.reason.to_string(), &cause.to_string()).warning_if(true)
    }

    pub fn warning_if(self, is_warning: bool) -> Self {
        Self { is_warning, ..self }
    }

    pub fn related_to<K: Resource<DynamicType = ()>>(self, other: &K) -> Self {
        Self { related: Some(other.object_ref(&())), ..self }
    }
}

impl Events {
    pub fn new(client: &Client, identity: &str) -> Self {
        let instance = Some(identity.to_owned());
        Self(Recorder::new(client.clone(), Reporter { controller: "pvclone".to_owned(), instance }))
    }

    /// Logs it too. An event that is lost stops nothing.
    pub async fn publish(&self, notice: Notice) {
        let Notice { mut about, mut related, is_warning, reason, message } = notice;
        let ObjectReference { kind, namespace, name, .. } = &about;
        match is_warning {
            true => tracing::warn!(kind, namespace, name, reason, "{message}"),
            false => tracing::info!(kind, namespace, name, reason, "{message}"),
        }
        // A repeat may not change the references.
        related.iter_mut().chain([&mut about]).for_each(|object| object.resource_version = None);
        let event = events::Event {
            type_: if is_warning { EventType::Warning } else { EventType::Normal },
            reason,
            note: Some(message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned()),
            action: "Reconcile".to_owned(),
            secondary: related,
        };
        if let Err(error) = self.0.publish(&event, &about).await {
            tracing::debug!("cannot write an event: {error}");
        }
    }
}

/// The latest events of the object with this UID, oldest first.
pub async fn about(client: &Client, namespace: &str, uid: &str) -> Result<Vec<Event>> {
    let filter = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
    let all = Api::<Event>::namespaced(client.clone(), namespace);
    let mut events = all.list_paged(filter, Some).await?;
    events.sort_by_key(Meta::revision);
    Ok(events.split_off(events.len().saturating_sub(MAX_READ)))
}

pub fn is_warning(event: &Event) -> bool {
    event.type_.as_deref() == Some("Warning")
}
