//! What the controllers share.

use std::{collections::HashSet, sync::Arc};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    runtime::reflector::{ObjectRef, Store},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    api::{clone::VolumeClone, finalizer::VolumeFinalizer},
    clone::Queue,
    cluster::{Meta, claims::Claim},
    metrics::Metrics,
    populate::CdiGuard,
    settings::Settings,
    witness::Witness,
};

pub(crate) struct Context {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    pub(crate) clones: Store<VolumeClone>,
    /// Empty while that controller is off.
    pub(crate) finalizers: Store<VolumeFinalizer>,
    pub(crate) wake_clones: Alarm<VolumeClone>,
    pub(crate) wake_claims: Alarm<Claim>,
    pub(crate) wake_finalizers: Alarm<VolumeFinalizer>,
    pub(crate) queue: Mutex<Queue>,
    pub(crate) witness: Witness,
    pub(crate) cdi: CdiGuard,
    pub(crate) metrics: Metrics,
}

impl Context {
    pub(crate) fn api<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub(crate) fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Wakes whatever may be waiting for this claim to change, or to be free.
    pub(crate) fn wake_for_claim(&self, namespace: &str, name: &str) {
        for clone in self.clones.state() {
            if clone.reads_claim(namespace, name) || clone.writes_claim(namespace, name) {
                self.wake_clones.ring(ObjectRef::from_obj(&*clone));
            }
        }
        for finalizer in self.finalizers.state().iter().filter(|found| found.ns() == namespace) {
            self.wake_finalizers.ring(ObjectRef::from_obj(&**finalizer));
        }
    }
}

/// Asks a controller to look at objects. It holds each at most once, and never blocks.
pub(crate) struct Alarm<K: Resource<DynamicType = ()>>(Arc<(Mutex<HashSet<ObjectRef<K>>>, Notify)>);

impl<K: Resource<DynamicType = ()>> Default for Alarm<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Resource<DynamicType = ()>> Alarm<K> {
    pub(crate) fn ring(&self, object: ObjectRef<K>) {
        self.0.0.lock().insert(object);
        self.0.1.notify_one();
    }

    pub(crate) fn rings(&self) -> impl Stream<Item = ObjectRef<K>> + use<K> {
        let batches = stream::unfold(Arc::clone(&self.0), |shared| async move {
            shared.1.notified().await;
            let batch = std::mem::take(&mut *shared.0.lock());
            Some((stream::iter(batch), shared))
        });
        batches.flatten()
    }
}
