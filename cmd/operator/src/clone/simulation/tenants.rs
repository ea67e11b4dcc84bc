//! One namespace cannot hold the queue, or the quota of another.

use super::*;
use crate::{
    api::reason::Reason,
    queue::{Demand, Request, Shared},
};

const SLOTS: u16 = 2;

fn ask_for_slot(sim: &Simulation, uid: &str, namespace: &str) {
    let demand = Demand {
        namespace: namespace.to_owned(),
        since: Timestamp::UNIX_EPOCH,
        limits: [(Shared::Agents, SLOTS.into())].into(),
    };
    sim.context.queue.lock().apply(uid, Request::Join(demand));
}

#[tokio::test]
async fn a_namespace_that_refuses_the_operators_writes_gives_its_slot_up_all_the_same() {
    let is_status: fn(&Key, &Value) -> bool = |key, _| key.0 == "volumeclones";
    let is_mark = |key: &Key, body: &Value| {
        *key == target_key() && body["metadata"]["labels"][keys::STATE] == keys::COMPLETE
    };
    for (is_refused, stage) in [(is_status, "Running"), (is_mark, "Marking")] {
        let mut sim = Simulation::new(json!({}));
        sim.restart(Settings { max_clones: SLOTS, ..Settings::default() }, 1);
        ask_for_slot(&sim, "older", HOME);
        sim.run_until(|it| it.get(&clone_key())["status"]["stage"]["name"] == stage).await;
        refuse(&sim, "denied by a policy", is_refused);
        ask_for_slot(&sim, "waiter", "other");
        assert!(sim.context.queue.lock().next().is_empty());
        sim.run_until(|it| it.context.queue.lock().next().contains("waiter")).await;

        sim.api.lock().admission = None;
        sim.context.queue.lock().apply("waiter", Request::Leave);
        assert_eq!(sim.finish().await.reason, Some(Reason::Complete));
        assert_eq!(sim.target_data(), SOURCE_DATA);
    }
}

#[tokio::test]
async fn a_copy_that_the_storage_does_not_make_releases_the_quota_of_the_sources_namespace() {
    let spec = json!({"strategy": "csi-clone", "source": {"namespace": "images"}});
    let mut sim = Simulation::new(spec);
    let has_temporary = |it: &Simulation| it.api.lock().all(PVCS).len() > 1;
    sim.cluster.clone_error = Some("rpc error: code = Internal");
    sim.run_until(has_temporary).await;
    sim.run_until(|it| !has_temporary(it)).await;
    assert!(!sim.status().phase.is_final());
}
