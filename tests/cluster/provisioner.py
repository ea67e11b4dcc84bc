"""A stand-in for a CSI driver: loop-device volumes that it can clone, snapshot and grow.

It runs under `cluster exec`, and leaves its disks for `cluster down` to detach.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from kube import CLAIM, SNAPSHOTS, Object, Objects, Refused, start_proxy

DRIVER = "loop.test.pvclone.io"
STATE = Path(os.environ["CLUSTER_DIR"]) / "cluster-state"
STRATEGY = "pvclone.io/clone-strategy"
# Whether each waits for a pod, and its annotations. An immediate volume is on both nodes.
CLASSES: dict[str, tuple[bool, dict[str, str]]] = {
    "loop": (True, {}),
    "loop-shared": (False, {}),
    "loop-clones": (True, {STRATEGY: "csi-clone"}),
    "loop-snapshots": (False, {STRATEGY: "snapshot"}),
    # As some provisioners do, this one ignores a data source that it does not know.
    "loop-heedless": (False, {}),
}
cluster = Objects(start_proxy())


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def disk(name: str) -> Path:
    return STATE / "disks" / f"{name}.img"


def device(name: str) -> str:
    return run("losetup", "--noheadings", "--output=NAME", "--associated", disk(name))


def size_of(claim: Object) -> str:
    return str(claim["spec"]["resources"]["requests"]["storage"])


def freeze(claim: Object, copy: Path) -> None:
    name = claim["spec"]["volumeName"]
    run("sync", *([device(name)] if claim["spec"]["volumeMode"] == "Block" else ["-f", STATE / "pv" / name]))
    run("cp", "--sparse=always", disk(name), copy)


def provision(claim: Object) -> None:
    metadata, spec = claim["metadata"], claim["spec"]
    name, origin = f"pvc-{metadata['uid']}", spec.get("dataSourceRef", {"kind": None})
    node = metadata.get("annotations", {}).get("volume.kubernetes.io/selected-node")
    is_foreign = origin["kind"] not in (None, CLAIM, "VolumeSnapshot") and spec["storageClassName"] != "loop-heedless"
    if is_foreign or disk(name).exists() or (CLASSES[spec["storageClassName"]][0] and not node):
        return
    here = Objects(cluster.server, metadata["namespace"])
    if origin["kind"] == CLAIM:
        freeze(here.get(CLAIM, origin["name"]), disk(name))
    elif origin["kind"] == "VolumeSnapshot":
        run("cp", "--sparse=always", disk(here.get("VolumeSnapshot", origin["name"])["metadata"]["uid"]), disk(name))
    else:
        run("truncate", "--size", size_of(claim).removesuffix("i"), disk(name))
        if spec["volumeMode"] != "Block":
            run("mkfs.ext4", "-q", "-m0", "-b4096", disk(name))
    path = run("losetup", "--find", "--show", disk(name))
    if spec["volumeMode"] != "Block":
        (STATE / "pv" / name).mkdir()
        run("mount", "-n", path, STATE / "pv" / name)
        path = str(STATE / "pv" / name)
    nodes = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node] if node else ["node1", "node2"]}
    cluster.create(
        "PersistentVolume",
        name,
        {"annotations": {"pv.kubernetes.io/provisioned-by": DRIVER}},
        spec={
            **{field: spec[field] for field in ("storageClassName", "accessModes", "volumeMode")},
            "capacity": {"storage": size_of(claim)},
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {field: metadata[field] for field in ("namespace", "name", "uid")},
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [nodes]}]}},
        },
    )


def on_claim(claim: Object) -> None:
    spec, capacity = claim["spec"], {"storage": size_of(claim)}
    if spec.get("storageClassName") not in CLASSES:
        return
    if not spec.get("volumeName"):
        provision(claim)
    elif claim["status"].get("capacity", capacity) != capacity and spec["volumeMode"] == "Block":
        run("truncate", "--size", size_of(claim).removesuffix("i"), disk(spec["volumeName"]))
        run("losetup", "--set-capacity", device(spec["volumeName"]))
        cluster.patch("PersistentVolume", spec["volumeName"], spec={"capacity": capacity})
        here = Objects(cluster.server, claim["metadata"]["namespace"])
        here.patch(CLAIM, f"{claim['metadata']['name']}/status", status={"capacity": capacity})


def on_volume(volume: Object) -> None:
    spec = volume["spec"]
    is_ours = spec.get("storageClassName") in CLASSES and spec["persistentVolumeReclaimPolicy"] == "Delete"
    if is_ours and volume["status"].get("phase") == "Released":
        cluster.delete("PersistentVolume", volume["metadata"]["name"])


def on_snapshot(snapshot: Object) -> None:
    metadata = snapshot["metadata"]
    if "status" in snapshot:
        return
    here = Objects(cluster.server, metadata["namespace"])
    claim = here.get(CLAIM, snapshot["spec"]["source"]["persistentVolumeClaimName"])
    if claim["metadata"]["name"] == "faulty":
        here.patch("VolumeSnapshot", metadata["name"], status={"error": {"message": "the array is full"}})
        return
    if claim["spec"]["storageClassName"] not in CLASSES:
        return
    freeze(claim, disk(metadata["uid"]))
    cluster.create(
        "VolumeSnapshotContent", metadata["uid"], spec={"driver": DRIVER, "sourceVolumeMode": claim["spec"]["volumeMode"]}
    )
    status = {"readyToUse": True, "restoreSize": size_of(claim), "boundVolumeSnapshotContentName": metadata["uid"]}
    here.patch("VolumeSnapshot", metadata["name"], status=status)


def follow(kind: str, act: Callable[[Object], None]) -> None:
    """A kind may not exist yet, and an object may go while it is being served."""
    while True:
        with contextlib.suppress(OSError, Refused):
            if kind == "VolumeSnapshot" and not cluster.get("VolumeSnapshotClass", "loop"):
                cluster.create("VolumeSnapshotClass", "loop", driver=DRIVER, apiVersion=SNAPSHOTS)
            for change, found in cluster.changes(kind):
                try:
                    if change != "DELETED":
                        act(found)
                except (KeyError, Refused, subprocess.CalledProcessError) as error:
                    print(f"provisioner: {found['metadata']['name']}: {error!r}", file=sys.stderr)
        time.sleep(0.5)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if not cluster.get("CSIDriver", DRIVER):
        cluster.create("CSIDriver", DRIVER, spec={"attachRequired": False})
    for name, (waits, annotations) in CLASSES.items():
        if not cluster.get("StorageClass", name):
            mode = "WaitForFirstConsumer" if waits else "Immediate"
            cluster.create(
                "StorageClass",
                name,
                {"annotations": annotations},
                provisioner=DRIVER,
                volumeBindingMode=mode,
                allowVolumeExpansion=bool(annotations),
            )
    for kind, act in ((CLAIM, on_claim), ("PersistentVolume", on_volume), ("VolumeSnapshot", on_snapshot)):
        threading.Thread(target=follow, args=(kind, act), daemon=True).start()
    signal.pause()


if __name__ == "__main__":
    main()
