"""The manual's examples, with only their names of classes, servers and sizes replaced."""

import re
import subprocess
from pathlib import Path

import pytest
from test_populators import log_in, serve_image

DOCS = Path(__file__).parents[2] / "docs"


def apply_examples(here, page, replacements):
    text = "---\n".join(re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    applied = here.kubectl("apply", "-f-", text=text)
    assert applied.returncode == 0, applied.stderr


@pytest.mark.rig
def test_every_way_in(here, tmp_path):
    url, _, imported = serve_image(here, tmp_path)
    log_in(here)
    golden = here.disk("golden")
    apply_examples(here, "clone.md", {"fast": "loop-shared", "https://images.example/linux.qcow2": url})
    here.kubectl("wait", "--for=condition=Complete", "--timeout=4m", "volumeclone/web").check_returncode()
    assert [here.read(claim) for claim in ("web-disk", "vm-disk", "linux-disk")] == [golden, golden, imported]


@pytest.mark.rig
def test_two_pods_and_a_ticket(here, tmp_path):
    checksum = here.disk("source")
    here.claim("target")
    subprocess.run(["pvclone", "ticket", "new", "/dev/volume", "--advertise", "clone:8443"], cwd=tmp_path, check=True)
    here.kubectl("create", "secret", "generic", "ticket", f"--from-file={tmp_path}/pvclone.ticket").check_returncode()
    apply_examples(here, "between-clusters.md", {})
    here.output("send")
    assert "pv1:" in here.kubectl("logs", "send").stdout and here.read("target") == checksum


def test_a_move_is_accepted(here):
    apply_examples(here, "move.md", {})
    assert "does not exist" in here.status("SourceUnavailable", "postgres", "VolumeMove")["message"]


def test_a_device_claim_and_a_last_step_are_accepted(here):
    apply_examples(here, "devices.md", {})
    apply_examples(here, "last-step.md", {})
    here.status("NoMatch", "vm-disk", "BlockDeviceClaim")
    assert here.get("VolumeFinalizer", "results")["spec"]["gracePeriodSeconds"] == 300
