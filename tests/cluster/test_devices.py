"""Whole disks: offered, claimed, filled, released and wiped."""

import os
import subprocess
from pathlib import Path

import pytest
from kube import CLAIM, until
from space import DISK_BYTES

pytestmark = pytest.mark.rig
CLAIMS = "BlockDeviceClaim"


class Disk:
    """A loop device, which `cluster down` detaches, and its BlockDevice."""

    def __init__(self, here, size=DISK_BYTES, contents=b""):
        self.cluster = here.cluster
        self.file = Path(os.environ["CLUSTER_DIR"]) / f"cluster-state/disks/{here.namespace}-{next(here.numbers)}.img"
        self.file.write_bytes(contents.ljust(size, b"\0"))
        self.path = subprocess.check_output(["losetup", "--find", "--show", self.file], text=True).strip()
        manifest = subprocess.check_output(["pvclone", "devices", self.path, "--manifests", "node2"], text=True)
        manifest = manifest.replace("allowedNamespaces: []", f"allowedNamespaces: [{here.namespace}]")
        self.name = here.kubectl("create", "-f-", "-o=jsonpath={.metadata.name}", text=manifest).stdout

    def status(self, wanted, name=None):
        def reached():
            status = self.cluster.get("BlockDevice", name or self.name).get("status", {})
            return wanted in (status.get("phase"), status.get("reason")) and status

        return until(f"the disk is {wanted}", reached)

    def is_zero(self):
        return not any(self.file.read_bytes())


@pytest.mark.every_step
def test_a_disk_is_claimed_filled_released_wiped_and_claimed_again(here):
    disk, checksum = Disk(here), here.disk("source")
    here.create(CLAIMS, "target", spec={"capacity": "10Mi", "nodeName": "node2"})
    assert here.status("Bound", "target", CLAIMS)["deviceName"] == disk.name
    here.clone(overwrite=True)
    here.status("Succeeded")
    assert here.read("target") == checksum and not disk.is_zero()

    here.delete(CLAIMS, "target")
    here.create(CLAIMS, "next", spec={"deviceName": disk.name})
    here.status("Bound", "next", CLAIMS)
    assert disk.is_zero() and here.volumes() == ["next", "source"]


def test_a_disk_that_is_deleted_before_its_claim_is_still_wiped(here):
    disk = Disk(here, contents=b"private")
    here.cluster.patch("BlockDevice", disk.name, spec={"acceptExistingData": True})
    here.create(CLAIMS, "disk", spec={})
    here.status("Bound", "disk", CLAIMS)
    here.cluster.delete("BlockDevice", disk.name)
    disk.status("StillClaimed")
    here.delete(CLAIMS, "disk")
    here.cluster.gone("BlockDevice", disk.name)
    assert disk.is_zero()


def test_a_disk_that_has_changed_since_it_was_offered_is_not_handed_over(here):
    disk = Disk(here)
    disk.status("Unclaimed")
    subprocess.run(["truncate", "--size=+1M", disk.file], check=True)
    subprocess.run(["losetup", "--set-capacity", disk.path], check=True)
    here.create(CLAIMS, "disk", spec={})
    here.status("WrongDisk", "disk", CLAIMS)
    assert not here.all(CLAIM)
    here.remove(CLAIMS, "disk")
    disk.status("Checking")


def test_five_claims_race_for_two_disks_and_a_stranger_gets_none(here, spaces):
    small, large = Disk(here), Disk(here, 2 * DISK_BYTES)
    for disk in (small, large):
        disk.status("Unclaimed")
    stranger = spaces()
    stranger.create(CLAIMS, "any", spec={})
    stranger.status("NoMatch", "any", CLAIMS)
    for number in range(5):
        here.create(CLAIMS, f"c{number}", spec={})

    def outcomes():
        statuses = [claim.get("status", {}) for claim in here.all(CLAIMS)]
        return sorted(
            status.get("deviceName", "") if status.get("phase") == "Bound" else status.get("reason", "")
            for status in statuses
        )

    until("two are bound", lambda: outcomes() == ["NoneFree"] * 3 + sorted([small.name, large.name]))
    assert len(here.all(CLAIM)) == 2


def test_data_is_kept_until_it_is_accepted_and_until_nothing_holds_the_claim(here):
    disk = Disk(here, contents=b"precious")
    assert "acceptExistingData" in disk.status("HoldsData")["message"]
    here.create(CLAIMS, "disk", {"finalizers": ["example.com/backup"]}, spec={})
    here.status("NoneFree", "disk", CLAIMS)
    spec = here.cluster.patch("BlockDevice", disk.name, spec={"acceptExistingData": True})["spec"]
    here.status("Bound", "disk", CLAIMS)
    here.cluster.create("BlockDevice", f"{disk.name}-twin", spec=spec)
    disk.status("Duplicate", f"{disk.name}-twin")

    user = here.start("disk")
    here.state(user, "running")
    here.delete(CLAIMS, "disk")
    here.status("OtherFinalizer", "disk", CLAIMS)
    here.patch(CLAIMS, "disk", metadata={"finalizers": ["pvclone.io/cleanup"], "annotations": {"pvclone.io/paused": "true"}})
    here.status("Paused", "disk", CLAIMS)
    here.annotate(CLAIMS, "disk", {"pvclone.io/paused": None})
    assert user in here.status("InUse", "disk", CLAIMS)["message"]

    subprocess.run(["truncate", "--size=+1M", disk.file], check=True)
    subprocess.run(["losetup", "--set-capacity", disk.path], check=True)
    here.remove("Pod", user)
    status = disk.status("AgentFailed")
    assert status["phase"] == "Released" and "was not wiped" in status["message"]
    assert disk.file.read_bytes().startswith(b"precious")
    here.cluster.remove("BlockDevice", disk.name)
