//! Populated PVCs in a simulated API server, for what the test cluster cannot do.

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::{
    context::Caches,
    testing::{
        api_server::{ApiServer, Key, client, key},
        object, patched,
    },
};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn pvc_key() -> Key {
    key("persistentvolumeclaims", "home", "disk")
}

/// With a PVC that has these fields, and all that it needs to be filled.
fn cluster(fields: Value) -> Arc<Mutex<ApiServer>> {
    let mut api = ApiServer { now: Timestamp::now(), ..ApiServer::default() };
    let class = json!({"provisioner": "csi.test", "volumeBindingMode": "WaitForFirstConsumer"});
    api.put(&key("storageclasses", "", "class"), class);
    api.put(&key("nodes", "", "a"), json!({}));
    let source = json!({"spec": {"source": {"name": "golden"}}});
    api.put(&key("volumeclonesources", "home", "golden"), source);
    let origin = json!({"apiGroup": api::GROUP, "kind": "VolumeCloneSource", "name": "golden"});
    let pvc = json!({"spec": {"storageClassName": "class", "dataSourceRef": origin}});
    api.put(&pvc_key(), patched(pvc, fields));
    Arc::new(Mutex::new(api))
}

/// Gives the PVC as it is afterwards.
async fn reconcile_once(api: &Arc<Mutex<ApiServer>>) -> Pvc {
    let context = Context::new(client(api), Settings::default(), &Caches::default()).unwrap();
    let read = || object::<Pvc>(api.lock().objects[&pvc_key()].clone());
    reconcile(Arc::new(read()), Arc::new(context)).await.unwrap();
    read()
}

#[tokio::test]
async fn the_scheduler_chooses_again_when_the_selected_node_has_gone() {
    let api = cluster(json!({"metadata": {"annotations": {SELECTED_NODE: "a"}}}));
    for _ in 0..2 {
        assert_eq!(reconcile_once(&api).await.annotation(SELECTED_NODE), Some("a"));
        assert_eq!(api.lock().all("volumeclones").len(), 1);
    }
    api.lock().delete(&key("nodes", "", "a"));
    assert_eq!(reconcile_once(&api).await.annotation(SELECTED_NODE), None);
    assert_eq!(api.lock().all("volumeclones"), []);
}

#[tokio::test]
async fn a_pvc_whose_author_names_its_pv_is_left_alone_and_one_that_kubernetes_bound_fails() {
    for (annotations, phase) in
        [(json!({}), None), (json!({BOUND_BY_CONTROLLER: "yes"}), Some("Failed"))]
    {
        let api = cluster(
            json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": "retained"}}),
        );
        assert_eq!(reconcile_once(&api).await.annotation(keys::PHASE), phase);
        assert_eq!(api.lock().all("volumeclones"), []);
    }
}
