"""Claims that say where their contents come from, and clones by the storage."""

import base64
import hashlib
import json
import random
import subprocess

import pytest
from kube import CLAIM, until
from space import DISK_BYTES, STATE, SUM_DISK, annotations, on

pytestmark = pytest.mark.rig
GRANTED = {"annotations": {"pvclone.io/allow-clone-to": "*"}}
CDI = "cdi.kubevirt.io/"


def origin(name, kind="VolumeCloneSource", group="pvclone.io"):
    return {"dataSourceRef": {"apiGroup": group, "kind": kind, "name": name}}


def settled(here, *claims):
    here.tidy(*claims)
    until("nothing is held", lambda: not here.all("VolumeClone") and "pvclone.io/cleanup" not in str(here.all(CLAIM)))


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def make_image(folder, *options):
    """Gives an image, and the checksum of its disk."""
    disk = bytes(1 << 20) + random.Random(1).randbytes(200_000)
    (folder / "raw").write_bytes(disk := disk.ljust(DISK_BYTES, b"\0"))
    subprocess.run(["qemu-img", "convert", *options, folder / "raw", folder / "image"], check=True)
    return (folder / "image").read_bytes(), f"{hashlib.sha256(disk).hexdigest()}  -\n"


def serve(here, files):
    """Serves each path's content behind a password. Gives the host and port."""
    files = files | {"rules": b"/:user:secret\n"}
    contents = {f"file{number}": base64.b64encode(content).decode() for number, content in enumerate(files.values())}
    here.create("ConfigMap", "web", binaryData=contents)
    items = [{"key": key, "path": path} for key, path in zip(contents, files, strict=True)]
    spec = here.shell("httpd -f -p 8080 -h /web -c /web/rules", volumeMounts=[{"name": "web", "mountPath": "/web"}])
    here.create("Pod", "web", spec=spec | {"volumes": [{"name": "web", "configMap": {"name": "web", "items": items}}]})
    here.state("web", "running")
    return f"{here.get('Pod', 'web')['status']['podIP']}:8080"


def serve_image(here, folder):
    """Serves an image that needs scratch space. Gives its URL, its checksum, and that of its disk."""
    image, checksum = make_image(folder, "-O", "vmdk")
    return f"http://{serve(here, {'image': image})}/image", sha256(image), checksum


def log_in(here):
    here.create("Secret", "login", stringData={"accessKeyId": "user", "secretKey": "secret"})


@pytest.mark.every_step
def test_a_stateful_set_starts_on_clones_of_a_golden_claim(here, nodes):
    checksum = here.disk("golden", node=nodes[0])
    here.create("VolumeCloneSource", "golden", spec={"source": {"name": "golden"}})
    claim = {
        "storageClassName": "loop",
        "accessModes": ["ReadWriteOnce"],
        "volumeMode": "Block",
        "resources": {"requests": {"storage": "16Mi"}},
    }
    pod = here.shell(
        "", command=["sh", "-c", f"D=/v; {SUM_DISK}; sleep 999"], volumeDevices=[{"name": "data", "devicePath": "/v"}]
    )
    here.create(
        "StatefulSet",
        "db",
        spec={
            "replicas": 2,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": "db"}},
            "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod | {"restartPolicy": "Always"} | on(nodes[1])},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim | origin("golden")}],
        },
    )
    for replica in ("db-0", "db-1"):
        notes = here.filled(f"data-{replica}")
        assert (notes["pvclone.io/progress"], notes["pvclone.io/strategy"], notes[STATE]) == ("100%", "copy", "complete")
        assert until(f"{replica} has read its disk", lambda pod=replica: here.kubectl("logs", pod).stdout) == checksum
    assert any(
        event["message"].startswith("[pvclone-")
        for event in here.all("Event", "fieldSelector=involvedObject.name=data-db-0")
    )
    settled(here, "golden", "data-db-0", "data-db-1")


@pytest.mark.every_step
def test_an_image_is_imported_with_scratch_space_and_then_cloned(here, tmp_path):
    url, image_checksum, checksum = serve_image(here, tmp_path)
    here.create("VolumeImportSource", "web", spec={"url": url, "credentialsSecret": "login", "checksum": image_checksum})
    here.claim("imported", storageClassName="loop-shared", **origin("web", "VolumeImportSource"))
    here.clone(source="imported")
    assert '"login" not found' in here.event("imported", "ContainerConfig")
    here.status("SourceIncomplete")
    assert "scratch" not in str(here.agent("target")["spec"]["volumes"])
    log_in(here)
    assert here.status("Succeeded")["digest"] == here.filled("imported")["pvclone.io/digest"]
    assert here.read("target") == checksum
    here.remove("VolumeClone", "clone")
    settled(here, "imported", "target")


def test_a_container_disk_fills_a_claim_with_no_scratch_claim(here, tmp_path):
    _, checksum = make_image(tmp_path, "-c", "-O", "qcow2")
    layer = subprocess.check_output(["tar", "-czC", tmp_path, "--transform=s,^,disk/,", "image"])
    manifest = json.dumps({"config": {"digest": sha256(b"{}")}, "layers": [{"digest": sha256(layer)}]})
    host = serve(here, {"v2/vm/manifests/1": manifest.encode(), f"v2/vm/blobs/{sha256(layer)}": layer})
    config = json.dumps({"auths": {host: {"username": "user", "password": "secret"}}})
    here.create("Secret", "pull", type="kubernetes.io/dockerconfigjson", stringData={".dockerconfigjson": config})
    log_in(here)
    url = f"docker://{host}/vm:1"
    # A pod that needed scratch space would wait for ever for this class.
    spec = {"url": url, "pullSecret": "pull", "insecureSkipVerify": True, "scratchStorageClassName": "absent"}
    here.create("VolumeImportSource", "vm", spec=spec)
    here.claim("ours", storageClassName="loop-shared", **origin("vm", "VolumeImportSource"))
    wishes = {"source": "registry", "endpoint": url, "secretName": "login", "insecureSkipVerify": "true"}
    as_in_cdi = {"annotations": {f"{CDI}storage.import.{key}": value for key, value in wishes.items()}}
    here.claim("theirs", "Filesystem", as_in_cdi, storageClassName="loop-shared")
    for claim in ("ours", "theirs"):
        here.filled(claim)
        assert here.read(claim) == checksum
    assert not here.all("Event", "fieldSelector=reason=NeedsScratch")


def test_a_wrong_checksum_is_final_and_deleting_the_claim_leaks_nothing(here, tmp_path):
    url, *_ = serve_image(here, tmp_path)
    log_in(here)
    here.create("VolumeImportSource", "web", spec={"url": url, "credentialsSecret": "login", "checksum": "md5:" + "0" * 32})
    here.claim("target", storageClassName="loop-shared", **origin("web", "VolumeImportSource"))
    assert "md5" in here.filled("target", "Failed")["pvclone.io/message"]
    assert here.all("VolumeClone")[0]["status"]["retries"] == 0 and "volumeName" not in here.get(CLAIM, "target")["spec"]
    here.remove(CLAIM, "target")
    settled(here)


def test_bad_input_shows_on_the_claim_with_its_remedy(here):
    here.create("VolumeCloneSource", "golden", spec={"source": {"name": "golden"}})
    for name, reason, words, fields in [
        ("kind", "UnknownKind", "VolumeCloneSource", origin("golden", "Volume")),
        ("name", "InvalidDataSource", "name", origin("../../secrets/a")),
        ("absent", "SourceUnavailable", "create it", origin("absent")),
        ("class", "NoStorageClass", "absent", origin("golden") | {"storageClassName": "absent"}),
        ("late", "WaitForFirstConsumer", "wait", origin("golden")),
        ("source", "SourceUnavailable", "golden", origin("golden") | {"storageClassName": "loop-shared"}),
        ("heedless", "BoundElsewhere", "VolumeClone", origin("golden") | {"storageClassName": "loop-heedless"}),
        ("request", "BadAnnotation", "NAMESPACE/CLAIM", {"metadata": {"annotations": {"k8s.io/CloneRequest": "golden"}}}),
        ("vddk", "BadAnnotation", "http", {"metadata": {"annotations": {f"{CDI}storage.import.source": "vddk"}}}),
    ]:
        here.claim(name, **fields)
        assert words in here.event(name, reason)
    here.filled("heedless", "Failed")
    here.call("DELETE", here.url(CLAIM))
    settled(here)


@pytest.mark.every_step
@pytest.mark.parametrize(("storage_class", "strategy"), [("loop-clones", "csi-clone"), ("loop-snapshots", "snapshot")])
def test_the_storage_clones_and_grows_a_granted_claim(here, spaces, storage_class, strategy):
    images = spaces()
    checksum = images.disk("golden", storageClassName=storage_class)
    here.create("VolumeCloneSource", "golden", spec={"source": {"name": "golden", "namespace": images.namespace}})
    here.claim("target", size="32Mi", storageClassName=storage_class, **origin("golden"))
    reader = here.start("target", f"{SUM_DISK}; wc -c <$D")
    here.event("target", "SourceUnavailable")
    assert not images.made()
    images.patch(CLAIM, "golden", metadata=GRANTED)
    notes = here.filled("target")
    assert notes["pvclone.io/strategy"] == strategy and "pvclone.io/digest" not in notes
    assert here.output(reader) == f"{checksum}{32 << 20}\n"
    settled(here, "target")
    images.tidy("golden")


def test_a_provisioner_that_is_no_csi_driver_is_never_asked_to_clone(here):
    here.cluster.create("StorageClass", here.namespace, provisioner="example.com/folders")
    spec = {"storageClassName": here.namespace, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "48Mi"}}
    here.cluster.create("PersistentVolume", here.namespace, spec=spec | {"hostPath": {"path": "/never-mounted"}})
    here.claim("source", "Filesystem", storageClassName=here.namespace)
    here.clone(strategy="csi-clone")
    assert "CSI driver" in here.status("IncompatibleProvisioners")["message"]


def test_a_snapshot_is_restored_or_copied(here):
    checksum = here.disk("source", storageClassName="loop-shared")
    here.create("VolumeSnapshot", "old", spec={"source": {"persistentVolumeClaimName": "source"}})
    until("the snapshot is taken", lambda: here.get("VolumeSnapshot", "old").get("status"))
    here.remove(CLAIM, "source")
    snapshot = {"kind": "VolumeSnapshot", "name": "old"}
    here.clone("restored", snapshot, "restored", strategy="auto")
    here.clone("copied", snapshot, {"name": "copied", "volumeMode": "Filesystem"}, strategy="auto")
    here.clone("refused", snapshot, "refused", strategy="snapshot", verify=True)
    assert here.status("Succeeded", "restored")["strategy"] == "snapshot"
    assert here.status("Succeeded", "copied")["strategyReason"].startswith("IncompatibleVolumeModes")
    assert "verify" in here.status("Failed", "refused")["message"]
    assert here.read("restored") == here.read("copied") == checksum
    here.tidy("restored", "copied")
    assert here.get("VolumeSnapshot", "old")


def test_a_source_in_use_is_taken_from_a_snapshot_if_that_is_allowed_and_the_copy_says_so(here):
    checksum = here.disk("source", storageClassName="loop-snapshots")
    here.state(here.start("source"), "running")
    here.clone(allowCrashConsistent=True)
    here.create("VolumeCloneSource", "live", spec={"source": {"name": "source"}, "allowCrashConsistent": True})
    here.claim("filled", storageClassName="loop-snapshots", **origin("live"))
    assert "crash" in str(here.status("Succeeded")["notes"])
    notes = here.filled("filled")
    assert notes["pvclone.io/strategy"] == "snapshot" and "crash" in notes["pvclone.io/notes"]
    assert here.read("target") == here.read("filled") == checksum
    here.tidy("source", "target", "filled")


def test_cdis_annotations_and_its_clone_source_are_answered(here, spaces, tmp_path):
    images = spaces()
    url, _, checksum = serve_image(images, tmp_path)
    log_in(images)
    wishes = {f"{CDI}storage.import.endpoint": url, f"{CDI}storage.import.secretName": "login"}
    images.claim("golden", "Filesystem", {"annotations": wishes | GRANTED["annotations"]})
    here.claim("annotated", metadata={"annotations": {"k8s.io/CloneRequest": f"{images.namespace}/golden"}})
    source = "{apiVersion: cdi.kubevirt.io/v1beta1, kind: VolumeCloneSource, metadata: {name: a}, spec: {source: {kind: PersistentVolumeClaim, name: golden}}}"
    images.kubectl("create", "-f-", text=source).check_returncode()
    here.claim(
        "populated",
        metadata={"annotations": {f"{CDI}dataSourceNamespace": images.namespace}},
        storageClassName="loop-shared",
        **origin("a", group="cdi.kubevirt.io"),
    )

    assert images.filled("golden")[f"{CDI}storage.pod.phase"] == "Succeeded"
    assert images.event("golden", "ImportSucceeded") == "Import Successful"
    assert here.filled("annotated")["k8s.io/CloneOf"] == "true"
    notes = here.filled("populated")
    assert [notes[CDI + key] for key in ("clonePhase", "cloneType", "storage.populator.progress")] == [
        "Succeeded",
        "copy",
        "100.0%",
    ]
    for name in ("annotated", "populated"):
        assert here.event(name, "CloneSucceeded") == "Clone Complete" and here.read(name) == checksum
    settled(here, "annotated", "populated")
    settled(images, "golden")
    assert not images.all("VolumeImportSource") and annotations(images.get(CLAIM, "golden"))[STATE] == "complete"
