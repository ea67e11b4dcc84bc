//! Clones under crashes between any two writes, stale reads, a lagging watch, refusals and other pods.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{cluster::PVS, *};
use crate::api::clone_status::Phase;

#[tokio::test]
async fn no_fault_gives_a_wrong_success_a_wrong_mark_or_a_leak() {
    let seeds = std::env::var("PVCLONE_SEEDS").map_or(60, |count| count.parse().unwrap());
    let mut ends = BTreeSet::new();
    for seed in 0..seeds {
        eprintln!("seed {seed}");
        ends.insert(format!("{:?}", run(Rng::with_seed(seed)).await));
    }
    // A deleted clone has no phase.
    assert_eq!(ends, ["Failed", "Pending", "Succeeded"].map(String::from).into());
}

async fn run(mut rng: Rng) -> Phase {
    let strategy = rng.choice(["copy", "copy", "csi-clone", "snapshot"]).unwrap();
    let overwrite = strategy == "copy" && rng.bool();
    let namespace = rng.choice([HOME, "images"]).unwrap();
    let spec = json!({"strategy": strategy, "overwrite": overwrite, "source": {"namespace": namespace}, "backoffLimit": rng.u8(..3)});
    let mut sim = Simulation::new(spec);
    if rng.u8(..5) == 0 {
        sim.cluster.agent = Some(Box::new(|_| Some(json!({"kind": "refused"}))));
    }
    let mut refusals = rng.fork();
    sim.api.lock().admission =
        Some(Box::new(move |_, _| (refusals.u8(..15) == 0).then(|| "exceeded quota".to_owned())));
    let mut checkpoint = sim.context.pod_watch.checkpoint();
    for _ in 0..60 {
        sim.api.lock().writes_until_crash = (rng.u8(..6) == 0).then(|| rng.u32(1..4));
        sim.watch(rng.usize(..12));
        sim.reconcile(|sim| disturb(sim, &mut rng)).await;
        if sim.api.lock().writes_until_crash == Some(0) {
            sim.restart(Settings::default(), if rng.u8(..8) == 0 { 0 } else { checkpoint });
        } else if rng.bool() {
            checkpoint = sim.context.pod_watch.checkpoint();
        }
        sim.pass_time(rng.i32(0..5));
        check_marks(&sim);
    }
    sim.api.lock().admission = None;
    sim.api.lock().writes_until_crash = None;
    let status = sim.finish().await;
    check_marks(&sim);
    if status.phase == Phase::Succeeded {
        assert_eq!(sim.get(&target_key())["metadata"]["labels"][keys::STATE], "complete");
        assert!(sim.target_data() != OLD_DATA && sim.target_data() > 0);
    }
    let api = &mut *sim.api.lock();
    sim.cluster.step(api, || true);
    for plural in ["pods", "secrets", "services", "volumesnapshots"] {
        assert_eq!(api.all(plural), []);
    }
    assert!(api.all(PVCS).iter().all(|(key, _)| ["source", "target"].contains(&&*key.2)));
    assert!(
        api.all(PVS).len()
            >= api.all(PVCS).iter().filter(|(_, it)| it["status"]["phase"] == "Bound").count()
    );
    assert!(!overwrite || api.objects.contains_key(&target_key()));
    status.phase
}

fn disturb(sim: &mut Simulation, rng: &mut Rng) {
    let has_finished_reading =
        matches!(sim.status().stage, Some(Stage::Marking | Stage::Rebinding { .. }))
            || sim.status().phase.is_final();
    let is_confirming = matches!(sim.status().stage, Some(Stage::Confirming { .. }));
    let api = &mut *sim.api.lock();
    sim.cluster.step(api, || rng.bool());
    let has_result = api.all("pods").iter().any(|(_, pod)| pod["status"]["phase"] == "Succeeded");
    let has_bound_copy = api
        .all(PVCS)
        .iter()
        .any(|(key, pvc)| key.2.ends_with("-volume") && pvc["status"]["phase"] == "Bound");
    match rng.u8(..150) {
        // A writer comes and goes. After the copy is made, that would be no fault of the clone.
        0..6 if !has_finished_reading && !is_confirming && !has_result && !has_bound_copy => {
            let writer = key("pods", &sim.source_namespace, "writer");
            api.put(&writer, json!({"spec": {"containers": [], "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "source"}}]}}));
            let data = sim.cluster.data_of(api, &sim.source_namespace, "source");
            sim.cluster.write(api, &sim.source_namespace, "source", data + 1);
            api.delete(&writer);
        }
        6..12 => rng.choice(api.all("pods")).iter().for_each(|(key, _)| api.delete(key)),
        12 => api.delete(&clone_key()),
        _ => {}
    }
}

/// A target that is marked as complete holds the source's data, or with its old digest its old data.
fn check_marks(sim: &Simulation) {
    let annotations = sim.get(&target_key())["metadata"]["annotations"].take();
    if annotations[keys::STATE] == "complete" {
        let source = sim.cluster.data_of(&sim.api.lock(), &sim.source_namespace, "source");
        assert_eq!(
            sim.target_data(),
            if annotations[keys::DIGEST] == "old" { OLD_DATA } else { source }
        );
    }
}
