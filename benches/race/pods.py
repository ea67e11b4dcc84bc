"""Runs a tool's two ends as a cluster would, and measures them."""

import contextlib
import json
import os
import select
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tools import PORT, Ends, Job, sh

MIB = 1 << 20
TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Limits:
    """For each end."""

    millicores: int | None = None
    memory_bytes: int | None = None


class Pod:
    """One end's processes, in cgroups (v1) below the caller's own."""

    def __init__(self, name: str, limits: Limits) -> None:
        own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
        self.groups = {
            c: Path(f"/sys/fs/cgroup/{c}{own[c]}/race-{os.getpid()}-{name}") for c in ("cpu", "cpuacct", "memory")
        }
        for group in self.groups.values():
            group.mkdir()
        if limits.millicores:
            (self.groups["cpu"] / "cpu.cfs_quota_us").write_text(str(limits.millicores * 100))
        if limits.memory_bytes:
            (self.groups["memory"] / "memory.limit_in_bytes").write_text(str(limits.memory_bytes))

    def start(self, command: str, env: dict[str, str], log: Path) -> subprocess.Popen[bytes]:
        join = "".join(f"echo $$ > {g}/cgroup.procs; " for g in self.groups.values())
        with open(log, "ab") as out:
            return subprocess.Popen(["sh", "-c", join + command], env=os.environ | env, stdout=out, stderr=out)

    def read(self, controller: str, name: str) -> int:
        return int((self.groups[controller] / name).read_text())

    def resident_bytes(self) -> int:
        fields = dict(line.split() for line in (self.groups["memory"] / "memory.stat").read_text().splitlines())
        return int(fields["rss"])

    def close(self) -> None:
        while pids := (self.groups["cpu"] / "cgroup.procs").read_text().split():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), 9)
            time.sleep(0.05)
        for group in self.groups.values():
            group.rmdir()


def wire_bytes() -> int:
    return sum(int(link["stats64"]["tx"]["bytes"]) for link in json.loads(sh("ip -s -j link show")))


def machine_cpu_seconds() -> float:
    """Unlike the pods' own, this has the loop driver and the rest of the rig."""
    user, nice, system, _idle, _waiting, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def wait_for_port(address: str) -> None:
    for _ in range(200):
        with contextlib.suppress(OSError), socket.create_connection((address, PORT)):
            return
        time.sleep(0.05)


def follow(sender: subprocess.Popen[bytes], pods: list[Pod]) -> int:
    """Waits for the sender to end. Gives the most memory that either end's processes held."""
    deadline, resident = time.monotonic() + TIMEOUT_SECONDS, 0
    with open(os.pidfd_open(sender.pid), "rb") as ended:
        while not select.select([ended], [], [], 0.1)[0]:
            resident = max(resident, *(pod.resident_bytes() for pod in pods))
            if time.monotonic() > deadline:
                raise RuntimeError(f"not done in {TIMEOUT_SECONDS} s")
    return resident


def measure(job: Job, ends: Ends, limits: Limits, log: Path) -> dict[str, float]:
    with contextlib.closing(Pod("target", limits)) as target, contextlib.closing(Pod("source", limits)) as source:
        if ends.receiver:
            target.start(ends.receiver, ends.env, log)
            wait_for_port(job.listen)
        job.stamp.unlink(missing_ok=True)
        sent, busy, start = wire_bytes(), machine_cpu_seconds(), time.monotonic()
        sender = source.start(ends.sender, ends.env, log)
        resident = follow(sender, [source, target])
        sh(f"sync {'-f' if job.target.is_dir() else ''} {job.target}")
        seconds = time.time() - float(job.stamp.read_text()) if job.stamp.exists() else time.monotonic() - start
        if status := sender.wait():
            raise RuntimeError(f"sender exited {status}: {log.read_text(errors='replace')[-300:]!r}")
        return {
            "seconds": seconds,
            "cpu_s": sum(p.read("cpuacct", "cpuacct.usage") for p in (source, target)) / 1e9,
            "machine_cpu_s": machine_cpu_seconds() - busy,
            "data_gib": job.data_bytes / (1 << 30),
            "peak_mib": max(p.read("memory", "memory.max_usage_in_bytes") for p in (source, target)) / MIB,
            "resident_mib": resident / MIB,
            "wire_mib": (wire_bytes() - sent) / MIB,
        }
