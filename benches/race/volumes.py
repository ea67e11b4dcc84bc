"""Loop devices and filesystems for one case, in namespaces of our own."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tools import sh

# CDI's binaries have these built in.
DEVICE, DATA = Path("/dev/cdi-block-volume"), Path("/data")
FILESYSTEM_BYTES = 6 << 30
ZEROS = bytes(1 << 20)


def data_ranges(image: Path) -> Iterator[range]:
    with open(image, "rb", buffering=0) as file, contextlib.suppress(OSError):
        end = 0
        while True:
            start = file.seek(end, os.SEEK_DATA)
            end = file.seek(start, os.SEEK_HOLE)
            yield range(start, end)


def is_in_ram(path: Path) -> bool:
    return sh(f"stat -f -c %T {path}") == "tmpfs"


def allocate(image: Path, ranges: Iterable[range]) -> None:
    """Gives these holes of a volume in RAM their pages now. A real disk has none to allocate."""
    if not is_in_ram(image):
        return
    with open(image, "r+b", buffering=0) as file:
        for hole in ranges:
            for offset in hole[:: len(ZEROS)]:
                os.pwrite(file.fileno(), memoryview(ZEROS)[: hole.stop - offset], offset)


def blank_like(image: Path, model: Path) -> None:
    """A blank disk, with its pages allocated where `model` has data."""
    sh(f"rm -f {image} && truncate -r {model} {image}")
    allocate(image, data_ranges(model))


def make_filesystem(image: Path, kind: str, inodes: int, is_written: bool) -> None:
    """If a tool will write to it, all its pages are allocated. They are kept from run to run."""
    ext4 = f"mkfs.ext4 -q -F -b 4096 -N {inodes} -E nodiscard,lazy_itable_init=0,lazy_journal_init=0"
    sh("true" if is_in_ram(image.parent) else f"rm -f {image}")
    sh(f"truncate -s {FILESYSTEM_BYTES} {image} && {ext4 if kind == 'ext4' else 'mkfs.xfs -q -f -K'} {image}")
    if is_written:
        edges = [0, *(edge for data in data_ranges(image) for edge in (data.start, data.stop)), FILESYSTEM_BYTES]
        allocate(image, map(range, edges[::2], edges[1::2]))


@contextlib.contextmanager
def helper(script: str, *arguments: object) -> Iterator[None]:
    """Runs a script of this directory, which prints a line once it is ready."""
    command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                sys.exit(f"{script} did not start")
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def delayed(backing: Path, seconds: float) -> Iterator[Path]:
    point = backing.with_suffix(".slow")
    point.touch()
    with helper("slow_disk.py", backing, point, seconds):
        try:
            yield point
        finally:
            sh(f"umount --lazy {point}")


@contextlib.contextmanager
def attached(backing: Path, mode: str, at: Path, read_only: bool, latency: float = 0) -> Iterator[Path]:
    with contextlib.ExitStack() as undo:
        backing = undo.enter_context(delayed(backing, latency)) if latency else backing
        direct = "" if is_in_ram(backing) else "--direct-io=on"
        loop = sh(f"losetup --find --show {direct} {'-r' if read_only else ''} {backing}")
        undo.callback(sh, f"losetup -d {loop}")
        if mode == "block":
            os.mknod(at, 0o60600, os.stat(loop).st_rdev)
        else:
            sh(f"mkdir -p {at} && mount {'-o ro' if read_only else ''} {loop} {at}")
        undo.callback(sh, f"rm -f {at}" if mode == "block" else f"umount {at}")
        yield at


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
        "d=$(mktemp -d) && mount -t tmpfs -o mode=755 dev $d && cp -a /dev/null /dev/zero /dev/*random $d && "
        "cp -a /dev/loop-control /dev/fuse /dev/net $d && mkdir $d/shm && mount --rbind /dev/shm $d/shm && "
        "install -m 666 /dev/null $d/termination-log && mount --move $d /dev && rmdir $d"
    )
    for n in range(256):
        os.mknod(f"/dev/loop{n}", 0o60600, os.makedev(7, n))
