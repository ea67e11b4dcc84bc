//! The rest of a cluster, as far as a clone meets it: provisioner, scheduler, kubelet and agents.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::testing::api_server::{ApiServer, Key, key};

pub(super) const PVCS: &str = "persistentvolumeclaims";
pub(super) const PVS: &str = "persistentvolumes";
pub(super) const DRIVER: &str = "csi.test";

/// Gives the failure of an agent's pod, if it is to fail.
pub(super) type Agent = Box<dyn Fn(&Value) -> Option<Value>>;

#[derive(Default)]
pub(super) struct Cluster {
    /// What each PV holds: 0 is nothing, a negative number half a copy.
    pub(super) data: HashMap<String, i64>,
    pub(super) agent: Option<Agent>,
    /// The provisioner's answer to any PVC with a data source.
    pub(super) clone_error: Option<&'static str>,
    /// No node takes a pod with two volumes.
    pub(super) splits_volumes: bool,
}

impl Cluster {
    /// Moves the objects that `is_due` picks one step on.
    pub(super) fn step(&mut self, api: &mut ApiServer, mut is_due: impl FnMut() -> bool) {
        for (key, object) in api.objects.clone() {
            match key.0.as_str() {
                _ if !api.objects.contains_key(&key) || !is_due() => {}
                "pods" => self.pod(api, &key, &object),
                PVCS => self.pvc(api, &key, &object),
                PVS => reclaim(api, &key, &object),
                "volumesnapshots" => self.snapshot(api, &key, &object),
                "volumesnapshotcontents"
                    if object["spec"]["deletionPolicy"] == "Delete"
                        && api.all("volumesnapshots").is_empty() =>
                {
                    api.delete(&key);
                }
                _ => {}
            }
        }
    }

    pub(super) fn data_of(&self, api: &ApiServer, namespace: &str, pvc: &str) -> i64 {
        volume_of(api, namespace, pvc)
            .and_then(|volume| self.data.get(&volume).copied())
            .unwrap_or(0)
    }

    pub(super) fn write(&mut self, api: &ApiServer, namespace: &str, pvc: &str, data: i64) {
        self.data.extend(volume_of(api, namespace, pvc).map(|volume| (volume, data)));
    }

    fn pvc(&mut self, api: &mut ApiServer, at: &Key, pvc: &Value) {
        let uid = pvc["metadata"]["uid"].as_str().unwrap();
        let origin = &pvc["spec"]["dataSource"];
        let volume = pvc["spec"]["volumeName"].as_str().map_or(format!("pv-{uid}"), String::from);
        if let Some(message) = self.clone_error.filter(|_| !origin.is_null()) {
            let event = json!({"involvedObject": {"uid": uid}, "type": "Warning", "message": message, "count": 9});
            api.put(&key("events", &at.1, uid), event);
            return;
        }
        if pvc["spec"]["volumeName"].is_null() {
            let from = origin["name"].as_str().unwrap_or_default();
            let data = if origin["kind"] == "VolumeSnapshot" {
                self.data[from]
            } else {
                self.data_of(api, &at.1, from)
            };
            self.data.insert(volume.clone(), data);
            let metadata = json!({"annotations": {"pv.kubernetes.io/provisioned-by": DRIVER}});
            let csi = json!({"driver": DRIVER, "volumeHandle": volume});
            let spec = json!({"claimRef": {"uid": uid}, "persistentVolumeReclaimPolicy": "Retain", "csi": csi});
            api.put(&key(PVS, "", &volume), json!({"metadata": metadata, "spec": spec}));
        }
        if api
            .objects
            .get(&key(PVS, "", &volume))
            .is_some_and(|pv| pv["spec"]["claimRef"]["uid"] == uid)
        {
            let status =
                json!({"phase": "Bound", "capacity": pvc["spec"]["resources"]["requests"]});
            api.put(at, json!({"spec": {"volumeName": volume}, "status": status}));
        }
    }

    fn snapshot(&mut self, api: &mut ApiServer, at: &Key, snapshot: &Value) {
        if snapshot["status"].is_null() {
            let pvc = snapshot["spec"]["source"]["persistentVolumeClaimName"].as_str().unwrap();
            self.data.insert(at.2.clone(), self.data_of(api, &at.1, pvc));
            api.put(
                &key("volumesnapshotcontents", "", &at.2),
                json!({"spec": {"driver": DRIVER, "deletionPolicy": "Retain"}}),
            );
            api.put(
                at,
                json!({"status": {"readyToUse": true, "boundVolumeSnapshotContentName": at.2}}),
            );
        }
    }

    fn pod(&mut self, api: &mut ApiServer, at: &Key, pod: &Value) {
        let command = pod["spec"]["containers"][0]["args"][1].as_str().unwrap_or_default();
        let phase = pod["status"]["phase"].as_str().unwrap_or("Pending");
        let change = match phase {
            _ if pod["metadata"]["deletionTimestamp"].is_string() => {
                json!({"metadata": {"finalizers": null}})
            }
            _ if command.is_empty() => return,
            "Pending" if self.splits_volumes && command == "copy" => {
                json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}})
            }
            "Pending" if pod["spec"]["nodeName"].is_null() => json!({"spec": {"nodeName": "node"}}),
            "Pending" => container("Running", json!({"running": {}})),
            "Running" if pod["spec"]["activeDeadlineSeconds"] == 1 => {
                failure(pod, json!({"kind": "interrupted"}))
            }
            "Running" => match self.agent.as_ref().and_then(|agent| agent(pod)) {
                Some(report) => failure(pod, report),
                None if command == "send" => return,
                None => return self.copy(api, at, pod),
            },
            _ => return,
        };
        api.put(at, change);
    }

    /// In two steps, between which anything may happen. The result has what was read at the first.
    fn copy(&mut self, api: &mut ApiServer, at: &Key, pod: &Value) {
        let is_sender = |(_, it): &(Key, Value)| {
            it["spec"]["containers"][0]["args"][1] == "send" && it["status"]["phase"] == "Running"
        };
        let is_admitted =
            |(_, it): &(Key, Value)| self.agent.as_ref().is_none_or(|agent| agent(it).is_none());
        let sender = api.all("pods").into_iter().filter(is_sender).find(is_admitted);
        let (namespace, source) =
            match (&sender, &pod["spec"]["volumes"][1]["persistentVolumeClaim"]) {
                (Some((key, sender)), _) => {
                    (&key.1, &sender["spec"]["volumes"][0]["persistentVolumeClaim"])
                }
                (None, Value::Null) => return,
                (None, own) => (&at.1, own),
            };
        let Some(read) =
            pod["status"]["message"].as_str().and_then(|text| text.parse::<i64>().ok())
        else {
            let read = self.data_of(api, namespace, source["claimName"].as_str().unwrap());
            self.write(api, &at.1, "target", -read);
            api.put(at, json!({"status": {"message": read.to_string()}}));
            return;
        };
        self.write(api, &at.1, "target", read);
        let result = json!({"digest": format!("pv1:{read}"), "size_bytes": 1}).to_string();
        for key in sender.iter().map(|(key, _)| key).chain([at]) {
            api.put(
                key,
                container("Succeeded", json!({"terminated": {"exitCode": 0, "message": result}})),
            );
        }
    }
}

fn volume_of(api: &ApiServer, namespace: &str, pvc: &str) -> Option<String> {
    Some(api.objects.get(&key(PVCS, namespace, pvc))?["spec"]["volumeName"].as_str()?.to_owned())
}

fn reclaim(api: &mut ApiServer, at: &Key, pv: &Value) {
    let is_held = api
        .all(PVCS)
        .iter()
        .any(|(_, pvc)| pvc["metadata"]["uid"] == pv["spec"]["claimRef"]["uid"]);
    if !is_held && pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete" {
        api.delete(at);
    }
}

fn container(phase: &str, state: Value) -> Value {
    let status = json!({"name": "pvclone", "containerID": "id", "state": state});
    json!({"status": {"phase": phase, "containerStatuses": [status]}})
}

fn failure(pod: &Value, mut report: Value) -> Value {
    report["error"] = json!("it went wrong");
    let has_target = pod["metadata"]["labels"]["pvclone.io/role"] == "target";
    if has_target && pod["status"]["message"].is_null() && report["target"].is_null() {
        report["target"] = json!("unchanged");
    }
    container("Failed", json!({"terminated": {"exitCode": 1, "message": report.to_string()}}))
}
