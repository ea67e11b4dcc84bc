//! What the controllers share.

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    runtime::reflector::{ObjectRef, Store},
};
use parking_lot::Mutex;

use crate::{
    api::{clone::VolumeClone, finalizer::VolumeFinalizer},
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
    pub(crate) settings: Settings,
    /// Without the fields whose size their authors choose.
    pub(crate) clones: Store<VolumeClone>,
    /// Empty while that controller is off.
    pub(crate) finalizers: Store<VolumeFinalizer>,
    pub(crate) clone_trigger: Trigger<VolumeClone>,
    pub(crate) pvc_trigger: Trigger<Pvc>,
    pub(crate) finalizer_trigger: Trigger<VolumeFinalizer>,
    pub(crate) queue: Mutex<Queue>,
    pub(crate) pod_watch: PodWatch,
    pub(crate) events: Events,
    pub(crate) cdi: CdiGuard,
    pub(crate) metrics: Metrics,
}

impl Context {
    pub(crate) fn new(
        client: Client,
        settings: Settings,
        clones: Store<VolumeClone>,
        finalizers: Store<VolumeFinalizer>,
    ) -> Result<Self> {
        Ok(Self {
            events: Events::new(&client, &settings.identity),
            client,
            settings,
            clones,
            finalizers,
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
