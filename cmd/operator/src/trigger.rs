//! Asks a controller to reconcile an object.

use std::{collections::HashSet, sync::Arc};

use futures::{Stream, StreamExt, stream};
use kube::{Resource, runtime::reflector::ObjectRef};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// It holds each object at most once, and never blocks.
pub(crate) struct Trigger<K: Resource<DynamicType = ()>> {
    pending: Arc<Mutex<HashSet<ObjectRef<K>>>>,
    has_pending: Arc<Notify>,
}

impl<K: Resource<DynamicType = ()>> Trigger<K> {
    pub(crate) fn new() -> Self {
        Self { pending: Arc::default(), has_pending: Arc::default() }
    }

    pub(crate) fn enqueue(&self, object: ObjectRef<K>) {
        self.pending.lock().insert(object);
        self.has_pending.notify_one();
    }

    pub(crate) fn stream(&self) -> impl Stream<Item = ObjectRef<K>> + use<K> {
        let shared = (Arc::clone(&self.pending), Arc::clone(&self.has_pending));
        let batches = stream::unfold(shared, |(pending, has_pending)| async move {
            has_pending.notified().await;
            let batch = std::mem::take(&mut *pending.lock());
            Some((stream::iter(batch), (pending, has_pending)))
        });
        batches.flatten()
    }
}
