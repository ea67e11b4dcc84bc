"""Sample data, and comparisons that owe nothing to pvclone."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from rig import Outcome, Protocol, expect

MIB = 1 << 20
# Its last two digits are finer than SMB's steps of 100 ns.
OLD_TIME_NS = 1_000_000_000_123_456_789


@dataclass(frozen=True)
class Entry:
    kind: int
    content: bytes
    mode: int
    owner: tuple[int, int]
    links: int
    mtime_ns: int


def write_files(root: Path, files: dict[str, bytes]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def make_image(path: Path) -> Path:
    """Data, a hole, and a tail that ends inside a sector."""
    with path.open("wb") as image:
        image.write(os.urandom(MIB // 4))
        image.seek(2 * MIB)
        image.write(os.urandom(70_001))
    return path


def make_tree(root: Path, protocol: Protocol) -> Path:
    """A tree with nothing that a mount by this protocol cannot hold."""
    write_files(root, {"empty": b"", "notes": os.urandom(900), "data/table": os.urandom(70_000), "data/deep/leaf": b"leaf"})
    make_image(root / "sparse")
    (root / "vacant").mkdir()
    if protocol.keeps_owners_and_links:
        (root / "symlink").symlink_to("data/table")
        os.link(root / "data/table", root / "hard-link")
        for name, mode in (("notes", 0o640), ("data", 0o2750)):
            os.chown(root / name, 123, 456)
            os.chmod(root / name, mode)
    for seconds, path in enumerate([root, *root.rglob("*")]):
        time_ns = OLD_TIME_NS + seconds * 10**9
        os.utime(path, ns=(time_ns, time_ns), follow_symlinks=False)
    return root


def entries(root: Path) -> dict[str, Entry]:
    found = {}
    for path in [root, *root.rglob("*")]:
        status = path.lstat()
        kind = stat.S_IFMT(status.st_mode)
        content = b""
        if kind == stat.S_IFREG:
            content = path.read_bytes()
        elif kind == stat.S_IFLNK:
            content = os.fsencode(os.readlink(path))
        links = 0 if kind == stat.S_IFDIR else status.st_nlink
        owner = (status.st_uid, status.st_gid)
        found[str(path.relative_to(root))] = Entry(
            kind, content, stat.S_IMODE(status.st_mode), owner, links, status.st_mtime_ns
        )
    return found


def allocated_bytes(root: Path) -> int:
    try:
        return sum(path.lstat().st_blocks * 512 for path in root.rglob("*"))
    except FileNotFoundError:
        return 0


def expect_files(root: Path, files: dict[str, bytes]) -> None:
    wrong = [name for name, content in files.items() if not (root / name).is_file() or (root / name).read_bytes() != content]
    expect(not wrong, f"missing or different in {root}: {wrong}")


def expect_only_image(source: Path, directory: Path) -> None:
    names = os.listdir(directory)
    expect(names == ["disk.img"], f"the target holds {names}, not just disk.img")
    expect_files(directory, {"disk.img": source.read_bytes()})


def expect_same_content(source: Path, copy: Path) -> None:
    """Any leftover, such as a mark or a `.nfs` name, counts as a difference."""
    wanted, found = entries(source), entries(copy)
    expect(wanted.keys() == found.keys(), f"on one side only: {sorted(wanted.keys() ^ found.keys())}")
    wrong = [
        name for name, entry in wanted.items() if (entry.kind, entry.content) != (found[name].kind, found[name].content)
    ]
    expect(not wrong, f"the content differs: {wrong}")


def expect_same_tree(source: Path, copy: Path, protocol: Protocol, outcome: Outcome) -> None:
    """Times that differ must be counted. Everything else must be equal."""
    expect_same_content(source, copy)
    wanted, found = entries(source), entries(copy)
    if protocol.keeps_owners_and_links:
        for field in ("mode", "owner", "links"):
            wrong = [name for name in wanted if getattr(wanted[name], field) != getattr(found[name], field)]
            expect(not wrong, f"wrong {field}: {wrong}")
    retimed = [name for name in wanted if abs(wanted[name].mtime_ns - found[name].mtime_ns) >= protocol.time_step_ns]
    expect(len(retimed) <= outcome.not_kept().get("time", 0), f"times neither kept nor counted: {retimed}")
