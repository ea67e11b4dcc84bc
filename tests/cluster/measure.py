"""Prints how long a tiny clone takes, and the operator's memory with 1,000 clones in its queue.

It is run as `e2e measure.py -s`, and asserts only that the clones do what is being measured.
"""

import statistics
import subprocess
import time
from pathlib import Path

from kube import Objects, until
from space import SLOW, Space

QUEUED = 1000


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
