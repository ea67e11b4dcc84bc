"""What a VolumeClone copies, and what it refuses."""

import json
import re
import subprocess

import pytest
from kube import CLAIM, Refused, until
from space import SLOW, STATE, SUM_TREE, annotations, on

GRANT = "pvclone.io/allow-clone-to"
DATABASE = (
    "mkdir -m 700 /v/pg; chmod g-s /v/pg; cd /v/pg; umask 077; head -c 3000000 /dev/zero >0; "
    "for n in 1 2 3; do head -c 2000000 /dev/urandom >$n; done"
)


@pytest.mark.parametrize("source_mode", ["Block", "Filesystem"])
def test_each_mode_is_cloned_to_each_across_nodes(here, nodes, source_mode):
    checksum = here.disk("source", source_mode, nodes[0], {"labels": {"app": "web"}, "annotations": {"note": "a"}})
    for mode in ("Block", "Filesystem"):
        here.clone(
            mode.lower(),
            target={"name": mode.lower(), "volumeMode": mode},
            targetPod=on(nodes[1]),
            verify=True,
            keepPods=True,
        )
    digests = set()
    for name in ("block", "filesystem"):
        status, target = here.status("Succeeded", name), here.get(CLAIM, name)
        assert (status["percent"], status["retries"], status["conditions"][0]["type"]) == (100, 0, "Complete")
        assert target["metadata"]["labels"] == {STATE: "complete"} and "note" not in annotations(target)
        digests |= {status["digest"], annotations(target)["pvclone.io/digest"]}
    assert len(digests) == 1
    assert {here.agent(role)["spec"]["nodeName"] for role in ("source", "target")} == set(nodes)
    for name in ("block", "filesystem"):
        here.remove("VolumeClone", name)
        assert here.read(name) == checksum
    here.tidy("source", "block", "filesystem")


@pytest.mark.every_step
def test_another_namespace_is_cloned_only_while_it_grants_it(here, spaces):
    images = spaces()
    checksum = images.disk("source")
    for name in ("source", "absent"):
        here.clone(
            name,
            {"namespace": images.namespace, "name": name},
            bandwidthLimit=SLOW,
            networkPolicy=True,
            sourcePod={"runAsRoot": True},
            targetPod={"runAsUser": 5000},
        )
    refused, missing = (here.status("SourceUnavailable", name)["message"] for name in ("source", "absent"))
    assert refused == missing.replace("absent", "source") and GRANT in refused
    here.remove("VolumeClone", "absent")
    assert not here.all(CLAIM) and not here.made() and not images.made()

    writer = images.start("source")
    images.annotate(CLAIM, "source", {GRANT: f"other, {here.namespace}"})
    assert writer not in here.status("SourceInUse", "source")["message"]
    images.remove("Pod", writer)
    here.under_way("source")
    users = [
        space.agent(role)["spec"]["securityContext"]["runAsUser"] for space, role in ((images, "source"), (here, "target"))
    ]
    assert users == [107, 5000]

    images.annotate(CLAIM, "source", {GRANT: None})
    here.status("SourceUnavailable", "source")
    images.tidy("source")
    here.hurry("source")
    here.cluster.annotate("Namespace", images.namespace, {GRANT: "*"})
    here.status("Succeeded", "source")
    assert here.read("target") == checksum
    images.tidy("source")
    here.tidy("target")


def test_an_existing_claim_is_resynced_only_with_overwrite_and_only_once(here):
    here.claim("source", "Filesystem")
    here.claim("target", "Filesystem")
    tree = here.run("source", f"mkdir /v/a; seq 9999 >/v/a/b; ln -s a/b /v/link; {SUM_TREE}")
    here.run("target", "echo old >/v/extra")
    here.clone("timid")
    assert "overwrite" in here.status("TargetExists", "timid")["message"]
    assert STATE not in annotations(here.get(CLAIM, "target"))

    here.clone(overwrite=True)
    digest = here.status("Succeeded")["digest"]
    assert here.run("target", f"{SUM_TREE}; echo live >/v/new") == tree
    here.remove("VolumeClone", "clone")
    here.clone(overwrite=True)
    assert here.status("AlreadyComplete")["digest"] == digest
    assert here.read("target", "cat /v/new") == "live\n"


def test_a_target_that_is_too_small_fails_with_both_sizes_and_goes_with_its_clone(here):
    here.claim("source", "Filesystem")
    here.run("source", "head -c 20000000 /dev/urandom >$D")
    here.clone(target={"name": "target", "volumeMode": "Block", "size": "16Mi"}, keepPods=True)
    status = here.status("TargetTooSmall")
    assert (
        "20000000" in status["message"] and "16777216" in status["message"] and status["conditions"][0]["type"] == "Failed"
    )
    assert "20000000" in here.event("clone", "TargetTooSmall")
    here.state(here.agent("target")["metadata"]["name"], "terminated")
    assert annotations(here.get(CLAIM, "target"))[STATE] == "incomplete"
    here.clone("onward", "target", "third")
    here.status("SourceIncomplete", "onward")
    here.remove("VolumeClone", "clone")
    here.tidy("source")


def test_a_private_database_is_cloned_as_its_owner_though_the_pod_restarts(here):
    here.claim("source", "Filesystem")
    tree = here.run("source", f"{DATABASE}; {SUM_TREE}", user=999)
    assert "./pg 700 999 999" in tree and "./pg/1 600 999 999" in tree
    here.clone("stranger", target="other", sourcePod={"runAsUser": 5}, targetPod={"runAsUser": 5})
    assert "runAsUser: 999" in here.status("PermissionDenied", "stranger")["message"]
    here.remove("VolumeClone", "stranger")

    here.clone(bandwidthLimit=SLOW)
    here.under_way()
    [pod] = here.all("Pod")
    spec = pod["spec"]
    assert spec["volumes"][1]["persistentVolumeClaim"] == {"claimName": "source", "readOnly": True}
    assert (spec["securityContext"]["runAsUser"], spec["securityContext"]["fsGroup"]) == (999, 999)
    assert not spec["automountServiceAccountToken"] and spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    here.hurry()
    here.delete("Pod", pod["metadata"]["name"], "gracePeriodSeconds=0")
    assert here.status("Succeeded")["retries"] == 1
    assert here.read("target", SUM_TREE, user=999) == here.read("source", SUM_TREE, user=999) == tree


@pytest.mark.parametrize("is_across", [False, True])
def test_mixed_owners_and_a_private_root_are_kept_by_default(spaces, is_across):
    here = spaces("baseline")
    origin = spaces("baseline") if is_across else here
    whole = f"stat -c '%a %u %g' /v; {SUM_TREE}"
    for name, script in [
        ("mixed", "echo a >a; echo b >b; chown 5:6 a; chmod 4755 a; chmod 600 b; mkfifo p"),
        ("private", "echo a >a; chown 999:999 a .; chmod 700 ."),
    ]:
        origin.claim(name, "Filesystem", {"annotations": {GRANT: "*"}})
        tree = origin.run(name, f"cd /v; {script}; {whole}", user=0)
        done = here.kubectl("pvclone", f"{origin.namespace}/{name}", f"{name}-copy")
        assert done.returncode == 0 and "Waiting" not in done.stderr, done.stderr
        assert here.read(f"{name}-copy", whole, user=0) == tree
    assert not here.all("Event", "fieldSelector=type=Warning,reportingComponent=pvclone")


def test_where_root_is_not_admitted_the_printed_commands_work(here):
    here.claim("source", "Filesystem")
    here.run("source", "mkdir -m 777 /v/d; echo a >/v/d/a", user=5)
    here.run("source", "echo b >/v/d/b", user=6)
    tree = here.read("source", SUM_TREE)
    refused = here.kubectl("pvclone", "source", "target")
    assert refused.returncode == 1 and "--best-effort-metadata" in refused.stderr, refused.stderr
    assert here.kubectl("pvclone", "source", "lenient", "--best-effort-metadata").returncode == 0

    [label] = re.findall("`(kubectl label .*?)`", refused.stderr)
    [again] = re.findall("kubectl pvclone .*--run-as-root", refused.stderr)
    unfinished = here.get(CLAIM, "target")["metadata"]["uid"]
    subprocess.run(f"{label} && {again}", shell=True, check=True)
    assert here.read("target", SUM_TREE) == tree and here.get(CLAIM, "target")["metadata"]["uid"] == unfinished
    assert "Failed" not in here.kubectl("get", "volumeclones").stdout


@pytest.mark.parametrize("is_across", [False, True])
def test_a_refused_overwrite_leaves_the_target_exactly_as_it_was(spaces, is_across):
    here = spaces("baseline")
    origin = spaces("baseline") if is_across else here
    origin.claim("empty", "Filesystem", {"annotations": {GRANT: "*"}})
    origin.run("empty", "true", user=0)
    here.claim("precious", "Filesystem")
    whole = f"stat -c '%a %u %g' /v; {SUM_TREE}"
    tree = here.run("precious", f"mkdir -m 700 /v/pg; echo 1 >/v/pg/a; chown -R 999:999 /v/pg; {whole}", user=0)
    before = here.get(CLAIM, "precious")["metadata"]
    refused = here.kubectl("pvclone", f"{origin.namespace}/empty", "precious", "--overwrite")
    assert refused.returncode == 1 and "the source is empty" in refused.stderr, refused.stderr
    until("the pods have gone", lambda: not here.made())
    after = here.get(CLAIM, "precious")["metadata"]
    assert [after.get(part) for part in ("labels", "annotations")] == [
        before.get(part) for part in ("labels", "annotations")
    ]
    assert here.read("precious", whole, user=0) == tree
    assert (
        "the size 48Mi"
        in here.kubectl("pvclone", f"{origin.namespace}/empty", "precious", "--overwrite", "--size=1Gi").stderr
    )


def test_the_plugin_fills_several_targets_under_a_quota_on_cpu_limits(here):
    checksum = here.disk("source")
    here.create("ResourceQuota", "cpu", spec={"hard": {"limits.cpu": "4"}})
    until("the quota counts", lambda: here.get("ResourceQuota", "cpu").get("status", {}).get("used"))
    done = here.kubectl("pvclone", "pvc/source", "a", f"{here.namespace}/b", "--checksum=sha256", "--annotation=team=db")
    assert sorted(line[:13] for line in done.stdout.splitlines()) == ["a pv1:sha256:", "b pv1:sha256:"], done.stderr
    assert annotations(here.get(CLAIM, "b"))["team"] == "db"
    here.delete("ResourceQuota", "cpu")
    assert here.read("b") == checksum
    assert [clone["spec"]["ttlSecondsAfterFinished"] for clone in here.all("VolumeClone")] in ([60, 60], [60], [])


def test_the_schema_refuses_what_could_lose_data_or_stall_the_operator(here):
    here.clone(overwrite=True)
    for change in (
        {"overwrite": False},
        {"overwrite": None},
        {"source": {"name": "b"}},
        {"target": {"size": "1Gi"}},
        {"ttlSecondsAfterFinished": 5},
        {"backoffLimit": -1},
        {"activeDeadlineSeconds": 1 << 40},
        {"bandwidthLimit": "--live"},
        {"targetPod": {"runAsUser": 0}},
        {"targetPod": {"runAsUser": 5, "runAsRoot": True}},
        {"targetPod": {"annotations": {"container.apparmor.security.beta.kubernetes.io/pvclone": "unconfined"}}},
        {
            "targetPod": {
                "affinity": {
                    "nodeAffinity": {
                        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1 << 40, "preference": {}}]
                    }
                }
            }
        },
    ):
        with pytest.raises(Refused, match="422"):
            here.patch("VolumeClone", "clone", spec=change)
    for target in ("../secrets", {"name": "a", "size": "10 GB"}, {"name": "a", "accessModes": ["RWO"]}):
        with pytest.raises(Refused, match="422"):
            here.clone("bad", target=target)
    here.clone("self", "a", "a", ttlSecondsAfterFinished=1)
    here.event("self", "SourceIsTarget")
    here.gone("VolumeClone", "self")


def test_the_plugin_prints_the_digest_or_the_reason(here):
    assert "name: source" in here.kubectl("pvclone", "source", "target", "--size", "1GiB", "--dry-run").stdout
    typo = here.kubectl("pvclone", "sorce", "target")
    assert typo.returncode == 1 and "sorce does not exist" in typo.stderr
    until("the mistaken clone has gone", lambda: not here.all("VolumeClone"))

    here.disk("source")
    started = here.kubectl("pvclone", "source", "target", "--volume-mode", "filesystem", "--no-wait")
    followed = here.kubectl("pvclone", "source", "target", "--volume-mode", "filesystem")
    [clone] = here.all("VolumeClone")
    assert started.stdout.strip().endswith(clone["metadata"]["name"])
    assert (followed.returncode, followed.stdout.strip()) == (0, clone["status"]["digest"]), json.dumps(followed.stderr)
    again = here.kubectl("pvclone", "source", "target")
    assert again.returncode == 1 and "overwrite" in again.stderr and not again.stdout
    assert "Succeeded" in here.kubectl("get", "volumeclones").stdout
