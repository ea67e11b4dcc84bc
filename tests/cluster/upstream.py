"""Runs other projects' binaries, from the directory $E2E_UPSTREAM, on a node of the test cluster."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from kube import Objects

STATE = Path(os.environ.get("CLUSTER_DIR", "")) / "cluster-state"
NODE = "node1"


def on_node(*command: str) -> list[str]:
    return ["nsenter", "--target", (STATE / f"{NODE}.pid").read_text().strip(), "--mount", "--net", "--pid", *command]


def put_on_node(path: str, text: str) -> None:
    subprocess.run(on_node("install", "-D", "/dev/stdin", path), input=text, text=True, check=True)


@contextlib.contextmanager
def running(binary: str, *arguments: str, **variables: str) -> Iterator[None]:
    """Its log goes beside the cluster's."""
    command = on_node(str(Path(os.environ["E2E_UPSTREAM"]) / binary), *arguments)
    with (STATE / "log" / f"{binary}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | variables, start_new_session=True)
    try:
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def define(cluster: Objects, group: str, version: str, kind: str, scope: str, has_status: bool) -> None:
    """A CRD that takes any fields, in place of any that is there."""
    plural = (kind.lower() + "s").replace("sss", "sses")
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if has_status else {},
    }
    spec = {"group": group, "names": {"kind": kind, "plural": plural}, "scope": scope, "versions": [served]}
    name = f"{plural}.{group}"
    if cluster.get("CustomResourceDefinition", name):
        cluster.patch("CustomResourceDefinition", name, spec=spec)
    else:
        approval = {"annotations": {"api-approved.kubernetes.io": "unapproved stand-in"}}
        cluster.create("CustomResourceDefinition", name, approval, spec=spec)


def openssl(*arguments: str, data: bytes = b"") -> bytes:
    return subprocess.run(["openssl", *arguments], input=data, capture_output=True, check=True).stdout


def clone_token(key: Path, namespace: str, source: str, target: str) -> str:
    """What CDI's API server would put on a DataVolume whose author may read the source."""

    def encode(part: bytes) -> bytes:
        return base64.urlsafe_b64encode(part).rstrip(b"=")

    claims = {
        "iss": "cdi-apiserver",
        "exp": int(time.time()) + 900,
        "operation": "Clone",
        "name": source,
        "namespace": namespace,
        "resource": {"group": "", "version": "v1", "resource": "persistentvolumeclaims"},
        "params": {"targetNamespace": namespace, "targetName": target},
    }
    signed = b".".join(encode(json.dumps(part).encode()) for part in ({"alg": "PS256"}, claims))
    padding = ["-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:32"]
    return (signed + b"." + encode(openssl("dgst", "-sha256", *padding, "-sign", str(key), data=signed))).decode()
