"""Copies to a second cluster, which has no operator and no link to the first."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from kube import CLAIM, start_proxy, until
from space import STATE, SUM_TREE, Space, annotations
from test_transfers import interrupt, plugin, refusal

pytestmark = [pytest.mark.two_clusters, pytest.mark.rig]
# Both clusters use these addresses, each in a network of its own.
HUB, NODE = "10.200.0.1", "10.200.0.11"


def other_state():
    return Path(os.environ["E2E_OTHER_CLUSTER"]) / "cluster-state"


@pytest.fixture
def gateway():
    """Gives ports of this cluster's hub that lead to places in the other's network."""
    relays = []

    def open_port(host, port):
        with socket.create_server((HUB, 0)) as free:
            near = free.getsockname()[1]
        network = f"--net=/proc/{(other_state() / 'hub.pid').read_text().strip()}/ns/net"
        relays.append(
            subprocess.Popen(
                [
                    "socat",
                    f"TCP-LISTEN:{near},bind={HUB},fork,reuseaddr,backlog=64",
                    f"EXEC:nsenter {network} socat - TCP\\:{host}\\:{port}",
                ]
            )
        )

        def is_open():
            with socket.socket() as probe:
                return probe.connect_ex((HUB, near)) == 0

        until("the gateway listens", is_open)
        return near

    yield open_port
    for relay in relays:
        relay.kill()


@pytest.fixture
def there(gateway, tmp_path):
    """A namespace of the other cluster, and the flags that name it."""
    view = ["kubectl", "config", "view", "--flatten", "-ojson"]
    config = json.loads(subprocess.check_output(view))
    other = json.loads(subprocess.check_output([*view, f"--kubeconfig={other_state()}/pki/admin.conf"]))
    server = other["clusters"][0]["cluster"] | {"server": f"https://{HUB}:{gateway(HUB, 6443)}"}
    config["clusters"].append({"name": "other", "cluster": server})
    config["users"].append({"name": "other", "user": other["users"][0]["user"]})
    config["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "other"}})
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    space = Space(start_proxy(f"--kubeconfig={path}", "--context=other"), "baseline")
    return space, (f"--kubeconfig={path}", "--target-context=other", "--target-image=localhost/pvclone:dev")


def test_a_disk_is_relayed_through_port_forwards_and_resumes_after_a_kill(here, there):
    there, flags = there
    checksum = here.disk("source")
    command = ("source", f"{there.namespace}/copy", *flags)
    assert "--image" in refusal(here, *command[:-1])
    interrupt(here, *command, how=signal.SIGKILL)
    assert annotations(there.get(CLAIM, "copy"))[STATE] == "incomplete"

    done = plugin(here, *command)
    assert "already held" in done.stderr
    marks = annotations(there.get(CLAIM, "copy"))
    assert (marks[STATE], marks["pvclone.io/digest"]) == ("complete", done.stdout.strip())
    assert there.read("copy") == checksum and not here.made() + there.made()


def test_files_of_several_owners_go_through_a_service(spaces, there, gateway):
    here, (there, flags) = spaces("baseline"), there
    here.claim("source", "Filesystem")
    script = (
        "cd /v; mkdir db; head -c 3000000 /dev/urandom >db/table; echo key >secret; chown -R 999:999 db; chmod 700 db secret"
    )
    files = here.run("source", f"{script}; {SUM_TREE}", user=0)
    # Its node port is not known beforehand, so a Service of the test's own leads to the same pod.
    ports = [{"port": 8443}]
    entry = there.create(
        "Service", "entry", spec={"type": "NodePort", "selector": {"pvclone.io/role": "target"}, "ports": ports}
    )
    address = f"{HUB}:{gateway(NODE, entry['spec']['ports'][0]['nodePort'])}"

    plugin(here, "source", f"{there.namespace}/copy", *flags, "--service=NodePort", f"--advertise={address}")
    assert there.read("copy", SUM_TREE, user=0) == files and not here.made() + there.made()
