//! One write to the API server, as a value that a decision can return.

use kube::{
    Api, Client, Resource,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PostParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{patch_options, post_options, pruned};
use crate::{
    error::{Error, Result},
    meta::Meta,
};

#[derive(Debug, Clone)]
pub struct Write {
    pub resource: ApiResource,
    /// Empty for an object of the cluster.
    pub namespace: String,
    pub name: String,
    pub verb: Verb,
}

#[derive(Debug, Clone)]
pub enum Verb {
    /// A conflict if the name is taken.
    Create(Value),
    CreateIfMissing(Value),
    /// Asks whether a creation would be admitted, were the name free.
    DryRun(Value),
    /// A merge patch, which may name the version that it is for.
    Patch(Value),
    Delete(DeleteParams),
}

pub trait Kind: Resource<DynamicType = ()> + Serialize {}
impl<K: Resource<DynamicType = ()> + Serialize> Kind for K {}

impl Write {
    pub fn create(object: &impl Kind) -> Self {
        Self::of(object, Verb::Create(pruned(json!(object))))
    }

    /// For a kind that the operator may not read.
    pub fn create_if_missing(object: &impl Kind) -> Self {
        Self::of(object, Verb::CreateIfMissing(pruned(json!(object))))
    }

    pub fn dry_run(object: &impl Kind) -> Self {
        Self::of(object, Verb::DryRun(pruned(json!(object))))
    }

    /// A conflict if the object has changed since it was read.
    pub fn patch(object: &impl Kind, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
        Self::of(object, Verb::Patch(patch))
    }

    /// Whatever its version is by now.
    pub fn patch_named<K: Kind>(namespace: &str, name: &str, patch: Value) -> Self {
        Self::new::<K>(namespace, name, Verb::Patch(patch))
    }

    pub fn delete(object: &impl Kind) -> Self {
        Self::of(object, Verb::Delete(DeleteParams::background()))
    }

    /// A conflict if the object has changed since it was read.
    pub fn delete_exactly(object: &impl Kind) -> Self {
        Self::of(object, Verb::Delete(DeleteParams::background().preconditions(exactly(object))))
    }

    /// The same, and what it owns stays.
    pub fn orphan(object: &impl Kind) -> Self {
        Self::of(object, Verb::Delete(DeleteParams::orphan().preconditions(exactly(object))))
    }

    pub fn delete_named<K: Kind>(namespace: &str, name: &str) -> Self {
        Self::new::<K>(namespace, name, Verb::Delete(DeleteParams::background()))
    }

    pub fn creates<K: Kind>(&self) -> bool {
        let is_creation = !matches!(self.verb, Verb::Patch(_) | Verb::Delete(_));
        is_creation && self.resource.kind == K::kind(&())
    }

    pub async fn apply(&self, client: &Client) -> Result<()> {
        let api: Api<DynamicObject> = match self.namespace.as_str() {
            "" => Api::all_with(client.clone(), &self.resource),
            namespace => Api::namespaced_with(client.clone(), namespace, &self.resource),
        };
        let create = async |object: &Value, dry_run: bool| {
            let object = serde_json::from_value(object.clone())?;
            api.create(&PostParams { dry_run, ..post_options() }, &object).await?;
            Ok::<(), Error>(())
        };
        match &self.verb {
            Verb::Create(object) => create(object, false).await?,
            Verb::CreateIfMissing(object) | Verb::DryRun(object) => {
                match create(object, matches!(self.verb, Verb::DryRun(_))).await {
                    Err(error) if error.code() == Some(409) => {}
                    outcome => outcome?,
                }
            }
            Verb::Patch(patch) => {
                api.patch(&self.name, &patch_options(), &Patch::Merge(patch)).await?;
            }
            Verb::Delete(options) => {
                api.delete_opt(&self.name, options).await?;
            }
        }
        Ok(())
    }

    fn of<K: Kind>(object: &K, verb: Verb) -> Self {
        Self::new::<K>(object.namespace(), object.name(), verb)
    }

    fn new<K: Kind>(namespace: &str, name: &str, verb: Verb) -> Self {
        let resource = ApiResource::erase::<K>(&());
        Self { resource, namespace: namespace.to_owned(), name: name.to_owned(), verb }
    }
}

fn exactly(object: &impl Kind) -> Preconditions {
    let metadata = object.meta();
    Preconditions { uid: metadata.uid.clone(), resource_version: metadata.resource_version.clone() }
}
