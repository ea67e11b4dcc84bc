//! What the controllers share.

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    runtime::reflector::{ObjectRef, Store, store::Writer},
};
use parking_lot::Mutex;

use crate::{
    api::{clone::VolumeClone, finalizer::VolumeFinalizer, volume_move::VolumeMove},
    cdi_guard::CdiGuard,
    cluster::{events::Events, pvcs::Pvc},
    error::{Result, other},
    meta::Meta,
    metrics::Metrics,
    pod_watch::PodWatch,
    queue::Queue,
    settings::Settings,
    trigger::Trigger,
};

pub(crate) struct Context {
    pub(crate) client: Client,
    /// The other sits out a 429, which is also how a disruption budget refuses an eviction.
    pub(crate) client_without_retries: Client,
    pub(crate) settings: Settings,
    /// Without the fields whose size their authors choose.
    pub(crate) clones: Store<VolumeClone>,
    /// Empty while that controller is off.
    pub(crate) finalizers: Store<VolumeFinalizer>,
    /// The same.
    pub(crate) moves: Store<VolumeMove>,
    pub(crate) move_trigger: Trigger<VolumeMove>,
    pub(crate) clone_trigger: Trigger<VolumeClone>,
    pub(crate) pvc_trigger: Trigger<Pvc>,
    pub(crate) finalizer_trigger: Trigger<VolumeFinalizer>,
    pub(crate) queue: Mutex<Queue>,
    pub(crate) pod_watch: PodWatch,
    pub(crate) events: Events,
    pub(crate) cdi: CdiGuard,
    pub(crate) metrics: Metrics,
}

/// What the watches write, and a [`Context`] reads.
#[derive(Default)]
pub(crate) struct Caches {
    pub(crate) clones: Writer<VolumeClone>,
    pub(crate) finalizers: Writer<VolumeFinalizer>,
    pub(crate) moves: Writer<VolumeMove>,
}

impl Context {
    pub(crate) fn new(client: Client, settings: Settings, caches: &Caches) -> Result<Self> {
        Ok(Self {
            events: Events::new(&client, &settings.identity),
            client_without_retries: client.clone(),
            client,
            settings,
            clones: caches.clones.as_reader(),
            finalizers: caches.finalizers.as_reader(),
            moves: caches.moves.as_reader(),
            move_trigger: Trigger::new(),
            clone_trigger: Trigger::new(),
            pvc_trigger: Trigger::new(),
            finalizer_trigger: Trigger::new(),
            queue: Mutex::default(),
            pod_watch: PodWatch::default(),
            cdi: CdiGuard::default(),
            metrics: Metrics::new().map_err(other)?,
        })
    }

    pub(crate) fn api<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub(crate) fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Reconciles whatever may be waiting for this PVC to change, or to be free.
    pub(crate) fn enqueue_for_pvc(&self, namespace: &str, name: &str) {
        for clone in self.clones.state() {
            if clone.reads_pvc(namespace, name) || clone.writes_pvc(namespace, name) {
                self.clone_trigger.enqueue(ObjectRef::from_obj(&*clone));
            }
        }
        for finalizer in self.finalizers.state().iter().filter(|it| it.namespace() == namespace) {
            self.finalizer_trigger.enqueue(ObjectRef::from_obj(&**finalizer));
        }
    }
}
