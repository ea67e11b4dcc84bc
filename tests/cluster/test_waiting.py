"""What holds a clone up, what interrupts it, and what it leaves behind."""

import pytest
from kube import CLAIM, until
from space import SHARED_CLASS, SLOW, STATE, SUM_DISK, WRITE_DISK, annotations, on


def test_a_writer_holds_the_clone_up_and_one_that_comes_midway_invalidates_the_attempt(here):
    here.disk("source")
    writer = here.start("source")
    here.clone(bandwidthLimit=SLOW)
    assert writer in here.status("SourceInUse")["message"] and not here.get(CLAIM, "target")
    here.remove("Pod", writer)
    status = until("there is a rate", lambda: (status := here.under_way()).get("eta") and status)
    assert 0 < status["doneBytes"] < status["totalBytes"] and status["percent"] < 100
    here.clone("rival", overwrite=True)
    assert "clone is filling" in here.status("TargetTaken", "rival")["message"]

    here.hurry()
    checksum = here.run("source", f"{WRITE_DISK}; {SUM_DISK}")
    assert here.status("Succeeded")["retries"] == 0
    assert here.read("target") == checksum


def test_a_killed_pod_of_either_end_resumes(here, nodes):
    checksum = here.disk("source", node=nodes[0])
    here.clone(bandwidthLimit=SLOW, targetPod=on(nodes[1]))
    here.under_way()
    here.delete("Pod", here.agent("source")["metadata"]["name"], "gracePeriodSeconds=0")
    until("it has tried again", lambda: here.under_way()["retries"] == 1)
    here.hurry()
    here.delete("Pod", here.agent("target")["metadata"]["name"])
    assert here.status("Succeeded")["retries"] == 2
    assert here.read("target") == checksum


def test_limits_end_a_clone_and_leave_the_source_as_it_was(here):
    checksum = here.disk("source")
    before = here.get(CLAIM, "source")
    here.clone("frail", target="a", bandwidthLimit=SLOW, backoffLimit=0)
    here.under_way("frail")
    here.delete("Pod", here.agent("target")["metadata"]["name"])
    here.status("BackoffLimitExceeded", "frail")
    here.clone("late", target="b", bandwidthLimit=SLOW, activeDeadlineSeconds=10)
    here.status("DeadlineExceeded", "late")
    for name in ("frail", "late"):
        here.remove("VolumeClone", name)
    here.tidy("source")
    assert here.get(CLAIM, "source") == before and here.read("source") == checksum


@pytest.mark.every_step
def test_deletion_midway_leaves_nothing_in_either_namespace(here, spaces):
    images = spaces()
    checksum = images.disk("source", metadata={"annotations": {"pvclone.io/allow-clone-to": "*"}})
    here.clone(source={"namespace": images.namespace, "name": "source"}, bandwidthLimit=SLOW, networkPolicy=True)
    here.under_way()
    assert len(here.made()) == 4 and len(images.made()) == 3
    here.remove("VolumeClone", "clone")
    assert not here.made() and not images.made()
    here.tidy()
    assert images.read("source") == checksum


def test_an_unfinished_target_that_another_pod_has_used_is_kept(here):
    here.disk("source")
    here.clone(bandwidthLimit=SLOW)
    here.under_way()
    reader = here.start("target", writes=False)
    assert reader in here.status("TargetInUse")["message"]
    here.remove("Pod", reader)
    here.remove("VolumeClone", "clone")
    assert annotations(here.get(CLAIM, "target"))[STATE] == "incomplete"
    here.event("target", "IncompleteTargetKept")


def test_ten_clones_of_one_source_share_the_node_of_its_reader(here, nodes):
    checksum = here.disk("source", storageClassName=SHARED_CLASS)
    here.state(here.start("source", writes=False, **on(nodes[1])), "running")
    for number in range(10):
        here.clone(f"c{number}", target=f"t{number}", targetPod=on(nodes[0]), keepPods=True)
    assert len({here.status("Succeeded", f"c{number}")["digest"] for number in range(10)}) == 1
    assert [pod["spec"]["nodeName"] for pod in here.all("Pod", "labelSelector=pvclone.io/role=source")] == [nodes[1]] * 10
    devices = [{"name": f"t{number}", "devicePath": f"/t{number}"} for number in range(10)]
    volumes = [{"name": device["name"], "persistentVolumeClaim": {"claimName": device["name"]}} for device in devices]
    here.create(
        "Pod", "all", spec=here.shell(f"for D in /t?; do {SUM_DISK}; done", volumeDevices=devices) | {"volumes": volumes}
    )
    assert here.output("all") == checksum * 10


def test_source_pods_share_a_node_though_their_targets_do_not(here, nodes):
    here.disk("source", storageClassName=SHARED_CLASS)
    for node in nodes:
        here.clone(node, target=node, targetPod=on(node), bandwidthLimit=SLOW)
    for node in nodes:
        here.under_way(node)
    assert len({pod["spec"]["nodeName"] for pod in here.all("Pod", "labelSelector=pvclone.io/source-uid")}) == 1


@pytest.mark.rig
def test_a_clone_whose_snapshot_fails_gives_up_its_turn(here):
    here.claim("faulty", accessModes=["ReadWriteOncePod"])
    here.state(here.start("faulty"), "running")
    for name in ("first", "second"):
        here.clone(name, "faulty", name, allowCrashConsistent=True)
        assert "the array is full" in here.status("SnapshotFailed", name)["message"]


def test_a_source_for_one_pod_is_cloned_in_turn(here):
    checksum = here.disk("source", accessModes=["ReadWriteOncePod"])
    here.clone("first", target="a", bandwidthLimit=SLOW)
    here.under_way("first")
    here.clone("second")
    assert here.status("Queued", "second")["queuePosition"] >= 1 and not here.get(CLAIM, "target")
    here.delete("VolumeClone", "first")
    here.status("Succeeded", "second")
    assert here.read("target") == checksum


def test_waiting_names_the_quota_the_claim_and_the_schedulers_reason(here):
    here.disk("source")
    here.clone("unbound", target={"name": "a", "storageClassName": "absent"})
    assert "absent" in here.status("TargetNotBound", "unbound")["message"]
    here.remove("VolumeClone", "unbound")
    here.clone("unplaced", target="b", targetPod=on("nowhere"))
    assert "selector" in here.status("Unschedulable", "unplaced")["message"]
    here.remove("VolumeClone", "unplaced")

    here.create("ResourceQuota", "tight", spec={"hard": {"pods": "0"}})
    until("the quota counts", lambda: here.get("ResourceQuota", "tight").get("status", {}).get("used"))
    here.clone()
    assert "tight" in here.status("Quota")["message"]
    here.delete("ResourceQuota", "tight")
    here.status("Succeeded")


def test_a_blocked_connection_names_the_address_and_policies_open_only_that_path(here, nodes):
    here.disk("source")
    here.clone(
        networkPolicy=True,
        targetPod={"nodeSelector": {here.namespace: "open"}, "annotations": {"linkerd.io/inject": "enabled"}},
    )
    source, target = (here.agent(role)["metadata"] for role in ("source", "target"))
    assert [pod["annotations"]["linkerd.io/inject"] for pod in (source, target)] == ["disabled", "enabled"]
    assert source["annotations"]["sidecar.istio.io/inject"] == "false"
    policy = here.get("NetworkPolicy", target["name"])["spec"]
    assert policy["podSelector"]["matchLabels"] == target["labels"]
    assert policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"].items() <= source["labels"].items()

    address = here.patch("Service", target["name"], spec={"selector": {"leads": "nowhere"}})["spec"]["clusterIP"]
    here.cluster.patch("Node", nodes[0], metadata={"labels": {here.namespace: "open"}})
    assert address in here.status("NotConnected")["message"]
    here.cluster.patch("Node", nodes[0], metadata={"labels": {here.namespace: None}})
    here.patch("Service", target["name"], spec={"selector": {"leads": None}})
    here.status("Succeeded")
