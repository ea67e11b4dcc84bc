//! Calls to the API server that may be repeated after a crash.

use std::fmt::Debug;

use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::Meta;
use crate::error::{Error, Result};

/// Objects in memory at once while listing.
pub(crate) const PAGE: u32 = 100;

pub(crate) trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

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
