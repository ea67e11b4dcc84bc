"""A test's namespace: volumes with known contents, pods that read them, and clones."""

import itertools
import os
import subprocess
import uuid
from typing import Any

from kube import CLAIM, Object, Objects, until

CLASS = os.environ.get("E2E_CLASS", "loop")
# Its volumes bind at once, and can be attached to either node.
SHARED_CLASS = os.environ.get("E2E_SHARED_CLASS", "loop-shared")
SHELL = os.environ.get("E2E_BUSYBOX", "localhost/busybox:rig")
DISK_BYTES = 16 << 20
# Slow enough that a clone of a filled volume stays under way until the test lifts it.
SLOW = "20K"
STATE = "pvclone.io/state"
# Its first, small pieces show progress even at that rate.
WRITE_DISK = (
    f"head -c {DISK_BYTES} /dev/zero >$D; at=0; for bytes in 8000 16000 32000 6000000; do "
    "at=$((at + 2)); head -c $bytes /dev/urandom | dd of=$D bs=1M seek=$at conv=notrunc,fsync 2>&-; done"
)
SUM_DISK = f"head -c {DISK_BYTES} $D | sha256sum"
SUM_TREE = (
    "cd /v; find . -mindepth 1 -name lost+found -prune -o -exec stat -c '%n %a %u %g' {} + | sort; "
    "find . -name lost+found -prune -o -type f -exec sha256sum {} + | sort"
)


def on(node: str) -> Object:
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def annotations(found: Object) -> dict[str, str]:
    return dict(found.get("metadata", {}).get("annotations", {}))


class Space(Objects):
    def __init__(self, server: str, level: str = "restricted") -> None:
        super().__init__(server, f"e2e-{uuid.uuid4().hex[:8]}")
        self.cluster, self.numbers = Objects(server), itertools.count()
        self.cluster.create("Namespace", self.namespace, {"labels": {"pod-security.kubernetes.io/enforce": level}})
        until("the namespace can have pods", lambda: self.get("ServiceAccount", "default"))

    def kubectl(self, *arguments: str, text: str | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["kubectl", *arguments, "-n", self.namespace], input=text, capture_output=True, text=True, check=False
        )

    def claim(self, name: str, mode: str = "Block", metadata: Object | None = None, size: str = "", **spec: Any) -> Object:
        size = size or ("16Mi" if mode == "Block" else "48Mi")
        usual = {"storageClassName": CLASS, "accessModes": ["ReadWriteOnce"], "volumeMode": mode}
        return self.create(CLAIM, name, metadata, spec=usual | {"resources": {"requests": {"storage": size}}} | spec)

    def shell(self, script: str, user: int = 107, **container: Any) -> Object:
        """A pod's spec that meets the restricted level, unless the user is root."""
        confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": True}
        return {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "securityContext": {"runAsUser": user, "runAsGroup": user, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [
                {
                    "name": "shell",
                    "image": SHELL,
                    "securityContext": confined if user else {},
                    "command": ["sh", "-ec", f"exec >/dev/termination-log 2>&1; {script}".replace("$", "$$")],
                    **container,
                }
            ],
        }

    def start(self, claim: str, script: str = "sleep 999", writes: bool = True, user: int = 107, **fields: Any) -> str:
        """Gives the pod's name. The volume is /v, and its disk $D."""
        is_block = self.get(CLAIM, claim)["spec"]["volumeMode"] == "Block"
        place = (
            {"volumeDevices": [{"name": "v", "devicePath": "/v"}]}
            if is_block
            else {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
        )
        spec = self.shell(f"D={'/v' if is_block else '/v/disk.img'}; {script}", user, **place)
        if writes and user:
            spec["securityContext"] |= {"fsGroup": user, "fsGroupChangePolicy": "OnRootMismatch"}
        spec["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": claim, "readOnly": not writes}}]
        return str(self.create("Pod", f"shell-{next(self.numbers)}", spec=spec | fields)["metadata"]["name"])

    def state(self, pod: str, kind: str) -> Object:
        """Waits until its container is running, or terminated."""

        def reached() -> Object:
            return dict(
                self.get("Pod", pod).get("status", {}).get("containerStatuses", [{"state": {}}])[0]["state"].get(kind, {})
            )

        return until(f"{pod} is {kind}", reached)

    def output(self, pod: str) -> str:
        ended = self.state(pod, "terminated")
        assert ended["exitCode"] == 0, ended
        return str(ended.get("message", ""))

    def run(self, claim: str, script: str, **options: Any) -> str:
        output = self.output(pod := self.start(claim, script, **options))
        self.remove("Pod", pod)
        return output

    def disk(self, name: str, mode: str = "Block", node: str = "", metadata: Object | None = None, **spec: Any) -> str:
        """A claim that holds a disk of data and zeros. Gives its checksum."""
        self.claim(name, mode, metadata, **spec)
        return self.run(name, f"{WRITE_DISK}; {SUM_DISK}", **(on(node) if node else {}))

    def read(self, claim: str, script: str = SUM_DISK, **options: Any) -> str:
        return self.run(claim, script, writes=False, **options)

    def clone(
        self, name: str = "clone", source: str | Object = "source", target: str | Object = "target", **spec: Any
    ) -> Object:
        ends = {"source": source, "target": target}
        return self.create(
            "VolumeClone",
            name,
            spec={end: {"name": given} if isinstance(given, str) else given for end, given in ends.items()} | spec,
        )

    def status(self, wanted: str, name: str = "clone", kind: str = "VolumeClone") -> Object:
        """Waits for a phase or a reason."""

        def reached() -> Object | None:
            status = self.get(kind, name).get("status", {})
            is_reached = wanted in (status.get("phase"), status.get("reason"))
            assert is_reached or status.get("phase") not in ("Succeeded", "Failed"), f"{name} is not {wanted}: {status}"
            return status if is_reached else None

        return until(f"{name} is {wanted}", reached)

    def under_way(self, name: str = "clone") -> Object:
        return until(
            f"{name} has copied something", lambda: (status := self.status("Copying", name)).get("doneBytes") and status
        )

    def hurry(self, name: str = "clone") -> None:
        """From the next attempt on."""
        self.patch("VolumeClone", name, spec={"bandwidthLimit": None})

    def agent(self, role: str) -> Object:
        return until(f"there is a {role} pod", lambda: self.all("Pod", f"labelSelector=pvclone.io/role={role}"))[0]

    def filled(self, claim: str, phase: str = "Succeeded") -> dict[str, str]:
        """Waits for the phase that a claim shows, and gives its annotations."""

        def reached() -> dict[str, str] | None:
            notes = annotations(self.get(CLAIM, claim))
            assert phase == "Failed" or notes.get("pvclone.io/phase") != "Failed", notes
            return notes if notes.get("pvclone.io/phase") == phase else None

        return until(f"{claim} is {phase}", reached)

    def event(self, name: str, reason: str) -> str:
        query = f"fieldSelector=involvedObject.name={name},reason={reason}"
        return str(until(f"{name} has the event {reason}", lambda: self.all("Event", query))[-1]["message"])

    def made(self) -> list[str]:
        """What the operator has here for its own ends."""
        kinds = ("Pod", "Secret", "Service", "NetworkPolicy", CLAIM, "VolumeSnapshot")
        return [
            f"{kind} {found['metadata']['name']}"
            for kind in kinds
            for found in self.all(kind, "labelSelector=pvclone.io/role")
        ]

    def volumes(self) -> list[str]:
        """The claims of this namespace that volumes name."""
        holders = (volume["spec"].get("claimRef", {}) for volume in self.cluster.all("PersistentVolume"))
        return sorted(holder["name"] for holder in holders if holder.get("namespace") == self.namespace)

    def tidy(self, *claims: str) -> None:
        """Waits until only these claims and their volumes are left."""

        def is_tidy() -> bool:
            left = sorted(found["metadata"]["name"] for found in self.all(CLAIM))
            return left == sorted(claims) and not self.made() and set(self.volumes()) <= set(claims)

        until(f"only {claims} are left", is_tidy)
