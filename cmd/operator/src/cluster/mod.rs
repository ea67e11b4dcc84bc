//! The API server's objects: calls on them, and facts about them.

pub(crate) mod agent;
mod calls;
pub(crate) mod claims;
pub(crate) mod events;
mod names;
pub(crate) mod pods;
pub(crate) mod snapshots;

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Resource, ResourceExt};

pub(crate) use self::{
    calls::{Calls, Object, PAGE, finalizers_with, pruned},
    names::{fingerprint, is_name, labels_for, metadata_for, name_for, shortened},
};

/// An object's metadata, borrowed, with what is missing as empty.
pub(crate) trait Meta: Resource + Sized {
    fn ns(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn called(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn id(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().iter().any(|held| held == finalizer)
    }

    fn is_deleted(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn created(&self) -> Timestamp {
        self.meta().creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
    }

    /// Orders the versions of objects of one kind.
    fn revision(&self) -> u64 {
        self.meta().resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// How long to wait before looking again at something that no watch reports.
    fn patience(&self) -> Duration {
        (since(self.created(), Timestamp::now()) / 10)
            .clamp(Duration::from_secs(1), Duration::from_secs(60))
    }
}
impl<K: Resource> Meta for K {}

/// Zero if `then` is later.
pub(crate) fn since(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}

pub(crate) fn after(time: Timestamp, seconds: i32) -> Timestamp {
    time.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}
