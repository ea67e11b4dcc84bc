//! Calls to the API server that may be repeated after a crash.

use std::fmt::Debug;

use kube::{
    Api, Resource,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    meta::Meta,
};

/// Objects in memory at once while listing.
pub const PAGE: u32 = 50;
const FIELD_MANAGER: &str = "pvclone";

pub trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

#[expect(async_fn_in_trait, reason = "only `Api` implements it")]
pub trait Calls<K> {
    /// The cached object as it is on the server, or None if a newer version is on its way.
    async fn if_current(&self, cached: &K) -> Result<Option<K>>;
    /// Creates the object unless one has its name, and gives whichever exists.
    async fn ensure(&self, object: K) -> Result<K>;
    /// False if one has its name already. Needs no right to read.
    async fn add(&self, object: K) -> Result<bool>;
    /// A merge patch that fails with a conflict if the object has changed.
    async fn patch_if_unchanged(&self, object: &K, patch: Value) -> Result<K>;
    async fn set_finalizer(&self, object: &K, finalizer: &str, present: bool) -> Result<K>;
    /// Replaces the status, unless the object has changed. Gives the object as it then is.
    async fn set_status(&self, object: &K, status: &impl Serialize) -> Result<K>;
    /// True once nothing has that name.
    async fn remove(&self, name: &str) -> Result<bool>;
    /// Deletes this very version.
    async fn remove_exactly(&self, object: &K) -> Result<()>;
    /// Lists in pages, and keeps only what `pick` gives. An unknown kind has no objects.
    async fn list_paged<T>(
        &self,
        filter: ListParams,
        pick: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>>;
}

impl<K: Object> Calls<K> for Api<K> {
    async fn if_current(&self, cached: &K) -> Result<Option<K>> {
        let live = self.get_opt(cached.name()).await?;
        Ok(live.filter(|live| live.meta().resource_version == cached.meta().resource_version))
    }

    async fn ensure(&self, object: K) -> Result<K> {
        // A quota refuses a creation before the name is found to be taken.
        match self.get_opt(object.name()).await? {
            Some(found) => Ok(found),
            None => Ok(self.create(&post_options(), &object).await?),
        }
    }

    async fn add(&self, object: K) -> Result<bool> {
        match self.create(&post_options(), &object).await.map_err(Error::from) {
            Err(error) if error.code() == Some(409) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    async fn patch_if_unchanged(&self, object: &K, mut patch: Value) -> Result<K> {
        patch["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
        Ok(self.patch(object.name(), &patch_options(), &Patch::Merge(patch)).await?)
    }

    async fn set_finalizer(&self, object: &K, finalizer: &str, present: bool) -> Result<K> {
        if object.has_finalizer(finalizer) == present {
            return Ok(object.clone());
        }
        let finalizers = finalizers_with(object, finalizer, present);
        self.patch_if_unchanged(object, json!({"metadata": {"finalizers": finalizers}})).await
    }

    async fn set_status(&self, object: &K, status: &impl Serialize) -> Result<K> {
        let mut whole = pruned(serde_json::to_value(object)?);
        let status = pruned(serde_json::to_value(status)?);
        if whole["status"] == status {
            return Ok(object.clone());
        }
        whole["status"] = status;
        Ok(self.replace_subresource("status", object.name(), &post_options(), &whole).await?)
    }

    async fn remove(&self, name: &str) -> Result<bool> {
        Ok(self.delete_opt(name, &DeleteParams::background()).await?.is_none())
    }

    async fn remove_exactly(&self, object: &K) -> Result<()> {
        let ObjectMeta { uid, resource_version, .. } = object.meta().clone();
        let exactly = Preconditions { uid, resource_version };
        self.delete_opt(object.name(), &DeleteParams::background().preconditions(exactly)).await?;
        Ok(())
    }

    async fn list_paged<T>(
        &self,
        filter: ListParams,
        mut pick: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut page = filter.limit(PAGE);
        let mut picked = Vec::new();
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

pub fn post_options() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() }
}

pub fn patch_options() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

pub fn finalizers_with(object: &impl Resource, finalizer: &str, present: bool) -> Vec<String> {
    let others = object.finalizers().iter().filter(|other| *other != finalizer);
    others.cloned().chain(present.then(|| finalizer.to_owned())).collect()
}

/// Without its nulls, which a schema may not allow and nobody wants to read.
pub fn pruned(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key, pruned(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        other => other,
    }
}
