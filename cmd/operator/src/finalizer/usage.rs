//! Records on a held PVC which pod last took it up. A step belongs to one such pod, so a newcomer
//! invalidates it.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;
use kube::runtime::reflector::ObjectRef;
use serde_json::{Value, json};

use super::Reconcile;
use crate::{
    api::keys,
    cluster::{
        Calls,
        pods::{self, Use},
        pvcs::Pvc,
    },
    context::Context,
    error::Error,
    meta::Meta,
    pod_watch::{Change, Subject},
};

/// The annotations that let a held PVC be deleted.
pub(super) struct Marks<'a> {
    pvc: &'a Pvc,
    /// False for those that came with a backup or a copied manifest.
    pub(super) are_own: bool,
}

impl<'a> Marks<'a> {
    pub(super) fn of(pvc: &'a Pvc) -> Self {
        let are_own = match pvc.annotation(keys::HELD_PVC) {
            Some(uid) => uid == pvc.uid(),
            // The first release named no UID. A restored PVC is younger than its marks.
            None => idle_since(pvc).is_some_and(|time| time >= pvc.created()),
        };
        Self { pvc, are_own }
    }

    pub(super) fn is_used(&self) -> bool {
        self.are_own && self.pvc.annotation(keys::USED).is_some()
    }

    pub(super) fn idle_since(&self) -> Option<Timestamp> {
        idle_since(self.pvc).filter(|_| self.are_own)
    }

    /// For a PVC that any pod may have had.
    pub(super) fn after_gap(&self) -> Value {
        self.after_pod(&format!("unknown before {}", Timestamp::now()), false)
    }

    fn after_pod(&self, pod_uid: &str, counts_as_use: bool) -> Value {
        json!({
            keys::HELD_PVC: self.pvc.uid(),
            keys::LAST_POD: pod_uid,
            keys::USED: (counts_as_use || self.is_used()).then_some("true"),
            keys::IDLE_SINCE: null,
        })
    }
}

pub(crate) fn note(context: &Context, change: &Change<'_>) {
    for finalizer in context.finalizers.state() {
        let tell = |subject: Subject, revision: u64, found: &Use| {
            context.pod_watch.note(finalizer.uid(), subject, revision, found);
            context.finalizer_trigger.enqueue(ObjectRef::from_obj(&*finalizer));
        };
        match *change {
            Change::Gap { revision } => tell(Subject::Gap, revision, &Use::default()),
            Change::Pod { pod, is_gone: false } if pod.namespace() == finalizer.namespace() => {
                let may_matter =
                    |it: &Use| !it.finished && it.last_step.is_none() && !it.is_read_by_clone();
                for found in pods::uses(pod).into_iter().filter(may_matter) {
                    tell(Subject::Pvc(found.pvc.clone()), pod.revision(), &found);
                }
            }
            Change::Pod { .. } => {}
        }
    }
}

impl Reconcile<'_> {
    /// Gives the PVCs that could not be marked. Their sightings stay with the pod watch.
    pub(super) async fn record_sightings(&self, pvcs: &mut [Pvc]) -> HashMap<String, Error> {
        let uid = self.finalizer.uid();
        let mut sightings = self.context.pod_watch.sightings(uid).all;
        let has_gap = sightings.contains_key(&Subject::Gap);
        let mut unrecorded = HashMap::new();
        for pvc in pvcs.iter_mut().filter(|pvc| pvc.label(keys::HELD_BY).is_some()) {
            let subject = Subject::Pvc(pvc.name().to_owned());
            let marks = Marks::of(pvc);
            let annotations = match sightings.get(&subject) {
                Some(found) => marks.after_pod(&found.latest.pod_uid, found.counts_as_use),
                None if has_gap && marks.idle_since().is_some() => marks.after_gap(),
                None => continue,
            };
            let mut changes = annotations.as_object().into_iter().flatten();
            if changes.all(|(key, value)| pvc.annotation(key) == value.as_str()) {
                continue;
            }
            let patch = json!({"metadata": {"annotations": annotations}});
            match self.context.api(pvc.namespace()).patch_if_unchanged(pvc, patch).await {
                Ok(marked) => *pvc = marked,
                Err(error) => {
                    sightings.retain(|other, _| *other != subject && *other != Subject::Gap);
                    unrecorded.insert(pvc.name().to_owned(), error);
                }
            }
        }
        self.context.pod_watch.acknowledge(uid, &sightings);
        unrecorded
    }
}

fn idle_since(pvc: &Pvc) -> Option<Timestamp> {
    pvc.annotation(keys::IDLE_SINCE)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{object, patched, released::recorded};

    #[test]
    fn marks_count_only_on_the_pvc_that_they_were_made_for() {
        let counts = |change: Value| {
            Marks::of(&object(patched(recorded("held"), json!({"metadata": change})))).is_used()
        };
        assert!(counts(json!({})));
        assert!(!counts(json!({"creationTimestamp": "2099-01-01T00:00:00Z"})));
        assert!(counts(json!({"uid": "a", "annotations": {keys::HELD_PVC: "a"}})));
        assert!(!counts(json!({"uid": "b", "annotations": {keys::HELD_PVC: "a"}})));
    }
}
