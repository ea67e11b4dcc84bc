"""pvclone beside the real hostpath CSI driver, and inside CDI's real controller."""

import contextlib
import os

import pytest
from kube import CLAIM, Objects, Refused, until
from space import SHARED_CLASS, annotations, on
from upstream import NODE, STATE, clone_token, define, openssl, put_on_node, running
from workload import Witness, stateful_set, volume_of

pytestmark = [pytest.mark.upstream, pytest.mark.rig]
DRIVER = "hostpath.csi.k8s.io"
SOCKET = "/var/lib/kubelet/plugins/hostpath.sock"
CDI = "cdi.kubevirt.io"


def create(objects, *arguments, **fields):
    """Waits for a new kind to be served, and accepts an object of an earlier run."""

    def is_there():
        with contextlib.suppress(Refused):
            objects.create(*arguments, **fields)
        return objects.get(*arguments[:2])

    until(f"{arguments[0]} exists", is_there)


@pytest.fixture(scope="module")
def hostpath(cluster):
    for kind, scope in [("VolumeSnapshot", "Namespaced"), ("VolumeSnapshotContent", "Cluster")]:
        define(cluster, "snapshot.storage.k8s.io", "v1", kind, scope, has_status=True)
    define(cluster, "snapshot.storage.k8s.io", "v1", "VolumeSnapshotClass", "Cluster", has_status=False)
    create(cluster, "CSIDriver", DRIVER, spec={"attachRequired": False, "podInfoOnMount": True, "fsGroupPolicy": "File"})
    create(cluster, "VolumeSnapshotClass", "hostpath", driver=DRIVER, deletionPolicy="Retain")
    create(cluster, "StorageClass", "hostpath", provisioner=DRIVER)
    api = f"--kubeconfig={os.environ['KUBECONFIG']}"
    socket = f"--csi-address={SOCKET}"
    registry = "--plugin-registration-path=/var/lib/kubelet/plugins_registry"
    with (
        running("hostpathplugin", f"--endpoint=unix://{SOCKET}", f"--nodeid={NODE}", f"--statedir={STATE}/hostpath"),
        running("csi-node-driver-registrar", socket, registry, f"--kubelet-registration-path={SOCKET}"),
        running("csi-provisioner", socket, api),
        running("csi-snapshotter", socket, api),
        running("snapshot-controller", api),
    ):
        yield
        until(
            "the driver has deleted its volumes, and their loop devices",
            lambda: all(volume["spec"].get("storageClassName") != "hostpath" for volume in cluster.all("PersistentVolume")),
        )


@pytest.mark.parametrize("mode", ["Block", "Filesystem"])
def test_each_strategy_clones_on_the_hostpath_driver(hostpath, here, mode):
    checksum = here.disk("source", mode, storageClassName="hostpath")
    strategies = ("copy", "csi-clone", "snapshot")
    for strategy in strategies:
        here.clone(strategy, target=strategy, strategy=strategy)
    here.create("VolumeCloneSource", "source", spec={"source": {"name": "source"}})
    origin = {"apiGroup": "pvclone.io", "kind": "VolumeCloneSource", "name": "source"}
    here.claim("populated", mode, storageClassName="hostpath", dataSourceRef=origin)
    assert [here.status("Succeeded", strategy)["strategy"] for strategy in strategies] == list(strategies)
    here.filled("populated")
    assert [here.read(name) for name in (*strategies, "populated")] == [checksum] * 4
    here.tidy("source", "populated", *strategies)
    until(
        "no snapshot is retained",
        lambda: all(content["spec"]["driver"] != DRIVER for content in here.cluster.all("VolumeSnapshotContent")),
    )
    assert not here.all("Event", "fieldSelector=type=Warning,reportingComponent=pvclone")


def test_a_stateful_set_moves_off_the_hostpath_driver_and_back(hostpath, here):
    stateful_set(here, 1, "48Mi", "hostpath")
    witness = Witness(here)
    retained = []
    for storage_class in (SHARED_CLASS, "hostpath"):
        retained.append(volume_of(here, "data-db-0"))
        done = here.kubectl("pvclone", "move", "statefulset/db", "--storage-class", storage_class)
        assert done.returncode == 0, done.stderr
    witness.check(pods=1, stops=2)
    for volume in retained:
        here.cluster.patch("PersistentVolume", volume, spec={"persistentVolumeReclaimPolicy": "Delete"})
        here.cluster.gone("PersistentVolume", volume)


@pytest.fixture(scope="module")
def cdi_key(cluster, tmp_path_factory):
    """Runs CDI's controller with our two images, and gives the key that signs its clone tokens."""
    for kind in ("CDI", "CDIConfig", "StorageProfile", "ObjectTransfer"):
        define(cluster, CDI, "v1beta1", kind, "Cluster", has_status=kind == "ObjectTransfer")
    for kind in ("DataVolume", "DataSource", "DataImportCron", "VolumeImportSource", "VolumeUploadSource"):
        define(cluster, CDI, "v1beta1", kind, "Namespaced", has_status=kind == "DataVolume")
    for kind in ("OvirtVolumePopulator", "OpenstackVolumePopulator"):
        define(cluster, f"forklift.{CDI}", "v1beta1", kind, "Namespaced", has_status=False)
    home = Objects(cluster.server, "cdi")
    create(cluster, "Namespace", "cdi")
    create(cluster, "CDI", "cdi", spec={"cloneStrategyOverride": "copy", "config": {}}, status={"phase": "Deployed"})
    # Our operator leaves CDI's API alone while this exists.
    labels = {"app": "cdi"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    create(
        home, "Deployment", "cdi-deployment", spec={"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    )
    key = tmp_path_factory.mktemp("cdi") / "key"
    key.write_bytes(openssl("genrsa", "-traditional", "2048"))
    put_on_node("/run/cdi/token/keys/id_rsa", key.read_text())
    put_on_node("/run/cdi/token/keys/id_rsa.pub", openssl("rsa", "-in", str(key), "-pubout").decode())
    for signer in ("cdi-uploadserver-signer", "cdi-uploadserver-client-signer"):
        certificate = openssl("req", "-x509", "-key", str(key), "-subj", f"/CN={signer}").decode()
        put_on_node(f"/run/certs/{signer}/tls.key", key.read_text())
        put_on_node(f"/run/certs/{signer}/tls.crt", certificate)
        home.delete("ConfigMap", f"{signer}-bundle")
        create(home, "ConfigMap", f"{signer}-bundle", data={"ca-bundle.crt": certificate})
    with running(
        "cdi-controller",
        f"--kubeconfig={os.environ['KUBECONFIG']}",
        CLONER_IMAGE="localhost/pvclone-cdi-cloner:dev",
        UPLOADSERVER_IMAGE="localhost/pvclone-cdi-uploadserver:dev",
        IMPORTER_IMAGE="unused",
        OVIRT_POPULATOR_IMAGE="unused",
        UPLOADPROXY_SERVICE="unused",
        PULL_POLICY="IfNotPresent",
    ):
        yield key
    home.delete("Deployment", "cdi-deployment")


def test_cdi_clones_with_our_images_and_our_operator_clones_the_result(hostpath, cdi_key, here):
    checksum = here.disk("source", storageClassName="hostpath")
    storage = {key: here.get(CLAIM, "source")["spec"][key] for key in ("accessModes", "resources", "storageClassName")}
    token = {"annotations": {f"{CDI}/storage.clone.token": clone_token(cdi_key, here.namespace, "source", "disk")}}
    source = {"pvc": {"namespace": here.namespace, "name": "source"}}
    here.create("DataVolume", "disk", token, spec={"source": source, "pvc": storage | {"volumeMode": "Block"}})
    here.clone(source="disk", targetPod=on(NODE))
    here.status("Succeeded", "disk", "DataVolume")
    here.status("Succeeded")
    assert annotations(here.get(CLAIM, "disk"))[f"{CDI}/cloneType"] == "copy"
    assert here.read("disk") == here.read("target") == checksum
    here.call("DELETE", here.url("DataVolume"))
    here.remove(CLAIM, "disk")
