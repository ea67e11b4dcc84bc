"""The plugin's import, upload, download and verify."""

import hashlib
import os
import signal
import subprocess

import pytest
from kube import CLAIM, until
from space import CLASS, DISK_BYTES, STATE, SUM_TREE, annotations
from test_populators import log_in, serve_image

IN_CLASS = ("--storage-class", CLASS)


def plugin(here, *arguments):
    done = here.kubectl("pvclone", *map(str, arguments))
    assert done.returncode == 0, done.stderr
    return done


def refusal(here, *arguments):
    done = here.kubectl("pvclone", *map(str, arguments))
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr


def interrupt(here, *arguments, how=signal.SIGINT):
    """Stops the plugin once it has shown the progress of its transfer twice."""
    command = ["kubectl-pvclone", *map(str, arguments), "-n", here.namespace, "--bandwidth-limit=100K"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        said = []
        while sum(" copying " in line and "Unpacking" not in line for line in said) < 2:
            said.append(running.stderr.readline())
            assert said[-1], said
        running.send_signal(how)
        running.stderr.read()
    assert running.returncode != 0


def make_disk(path):
    """Its first, small pieces show progress even at a low rate."""
    pieces = [os.urandom(size).ljust(2 << 20, b"\0") for size in (8000, 16000, 32000, 2 << 20, 2 << 20, 2 << 20)]
    path.write_bytes(b"".join(pieces).ljust(DISK_BYTES, b"\0"))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_an_image_is_converted_and_uploaded_in_two_runs_and_verified_and_downloaded(here, tmp_path):
    checksum = make_disk(raw := tmp_path / "disk.raw")
    subprocess.run(["qemu-img", "convert", "-c", "-O", "qcow2", raw, image := tmp_path / "disk.qcow2"], check=True)
    upload = ("upload", image, "pvc/vm", *IN_CLASS, "--volume-mode=Block")
    interrupt(here, *upload)
    assert annotations(here.get(CLAIM, "vm"))[STATE] == "incomplete" and not here.made()
    assert "still being filled" in refusal(here, "verify", "pvc/vm")

    done = plugin(here, *upload)
    digest = subprocess.check_output(["pvclone", "digest", raw], text=True)
    assert done.stdout == digest and "already held" in done.stderr
    assert here.get(CLAIM, "vm")["spec"]["resources"]["requests"]["storage"] == "16Mi"
    assert checksum in here.read("vm") and not here.made()
    assert "--overwrite" in refusal(here, *upload)
    verified = plugin(here, "verify", "pvc/vm")
    assert digest in verified.stdout and "does not cover the part of the device beyond" in verified.stderr

    download = ("download", "pvc/vm", tmp_path / "back.raw")
    interrupt(here, *download, how=signal.SIGKILL)
    assert plugin(here, *download).stdout == digest
    assert (tmp_path / "back.raw").read_bytes() == raw.read_bytes() and not here.made()
    assert "--overwrite" in refusal(here, *download)

    here.run("vm", "echo changed | dd of=$D bs=1M seek=9 conv=notrunc,fsync 2>&-")
    assert "does not match" in refusal(here, "verify", "pvc/vm")


def test_a_directory_goes_both_ways_whoever_owns_it(here, tmp_path):
    (tree := tmp_path / "tree").mkdir()
    subprocess.run("mkdir a; head -c 2000000 /dev/urandom >a/b; ln -s a/b c; chmod 700 a", shell=True, cwd=tree, check=True)
    digest = plugin(here, "upload", tree, "pvc/files", *IN_CLASS, "--run-as-user=999", "--checksum=sha256").stdout
    assert "./a 700 999" in here.read("files", SUM_TREE, user=999)
    assert "owners, modes" in plugin(here, "verify", "pvc/files", f"--digest={digest.strip()}").stderr
    plugin(here, "download", "pvc/files", tmp_path / "back")
    subprocess.run(["diff", "-r", "--no-dereference", tree, tmp_path / "back"], check=True)

    # A refused upload leaves the target as it was.
    before = annotations(here.get(CLAIM, "files"))
    (empty := tmp_path / "empty").mkdir()
    assert "empty" in refusal(here, "upload", empty, "pvc/files", "--overwrite", "--run-as-user=999")
    assert annotations(here.get(CLAIM, "files")) == before

    here.state(user := here.start("files", user=999), "running")
    assert f"the pod {user} is using" in refusal(here, "download", "pvc/files", tmp_path / "other")
    assert not here.made()


def test_what_is_no_disk_is_not_uploaded(here, tmp_path):
    (page := tmp_path / "disk.img").write_text("<!DOCTYPE html><html><body>Please log in</body></html>\n" * 20)
    assert "web page" in refusal(here, "upload", page, "pvc/vm", *IN_CLASS)
    assert "check the path" in refusal(here, "upload", tmp_path / "absent", "pvc/vm", "--content=raw")
    make_disk(page)
    assert "use a larger target" in refusal(here, "upload", page, "pvc/vm", *IN_CLASS, "--size=8Mi")
    assert not here.all(CLAIM)
    plugin(here, "upload", page, "pvc/vm", *IN_CLASS)
    assert "any file but disk.img" in plugin(here, "verify", "pvc/vm").stderr


@pytest.mark.rig
def test_an_import_leaves_only_its_pvc(here, tmp_path):
    url, _, imported = serve_image(here, tmp_path)
    command = ("import", url, "pvc/vm", *IN_CLASS, "--volume-mode=Block", "--credentials-secret=login")
    log_in(here)
    assert "--size" in refusal(here, *command)
    digest = plugin(here, *command, "--size=16Mi").stdout
    assert here.read("vm") == imported and digest in plugin(here, "verify", "pvc/vm").stdout
    here.remove("VolumeClone", here.all("VolumeClone")[0]["metadata"]["name"])
    until("the source has gone with its clone", lambda: not here.all("VolumeImportSource"))


def test_a_target_that_a_killed_run_has_written_never_gets_its_old_marks_back(here, tmp_path):
    make_disk(disk := tmp_path / "disk.raw")
    upload = ("upload", disk, "pvc/vm", *IN_CLASS, "--volume-mode=Block", "--overwrite")
    plugin(here, *upload)
    make_disk(disk)
    interrupt(here, *upload, how=signal.SIGKILL)
    assert "--timeout" in refusal(here, *upload, "--node-selector=no=where", "--timeout=3s")
    marks = annotations(here.get(CLAIM, "vm"))
    assert marks[STATE] == "incomplete" and "pvclone.io/digest" not in marks


def test_a_resumed_upload_deletes_nothing_that_others_have_put_there(here, tmp_path):
    (tree := tmp_path / "tree").mkdir()
    make_disk(tree / "table")
    upload = ("upload", tree, "pvc/files", *IN_CLASS)
    interrupt(here, *upload)
    here.run("files", "echo mine >/v/notes")
    assert "notes" in refusal(here, *upload)
    assert here.read("files", "cat /v/notes") == "mine\n"
