//! Runs the whole controller against a simulated cluster, in simulated time.

mod cases;
mod cluster;
mod seeded;
mod tenants;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::runtime::{reflector::store::Writer, watcher::Event};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::cluster::{Cluster, DRIVER, PVCS};
use super::{apply, machine, note, observe, restore_queue};
use crate::{
    api::{clone::VolumeClone, clone_stage::Stage, clone_status::CloneStatus, keys},
    context::{Caches, Context},
    meta::after,
    pod_watch::Change,
    settings::Settings,
    testing::{
        api_server::{ApiServer, Key, client, deliver, key},
        object, patched,
    },
};

/// The clone, its target and by default its source are here.
const HOME: &str = "home";
const SOURCE_DATA: i64 = 1;
const OLD_DATA: i64 = 1000;

struct Simulation {
    api: Arc<Mutex<ApiServer>>,
    cluster: Cluster,
    context: Arc<Context>,
    cache: Writer<VolumeClone>,
    source_namespace: String,
}

fn clone_key() -> Key {
    key("volumeclones", HOME, "clone")
}

fn target_key() -> Key {
    key(PVCS, HOME, "target")
}

fn pvc() -> Value {
    json!({"spec": {"storageClassName": "class", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

impl Simulation {
    /// A clone with these fields, of a Filesystem PVC. With `overwrite`, its target exists.
    fn new(spec: Value) -> Self {
        let spec =
            patched(json!({"source": {"name": "source"}, "target": {"name": "target"}}), spec);
        let source_namespace = spec["source"]["namespace"].as_str().unwrap_or(HOME).to_owned();
        let mut api =
            ApiServer { now: Timestamp::from_second(1 << 30).unwrap(), ..ApiServer::default() };
        let mut cluster = Cluster::default();
        let class = json!({"metadata": {"annotations": {keys::CLASS_STRATEGY: "csi-clone"}}, "provisioner": DRIVER, "allowVolumeExpansion": true});
        api.put(&key("storageclasses", "", "class"), class);
        api.put(&key("volumesnapshotclasses", "", "class"), json!({"driver": DRIVER}));
        api.put(
            &key(PVCS, &source_namespace, "source"),
            patched(pvc(), json!({"metadata": {"annotations": {keys::GRANT: "*"}}})),
        );
        if spec["overwrite"] == true {
            let marks = json!({"labels": {keys::STATE: "complete"}, "annotations": {keys::STATE: "complete", keys::DIGEST: "old"}});
            api.put(&target_key(), patched(pvc(), json!({"metadata": marks})));
        }
        cluster.step(&mut api, || true);
        cluster.write(&api, &source_namespace, "source", SOURCE_DATA);
        cluster.write(&api, HOME, "target", OLD_DATA);
        api.put(
            &clone_key(),
            json!({"apiVersion": "pvclone.io/v1alpha1", "kind": "VolumeClone", "spec": spec}),
        );
        let seen = api.revision;
        let api = Arc::new(Mutex::new(api));
        let (context, cache) = start_operator(&api, Settings::default(), seen);
        Self { api, cluster, context, cache, source_namespace }
    }

    /// A new leader has only what is stored, and the lease's checkpoint.
    fn restart(&mut self, settings: Settings, checkpoint: u64) {
        self.api.lock().writes_until_crash = None;
        (self.context, self.cache) = start_operator(&self.api, settings, checkpoint);
        if checkpoint == 0 {
            let revision = self.api.lock().revision;
            note(&self.context, &Change::Gap { revision });
            self.context.pod_watch.advance_to(revision);
        }
    }

    fn get(&self, key: &Key) -> Value {
        self.api.lock().objects.get(key).cloned().unwrap_or_default()
    }

    fn status(&self) -> CloneStatus {
        object::<Option<_>>(self.get(&clone_key())["status"].take()).unwrap_or_default()
    }

    fn target_data(&self) -> i64 {
        self.cluster.data_of(&self.api.lock(), HOME, "target")
    }

    /// Each object of this kind that was ever created, as it was then.
    fn created(&self, plural: &str) -> Vec<Value> {
        let mut all: Vec<Value> = Vec::new();
        for (_, object, _) in self.api.lock().history.iter().filter(|(key, ..)| key.0 == plural) {
            if all.iter().all(|earlier| earlier["metadata"]["uid"] != object["metadata"]["uid"]) {
                all.push(object.clone());
            }
        }
        all
    }

    fn watch(&self, most: usize) {
        deliver(&self.api.lock(), &self.context, most, note);
    }

    /// `meanwhile` comes between the reads and the writes, and so makes the reads stale.
    async fn reconcile(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        let Some(clone) = object::<Option<VolumeClone>>(self.get(&clone_key())) else { return };
        self.cache.apply_watcher_event(&Event::Apply(clone.clone()));
        let context = Arc::clone(&self.context);
        let now = self.api.lock().now;
        let Ok(world) = observe::world(&context, &clone, now).await else { return };
        meanwhile(self);
        let step = machine::next(&clone, &world, &context.settings);
        apply::apply(&context, &clone, &world, step).await.ok();
    }

    fn pass_time(&self, seconds: i32) {
        let mut api = self.api.lock();
        api.now = after(api.now, seconds);
    }

    /// Lets everything work without faults.
    async fn run_until(&mut self, is_reached: impl Fn(&Self) -> bool) {
        for _ in 0..400 {
            if is_reached(self) {
                return;
            }
            self.watch(usize::MAX);
            self.reconcile(|_| {}).await;
            self.cluster.step(&mut self.api.lock(), || true);
            self.pass_time(3);
        }
        panic!("stuck: {:?}", self.status());
    }

    async fn finish(&mut self) -> CloneStatus {
        let is_finished =
            |it: &Self| it.status().stage == Some(Stage::Finished) && it.status().phase.is_final();
        self.run_until(|it| is_finished(it) || it.get(&clone_key()).is_null()).await;
        self.status()
    }
}

fn refuse(sim: &Simulation, message: &'static str, applies: fn(&Key, &Value) -> bool) {
    sim.api.lock().admission =
        Some(Box::new(move |key, body| applies(key, body).then(|| message.to_owned())));
}

fn start_operator(
    api: &Arc<Mutex<ApiServer>>,
    settings: Settings,
    seen: u64,
) -> (Arc<Context>, Writer<VolumeClone>) {
    let mut caches = Caches::default();
    for (_, clone) in api.lock().all("volumeclones") {
        caches.clones.apply_watcher_event(&Event::Apply(object(clone)));
    }
    let context = Context::new(client(api), settings, &caches).unwrap();
    context.pod_watch.resume_from(seen);
    restore_queue(&context);
    (Arc::new(context), caches.clones)
}
