"""VolumeMove, through the plugin."""

import pytest
from kube import CLAIM, Refused, until
from space import CLASS, SHARED_CLASS, annotations
from workload import Witness, deployment, pod_template, ready_pods, stateful_set, using, volume_of

TO_SHARED = ("--storage-class", SHARED_CLASS)


def move(here, *arguments):
    done = here.kubectl("pvclone", "move", *arguments)
    assert done.returncode == 0, done.stderr
    return done


def start_move(here, *arguments):
    return move(here, *arguments, "--no-wait").stdout.strip().split("/")[1]


def reach(here, name, wanted):
    return here.status(wanted, name, "VolumeMove")


def assert_left_alone(here, *claims):
    until(
        "only the workload's PVCs are left",
        lambda: sorted(it["metadata"]["name"] for it in here.all(CLAIM)) == sorted(claims),
    )
    assert not here.all("VolumeClone") and not here.made()

    def is_unguarded():
        space = here.cluster.get("Namespace", here.namespace)
        return not [key for key in annotations(space) | space["metadata"]["labels"] if "pvclone" in key]

    # A move gets its final phase first, and cleans up afterwards.
    until("the namespace has no label or annotation of a move", is_unguarded)


def assert_retained(here, volume):
    found = until(
        f"{volume} is released",
        lambda: (it := here.cluster.get("PersistentVolume", volume))["status"]["phase"] == "Released" and it,
    )
    assert found["spec"]["persistentVolumeReclaimPolicy"] == "Retain"


@pytest.mark.every_step
def test_a_stateful_set_that_writes_moves_and_shrinks_one_replica_at_a_time(here):
    stateful_set(here, 2, "96Mi")
    here.create("PodDisruptionBudget", "db", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}})
    claims = ["data-db-1", "data-db-0"]
    old = [volume_of(here, claim) for claim in claims]
    witness = Witness(here)
    plan = move(here, "statefulset/db", *TO_SHARED, "--size=48Mi", "--dry-run").stdout
    assert "evict the pod db-1" in plan and "3. statefulset/db" in plan and not here.all("VolumeMove")

    name = start_move(here, "statefulset/db", *TO_SHARED, "--size=48Mi")
    for claim in claims:
        until(
            f"{claim} is moved",
            lambda claim=claim: here.get(CLAIM, claim).get("spec", {}).get("storageClassName") == SHARED_CLASS,
            480,
        )
    status = reach(here, name, "Succeeded")

    witness.check(pods=2, stops=2)
    assert witness.fewest_ready == 1
    assert [(it["name"], it["oldVolume"]) for it in status["volumes"]] == list(zip(claims, old))
    new_set = here.get("StatefulSet", "db")
    for found in new_set["spec"]["volumeClaimTemplates"] + [here.get(CLAIM, claim) for claim in claims]:
        assert (found["spec"]["storageClassName"], found["spec"]["resources"]["requests"]["storage"]) == (
            SHARED_CLASS,
            "48Mi",
        )
        assert annotations(found)["backup"] == "nightly"
    for result in status["volumes"]:
        claim = here.get(CLAIM, result["name"])
        assert claim["metadata"]["labels"] == {"app": "db"} and claim["spec"]["volumeName"] == result["newVolume"]
        assert annotations(claim)["pvclone.io/digest"] == result["digest"] and result["downtimeSeconds"] > 0
        assert_retained(here, result["oldVolume"])

    def owners():
        return {
            it["uid"] for claim in claims for it in here.get(CLAIM, claim)["metadata"].get("ownerReferences", [{"uid": ""}])
        }

    until("the new StatefulSet owns the PVCs", lambda: owners() == {new_set["metadata"]["uid"]})
    assert_left_alone(here, *claims)
    assert "nothing was moved" in move(here, "sts/db", *TO_SHARED, "--size=48Mi").stderr


def test_a_prepared_deployment_is_guarded_and_switches_when_told_and_within_its_budget(here):
    owner = here.create("ConfigMap", "owner")["metadata"]
    owners = [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["uid"]}]
    here.claim("data", "Filesystem", {"labels": {"team": "a"}, "ownerReferences": owners})
    pod = deployment(here, "data")
    old, witness = volume_of(here, "data"), Witness(here)

    prepared = move(here, "deployment/db", *TO_SHARED, "--prepare")
    assert f"kubectl pvclone move deployment/db --storage-class {SHARED_CLASS} -n" in prepared.stderr
    with pytest.raises(Refused, match="pvclone is moving this PVC"):
        here.delete(CLAIM, "data")
    rival = here.kubectl("pvclone", "move", "pvc/data", "--size=40Mi")
    assert rival.returncode == 1 and "another move has the PVC data" in rival.stderr

    here.create("PodDisruptionBudget", "db", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}})
    name = start_move(here, "deployment/db", *TO_SHARED)
    reach(here, name, "DisruptionBudget")
    assert ready_pods(here, 1)[0]["metadata"]["uid"] == pod["metadata"]["uid"]
    here.delete("PodDisruptionBudget", "db")
    done = move(here, "deployment/db", *TO_SHARED)

    assert f"Following volumemove/{name}" in done.stderr and f"{old} (retained)" in done.stdout and "downtime" in done.stdout
    witness.check(pods=1, stops=1)
    claim = here.get(CLAIM, "data")["metadata"]
    assert (claim["labels"], claim["ownerReferences"]) == ({"team": "a"}, owners)
    assert_retained(here, old)
    assert_left_alone(here, "data")


@pytest.mark.every_step
def test_a_move_waits_for_other_pods_to_be_stopped_and_admits_no_new_one(here):
    checksum = here.disk("disk")
    here.state(user := here.start("disk"), "running")
    name = start_move(here, "pvc/disk", *TO_SHARED)
    assert f"delete pod {user}" in reach(here, name, "PodsMustBeStopped")["message"]
    with pytest.raises(Refused, match="pvclone is switching"):
        here.start("disk")

    here.delete("Pod", user)
    # As a GitOps tool would, in the moment in which the PVC does not exist.
    while here.get("VolumeMove", name)["status"]["phase"] not in ("Succeeded", "Failed"):
        with pytest.raises(Refused):
            here.claim("disk")
    assert here.get(CLAIM, "disk")["spec"]["storageClassName"] == SHARED_CLASS
    assert_left_alone(here, "disk")
    assert here.read("disk") == checksum
    assert here.kubectl("pvclone", "verify", "pvc/disk").returncode == 0


def test_a_lost_agent_and_a_cancellation_each_put_the_workload_back_on_its_old_volume(here):
    here.claim("data", "Filesystem")
    deployment(here, "data", stop_seconds=8)
    old, witness = here.get(CLAIM, "data"), Witness(here)
    name = start_move(here, "pvc/data", *TO_SHARED)

    def is_stopping():
        return here.get("VolumeMove", name).get("status", {}).get("stage", {}).get("switch", {}).get("stopped")

    first_stop = until("the pod is being stopped", is_stopping)
    here.delete("Pod", here.agent("target")["metadata"]["name"])
    until("the pod is being stopped again", lambda: is_stopping() not in (None, first_stop))
    assert here.get("VolumeMove", name)["status"]["volumes"][0]["interruptions"] == 1
    here.remove("VolumeMove", name)

    until("both pods have ended", lambda: len(witness.last_writes) == 2)
    witness.check(pods=1, stops=2)
    assert here.get(CLAIM, "data")["metadata"]["uid"] == old["metadata"]["uid"]
    assert (
        here.cluster.get("PersistentVolume", old["spec"]["volumeName"])["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    )
    assert_left_alone(here, "data")
    here.tidy("data")


def test_a_move_that_cannot_work_stops_no_pod(here):
    here.claim("data", "Filesystem")
    pod = deployment(here, "data", seed_bytes=20 << 20)
    for arguments, words in (
        (("deployment/db", "--storage-class=fats"), "the storage class fats does not exist"),
        (("statefulset/db", *TO_SHARED), "does not exist"),
        (("deployment/db", *TO_SHARED, "--only=logs"), "name one of: data"),
        (("deployment/db", "--size=12Mi"), "is too small"),
    ):
        refused = here.kubectl("pvclone", "move", *arguments)
        assert refused.returncode == 1 and words in refused.stderr, refused.stderr
    assert ready_pods(here, 1)[0]["metadata"]["uid"] == pod["metadata"]["uid"]
    assert_left_alone(here, "data")


def test_a_pvc_for_one_pod_is_moved_while_its_pod_is_down(here):
    here.create("LimitRange", "least", spec={"limits": [{"type": "PersistentVolumeClaim", "min": {"storage": "8Mi"}}]})
    here.claim("data", "Filesystem", accessModes=["ReadWriteOncePod"])
    deployment(here, "data")
    witness = Witness(here)
    assert "the downtime is the whole copy" in move(here, "pvc/data", *TO_SHARED, "--dry-run").stdout
    assert "downtime will be the whole copy" in move(here, "pvc/data", *TO_SHARED).stderr
    witness.check(pods=1, stops=1)
    assert here.get(CLAIM, "data")["spec"]["accessModes"] == ["ReadWriteOncePod"]


def test_a_live_clone_finishes_by_itself_once_its_writer_has_stopped(here):
    here.claim("source", "Filesystem")
    here.create("Pod", "db", **pod_template(here, volumes=using("source")))
    ready_pods(here, 1)
    witness = Witness(here)
    here.clone(live="Finish")
    here.status("CaughtUp")
    here.delete("Pod", "db")
    here.status("Succeeded")
    [(_, last_line)] = witness.last_writes
    assert here.read("target", "tail -n1 /v/db/log", user=999) == last_line + "\n"


def test_an_empty_pvc_without_a_pod_is_moved(here):
    here.claim("data", "Filesystem", storageClassName=SHARED_CLASS)
    until("it is bound", lambda: here.get(CLAIM, "data")["status"]["phase"] == "Bound")
    assert "downtime" not in move(here, "pvc/data", "--storage-class", CLASS, "--best-effort-metadata").stdout
    assert here.get(CLAIM, "data")["spec"]["storageClassName"] == CLASS
    assert_left_alone(here, "data")


def test_two_pods_move_a_volume_to_another_node(here, nodes):
    here.claim("data", "Filesystem")
    here.create("Pod", "db", **pod_template(here, volumes=using("data"), nodeSelector={"kubernetes.io/hostname": nodes[0]}))
    ready_pods(here, 1)
    witness = Witness(here)
    name = start_move(here, "pvc/data", "--size=40Mi", f"--node-selector=kubernetes.io/hostname={nodes[1]}")
    reach(here, name, "PodsMustBeStopped")
    assert here.agent("source")["spec"]["nodeName"] != here.agent("target")["spec"]["nodeName"]
    here.delete("Pod", "db")
    reach(here, name, "Succeeded")
    here.create("Pod", "db", **pod_template(here, volumes=using("data")))
    witness.check(pods=1, stops=1)
    assert here.get("Pod", "db")["spec"]["nodeName"] == here.cluster.get("Node", nodes[1])["metadata"]["name"]
    assert here.get(CLAIM, "data")["spec"]["storageClassName"] == CLASS


def test_only_those_who_could_do_it_themselves_may_ask_for_a_move(here):
    def allow(group, resource, *verbs):
        name = f"{resource}-{verbs[0]}"
        here.create("Role", name, rules=[{"apiGroups": [group], "resources": [resource], "verbs": verbs}])
        here.create(
            "RoleBinding", name, roleRef={"kind": "Role", "name": name}, subjects=[{"kind": "User", "name": "author"}]
        )

    def answer():
        return here.kubectl("create", "--as=author", "--dry-run=server", "-f-", text=request).stderr

    request = """{"apiVersion": "pvclone.io/v1alpha1", "kind": "VolumeMove", "metadata": {"name": "db"},
        "spec": {"subject": {"kind": "StatefulSet", "name": "db"}, "to": {"size": "1Gi"}}}"""
    allow("pvclone.io", "volumemoves", "create")
    for words, right in (
        ("delete its PersistentVolumeClaims", ("", "persistentvolumeclaims", "delete", "create")),
        ("update the StatefulSet", ("apps", "statefulsets", "update")),
        ("delete its StatefulSet", ("apps", "statefulsets", "delete", "create")),
    ):
        until(f"it lacks the right to {words}", lambda words=words: words in answer(), 30)
        allow(*right)
    until("it is admitted", lambda: not answer(), 30)

    operator = ("--as=system:serviceaccount:pvclone:pvclone", "namespace", here.namespace, "--overwrite")
    for change in (("label", "pod-security.kubernetes.io/enforce=privileged"), ("annotate", "linkerd.io/inject=enabled")):
        assert "only its own annotations" in here.kubectl(change[0], *operator, change[1]).stderr
    here.create("VolumeMove", "odd", spec={"subject": {"name": "absent"}, "to": {"size": "1Gi"}})
    with pytest.raises(Refused, match="only pvclone's operator may write"):
        here.patch("VolumeMove", "odd/status", status={"phase": "Succeeded"})


def test_a_pod_that_is_removed_by_force_gets_its_grace_period_before_the_last_round(here):
    here.claim("data", "Filesystem")
    here.create("Pod", "db", **pod_template(here, volumes=using("data"), stop_seconds=1, terminationGracePeriodSeconds=6))
    ready_pods(here, 1)
    name = start_move(here, "pvc/data", *TO_SHARED)
    reach(here, name, "PodsMustBeStopped")
    here.delete("Pod", "db", "gracePeriodSeconds=0")
    until("the move waits for it", lambda: "removed by force" in here.get("VolumeMove", name)["status"]["message"])
    assert reach(here, name, "Succeeded")["volumes"][0]["interruptions"] == 0


def test_replicas_may_come_and_go_during_a_move(here):
    stateful_set(here, 2, "48Mi")
    here.patch("StatefulSet", "db", spec={"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}})
    move(here, "statefulset/db", *TO_SHARED, "--prepare")
    here.patch("StatefulSet", "db", spec={"replicas": 1})
    here.gone(CLAIM, "data-db-1")
    here.patch("StatefulSet", "db", spec={"replicas": 2})
    ready_pods(here, 2)
    witness = Witness(here)
    move(here, "statefulset/db", *TO_SHARED)
    witness.check(pods=2, stops=2)
    assert {it["spec"]["storageClassName"] for it in here.all(CLAIM)} == {SHARED_CLASS}
