"""Loop devices and filesystems for one case, in namespaces of our own."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tools import sh

# CDI's binaries have these built in.
DEVICE, DATA = Path("/dev/cdi-block-volume"), Path("/data")


def format_ext4(image: Path, inodes: int) -> None:
    sh(
        f"rm -f {image} && truncate -s 12G {image} && "
        f"mkfs.ext4 -q -F -b 4096 -N {inodes} -E lazy_itable_init=0,lazy_journal_init=0 {image}"
    )


@contextlib.contextmanager
def attached(backing: Path, mode: str, at: Path, read_only: bool) -> Iterator[Path]:
    direct = "" if sh(f"stat -f -c %T {backing}") == "tmpfs" else "--direct-io=on"
    loop = sh(f"losetup --find --show {direct} {'-r' if read_only else ''} {backing}")
    try:
        if mode == "block":
            os.mknod(at, 0o60600, os.stat(loop).st_rdev)
        else:
            sh(f"mkdir -p {at} && mount {'-o ro' if read_only else ''} {loop} {at}")
        try:
            yield at
        finally:
            sh(f"rm -f {at}" if mode == "block" else f"umount {at}")
    finally:
        sh(f"losetup -d {loop}")


def isolate(*more_arguments: str) -> None:
    """Run this program again in its own mount and network namespaces; returns only there."""
    if not os.environ.get("RACE_INSIDE"):
        made = not DATA.exists()
        DATA.mkdir(exist_ok=True)
        status = subprocess.call(
            ["unshare", "--mount", "--net", sys.executable, *sys.argv, *more_arguments],
            env=os.environ | {"RACE_INSIDE": "1"},
        )
        if made:
            DATA.rmdir()
        sys.exit(status)

    sh("ip link set lo up")
    # A private /dev keeps CDI's fixed device path and termination log off the machine.
    sh(
        "d=$(mktemp -d) && mount -t tmpfs -o mode=755 dev $d && cp -a /dev/null /dev/zero /dev/*random /dev/loop-control $d "
        "&& mkdir $d/shm && mount --rbind /dev/shm $d/shm && install -m 666 /dev/null $d/termination-log "
        "&& mount --move $d /dev && rmdir $d"
    )
    for n in range(256):
        os.mknod(f"/dev/loop{n}", 0o60600, os.makedev(7, n))
