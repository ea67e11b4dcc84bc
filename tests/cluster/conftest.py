import json

import pytest
from kube import CLAIM, Objects, start_proxy
from space import Space, annotations


@pytest.fixture(scope="session")
def cluster():
    return Objects(start_proxy())


@pytest.fixture
def spaces(cluster):
    """Makes namespaces. What they hold at the end is printed, which pytest shows after a failure."""
    made = []

    def make(level="restricted"):
        made.append(Space(cluster.server, level))
        return made[-1]

    yield make
    for space in made:
        for kind in ("VolumeClone", "VolumeMove", "VolumeFinalizer", "BlockDeviceClaim"):
            for found in space.all(kind):
                print(kind, found["metadata"]["name"], json.dumps(found.get("status")))
        for found in space.all(CLAIM) + space.all("Pod"):
            print(found["metadata"]["name"], found["status"]["phase"], annotations(found).get("pvclone.io/message", ""))
        cluster.delete("Namespace", space.namespace)


@pytest.fixture
def here(spaces):
    return spaces()


@pytest.fixture(scope="session")
def nodes(cluster):
    """The host names of two nodes that take pods."""
    free = [node for node in cluster.all("Node") if not node["spec"].get("taints")]
    first, second, *_ = (node["metadata"]["labels"]["kubernetes.io/hostname"] for node in free)
    return first, second
