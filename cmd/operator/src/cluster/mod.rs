//! Calls to the API server that may be repeated after a crash, and facts about its objects.

pub(crate) mod agent;
pub(crate) mod claims;
pub(crate) mod events;
pub(crate) mod pods;
pub(crate) mod snapshots;

use std::{fmt::Debug, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    api::keys,
    error::{Error, Result},
};

/// Objects in memory at once while listing.
pub(crate) const PAGE: u32 = 100;

pub(crate) trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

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

pub(crate) trait Calls<K> {
    /// The cached object as it is on the server, or None if a newer version is on its way.
    async fn confirmed(&self, cached: &K) -> Result<Option<K>>;
    /// Creates the object unless one has its name, and gives whichever exists.
    async fn ensure(&self, object: Value) -> Result<K>;
    /// False if one has its name already. Needs no right to read.
    async fn add(&self, object: Value) -> Result<bool>;
    /// A merge patch that fails with a conflict if the object has changed.
    async fn amend(&self, object: &K, patch: Value) -> Result<K>;
    async fn set_finalizer(&self, object: &K, finalizer: &str, present: bool) -> Result<K>;
    /// Replaces the status, unless the object has changed.
    async fn set_status(&self, object: &K, status: &impl Serialize) -> Result<()>;
    /// True once nothing has that name.
    async fn remove(&self, name: &str) -> Result<bool>;
    /// Deletes this very version.
    async fn remove_exactly(&self, object: &K) -> Result<()>;
    /// Lists in pages, and keeps only what `pick` gives. An unknown kind has no objects.
    async fn gather<T>(
        &self,
        filter: ListParams,
        pick: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>>;
}

impl<K: Object> Calls<K> for Api<K> {
    async fn confirmed(&self, cached: &K) -> Result<Option<K>> {
        let live = self.get_opt(cached.called()).await?;
        Ok(live.filter(|live| live.meta().resource_version == cached.meta().resource_version))
    }

    async fn ensure(&self, object: Value) -> Result<K> {
        let object: K = serde_json::from_value(pruned(object))?;
        // A quota refuses a creation before the name is found to be taken.
        match self.get_opt(object.called()).await? {
            Some(found) => Ok(found),
            None => Ok(self.create(&PostParams::default(), &object).await?),
        }
    }

    async fn add(&self, object: Value) -> Result<bool> {
        let object = serde_json::from_value(pruned(object))?;
        match self.create(&PostParams::default(), &object).await.map_err(Error::from) {
            Err(error) if error.code() == Some(409) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    async fn amend(&self, object: &K, mut patch: Value) -> Result<K> {
        patch["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
        Ok(self.patch(object.called(), &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    async fn set_finalizer(&self, object: &K, finalizer: &str, present: bool) -> Result<K> {
        if object.has_finalizer(finalizer) == present {
            return Ok(object.clone());
        }
        let finalizers = finalizers_with(object, finalizer, present);
        self.amend(object, json!({"metadata": {"finalizers": finalizers}})).await
    }

    async fn set_status(&self, object: &K, status: &impl Serialize) -> Result<()> {
        let mut whole = serde_json::to_value(object)?;
        let status = pruned(serde_json::to_value(status)?);
        if pruned(whole["status"].take()) != status {
            whole["status"] = status;
            let (name, whole) = (object.called(), pruned(whole));
            self.replace_subresource("status", name, &PostParams::default(), &whole).await?;
        }
        Ok(())
    }

    async fn remove(&self, name: &str) -> Result<bool> {
        Ok(self.delete_opt(name, &DeleteParams::background()).await?.is_none())
    }

    async fn remove_exactly(&self, object: &K) -> Result<()> {
        let exactly =
            Preconditions { uid: object.uid(), resource_version: object.resource_version() };
        self.delete_opt(object.called(), &DeleteParams::background().preconditions(exactly))
            .await?;
        Ok(())
    }

    async fn gather<T>(
        &self,
        filter: ListParams,
        mut pick: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (mut page, mut picked) = (filter.limit(PAGE), Vec::new());
        loop {
            let list = match self.list(&page).await.map_err(Error::from) {
                Err(error) if error.code() == Some(404) => return Ok(picked),
                list => list?,
            };
            picked.extend(list.items.into_iter().filter_map(&mut pick));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(picked);
            }
        }
    }
}

pub(crate) fn finalizers_with(
    object: &impl Resource,
    finalizer: &str,
    present: bool,
) -> Vec<String> {
    let others = object.finalizers().iter().filter(|other| *other != finalizer);
    others.cloned().chain(present.then(|| finalizer.to_owned())).collect()
}

/// The name of an object that serves `owner`. No user can know it beforehand.
pub(crate) fn name_for(owner: &impl Resource, role: &str) -> String {
    format!("pvclone-{}-{role}", owner.id())
}

/// The metadata of that object. An owner in another namespace cannot be referred to.
pub(crate) fn metadata_for<K: Resource<DynamicType = ()>>(
    owner: &K,
    role: &str,
    namespace: &str,
) -> Value {
    let may_own = owner.ns().is_empty() || owner.ns() == namespace;
    json!({
        "name": name_for(owner, role),
        "labels": labels_for(owner, role),
        "ownerReferences": owner.owner_ref(&()).filter(|_| may_own).map(|owner| [owner]),
    })
}

pub(crate) fn labels_for(owner: &impl Resource, role: &str) -> Value {
    json!({"app.kubernetes.io/managed-by": "pvclone", keys::OWNER_UID: owner.id(), keys::ROLE: role})
}

/// Without its nulls, which a schema may not allow and nobody wants to read.
pub(crate) fn pruned(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key, pruned(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        other => other,
    }
}

/// Sixteen hex digits that stand for these parts.
pub(crate) fn fingerprint(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(parts.join("\0"))[..8])
}

/// Whether a text that no schema has checked can be an object's name.
pub(crate) fn is_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

/// Zero if `then` is later.
pub(crate) fn since(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}

pub(crate) fn after(time: Timestamp, seconds: i32) -> Timestamp {
    time.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}
