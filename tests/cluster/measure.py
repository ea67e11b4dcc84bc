"""Prints how long a tiny clone takes, a pod's downtime in a move, and the operator's memory with a long queue.

It is run as `e2e measure.py -s`, and asserts only that the clones do what is being measured.
"""

import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from kube import Objects, until
from space import CLASS, SHARED_CLASS, SLOW, Space
from workload import Witness, is_ready, stateful_set

QUEUED = 1000
MOVES = 3


def test_time_from_apply_to_succeeded(here: Space) -> None:
    here.disk("source")
    seconds = []
    for number in range(7):
        manifest = f"""{{apiVersion: pvclone.io/v1alpha1, kind: VolumeClone, metadata: {{name: c{number}}},
                         spec: {{source: {{name: source}}, target: {{name: t{number}}}}}}}"""
        began = time.monotonic()
        here.kubectl("apply", "-f-", text=manifest).check_returncode()
        here.kubectl("wait", "--for=condition=Complete", f"volumeclone/c{number}").check_returncode()
        seconds.append(round(time.monotonic() - began, 1))
        until("its pods have gone", lambda: not here.made())
    print(f"\nseconds from apply to Succeeded: median {statistics.median(seconds)} of {seconds}")


def downtimes(here: Space, action: Callable[[], subprocess.CompletedProcess[str]]) -> list[float]:
    """For each of two replicas, from when its pod is told to stop until the next is Ready."""

    def watch() -> list[float]:
        stopped: dict[str, float] = {}
        seconds = []
        for _, pod in here.changes("Pod"):
            name = pod["metadata"]["name"]
            if name.startswith("db-") and "deletionTimestamp" in pod["metadata"]:
                stopped.setdefault(name, time.monotonic())
            elif name in stopped and is_ready(pod):
                seconds.append(round(time.monotonic() - stopped.pop(name), 1))
            if len(seconds) == 2:
                break
        return seconds

    watching = ThreadPoolExecutor().submit(watch)
    action().check_returncode()
    return watching.result(300)


@pytest.mark.parametrize("mebibytes", [30, 2048])
def test_downtime_of_a_move(here: Space, mebibytes: int) -> None:
    stateful_set(here, 2, f"{mebibytes * 5 // 4 + 64}Mi", seed_bytes=mebibytes << 20)
    witness = Witness(here)
    restarts, moves = [], []
    for storage_class in ([SHARED_CLASS, CLASS] * MOVES)[:MOVES]:
        restarts += downtimes(here, partial(here.kubectl, "rollout", "restart", "statefulset/db"))
        moves += downtimes(
            here, partial(here.kubectl, "pvclone", "move", "statefulset/db", f"--storage-class={storage_class}")
        )
    witness.check(pods=2, stops=4 * MOVES)
    for what, seconds in (("a restart", restarts), ("a move", moves)):
        print(f"\n{mebibytes} MiB, downtime in {what}: median {statistics.median(seconds):.1f} s of {seconds}")


def test_memory_with_a_long_queue(here: Space) -> None:
    here.disk("source", accessModes=["ReadWriteOncePod"])
    for number in range(QUEUED + 1):
        here.clone(f"c{number}", target=f"t{number}", bandwidthLimit=SLOW)
    [pod] = Objects(here.server, "pvclone").all("Pod", "labelSelector=app.kubernetes.io/name=pvclone")
    metrics = ["curl", "-s", f"http://{pod['status']['podIP']}:8080/metrics"]
    until("all are queued", lambda: f"queued_clones {QUEUED}\n" in subprocess.check_output(metrics, text=True), 900)
    [pid] = subprocess.check_output(["pgrep", "-f", "^pvclone-operator run"], text=True).split()
    print(
        "",
        *(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(("VmHWM", "RssAnon"))),
        sep="\n",
    )
