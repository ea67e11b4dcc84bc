//! Moves a StatefulSet under crashes between any two writes, stale reads, a lagging watch and policy,
//! refusals, pods that get past the policy, scaling and cancellation.

mod cluster;

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::cluster::{Cluster, HOME, PVCS, PVS, is_listed, pod_on};
use super::{apply, guard::HELD_WORDS, machine, note, observe};
use crate::{
    api::{
        keys,
        move_stage::MoveStage,
        volume_move::{MovePhase, VolumeMove},
    },
    context::{Caches, Context},
    meta::{Meta, after},
    pod_watch::Change,
    settings::Settings,
    testing::{
        api_server::{ApiServer, Key, client, deliver, key},
        object,
    },
};

struct Simulation {
    api: Arc<Mutex<ApiServer>>,
    cluster: Cluster,
    context: Arc<Context>,
    caches: Caches,
    rng: Rng,
    stages_seen: BTreeSet<String>,
}

fn move_key() -> Key {
    key("volumemoves", HOME, "move")
}

fn set_key() -> Key {
    key("statefulsets", HOME, "db")
}

#[tokio::test]
async fn no_fault_loses_a_write_an_old_volume_or_the_workload() {
    let seeds = std::env::var("PVCLONE_SEEDS").map_or(60, |count| count.parse().unwrap());
    let mut ends = BTreeSet::new();
    let mut stages = BTreeSet::new();
    for seed in 0..seeds {
        eprintln!("seed {seed}");
        let mut sim = Simulation::new(seed);
        sim.run_with_faults().await;
        ends.insert(format!("{:?}", sim.finish().await));
        stages.extend(sim.stages_seen);
    }
    assert_eq!(ends, ["None", "Some(Failed)", "Some(Succeeded)"].map(String::from).into());
    assert!(
        ["Binding false", "Binding true", "CallingOff null", "Recreating null"]
            .iter()
            .all(|it| stages.contains(*it)),
        "{stages:?}"
    );
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut api =
            ApiServer { now: Timestamp::from_second(1 << 30).unwrap(), ..ApiServer::default() };
        api.put(&key("namespaces", "", HOME), json!({}));
        api.put(&key("storageclasses", "", "new"), json!({"provisioner": "driver"}));
        api.put(&key("validatingadmissionpolicies", "", "policy"), json!({}));
        let binding = json!({"spec": {"policyName": "policy", "validationActions": ["Deny"]}});
        api.put(&key("validatingadmissionpolicybindings", "", "policy"), binding);
        let mode = rng.choice(["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"]);
        let claim = json!({"storageClassName": "old", "accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}});
        let templates = json!([{"metadata": {"name": "data"}, "spec": claim}]);
        api.put(&set_key(), json!({"spec": {"replicas": 2, "selector": {}, "template": {}, "volumeClaimTemplates": templates}}));
        let mut cluster = Cluster::default();
        (0..5).for_each(|_| cluster.step(&mut api, &mut rng));
        let spec = json!({"subject": {"kind": "StatefulSet", "name": "db"}, "to": {"storageClassName": "new"}});
        api.put(
            &move_key(),
            json!({"apiVersion": "pvclone.io/v1alpha1", "kind": "VolumeMove", "spec": spec}),
        );
        let seen = api.revision;
        let api = Arc::new(Mutex::new(api));
        let (context, caches) = start_operator(&api, seen);
        Self { api, cluster, context, caches, rng, stages_seen: BTreeSet::new() }
    }

    async fn run_with_faults(&mut self) {
        self.set_faults(true);
        let mut checkpoint = self.context.pod_watch.checkpoint();
        for _ in 0..self.rng.u32(20..150) {
            self.api.lock().writes_until_crash =
                (self.rng.u8(..6) == 0).then(|| self.rng.u32(1..3));
            let most = self.rng.usize(..30);
            self.reconcile(most).await;
            if self.api.lock().writes_until_crash.take() == Some(0) {
                let has_gap = self.rng.u8(..12) == 0;
                (self.context, self.caches) = start_operator(&self.api, checkpoint);
                if has_gap || checkpoint == 0 {
                    let revision = self.api.lock().revision;
                    note(&self.context, &Change::Gap { revision });
                    self.context.pod_watch.advance_to(revision);
                }
            } else if self.rng.bool() {
                checkpoint = self.context.pod_watch.checkpoint();
            }
        }
    }

    /// None if the move was cancelled.
    async fn finish(&mut self) -> Option<MovePhase> {
        self.set_faults(false);
        for turn in 0.. {
            assert!(turn < 400, "stuck: {:?}", self.request().map(|it| it.status));
            self.reconcile(usize::MAX).await;
            if self.request().is_none_or(|it| it.stage() == MoveStage::Finished && !it.is_deleted())
            {
                break;
            }
        }
        let status = self.request().and_then(|it| it.status);
        let api = &mut *self.api.lock();
        (0..6).for_each(|_| self.cluster.step(api, &mut self.rng));
        let set = &api.objects[&set_key()];
        assert_eq!(set["status"]["availableReplicas"], set["spec"]["replicas"]);
        assert_eq!(
            api.objects[&key("namespaces", "", HOME)]["metadata"]["annotations"]
                .as_object()
                .map_or(0, |it| it.len()),
            0
        );
        assert_eq!(api.all("volumeclones"), []);
        for (key, pvc) in api.all(PVCS) {
            assert!(key.2.starts_with("data-db-"), "{key:?}");
            let pv = &api.objects[&self::key(PVS, "", pvc["spec"]["volumeName"].as_str().unwrap())];
            assert_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], "Delete");
        }
        let status = status?;
        for volume in &status.volumes {
            assert!(api.objects.contains_key(&key(PVS, "", &volume.old_volume)));
            let in_use = &api.objects[&key(PVCS, HOME, &volume.name)]["spec"]["volumeName"];
            assert_eq!(in_use, volume.new_volume.as_ref().unwrap_or(&volume.old_volume));
            assert!(volume.new_volume.is_some() || status.phase == MovePhase::Failed);
        }
        let class = &set["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"];
        assert!(class == "new" || status.phase == MovePhase::Failed);
        Some(status.phase)
    }

    fn set_faults(&mut self, has_faults: bool) {
        self.cluster.has_faults = has_faults;
        let policy = Arc::clone(&self.cluster.policy);
        let mut refusals = self.rng.fork();
        self.api.lock().admission = Some(Box::new(move |key, body| {
            let is_probe = key.0 == PVCS
                && body["spec"].is_object()
                && body["metadata"]["annotations"][keys::MOVED_BY].is_null();
            if is_probe {
                return is_listed(&policy.lock(), keys::HELD_PVC_OF_MOVE, &key.2)
                    .then(|| HELD_WORDS.to_owned());
            }
            (has_faults && key.0 != "volumemoves" && refusals.u8(..40) == 0)
                .then(|| "a webhook says no".to_owned())
        }));
    }

    fn request(&self) -> Option<VolumeMove> {
        self.api.lock().objects.get(&move_key()).cloned().map(object)
    }

    /// The pod watch gets up to `most` changes first, and the cluster acts between the reads and the writes.
    async fn reconcile(&mut self, most: usize) {
        let Some(request) = self.request() else { return };
        let stage = json!(request.stage());
        self.stages_seen.insert(format!(
            "{} {}",
            stage["name"].as_str().unwrap(),
            stage["takesNewVolume"]
        ));
        self.caches.moves.apply_watcher_event(&Event::Apply(request.clone()));
        deliver(&self.api.lock(), &self.context, most, note);
        let now = self.api.lock().now;
        let world = observe::world(&self.context, &request, now).await.unwrap();
        self.disturb(&stage);
        let step = machine::next(&request, &world);
        apply::apply(&self.context, &request, &world, step).await.ok();
    }

    fn disturb(&mut self, stage: &Value) {
        let api = &mut *self.api.lock();
        api.now = after(api.now, 1);
        let is_switching = stage["switch"].is_object();
        match self.rng.u8(..250) {
            _ if !self.cluster.has_faults => {}
            // Another API server's policy may be behind, or someone may have removed the annotation.
            0..12 if is_switching => {
                let intruder = key("pods", HOME, "intruder");
                api.put(&intruder, pod_on(&format!("data-db-{}", self.rng.u8(..2))));
            }
            20..24 => self.rng.choice(api.all("pods")).iter().for_each(|(key, _)| api.delete(key)),
            24 => {
                self.rng.choice(api.all("volumeclones")).iter().for_each(|(key, _)| api.delete(key))
            }
            25 if api.objects.contains_key(&set_key()) => {
                drop(api.put(&set_key(), json!({"spec": {"replicas": 3}})))
            }
            26 => api.delete(&move_key()),
            _ => {}
        }
        self.cluster.step(api, &mut self.rng);
    }
}

fn start_operator(api: &Arc<Mutex<ApiServer>>, seen: u64) -> (Arc<Context>, Caches) {
    let mut caches = Caches::default();
    for (_, request) in api.lock().all("volumemoves") {
        caches.moves.apply_watcher_event(&Event::Apply(object(request)));
    }
    let settings = Settings { volume_moves: Some("policy".to_owned()), ..Settings::default() };
    let context = Context::new(client(api), settings, &caches).unwrap();
    context.pod_watch.resume_from(seen);
    (Arc::new(context), caches)
}
