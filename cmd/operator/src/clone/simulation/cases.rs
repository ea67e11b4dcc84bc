//! Clones on clusters that the test cluster cannot be: OpenShift, quotas, evictions and odd drivers.

use super::{cluster::PVS, *};
use crate::api::{clone::Strategy, clone_status::Phase, reason::Reason};

fn context_of(pod: &Value) -> &Value {
    &pod["spec"]["securityContext"]
}

/// Denies all but the users that `is_enough` accepts, and then reports these owners.
fn owned_by(sim: &mut Simulation, users: Value, is_enough: fn(&Value) -> bool) {
    let owners = json!({"users": users, "groups": [0], "is_readable": false, "root": {"user": 0, "group": 999, "mode": 0o2775}});
    sim.cluster.agent = Some(Box::new(move |pod| {
        let reads = pod["spec"]["containers"][0]["args"][1] != "serve";
        (reads && !is_enough(context_of(pod)))
            .then(|| json!({"kind": "denied", "source_owners": owners}))
    }));
}

/// It names the PVC, and mounts nothing.
fn start_pod(sim: &Simulation, name: &str, pvc: &str) {
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": pvc}}]);
    let pod = json!({"spec": {"containers": [], "volumes": volumes}});
    sim.api.lock().put(&key("pods", HOME, name), pod);
}

fn warnings(sim: &Simulation) -> usize {
    sim.created("events")
        .iter()
        .filter(|event| event["type"] == "Warning" && event["regarding"].is_object())
        .count()
}

#[tokio::test]
async fn each_way_goes_through_its_stages_without_a_warning() {
    for (spec, pods, expected) in [
        (json!({}), 1, "Launching Running"),
        (json!({"source": {"namespace": "images"}}), 2, "Launching Running"),
        (json!({"strategy": "auto"}), 0, "Confirming Rebinding"),
        (json!({"strategy": "snapshot", "target": {"size": "2Gi"}}), 0, "Confirming Rebinding"),
    ] {
        let mut sim = Simulation::new(spec);
        assert_eq!(sim.finish().await.reason, Some(Reason::Complete));
        let history = sim.api.lock().history.clone();
        let mut stages: Vec<&str> = history
            .iter()
            .filter_map(|(_, it, _)| it["status"]["stage"]["name"].as_str())
            .collect();
        stages.dedup();
        assert_eq!(
            stages.join(" "),
            format!("Queued Preparing {expected} Marking TearingDown Finished")
        );
        assert_eq!(
            (sim.created("pods").len(), warnings(&sim), sim.target_data()),
            (pods, 0, SOURCE_DATA)
        );
        assert_eq!(sim.api.lock().all("volumesnapshotcontents"), []);
    }
}

#[tokio::test]
async fn the_files_one_owner_is_found_and_root_is_the_last_resort() {
    let mut sim = Simulation::new(json!({}));
    owned_by(&mut sim, json!([1001]), |user| user["runAsUser"] == 1001);
    assert_eq!((sim.finish().await.phase, warnings(&sim)), (Phase::Succeeded, 0));
    let pod = sim.created("pods").pop().unwrap();
    assert_eq!(
        (&context_of(&pod)["fsGroup"], &context_of(&pod)["supplementalGroups"]),
        (&json!(999), &json!([0]))
    );

    let mut sim = Simulation::new(json!({}));
    owned_by(&mut sim, json!([5, 6]), |user| user["runAsUser"] == 0);
    assert_eq!(sim.finish().await.phase, Phase::Succeeded);
    let pod = sim.created("pods").pop().unwrap();
    let capabilities = &pod["spec"]["containers"][0]["securityContext"]["capabilities"]["add"];
    assert_eq!(*capabilities, json!(["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"]));
}

#[tokio::test]
async fn where_root_is_not_allowed_the_failure_says_what_to_do() {
    let by_scc = "unable to validate against any security context constraint";
    for (no_automatic_root, refusal, words) in [
        (false, "violates PodSecurity", "kubectl label namespace home"),
        (false, by_scc, "oc create rolebinding pvclone -n home"),
        (true, "violates PodSecurity", "runAsRoot: true"),
    ] {
        let mut sim = Simulation::new(json!({}));
        sim.restart(Settings { no_automatic_root, ..Settings::default() }, 1);
        owned_by(&mut sim, json!([5, 6]), |user| user["runAsUser"] == 0);
        refuse(&sim, refusal, |_, pod| context_of(pod)["runAsUser"] == 0);
        let status = sim.finish().await;
        assert!(
            status.reason == Some(Reason::PermissionDenied)
                && status.message.unwrap().contains(words)
        );
        assert_eq!(sim.created("pods").len(), 1);
    }
}

#[tokio::test]
async fn an_existing_target_that_was_not_written_is_left_exactly_as_it_was() {
    for (namespace, is_refused_by_agent) in [(HOME, true), ("images", true), (HOME, false)] {
        let mut sim = Simulation::new(
            json!({"overwrite": true, "source": {"namespace": namespace}, "activeDeadlineSeconds": 90}),
        );
        let before = sim.get(&target_key());
        match is_refused_by_agent {
            true => {
                sim.cluster.agent = Some(Box::new(|pod| {
                    (pod["spec"]["containers"][0]["args"][1] != "serve")
                        .then(|| json!({"kind": "refused"}))
                }))
            }
            false => refuse(&sim, "denied by a policy", |key, _| key.0 == "pods"),
        }
        assert_eq!(sim.finish().await.phase, Phase::Failed);
        for part in ["labels", "annotations"] {
            assert_eq!(sim.get(&target_key())["metadata"][part], before["metadata"][part]);
        }
        assert!(sim.created("pods").iter().all(|pod| context_of(pod)["fsGroup"].is_null()));
    }
}

#[tokio::test]
async fn an_existing_target_gets_fs_group_only_once_it_is_known_to_be_empty() {
    let mut sim = Simulation::new(json!({"overwrite": true}));
    sim.cluster.agent = Some(Box::new(|pod| {
        context_of(pod)["fsGroup"].is_null().then(|| json!({"kind": "denied", "target": "empty"}))
    }));
    assert_eq!(sim.finish().await.phase, Phase::Succeeded);
    assert!(sim.created("pods").iter().all(|pod| context_of(pod)["runAsUser"] == 107));
}

#[tokio::test]
async fn a_clone_that_is_created_again_succeeds_only_if_its_result_stands() {
    for (change, expected) in [
        (json!({}), Reason::AlreadyComplete),
        (json!({keys::FILLED_PVC: "before the restore"}), Reason::Superseded),
        (json!({keys::FILLED_FROM: "an earlier source"}), Reason::Superseded),
        (json!({keys::STATE: "incomplete"}), Reason::Superseded),
    ] {
        let mut sim = Simulation::new(json!({"overwrite": true}));
        sim.finish().await;
        let spec = sim.get(&clone_key())["spec"].take();
        sim.api.lock().objects.remove(&clone_key());
        sim.api.lock().put(&target_key(), json!({"metadata": {"annotations": change}}));
        sim.api.lock().put(&clone_key(), json!({"spec": spec}));
        assert_eq!((sim.finish().await.reason, sim.created("pods").len()), (Some(expected), 1));
    }
}

#[tokio::test]
async fn openshifts_range_of_users_is_taken_from_each_namespace() {
    let mut sim =
        Simulation::new(json!({"source": {"namespace": "images"}, "bestEffortMetadata": true}));
    for (namespace, range) in [(HOME, "1000650000/10000"), ("images", "1000660000/10000")] {
        let annotations = json!({"openshift.io/sa.scc.uid-range": range, "openshift.io/sa.scc.supplemental-groups": range});
        sim.api.lock().put(
            &key("namespaces", "", namespace),
            json!({"metadata": {"annotations": annotations}}),
        );
    }
    sim.finish().await;
    let users: Vec<Value> = sim
        .created("pods")
        .iter()
        .map(|it| json!([context_of(it)["runAsUser"], context_of(it)["fsGroup"]]))
        .collect();
    assert_eq!(json!(users), json!([[1_000_650_000, 1_000_650_000], [1_000_660_000, null]]));
}

#[tokio::test]
async fn a_quota_on_cpu_limits_gets_a_limit() {
    let mut sim = Simulation::new(json!({}));
    refuse(&sim, "failed quota: q: must specify limits.cpu", |key, pod| {
        key.0 == "pods"
            && pod["spec"].is_object()
            && pod["spec"]["containers"][0]["resources"]["limits"]["cpu"].is_null()
    });
    assert_eq!((sim.finish().await.phase, warnings(&sim)), (Phase::Succeeded, 0));
}

#[tokio::test]
async fn an_eviction_is_no_failure() {
    let mut sim = Simulation::new(json!({"backoffLimit": 0}));
    sim.run_until(|it| it.target_data() < 0).await;
    let (pod, found) = sim.api.lock().all("pods").remove(0);
    assert_eq!(found["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"], "true");
    sim.api.lock().put(
        &pod,
        json!({"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}),
    );
    sim.api.lock().delete(&pod);
    sim.cluster.step(&mut sim.api.lock(), || true);
    assert_eq!(sim.finish().await.phase, Phase::Succeeded);
}

#[tokio::test]
async fn two_pods_take_over_where_one_finds_no_node_and_stay_in_the_sources_zone() {
    let mut sim = Simulation::new(json!({}));
    let zone = json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}]);
    let (pv, _) = sim.api.lock().all(PVS).remove(0);
    sim.api
        .lock()
        .put(&pv, json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": zone}}}}));
    sim.cluster.splits_volumes = true;
    assert_eq!((sim.finish().await.phase, warnings(&sim)), (Phase::Succeeded, 0));
    let [_, target, source] = &sim.created("pods")[..] else { panic!() };
    let wishes = &target["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(wishes[0]["preference"], zone[0]);
    assert!(!source["spec"]["affinity"].to_string().contains("namespaces"));
}

#[tokio::test]
async fn auto_copies_when_the_driver_will_not_clone_and_waits_while_it_is_at_work() {
    for error in ["rpc error: code = InvalidArgument", "rpc error: code = Internal"] {
        let mut sim = Simulation::new(json!({"strategy": "auto"}));
        sim.cluster.clone_error = Some(error);
        assert!(sim.finish().await.strategy_reason.unwrap().starts_with("DriverRefused"));
        assert_eq!(sim.target_data(), SOURCE_DATA);
    }
    let mut sim = Simulation::new(json!({"strategy": "auto", "activeDeadlineSeconds": 300}));
    sim.cluster.clone_error = Some("rpc error: code = Aborted");
    assert_eq!(
        (sim.finish().await.reason, sim.created("pods").len()),
        (Some(Reason::DeadlineExceeded), 0)
    );
}

#[tokio::test]
async fn a_refusal_costs_no_further_snapshot_and_takes_none_of_anothers_quota() {
    for (refused, snapshots) in [("-volume", 1), ("target", 0)] {
        let spec = json!({"strategy": "snapshot", "source": {"namespace": "images"}, "activeDeadlineSeconds": 300});
        let mut sim = Simulation::new(spec);
        let is_refused = move |key: &Key, _: &Value| {
            (key.0 == PVCS && key.2.ends_with(refused)).then(|| "exceeded quota".to_owned())
        };
        sim.api.lock().admission = Some(Box::new(is_refused));
        assert_eq!(
            (sim.finish().await.phase, sim.created("volumesnapshots").len()),
            (Phase::Failed, snapshots)
        );
    }
}

#[tokio::test]
async fn a_temporary_pv_and_an_abandoned_target_go_although_their_class_retains() {
    let mut sim = Simulation::new(json!({"allowCrashConsistent": true}));
    start_pod(&sim, "hot-plug", "source");
    sim.run_until(|it| it.target_data() < 0).await;
    assert_eq!(sim.api.lock().all(PVS).len(), 3);
    sim.api.lock().delete(&clone_key());
    sim.finish().await;
    let api = sim.api.lock();
    assert_eq!((api.all(PVS).len(), api.all("volumesnapshotcontents").len()), (1, 0));
}

#[tokio::test]
async fn a_clone_that_the_first_release_began_finishes_with_its_pods() {
    let mut sim = Simulation::new(json!({"source": {"namespace": "images"}}));
    sim.run_until(|it| it.target_data() < 0).await;
    let pass = json!({"launched": true, "podsRevision": 1, "address": "10.0.0.1", "certified": sim.api.lock().now.to_string()});
    sim.api.lock().put(&clone_key(), json!({"status": {"stage": null, "record": {"pass": pass}}}));
    let status = sim.finish().await;
    assert_eq!(
        (status.phase, status.record.first_release.pass, sim.created("pods").len()),
        (Phase::Succeeded, None, 2)
    );
}

#[tokio::test]
async fn a_clone_that_comes_back_after_another_has_overwritten_its_result_writes_nothing() {
    let mut sim = Simulation::new(json!({"overwrite": true}));
    let first = sim.get(&clone_key())["spec"].take();
    sim.finish().await;
    sim.api.lock().put(&key(PVCS, HOME, "newer"), pvc());
    sim.cluster.step(&mut sim.api.lock(), || true);
    sim.cluster.write(&sim.api.lock(), HOME, "newer", 2);
    let second = patched(first.clone(), json!({"source": {"name": "newer"}}));
    for (spec, expected) in [(second, Reason::Complete), (first, Reason::Superseded)] {
        sim.api.lock().objects.remove(&clone_key());
        sim.api.lock().put(&clone_key(), json!({"spec": spec}));
        assert_eq!((sim.finish().await.reason, sim.target_data()), (Some(expected), 2));
    }
}

#[tokio::test]
async fn openshifts_scc_admits_every_kind_of_volume_that_a_live_clone_mounts() {
    let scc = include_str!("../../../../../deploy/chart/templates/openshift.yaml");
    let admitted = scc.lines().find(|line| line.starts_with("volumes:")).unwrap();
    let mut sim = Simulation::new(json!({"live": "Follow"}));
    sim.cluster.splits_volumes = true;
    sim.run_until(|it| it.created("pods").len() == 3).await;
    for pod in sim.created("pods") {
        for volume in pod["spec"]["volumes"].as_array().unwrap() {
            let kind = volume.as_object().unwrap().keys().find(|key| *key != "name").unwrap();
            assert!(admitted.contains(kind), "{kind}");
        }
    }
}

#[tokio::test]
async fn the_service_is_headless_only_where_a_namespace_has_a_network_of_its_own() {
    let own_network = json!({"k8s.ovn.org/primary-user-defined-network": ""});
    for (labels, address) in [(json!({}), Value::Null), (own_network, json!("None"))] {
        let mut sim = Simulation::new(json!({"source": {"namespace": "images"}}));
        sim.api.lock().put(&key("namespaces", "", HOME), json!({"metadata": {"labels": labels}}));
        assert_eq!(sim.finish().await.phase, Phase::Succeeded);
        assert_eq!(sim.created("services")[0]["spec"]["clusterIP"], address);
    }
}

#[tokio::test]
async fn a_csi_clone_of_a_source_in_use_says_that_it_took_a_snapshot() {
    let mut sim = Simulation::new(json!({"strategy": "csi-clone", "allowCrashConsistent": true}));
    start_pod(&sim, "writer", "source");
    assert_eq!(sim.finish().await.strategy, Some(Strategy::Snapshot));
    assert_eq!(sim.created("volumesnapshots").len(), 1);
}

#[tokio::test]
async fn a_pod_that_was_applied_together_with_the_clone_is_named_with_a_way_out() {
    let mut sim = Simulation::new(json!({}));
    start_pod(&sim, "db", "target");
    sim.run_until(|it| it.status().reason == Some(Reason::TargetInUse)).await;
    assert!(sim.status().message.unwrap().contains("delete or scale down the pod"));
    assert!(sim.get(&target_key()).is_null());
}
