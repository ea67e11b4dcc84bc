"""Disks as Windows and as RHEL lay them out, and which of their bytes the formats' own tools call free."""

import contextlib
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tools import sh

MIB, GIB = 1 << 20, 1 << 30
DISK_BYTES = 8 * GIB
BLOCK_BYTES = 4096
# A partition at 1 MiB holds the physical volume, whose extents start 1 MiB further on.
PARTITION = range(MIB, DISK_BYTES - MIB)
ROOT_VOLUME = range(2 * MIB, 2 * MIB + 7 * GIB)


@contextlib.contextmanager
def loop_device(image: Path, part: range) -> Iterator[str]:
    device = sh(f"losetup --find --show --offset {part.start} --sizelimit {len(part)} {image}")
    try:
        yield device
    finally:
        sh(f"losetup -d {device}")


def fill(mount: str, files: Path, point: Path) -> None:
    sh(f"mkdir {point} && {mount} {point}")
    try:
        sh(f"cp -r {files}/. {point}")
    finally:
        sh(f"umount {point} && rmdir {point}")


def make_ntfs(image: Path, files: Path) -> None:
    sh(f"truncate -s {DISK_BYTES} {image}")
    with loop_device(image, range(DISK_BYTES)) as device:
        sh(f"mkntfs -qQ -c {BLOCK_BYTES} {device} 2>&1")
        fill(f"ntfs-3g -o big_writes {device}", files, image.with_name("mount"))


def free_in_ntfs(image: Path) -> list[range]:
    bitmap = subprocess.check_output(["ntfscat", image, "$Bitmap"])
    bits = "".join(f"{byte:08b}"[::-1] for byte in bitmap)
    return [range(run.start() * BLOCK_BYTES, run.end() * BLOCK_BYTES) for run in re.finditer("0+", bits)]


def make_lvm_xfs(image: Path, files: Path) -> None:
    sh(f"truncate -s {DISK_BYTES} {image} && echo 1M,{len(PARTITION) // MIB}M,V | sfdisk -q -X gpt {image}")
    with loop_device(image, PARTITION) as device:
        alone = f"-qq --driverloaded n --devices {device} --config 'backup {{ backup = 0 archive = 0 }}'"
        sh(f"vgcreate {alone} race {device} && lvcreate {alone} -an -Zn -n root -L {len(ROOT_VOLUME)}b race")
    with loop_device(image, ROOT_VOLUME) as device:
        sh(f"mkfs.xfs -q {device}")
        fill(f"mount {device}", files, image.with_name("mount"))


def free_in_lvm_xfs(image: Path) -> list[range]:
    with loop_device(image, ROOT_VOLUME) as device:
        group_blocks = int(sh(f"xfs_db -r -c 'sb 0' -c 'p agblocks' {device}").split()[-1])
        rows = re.findall(r"^ +(\d+) +(\d+) +(\d+)$", sh(f"xfs_db -r -c 'freesp -d' {device}"), re.MULTILINE)
    free = []
    for group, first, count in rows:
        start = ROOT_VOLUME.start + (int(group) * group_blocks + int(first)) * BLOCK_BYTES
        free.append(range(start, start + int(count) * BLOCK_BYTES))
    return free
