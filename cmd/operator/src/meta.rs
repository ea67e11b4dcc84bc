//! Reads any object's metadata, and measures time by its timestamps.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Resource, api::ObjectMeta};

/// An object's metadata, borrowed, with what is missing as empty.
pub trait Meta: Resource + Sized {
    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        annotation(self.meta(), key)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn finalizers(&self) -> &[String] {
        self.meta().finalizers.as_deref().unwrap_or_default()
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

    /// The resource version, which orders the changes to objects of one kind.
    fn revision(&self) -> u64 {
        self.meta().resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// How often to reconcile while waiting for something that no watch reports.
    fn poll_interval(&self, now: Timestamp) -> Duration {
        (since(self.created(), now) / 10).clamp(Duration::from_secs(1), Duration::from_secs(60))
    }
}
impl<K: Resource> Meta for K {}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Zero if `then` is later.
pub fn since(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}

pub fn after(time: Timestamp, seconds: i32) -> Timestamp {
    time.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}
