//! The rest of a cluster, as far as a move meets it: a StatefulSet that writes, its volumes, the
//! admission policy, and clones that keep their promise.

use std::{collections::HashMap, sync::Arc};

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    api::keys,
    testing::api_server::{ApiServer, Key, key},
};

pub(super) const HOME: &str = "home";
pub(super) const PVCS: &str = "persistentvolumeclaims";
pub(super) const PVS: &str = "persistentvolumes";
const PROTECTION: &str = "kubernetes.io/pvc-protection";

#[derive(Default)]
pub(super) struct Cluster {
    /// How many writes each PV holds.
    pub(super) data: HashMap<String, u64>,
    /// How many were acknowledged for each PVC's name.
    pub(super) acknowledged: HashMap<String, u64>,
    /// The namespace's annotations, as the policy last saw them.
    pub(super) policy: Arc<Mutex<Value>>,
    pub(super) has_faults: bool,
    /// The revision at which each PVC was first seen, by its UID.
    first_revisions: HashMap<Value, Value>,
}

pub(super) fn is_listed(annotations: &Value, prefix: &str, pvc: &str) -> bool {
    let mut lists =
        annotations.as_object().into_iter().flatten().filter(|(key, _)| key.starts_with(prefix));
    lists.any(|(_, list)| list.as_str().unwrap().split(',').any(|name| name == pvc))
}

pub(super) fn pod_on(pvc: &str) -> Value {
    json!({"spec": {"containers": [], "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": pvc}}]}})
}

impl Cluster {
    /// Moves each object one step on, or with faults about half of them.
    pub(super) fn step(&mut self, api: &mut ApiServer, rng: &mut Rng) {
        for key in api.objects.keys().cloned().collect::<Vec<_>>() {
            let Some(object) = api.objects.get(&key).cloned() else { continue };
            match key.0.as_str() {
                _ if self.has_faults && rng.bool() => {}
                "namespaces" => *self.policy.lock() = object["metadata"]["annotations"].clone(),
                "statefulsets" => self.stateful_set(api, &object),
                "pods" => self.pod(api, &key, &object),
                "volumeclones" => self.clone(api, &key, &object, rng),
                PVCS if self.fails_to_bind(&object) => {}
                PVCS => pvc(api, &key, &object),
                PVS => pv(api, &key, &object),
                _ => {}
            }
        }
    }

    /// The first try meets an outdated PV, and the next comes only when the PVC changes.
    fn fails_to_bind(&mut self, pvc: &Value) -> bool {
        let metadata = &pvc["metadata"];
        let revision = &metadata["resourceVersion"];
        let first = self.first_revisions.entry(metadata["uid"].clone()).or_insert(revision.clone());
        metadata["annotations"][keys::MOVED_BY].is_string() && first == revision
    }

    fn stateful_set(&self, api: &mut ApiServer, set: &Value) {
        let policy = self.policy.lock().clone();
        let mut available = 0;
        for ordinal in 0..set["spec"]["replicas"].as_u64().unwrap() {
            let name = format!("data-db-{ordinal}");
            let is_held = is_listed(&policy, keys::HELD_PVC_OF_MOVE, &name);
            let pod = key("pods", HOME, &format!("db-{ordinal}"));
            match (api.objects.get(&key(PVCS, HOME, &name)), api.objects.get(&pod)) {
                (_, Some(pod)) => available += i32::from(pod["status"]["phase"] == "Running"),
                (None, _) if !is_held && !is_listed(&policy, keys::GUARDED_PVCS, &name) => {
                    api.put(
                        &key(PVCS, HOME, &name),
                        json!({"spec": set["spec"]["volumeClaimTemplates"][0]["spec"]}),
                    );
                }
                (Some(_), _) if !is_held => {
                    let mut new = pod_on(&name);
                    new["metadata"] = json!({"ownerReferences": [
                        {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "", "controller": true},
                    ]});
                    api.put(&pod, new);
                }
                _ => {}
            }
        }
        let status = json!({"replicas": available, "availableReplicas": available});
        api.put(&key("statefulsets", HOME, "db"), json!({"status": status}));
    }

    fn pod(&mut self, api: &mut ApiServer, at: &Key, pod: &Value) {
        let name = pvc_of(pod);
        let pvc = api.objects.get(&key(PVCS, HOME, name)).cloned().unwrap_or_default();
        let is_running = pod["status"]["phase"] == "Running";
        let may_start = pvc["status"]["phase"] == "Bound" && !is_deleted(&pvc) && !is_deleted(pod);
        if is_running || may_start {
            let data = self
                .data
                .entry(pvc["spec"]["volumeName"].as_str().unwrap().to_owned())
                .or_default();
            let acknowledged = self.acknowledged.entry(name.to_owned()).or_default();
            assert_eq!(data, acknowledged, "{at:?} has an empty or stale volume");
            *data += 1;
            *acknowledged += 1;
            let status =
                json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            api.put(at, json!({"spec": {"nodeName": "node"}, "status": status}));
        }
        // An intruder writes once.
        if is_deleted(pod) || at.2 == "intruder" {
            api.put(at, json!({"status": {"phase": "Succeeded"}}));
            api.delete(at);
            if api.objects.contains_key(at) {
                api.put(at, json!({"metadata": {"finalizers": null}}));
            }
        }
    }

    fn clone(&mut self, api: &mut ApiServer, at: &Key, clone: &Value, rng: &mut Rng) {
        let source = clone["spec"]["source"]["name"].as_str().unwrap();
        let wanted = &clone["spec"]["target"];
        let target = key(PVCS, HOME, wanted["name"].as_str().unwrap());
        let spec = json!({"storageClassName": wanted["storageClassName"], "resources": {"requests": {"storage": "1Gi"}}});
        let target = api.put(&target, json!({"spec": spec}));
        let Some(volume) = target["spec"]["volumeName"].as_str() else { return };
        let is_written = api.all("pods").iter().any(|(_, pod)| pvc_of(pod) == source);
        let status = match (clone["status"]["phase"].as_str(), rng.u8(..60)) {
            (Some("Succeeded" | "Failed"), _) => return,
            (_, 0) if self.has_faults && rng.u8(..4) == 0 => {
                json!({"phase": "Failed", "reason": "AgentFailed", "stage": {"name": "Finished"}})
            }
            (_, 1) if self.has_faults => {
                json!({"phase": "Waiting", "reason": "Retrying", "stage": {"name": "Queued"}})
            }
            _ if clone["spec"]["live"] != "Follow" && !is_written => {
                let source = &api.objects[&key(PVCS, HOME, source)]["spec"]["volumeName"];
                let data = self.data.get(source.as_str().unwrap()).copied().unwrap_or(0);
                self.data.insert(volume.to_owned(), data);
                let record = json!({"targetUid": target["metadata"]["uid"]});
                json!({"phase": "Succeeded", "reason": "Complete", "stage": {"name": "Finished"}, "record": record})
            }
            _ => {
                let stage = json!({"name": "Running", "attempt": {"isLive": true}, "agents": {"layout": "OnePod"}});
                json!({"phase": "Copying", "reason": "CaughtUp", "stage": stage})
            }
        };
        api.put(at, json!({"status": status}));
    }
}

fn pvc(api: &mut ApiServer, at: &Key, pvc: &Value) {
    if is_deleted(pvc) {
        if !api
            .all("pods")
            .iter()
            .any(|(_, pod)| pvc_of(pod) == at.2 && pod["spec"]["nodeName"].is_string())
        {
            api.put(at, json!({"metadata": {"finalizers": null}}));
        }
        return;
    }
    let uid = &pvc["metadata"]["uid"];
    let name = pvc["spec"]["volumeName"]
        .as_str()
        .map_or(format!("pv-{}", uid.as_str().unwrap()), String::from);
    let volume = key(PVS, "", &name);
    if pvc["spec"]["volumeName"].is_null() {
        let metadata = json!({"annotations": {"pv.kubernetes.io/provisioned-by": "driver"}});
        let spec = json!({"claimRef": {"name": at.2}, "persistentVolumeReclaimPolicy": "Delete"});
        api.put(&volume, json!({"metadata": metadata, "spec": spec}));
    }
    if api
        .objects
        .get(&volume)
        .map(|pv| &pv["spec"]["claimRef"])
        .is_some_and(|it| it["name"] == *at.2 && it["uid"].is_null())
    {
        api.put(&volume, json!({"spec": {"claimRef": {"uid": uid}}}));
        let bound = json!({"metadata": {"finalizers": [PROTECTION]}, "spec": {"volumeName": name}, "status": {"phase": "Bound"}});
        api.put(at, bound);
    }
}

fn pv(api: &mut ApiServer, at: &Key, pv: &Value) {
    let holder = &pv["spec"]["claimRef"]["uid"];
    let is_released = holder.is_string()
        && !api.all(PVCS).iter().any(|(_, pvc)| pvc["metadata"]["uid"] == *holder);
    if is_released && pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete" {
        api.delete(at);
    }
}

fn pvc_of(pod: &Value) -> &str {
    pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].as_str().unwrap()
}

fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
