"""What pvclone must do on network storage."""

import os
import signal
import tarfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rig import NFS3, NFS4, SMB, Outcome, Protocol, Rig, Running, Scenario, Volume, expect, require, tool
from trees import (
    MIB,
    OLD_TIME_NS,
    allocated_bytes,
    entries,
    expect_files,
    expect_only_image,
    expect_same_content,
    expect_same_tree,
    make_image,
    make_tree,
    write_files,
)

NFS = (NFS3, NFS4)
ALL = (NFS3, NFS4, SMB)
UPDATE = ("--overwrite", "--delete")
STRICT = ("--metadata", "strict")
# At this rate a copy of SLOW_BYTES lasts long enough to be caught midway.
SLOWLY = ("--bwlimit", "3Mi", "--streams", "1")
SLOW_BYTES = 6 * MIB

SCENARIOS: dict[str, tuple[Protocol, Scenario]] = {}


def register(name: str, scenario: Scenario, *protocols: Protocol) -> None:
    for protocol in protocols:
        SCENARIOS[f"{protocol.name}/{name}"] = (protocol, scenario)


def on(*protocols: Protocol) -> Callable[[Scenario], None]:
    return lambda scenario: register(scenario.__name__.replace("_", "-"), scenario, *protocols)


def expect_digest(rig: Rig, path: Path, outcome: Outcome) -> None:
    expect(rig.pvclone("digest", path, "--check", outcome.result["digest"]).code == 0, "the reported digest is rejected")


# Plain copies


@on(*ALL)
def image_to_share(rig: Rig) -> None:
    source, target = make_image(rig.local / "source"), rig.volume()
    outcome = rig.pvclone("copy", source, target.client, "--verify").verified()
    expect_only_image(source, target.server)
    expect_digest(rig, target.client / "disk.img", outcome)


@on(*ALL)
def image_from_share(rig: Rig) -> None:
    source = rig.mount(make_image(rig.server_directory() / "source").parent)
    outcome = rig.pvclone("copy", source.client / "source", rig.local / "disk.img", "--verify").verified()
    expect_only_image(source.server / "source", rig.local)
    expect_digest(rig, rig.local / "disk.img", outcome)


@on(*ALL)
def tree_to_share(rig: Rig) -> None:
    source, target = make_tree(rig.local, rig.protocol), rig.volume()
    outcome = rig.pvclone("copy", source, target.client, "--verify").verified()
    expect_same_tree(source, target.server, rig.protocol, outcome)
    expect_digest(rig, target.client, outcome)


@on(*ALL)
def tree_from_share(rig: Rig) -> None:
    source = rig.mount(make_tree(rig.server_directory(), rig.protocol))
    outcome = rig.pvclone("copy", source.client, rig.local, "--verify").verified()
    expect_same_tree(source.server, rig.local, rig.protocol, outcome)
    expect_digest(rig, rig.local, outcome)


@on(*ALL)
def tree_update(rig: Rig) -> None:
    source, target = make_tree(rig.local, rig.protocol), rig.volume()
    rig.pvclone("copy", source, target.client).succeeded()
    (source / "data").rename(source / "moved")
    (source / "vacant").rmdir()
    (source / "empty").unlink()
    write_files(source, {"notes": os.urandom(300), "vacant": b"now a file", "empty/inside": b"now a directory"})
    with (source / "sparse").open("r+b") as sparse:
        sparse.write(bytes(MIB) + b"data where the hole was")
    outcome = rig.pvclone("copy", source, target.client, *UPDATE).succeeded()
    expect_digest(rig, target.client, outcome)
    # An SMB client may hold a file open after its writer has gone, and the last close can change its time.
    rig.remount(target)
    expect_same_tree(source, target.server, rig.protocol, outcome)


@on(*ALL)
def image_update(rig: Rig) -> None:
    source = make_image(rig.local / "source")
    target = rig.mount(write_files(rig.server_directory(), {"disk.img": os.urandom(3 * MIB)}))
    outcome = rig.pvclone("copy", source, target.client, *UPDATE).succeeded()
    expect_only_image(source, target.server)
    expect_digest(rig, target.client / "disk.img", outcome)


# Cut-overs

LAST_CHANGES = (
    "mv data moved; rm empty; echo more >> notes; "
    "touch -r sparse time; echo new | dd of=sparse conv=notrunc; touch -r time sparse"
)


@on(*ALL)
def cut_over_to_share(rig: Rig) -> None:
    source, target = make_tree(rig.local, rig.protocol), rig.volume()
    outcome = rig.pvclone("copy", source, target.client, "--cut-over", f"cd {source}; {LAST_CHANGES}").succeeded()
    expect(outcome.result["retries"] == 0, "a round had to compare in full")
    expect_same_tree(source, target.server, rig.protocol, outcome)
    expect_digest(rig, target.client, outcome)


@on(*NFS)
def cut_over_sees_past_the_attribute_cache(rig: Rig) -> None:
    source = rig.mount(make_tree(rig.server_directory(), rig.protocol))
    outcome = rig.pvclone("copy", source.client, rig.local, "--cut-over", f"cd {source.server}; {LAST_CHANGES}")
    expect_same_tree(source.server, rig.local, rig.protocol, outcome.succeeded())


# Interruptions and rivals


def slow_image(rig: Rig) -> Path:
    return write_files(rig.local, {"source": os.urandom(SLOW_BYTES)}) / "source"


def slow_tree(rig: Rig) -> Path:
    return write_files(rig.local, {f"part-{number}": os.urandom(MIB) for number in range(SLOW_BYTES // MIB)})


def expect_copy(source: Path, target: Volume) -> None:
    (expect_same_content if source.is_dir() else expect_only_image)(source, target.server)


def paused_midway(rig: Rig, source: Path, target: Volume) -> Running:
    running = rig.start("copy", source, target.client, *SLOWLY)
    running.pause_when(lambda: allocated_bytes(target.server) >= MIB)
    return running


def resumes_after_kill(make_source: Callable[[Rig], Path], rig: Rig) -> None:
    source, target = make_source(rig), rig.volume()
    require(paused_midway(rig, source, target).kill().code == -signal.SIGKILL, "the copy ended before the kill")
    outcome = rig.pvclone("copy", source, target.client, *SLOWLY).succeeded()
    expect(outcome.result["reused_bytes"] > 0, "everything was sent again")
    expect_copy(source, target)


def second_copy_is_busy(make_source: Callable[[Rig], Path], rig: Rig) -> None:
    source, target = make_source(rig), rig.volume()
    # A mount that shares nothing with the first acts as another node, so only the server can tell of the first copy.
    rival = rig.mount(target.server, "nosharesock" if rig.protocol is SMB else "nosharecache")
    first = paused_midway(rig, source, target)
    rig.pvclone("copy", source, rival.client, "--retry-for", "1s").failed("busy", 75)
    first.resume().succeeded()
    expect_copy(source, target)


for kind, make in (("image", slow_image), ("tree", slow_tree)):
    register(f"{kind}-resumes-after-kill", partial(resumes_after_kill, make), *ALL)
    register(f"{kind}-second-copy-is-busy", partial(second_copy_is_busy, make), *ALL)


# Metadata


def expect_strict_copy(rig: Rig, source: Volume, target: Volume) -> None:
    outcome = rig.pvclone("copy", source.client, target.client, *STRICT).succeeded()
    expect(not outcome.not_kept(), f"counted as not kept: {outcome.not_kept()}")
    expect_same_tree(source.server, target.server, rig.protocol, outcome)


@on(*ALL)
def strict_to_share(rig: Rig) -> None:
    make_tree(rig.local, rig.protocol)
    expect_strict_copy(rig, Volume(rig.local, rig.local), rig.volume())


@on(*ALL)
def strict_from_share(rig: Rig) -> None:
    source = rig.mount(make_tree(rig.server_directory(), rig.protocol))
    require(rig.protocol is not NFS4 or "system.nfs4_acl" in os.listxattr(source.client), "the server shows no ACLs")
    expect_strict_copy(rig, source, Volume(rig.local, rig.local))


@on(NFS4)
def named_user_acl_is_not_lost_silently(rig: Rig) -> None:
    server = write_files(rig.server_directory(), {"guarded": b"guarded", "ordinary": b"ordinary"})
    tool("setfacl", "-m", "user:4321:r", server / "guarded")
    source = rig.mount(server)
    require(b"4321" in os.getxattr(source.client / "guarded", "system.nfs4_acl"), "the client does not show the user")
    not_kept = rig.pvclone("copy", source.client, rig.local / "lenient").succeeded().not_kept()
    expect(not_kept == {"acl": 1}, f"one ACL was lost, but the count is {not_kept}")
    strict = rig.pvclone("copy", source.client, rig.local / "strict", *STRICT)
    strict.failed("metadata")
    strict.failed_naming("guarded")


# Durability and space


@on(*ALL)
def image_survives_power_cut(rig: Rig) -> None:
    source, target = make_image(rig.local / "source"), rig.volume("fragile")
    rig.pvclone("copy", source, target.client).succeeded()
    expect_only_image(source, rig.after_power_cut(target))


@on(*ALL)
def tree_survives_power_cut(rig: Rig) -> None:
    files = {f"group-{number % 3}/file-{number}": os.urandom(5000) for number in range(9)} | {"large": os.urandom(MIB)}
    source, target = write_files(rig.local / "source", files), rig.volume("fragile")
    rig.pvclone("copy", source, target.client).succeeded()
    expect_files(rig.after_power_cut(target), files)


def share_fills_up(make_source: Callable[[Rig], Path], rig: Rig) -> None:
    source, shared = make_source(rig), rig.server_directory("small")
    (shared / "target").mkdir()
    # The space goes once the copy is under way, so that no check beforehand can tell.
    running = paused_midway(rig, source, rig.mount(shared / "target"))
    space = os.statvfs(shared)
    tool("fallocate", "-l", str(space.f_bavail * space.f_frsize - MIB // 4), shared / "ballast")
    running.resume().failed("no_space")


register("image-fills-the-share", partial(share_fills_up, slow_image), *ALL)
register("tree-fills-the-share", partial(share_fills_up, slow_tree), *ALL)


# Names on SMB


@on(SMB)
def files_differ_in_case(rig: Rig) -> None:
    write_files(rig.local, {"README": b"upper case", "readme": b"lower"})
    rig.pvclone("copy", rig.local, rig.volume().client).failed_naming("README", "readme")


@on(SMB)
def directories_differ_in_case(rig: Rig) -> None:
    write_files(rig.local, {"MANUALS/one": b"one", "manuals/two": b"two"})
    rig.pvclone("copy", rig.local, rig.volume().client).failed_naming("MANUALS", "manuals")


@on(SMB)
def update_adds_name_that_differs_in_case(rig: Rig) -> None:
    existing = {"README": b"upper case"}
    target = rig.mount(write_files(rig.server_directory(), existing))
    write_files(rig.local, existing | {"readme": b"lower"})
    rig.pvclone("copy", rig.local, target.client, *UPDATE).failed_naming("README", "readme")
    expect_files(target.server, existing)


def expect_exact_or_named(rig: Rig, target: Volume, outcome: Outcome, *names: str) -> None:
    if outcome.code == 0:
        # The client may store a name in another form, so a client without a cache is the judge.
        expect_same_content(rig.local, rig.mount(target.server, "nosharesock").client)
    else:
        outcome.failed_naming(*names)


@on(SMB)
def update_changes_case_of_name(rig: Rig) -> None:
    target = rig.mount(write_files(rig.server_directory(), {"README": b"text"}))
    write_files(rig.local, {"readme": b"text"})
    expect_exact_or_named(rig, target, rig.pvclone("copy", rig.local, target.client, *UPDATE), "README", "readme")


def awkward_name(ending: str, rig: Rig) -> None:
    source, target = write_files(rig.local, {f"awkward{ending}": b"text"}), rig.volume()
    expect_exact_or_named(rig, target, rig.pvclone("copy", source, target.client), "awkward")


AWKWARD_ENDINGS = {
    "reserved-characters": ':*?"<>|',
    "trailing-dot": ".",
    "backslash": "\\name",
    "invalid-utf8": os.fsdecode(b"\xff"),
    # The client stores a colon as this character, and so lists this character as a colon.
    "private-use-character": "\uf022",
}
for label, awkward_ending in AWKWARD_ENDINGS.items():
    register(f"name-with-{label}", partial(awkward_name, awkward_ending), SMB)


@on(SMB)
def symlink_without_support(rig: Rig) -> None:
    (rig.local / "shortcut").symlink_to("elsewhere")
    target = rig.volume()
    expect_exact_or_named(rig, target, rig.pvclone("copy", rig.local, target.client), "shortcut")


# Two volumes of one export


def make_subvolume(path: Path) -> None:
    tool("btrfs", "subvolume", "create", path)


def expect_clone_between(rig: Rig, source: Volume, target: Volume) -> None:
    rig.pvclone("copy", source.client, target.client, *UPDATE).succeeded()
    expect_same_content(source.server, target.server)


def make_siblings(parent: Path, make_directory: Callable[[Path], None] = Path.mkdir) -> Path:
    # One name begins with the other, which must not pass for nesting.
    make_directory(parent / "claim")
    make_directory(parent / "claim-copy")
    return write_files(parent, {"claim/file": b"precious", "claim/inner/file": b"also precious"})


@on(*ALL)
def sibling_mounts_clone(rig: Rig) -> None:
    parent = make_siblings(rig.server_directory())
    expect_clone_between(rig, rig.mount(parent / "claim"), rig.mount(parent / "claim-copy"))


@on(*NFS)
def sibling_bind_mounts_clone(rig: Rig) -> None:
    parent = rig.mount(make_siblings(rig.server_directory()))
    expect_clone_between(rig, rig.bind(parent, "claim"), rig.bind(parent, "claim-copy"))


@on(*NFS)
def sibling_bind_mounted_subvolumes_clone(rig: Rig) -> None:
    parent = rig.mount(make_siblings(rig.server_directory("btrfs"), make_subvolume))
    expect_clone_between(rig, rig.bind(parent, "claim"), rig.bind(parent, "claim-copy"))


# NFSv3 cannot mount a subvolume that is not an export of its own.
@on(NFS4)
def sibling_subvolumes_clone(rig: Rig) -> None:
    parent = make_siblings(rig.server_directory("btrfs"), make_subvolume)
    expect_clone_between(rig, rig.mount(parent / "claim"), rig.mount(parent / "claim-copy"))


def overlap_is_refused(source_name: str, target_name: str, rig: Rig) -> None:
    parent = make_siblings(rig.server_directory())
    before = entries(parent)
    outcome = rig.pvclone("copy", rig.mount(parent / source_name).client, rig.mount(parent / target_name).client, *UPDATE)
    harmed = sorted({name for name, _ in before.items() ^ entries(parent).items()})
    expect(not harmed, f"the source changed: {harmed}")
    outcome.failed("refused")


register("same-directory-twice-is-refused", partial(overlap_is_refused, "claim", "claim"), *ALL)
register("target-inside-source-is-refused", partial(overlap_is_refused, "claim", "claim/inner"), *ALL)
register("source-inside-target-is-refused", partial(overlap_is_refused, "claim/inner", "claim"), *ALL)


@on(*NFS)
def equal_inode_numbers_stay_apart(rig: Rig) -> None:
    outer = rig.server_directory("btrfs") / "outer"
    # A walk in the order of names meets the inner file between the two links of the outer one.
    for subvolume in (outer, outer / "inner"):
        make_subvolume(subvolume)
        # As in a snapshot that was edited, only the content and the change time tell the files apart.
        write_files(subvolume, {"first/file": subvolume.name.encode()})
        os.utime(subvolume / "first/file", ns=(OLD_TIME_NS, OLD_TIME_NS))
        (subvolume / "last").mkdir()
        os.link(subvolume / "first/file", subvolume / "last/link")
        time.sleep(0.02)
    source = rig.mount(outer.parent)
    look_alike = (source.client / "outer/first/file").samefile(source.client / "outer/inner/first/file")
    require(look_alike, "the client tells the two files apart")
    rig.pvclone("copy", source.client, rig.local).succeeded()
    expect_same_content(source.server, rig.local)


# Imports


@on(*ALL)
def import_tar(rig: Rig) -> None:
    source, target = make_tree(rig.local / "source", rig.protocol), rig.volume()
    with tarfile.open(rig.local / "tree.tar", "w") as archive:
        archive.add(source, ".")
    rig.pvclone("import", rig.serve_over_http(rig.local / "tree.tar"), target.client, "--verify").verified()
    expect_same_content(source, target.server)


@on(*ALL)
def import_qcow2(rig: Rig) -> None:
    source, target = make_image(rig.local / "source"), rig.volume()
    os.truncate(source, 4 * MIB)
    tool("qemu-img", "convert", "-f", "raw", "-O", "qcow2", source, rig.local / "disk.qcow2")
    rig.pvclone("import", rig.serve_over_http(rig.local / "disk.qcow2"), target.client, "--verify").verified()
    expect_only_image(source, target.server)
