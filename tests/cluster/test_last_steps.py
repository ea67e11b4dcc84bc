"""A last step before a claim is deleted, and every reason to keep the claim."""

import pytest
from kube import CLAIM, RBAC, Objects, until
from space import CLASS, SUM_TREE, annotations

LABELS = {"archive": "yes"}
KIND = "VolumeFinalizer"


def finalizer(here, **spec):
    here.create(KIND, "last", spec={"selector": {"matchLabels": LABELS}, "gracePeriodSeconds": 0} | spec)


def job(here, script, **fields):
    return {"spec": {"backoffLimit": 0, "template": {"spec": here.shell(script)}}} | fields


def held(here, name, mode="Filesystem"):
    here.claim(name, mode, {"labels": LABELS})
    stands(here, name, "NeverUsed")


def stands(here, name, reason):
    def reached():
        return [
            claim
            for claim in here.get(KIND, "last").get("status", {}).get("claims", [])
            if (claim["name"], claim["reason"]) == (name, reason)
        ]

    return until(f"{name} is {reason}", reached)[0]["message"]


@pytest.mark.every_step
def test_a_finished_pods_volume_is_archived_and_then_deleted(here):
    finalizer(
        here,
        archive={"storageClassName": CLASS},
        selector={"matchExpressions": [{"key": "keep", "operator": "DoesNotExist"}]},
    )
    held(here, "work")
    tree = here.run("work", f"mkdir /v/out; seq 99999 >/v/out/result; {SUM_TREE}")
    here.gone(CLAIM, "work")
    [archive] = (claim["metadata"]["name"] for claim in here.all(CLAIM))
    assert archive.startswith("work-archive-") and here.read(archive, SUM_TREE) == tree
    here.tidy(archive)
    until("nothing is held", lambda: here.get(KIND, "last")["status"]["held"] == 0)


@pytest.mark.every_step
def test_a_failing_job_keeps_the_claim_until_a_retry_succeeds(here):
    script = 'test "$(cat $CLAIM_PATH/result)" = $WANTED; test $CLAIM_NAME = work'
    finalizer(here, job=job(here, script, env=[{"name": "WANTED", "value": "other"}]))
    held(here, "work")
    here.run("work", "echo good >/v/result")
    assert "delete it to try again" in stands(here, "work", "StepFailed")
    assert "deletionTimestamp" not in here.get(CLAIM, "work")["metadata"]
    here.patch(KIND, "last", spec={"job": {"env": [{"name": "WANTED", "value": "good"}]}})
    here.delete("Job", here.all("Job")[0]["metadata"]["name"])
    here.tidy()
    assert not here.all("Job")


def test_a_pod_that_comes_during_the_step_invalidates_it(here):
    finalizer(here, job=job(here, "test -e /data/second || sleep 999"))
    held(here, "work")
    here.run("work", "touch /v/first")
    stands(here, "work", "StepRunning")
    [first] = here.all("Job")
    newcomer = here.start("work", "touch /v/second; sleep 999")
    here.gone("Job", first["metadata"]["name"])
    here.state(newcomer, "running")
    until("the newcomer is named", lambda: newcomer in stands(here, "work", "InUse"))
    here.remove("Pod", newcomer)
    here.tidy()


def test_a_use_that_a_policy_keeps_from_being_recorded_still_invalidates_the_step(here):
    finalizer(here, job=job(here, "test -e /data/second || sleep 999"))
    held(here, "work")
    here.run("work", "touch /v/first")
    stands(here, "work", "StepRunning")
    policy = f"""{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy,
        metadata: {{name: {here.namespace}}}, spec: {{
        matchConstraints: {{resourceRules: [{{apiGroups: [''], apiVersions: [v1], operations: [UPDATE],
                                             resources: [persistentvolumeclaims]}}]}},
        validations: [{{expression: "request.namespace != '{here.namespace}'", message: frozen}}]}}}}\n---
        {{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
        metadata: {{name: {here.namespace}}}, spec: {{policyName: {here.namespace}, validationActions: [Deny]}}}}"""
    here.kubectl("create", "-f-", text=f"---\n{policy}").check_returncode()
    until("claims are frozen", lambda: "frozen" in here.kubectl("annotate", "pvc/work", "a=b", "--dry-run=server").stderr)
    here.run("work", "touch /v/second")
    assert "frozen" in stands(here, "work", "StepFailed")
    after_use = int(here.create("ConfigMap", "now")["metadata"]["resourceVersion"])
    here.remove("Pod", here.create("Pod", "later", spec=here.shell("true"))["metadata"]["name"])
    lease = Objects(here.server, "pvclone")
    renewed = lease.get("Lease", "pvclone-operator")
    renewed = until("the lease is renewed", lambda: (now := lease.get("Lease", "pvclone-operator")) != renewed and now)
    assert int(annotations(renewed)["pvclone.io/pods-seen"]) < after_use, "a new leader would miss that use"
    here.kubectl("delete", "-f-", text=f"---\n{policy}").check_returncode()
    here.tidy()


def test_an_archive_that_would_lose_owners_is_no_success(here):
    finalizer(here, archive={"storageClassName": CLASS})
    held(here, "work")
    first = here.start("work", "mkdir -m 777 /v/out; sleep 999", user=999)
    here.state(first, "running")
    here.run("work", "until touch /v/out/other; do sleep 1; done", user=998)
    here.remove("Pod", first)
    assert "owner" in stands(here, "work", "StepFailed")
    here.remove(KIND, "last")
    metadata = here.get(CLAIM, "work")["metadata"]
    assert "deletionTimestamp" not in metadata and "pvclone.io" not in str([metadata["finalizers"], metadata["labels"]])
    here.tidy("work")


def test_a_template_a_grace_period_and_a_dry_run_keep_a_claim_and_deleting_it_keeps_the_volume(here):
    finalizer(here, job=job(here, "true"), gracePeriodSeconds=9999)
    held(here, "data-db-0", "Block")
    here.run("data-db-0", "true")
    stands(here, "data-db-0", "GracePeriod")
    here.patch(KIND, "last", spec={"gracePeriodSeconds": 0, "dryRun": True})
    stands(here, "data-db-0", "DryRun")

    claim = here.get(CLAIM, "data-db-0")["spec"]
    here.create(
        "StatefulSet",
        "db",
        spec={
            "replicas": 0,
            "selector": {"matchLabels": LABELS},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
            "template": {"metadata": {"labels": LABELS}, "spec": here.shell("true") | {"restartPolicy": "Always"}},
        },
    )
    here.patch(KIND, "last", spec={"dryRun": False})
    assert "StatefulSet db" in stands(here, "data-db-0", "Kept")
    until("the claim is held", lambda: "pvclone.io/last-step" in here.get(CLAIM, "data-db-0")["metadata"]["finalizers"])

    here.remove(CLAIM, "data-db-0")
    assert claim["volumeName"] in here.event("last", "VolumeRetained")
    policy = here.cluster.get("PersistentVolume", claim["volumeName"])["spec"]["persistentVolumeReclaimPolicy"]
    assert policy == "Retain" and not here.all("Job")
    here.cluster.patch("PersistentVolume", claim["volumeName"], spec={"persistentVolumeReclaimPolicy": "Delete"})
    held(here, "data-db-0", "Block")


def test_only_an_author_who_could_do_it_all_is_admitted(here):
    manifest = "{apiVersion: pvclone.io/v1alpha1, kind: VolumeFinalizer, metadata: {name: a}, spec: {selector: {matchLabels: {a: b}}, job: {spec: {}}}}"
    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": [verb]}
        for group, resource, verb in [
            ("pvclone.io", "volumefinalizers", "create"),
            ("batch", "jobs", "create"),
            ("", "persistentvolumeclaims", "delete"),
        ]
    ]
    here.create("Role", "author", rules=[])
    here.create(
        "RoleBinding",
        "author",
        roleRef={"kind": "Role", "name": "author", "apiGroup": RBAC.split("/")[0]},
        subjects=[{"kind": "User", "name": "author"}],
    )
    for count, words in [(1, "create Jobs"), (2, "delete PersistentVolumeClaims"), (3, "created")]:
        here.patch("Role", "author", rules=rules[:count])
        until(
            words,
            lambda wanted=words: (
                wanted in str(here.kubectl("create", "--as=author", "--dry-run=server", "-f-", text=manifest))
            ),
        )


@pytest.mark.alone
def test_nothing_is_held_without_the_admission_policy(here):
    name = "validatingadmissionpolicybinding/pvclone-volume-finalizers"
    binding = here.kubectl("get", name, "-o=json").stdout
    here.kubectl("delete", name).check_returncode()
    try:
        here.claim("work", metadata={"labels": LABELS})
        finalizer(here, job=job(here, "true"))
        here.event("last", "NoAdmissionPolicy")
        assert here.get(CLAIM, "work")["metadata"]["labels"] == LABELS
    finally:
        here.kubectl("create", "-f-", text=binding).check_returncode()
