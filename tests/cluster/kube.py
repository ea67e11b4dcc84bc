"""The cluster of $KUBECONFIG, reached through `kubectl proxy`."""

import atexit
import json
import os
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Object = dict[str, Any]
T = TypeVar("T")
OURS, SNAPSHOTS, RBAC = "pvclone.io/v1alpha1", "snapshot.storage.k8s.io/v1", "rbac.authorization.k8s.io/v1"
VERSIONS = {
    **dict.fromkeys(["VolumeClone", "VolumeCloneSource", "VolumeImportSource", "VolumeFinalizer"], OURS),
    **dict.fromkeys(["VolumeMove", "BlockDevice", "BlockDeviceClaim"], OURS),
    **dict.fromkeys(["VolumeSnapshot", "VolumeSnapshotContent", "VolumeSnapshotClass"], SNAPSHOTS),
    **dict.fromkeys(["Deployment", "StatefulSet"], "apps/v1"),
    **dict.fromkeys(["Role", "RoleBinding"], RBAC),
    **dict.fromkeys(["CDI", "DataVolume"], "cdi.kubevirt.io/v1beta1"),
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "NetworkPolicy": "networking.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "StorageClass": "storage.k8s.io/v1",
    "CSIDriver": "storage.k8s.io/v1",
}
PATIENCE_SECONDS = int(os.environ.get("E2E_PATIENCE", "240"))
CLAIM = "PersistentVolumeClaim"


class Refused(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


def start_proxy(*options: str) -> str:
    proxy = subprocess.Popen(
        ["kubectl", *options, "proxy", "--port=0"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    atexit.register(proxy.kill)
    assert proxy.stdout
    return "http://" + proxy.stdout.readline().split()[-1]


def until(what: str, reached: Callable[[], T | None], seconds: float = PATIENCE_SECONDS) -> T:
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := reached()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.4)
    return found


class Objects:
    """Those of one namespace, or of the cluster."""

    def __init__(self, server: str, namespace: str = "") -> None:
        self.server, self.namespace = server, namespace

    def url(self, kind: str) -> str:
        version = VERSIONS.get(kind, "v1")
        plural = (kind.lower() + "s").replace("sss", "sses").replace("cys", "cies")
        scope = f"namespaces/{self.namespace}/" if self.namespace else ""
        return f"{self.server}/{'api' if version == 'v1' else 'apis'}/{version}/{scope}{plural}"

    def call(self, method: str, url: str, body: Object | None = None) -> Object:
        kind = "merge-patch+json" if method == "PATCH" else "json"
        request = urllib.request.Request(
            url, body and json.dumps(body).encode() or None, {"Content-Type": f"application/{kind}"}, method=method
        )
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                answer: Object = json.load(response)
                return answer
        except urllib.error.HTTPError as error:
            if error.code == 404 and method in ("GET", "DELETE"):
                return {}
            raise Refused(error.code, error.read().decode()) from None

    def create(self, kind: str, name: str, metadata: Object | None = None, **fields: Any) -> Object:
        head = {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": {"name": name, **(metadata or {})}}
        return self.call("POST", self.url(kind), head | fields)

    def get(self, kind: str, name: str) -> Object:
        """Empty if there is none."""
        return self.call("GET", f"{self.url(kind)}/{name}")

    def all(self, kind: str, query: str = "") -> list[Object]:
        return list(self.call("GET", f"{self.url(kind)}?{query}").get("items", []))

    def patch(self, kind: str, name: str, **fields: Any) -> Object:
        return self.call("PATCH", f"{self.url(kind)}/{name}", fields)

    def annotate(self, kind: str, name: str, annotations: dict[str, str | None]) -> None:
        self.patch(kind, name, metadata={"annotations": annotations})

    def delete(self, kind: str, name: str, query: str = "propagationPolicy=Background") -> None:
        self.call("DELETE", f"{self.url(kind)}/{name}?{query}")

    def gone(self, kind: str, name: str) -> None:
        until(f"{kind} {name} has gone", lambda: not self.get(kind, name))

    def remove(self, kind: str, name: str) -> None:
        self.delete(kind, name)
        self.gone(kind, name)

    def changes(self, kind: str) -> Iterator[tuple[str, Object]]:
        """Every object, and then each change, until the server ends the watch."""
        with urllib.request.urlopen(f"{self.url(kind)}?watch=true&resourceVersion=0") as lines:
            for event in map(json.loads, lines):
                if event["type"] == "ERROR":
                    return
                yield event["type"], event["object"]
