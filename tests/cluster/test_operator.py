"""The operator itself: its leader, its settings, and the cluster around it."""

import contextlib
import json
import subprocess
import urllib.request
from pathlib import Path

import pytest
from kube import CLAIM, Objects, until
from space import CLASS, SLOW, annotations, on

HERE = Path(__file__).parent


@pytest.fixture
def home(cluster):
    return Objects(cluster.server, "pvclone")


def leader(home):
    return until(
        "there is a leader",
        lambda: (name := home.get("Lease", "pvclone-operator")["spec"]["holderIdentity"]) and home.get("Pod", name),
    )


@contextlib.contextmanager
def running_with(home, *options):
    """Later options win over the chart's."""

    def restart(arguments):
        before = leader(home)["metadata"]["name"]
        home.patch("Deployment", "pvclone", spec={"template": {"spec": {"containers": [container | {"args": arguments}]}}})
        until("another pod leads", lambda: leader(home)["metadata"]["name"] != before)

    [container] = home.get("Deployment", "pvclone")["spec"]["template"]["spec"]["containers"]
    restart(container["args"] + list(options))
    yield
    restart(container["args"])


@pytest.mark.alone
def test_a_new_leader_carries_a_running_clone_on(here, home):
    checksum = here.disk("source")
    here.clone(bandwidthLimit="400K")
    here.under_way()
    first, pod = leader(home)["metadata"]["name"], here.agent("target")["metadata"]["uid"]
    home.delete("Pod", first, "gracePeriodSeconds=0")
    until("another pod leads", lambda: leader(home)["metadata"]["name"] != first)
    assert here.status("Succeeded")["retries"] == 0 and here.read("target") == checksum
    events = here.all("Event", "fieldSelector=involvedObject.kind=Pod,reason=Scheduled")
    assert [event["involvedObject"]["uid"] for event in events if event["involvedObject"]["name"].endswith("target")] == [
        pod
    ]


@pytest.mark.alone
def test_what_happens_while_no_operator_runs_is_made_good(spaces, home):
    written, replaced = spaces(), spaces()
    written.disk("source")
    unchanged = replaced.disk("source")
    for space in (written, replaced):
        space.clone(bandwidthLimit="600K")
    for space in (written, replaced):
        space.under_way()
    operator = leader(home)["metadata"]["name"]
    home.patch("Deployment", "pvclone", spec={"replicas": 0})
    home.gone("Pod", operator)
    changed = written.run("source", "echo changed | dd of=$D conv=notrunc,fsync 2>&-; sha256sum <$D")
    for space in (written, replaced):
        space.state(space.agent("target")["metadata"]["name"], "terminated")
        space.hurry()
    unanswered = written.kubectl("pvclone", "source", "other")
    assert unanswered.returncode == 1 and "no operator answers" in unanswered.stderr
    assert len(written.all("VolumeClone")) == 1
    replaced.remove("Pod", replaced.agent("target")["metadata"]["name"])
    home.patch("Deployment", "pvclone", spec={"replicas": 1})
    assert [space.status("Succeeded")["retries"] for space in (written, replaced)] == [0, 1]
    assert [space.read("target") for space in (written, replaced)] == [changed, unchanged]


@pytest.mark.alone
def test_fifty_clones_queue_while_certificates_are_renewed_and_an_image_is_missing(here, home, nodes):
    here.disk("source", node=nodes[0])
    with running_with(
        home,
        "--max-clones=2",
        "--certificate-lifetime=8s",
        "--importer-image=localhost/absent:dev",
        "--image-pull-policy=Never",
    ):
        here.create("VolumeImportSource", "web", spec={"url": "http://127.0.0.1:1/disk"})
        here.clone(
            "import",
            {"kind": "VolumeImportSource", "name": "web"},
            {"name": "a", "size": "16Mi", "storageClassName": CLASS},
        )
        assert "localhost/absent:dev" in here.status("ImagePull", "import")["message"]
        here.remove("VolumeClone", "import")

        for name in ("slow-a", "slow-b"):
            here.clone(name, target=name, bandwidthLimit=SLOW, targetPod=on(nodes[1]))
            here.status("Copying", name)
        for number in range(48):
            here.clone(f"c{number}", target=f"t{number}")
        until(
            "48 are queued",
            lambda: sum("queuePosition" in clone.get("status", {}) for clone in here.all("VolumeClone")) == 48,
        )
        secret = until("there are certificates", lambda: here.all("Secret"))[0]
        until(
            "they are renewed",
            lambda: here.get("Secret", secret["metadata"]["name"]).get("data", secret["data"]) != secret["data"],
        )
        assert len(here.all("Pod")) == 4 and len(here.all(CLAIM)) == 3
        with urllib.request.urlopen(f"http://{leader(home)['status']['podIP']}:8080/metrics") as page:
            assert "pvclone_operator_queued_clones 48" in page.read().decode()
        here.delete("VolumeClone", "slow-a")
        until("two have had their turn", lambda: len(here.all(CLAIM, "labelSelector=pvclone.io/state=complete")) >= 2)
        here.call("DELETE", here.url("VolumeClone"))
        until("nothing is left", lambda: not here.all("VolumeClone") and not here.made())


@pytest.mark.alone
def test_a_clone_waits_for_a_node_that_is_full(spaces, home, nodes):
    first, second = spaces(), spaces()
    for space in (first, second):
        space.disk("source", node=nodes[0])
    with running_with(home, "--max-clones-per-node=1"):
        first.clone(bandwidthLimit=SLOW)
        first.status("Copying")
        second.clone()
        second.event("clone", "NodeBusy")
        second.status("Queued")
        first.delete("VolumeClone", "clone")
        second.status("Succeeded")


@pytest.mark.alone
@pytest.mark.rig
def test_a_device_that_the_runtime_does_not_grant_fails_at_once_unless_root_may_open_it(spaces, nodes):
    here = spaces("baseline")
    checksum = here.disk("source", node=nodes[0])
    subprocess.run([HERE / "cluster", "device-owners", nodes[1], "off"], check=True)
    try:
        here.clone("denied", target="other", targetPod=on(nodes[1]) | {"runAsUser": 107})
        here.clone(targetPod=on(nodes[1]), keepPods=True)
        message = here.status("PermissionDenied", "denied")["message"]
        assert all(word in message for word in ("device_ownership_from_security_context", "uid 107", "runAsRoot"))
        here.status("Succeeded")
        assert "add" not in here.agent("target")["spec"]["containers"][0]["securityContext"]["capabilities"]
        assert here.read("target", user=0) == checksum
    finally:
        subprocess.run([HERE / "cluster", "device-owners", nodes[1], "on"], check=True)


@pytest.mark.alone
def test_cdis_api_is_refused_where_cdi_is_installed(here, home):
    labels = {"app": "cdi"}
    template = {"metadata": {"labels": labels}, "spec": here.shell("true") | {"restartPolicy": "Always"}}
    here.create(
        "Deployment", "cdi-deployment", spec={"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    )
    logs = ["kubectl", "logs", "-n", "pvclone", leader(home)["metadata"]["name"]]
    until("the operator says why", lambda: f"{here.namespace}/cdi-deployment" in subprocess.check_output(logs, text=True))
    here.claim("target", metadata={"annotations": {"k8s.io/CloneRequest": "a/b"}})
    here.claim("ours", dataSourceRef={"apiGroup": "pvclone.io", "kind": "VolumeCloneSource", "name": "absent"})
    here.filled("ours", "Waiting")
    assert "pvclone.io/phase" not in annotations(here.get(CLAIM, "target")) and not here.all("VolumeClone")
    here.remove("Deployment", "cdi-deployment")


def test_the_operators_account_is_held_to_its_own_images_and_objects(here):
    def as_operator(*arguments):
        return here.kubectl(*arguments, "--as=system:serviceaccount:pvclone:pvclone", "--dry-run=server").stderr

    here.create("Secret", "other")
    assert "names start with" in as_operator("delete", "secret/other")
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pvclone-a"}, "spec": here.shell("true")}
    assert "its own images" in as_operator("run", "pvclone-a", "--image=a", f"--overrides={json.dumps(pod)}")


@pytest.mark.alone
@pytest.mark.rig
def test_a_pvc_is_populated_for_readers_on_a_tainted_node(here, nodes):
    checksum = here.disk("golden", node=nodes[0])
    here.create("VolumeCloneSource", "golden", spec={"source": {"name": "golden"}})
    here.cluster.patch("Node", nodes[1], spec={"taints": [{"key": "gpu", "effect": "NoSchedule"}]})
    try:
        origin = {"apiGroup": "pvclone.io", "kind": "VolumeCloneSource", "name": "golden"}
        here.claim("target", accessModes=["ReadOnlyMany"], dataSourceRef=origin)
        assert here.read("target", tolerations=[{"key": "gpu", "operator": "Exists"}], **on(nodes[1])) == checksum
    finally:
        here.cluster.patch("Node", nodes[1], spec={"taints": None})
    volume = here.cluster.get("PersistentVolume", here.get(CLAIM, "target")["spec"]["volumeName"])
    assert volume["spec"]["accessModes"] == ["ReadOnlyMany"]


@pytest.mark.before_snapshots
@pytest.mark.rig
def test_without_the_snapshot_api_auto_copies_and_says_why(here):
    here.disk("source", storageClassName="loop-snapshots")
    here.clone(strategy="auto")
    status = here.status("Succeeded")
    assert status["strategy"] == "copy" and status["strategyReason"].startswith("NoVolumeSnapshotClass")
    here.tidy("source", "target")


@pytest.mark.rig
def test_the_images_run_in_cdis_pods():
    subprocess.run([HERE / "cdi-pods"], check=True)
