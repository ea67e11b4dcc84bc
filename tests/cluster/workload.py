"""A workload that writes all the time, and a witness that remembers what it has acknowledged."""

import subprocess
import threading
import urllib.request
from typing import Any

from kube import CLAIM, Object, until
from space import CLASS, Space

# It numbers its lines, and goes on from the last that it finds. An empty volume shows as a second "born".
WRITER = """
mkdir -p /v/db; cd /v/db
if [ ! -e log ]; then head -c {seed_bytes} /dev/urandom >seed; sha256sum seed >sum; sync; echo 0 born >log; fi
n=$(tail -n1 log | cut -d' ' -f1); life=$(cat /proc/sys/kernel/random/uuid)
write() {{ n=$((n + 1)); echo $n $life | dd of=log oflag=append conv=notrunc,fsync 2>&-; }}
trap 'sleep {stop_seconds}; write; printf "%s" "$n $life"; exit' TERM
httpd -p 8080 -h /v/db
while :; do write; sleep 0.3; done
"""
USER = 999


def pod_template(space: Space, seed_bytes: int = 3 << 20, stop_seconds: int = 0, **fields: Any) -> Object:
    spec = space.shell(
        WRITER.format(seed_bytes=seed_bytes, stop_seconds=stop_seconds),
        USER,
        volumeMounts=[{"name": "data", "mountPath": "/v"}],
        readinessProbe={"httpGet": {"path": "/sum", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 20},
    )
    spec |= {"restartPolicy": "Always", "terminationGracePeriodSeconds": stop_seconds + 30}
    spec["securityContext"] |= {"fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch"}
    return {"metadata": {"labels": {"app": "db"}}, "spec": spec | fields}


def using(claim: str) -> list[Object]:
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


def is_ready(pod: Object) -> bool:
    conditions = {it["type"]: it["status"] for it in pod.get("status", {}).get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def ready_pods(space: Space, count: int) -> list[Object]:
    def reached() -> list[Object] | None:
        pods = [pod for pod in space.all("Pod", "labelSelector=app=db") if is_ready(pod)]
        return pods if len(pods) == count else None

    return until(f"{count} pods are Ready", reached)


def stateful_set(space: Space, replicas: int, size: str, storage_class: str = CLASS, **options: Any) -> None:
    claim = {
        "storageClassName": storage_class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
    }
    spec = {
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "selector": {"matchLabels": {"app": "db"}},
        "template": pod_template(space, **options),
        "volumeClaimTemplates": [{"metadata": {"name": "data", "annotations": {"backup": "nightly"}}, "spec": claim}],
    }
    space.create("StatefulSet", "db", spec=spec)
    ready_pods(space, replicas)


def deployment(space: Space, claim: str, **options: Any) -> Object:
    """Gives its pod."""
    template = pod_template(space, volumes=using(claim), **options)
    space.create("Deployment", "db", spec={"selector": {"matchLabels": {"app": "db"}}, "template": template})
    return ready_pods(space, 1)[0]


def claim_of(pod: Object) -> str:
    return str(next(it for it in pod["spec"]["volumes"] if it["name"] == "data")["persistentVolumeClaim"]["claimName"])


def volume_of(space: Space, claim: str) -> str:
    return str(space.get(CLAIM, claim)["spec"]["volumeName"])


class Witness:
    """Watches the workload's pods from now on."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.ready = {pod["metadata"]["uid"] for pod in space.all("Pod", "labelSelector=app=db") if is_ready(pod)}
        self.fewest_ready = len(self.ready)
        # The last line of each pod that has ended, with its PVC.
        self.last_writes: set[tuple[str, str]] = set()
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self) -> None:
        for change, pod in self.space.changes("Pod"):
            if pod["metadata"].get("labels", {}).get("app") != "db":
                continue
            self.ready.discard(pod["metadata"]["uid"])
            if change != "DELETED" and is_ready(pod):
                self.ready.add(pod["metadata"]["uid"])
            self.fewest_ready = min(self.fewest_ready, len(self.ready))
            for container in pod["status"].get("containerStatuses", []):
                if line := container["state"].get("terminated", {}).get("message"):
                    self.last_writes.add((claim_of(pod), line))

    def check(self, pods: int, stops: int) -> None:
        """Every pod has all lines since the first, and the last line of each pod before it."""
        lines = set()
        for pod in ready_pods(self.space, pods):
            with urllib.request.urlopen(f"http://{pod['status']['podIP']}:8080/log", timeout=30) as answer:
                log = answer.read().decode().splitlines()
            assert [int(line.split()[0]) for line in log] == list(range(len(log)))
            lines |= {(claim_of(pod), line) for line in log}
            name = pod["metadata"]["name"]
            check = ["sh", "-c", "cd /v/db; sha256sum -c sum"]
            subprocess.run(["kubectl", "-n", self.space.namespace, "exec", name, "--", *check], check=True)
        assert len(self.last_writes) == stops and self.last_writes <= lines, self.last_writes
