"""What is raced, and under which conditions."""

from dataclasses import dataclass, field, replace

from pods import MIB, Limits


@dataclass(frozen=True)
class Case:
    volume: str
    source_mode: str
    # "block", "fs", or "same" for a directory of the source's filesystem.
    target_mode: str
    peers: tuple[str, ...] = ("cdi", "nbdcopy", "copy", "qemu-img")
    filesystem: str = "ext4"
    link: str | None = None
    # In seconds: for each packet and its answer, and for each request to either volume.
    round_trip: float = 0
    storage_latency: float = 0
    limits: Limits = field(default_factory=Limits)
    on_disk: bool = False
    # What mkfs gives 6 GiB by default.
    inodes: int = 393_216
    # Fewer where a run is long and its result steady.
    runs: int = 3
    # These would take most of the whole run.
    run_once: tuple[str, ...] = ("cdi",)
    # For `--skip-free`: the volume that this one equals once its free blocks are zero.
    less_free: str | None = None
    # A key of `second_pass.WRITERS`.
    writer: str | None = None
    # The volume is imported as a compressed qcow2, from nginx.
    is_import: bool = False
    # More runs of pvclone, each with these variables.
    variants: dict[str, dict[str, str]] = field(default_factory=dict)


def compressions(*methods: str) -> dict[str, dict[str, str]]:
    return {method: {"PVCLONE_COMPRESS": method} for method in methods}


def streams(*counts: int) -> dict[str, dict[str, str]]:
    return {f"{count} streams": {"PVCLONE_STREAMS": str(count)} for count in counts}


FLOORS = ("storage", "tls", "checksum")
MIXED = ("our-cloner", "our-server")
FOR_DISKS = ("cdi", *MIXED, "nbdcopy", "copy", "qemu-img", *FLOORS)
VM_BLOCK = Case("vm", "block", "block", FOR_DISKS, run_once=())
VM_FS = Case("vm", "fs", "fs", FOR_DISKS, run_once=())
NETWORKED = ("cdi", "nbdcopy")
# rsync sends every zero of an image, so it races only where nbdcopy cannot.
FOR_TREES = ("cdi", *MIXED, "rsync", "copy", "cp")
# What a user might try on slow storage, and on a long link.
DEEPER = streams(16, 32)
WIDER = streams(8, 16) | compressions("off", "lz4")
SLOW_DISK = Case("vm", "fs", "fs", ("nbdcopy",), storage_latency=0.002, variants=DEEPER)
FAR_DISK = Case("vm", "fs", "fs", ("nbdcopy",), variants=WIDER, run_once=("nbdcopy",))
FAR_TREE = Case("small", "fs", "fs", ("rsync",), variants=WIDER)
TIGHT = Limits(memory_bytes=96 * MIB)
CASES: dict[str, Case] = {
    "vm-block": VM_BLOCK,
    "vm-fs": VM_FS,
    "dense-block": Case("dense", "block", "block", FOR_DISKS, run_once=()),
    "aged-block": Case("aged", "block", "block", NETWORKED, less_free="vm"),
    "aged-ntfs": Case("aged-ntfs", "block", "block", (*NETWORKED, "copy", "ntfsclone"), run_once=(), less_free="ntfs"),
    "aged-lvm-xfs": Case("aged-lvm-xfs", "block", "block", NETWORKED, run_once=(), less_free="lvm-xfs"),
    "thin-fs-block": Case("thin", "fs", "block"),
    "tree": Case("tree", "fs", "fs", FOR_TREES, run_once=()),
    "small": Case("small", "fs", "fs", FOR_TREES, run_once=()),
    "pod-limits": replace(VM_BLOCK, peers=NETWORKED, run_once=("cdi",), limits=Limits(750, 600_000_000)),
    "1gbit": replace(VM_FS, peers=NETWORKED, run_once=("cdi",), link="1gbit"),
    "real-disk": Case("vm", "block", "block", on_disk=True),
    "within-xfs": Case("dense", "fs", "same", ("copy", "cp"), filesystem="xfs"),
    "slow-dense-block": replace(SLOW_DISK, volume="dense", source_mode="block", target_mode="block"),
    "slow-vm-fs": SLOW_DISK,
    "slow-small-5k": replace(SLOW_DISK, volume="small-5k", peers=("rsync",)),
    "20ms-vm-fs": replace(FAR_DISK, round_trip=0.02),
    "20ms-small": replace(FAR_TREE, round_trip=0.02),
    "80ms-vm-fs": replace(FAR_DISK, round_trip=0.08),
    "80ms-dense-block": replace(
        FAR_DISK, volume="dense", source_mode="block", target_mode="block", round_trip=0.08, variants=streams(8, 16)
    ),
    "80ms-small": replace(FAR_TREE, round_trip=0.08),
    "cut-over-tree": Case("tree", "fs", "fs", ("rsync",), writer="appender"),
    "cut-over-tree-tenth": Case("tree-tenth", "fs", "fs", ("rsync",), writer="appender"),
    "cut-over-postgres": Case("postgres", "fs", "fs", ("rsync",), writer="pgbench"),
    "cut-over-device": Case("dense", "block", "block", ("one read",), writer="patcher"),
    "cut-over-files-1m": Case("files-1m", "fs", "fs", ("rsync",), inodes=1_100_000, writer="appender", runs=1),
    "update-160ms-vm-fs": Case("vm", "fs", "fs", ("first copy",), round_trip=0.16, writer="nobody"),
    "update-160ms-small": Case("small", "fs", "fs", ("first copy",), round_trip=0.16, writer="nobody"),
    "import-qcow2": Case("vm", "block", "block", ("curl and qemu-img",), is_import=True, runs=5),
    "compress-loopback": replace(VM_FS, peers=(), variants=compressions("off", "lz4", "zstd:1")),
    "compress-1gbit": replace(VM_FS, peers=(), link="1gbit", variants=compressions("lz4", "zstd:-1", "zstd:1")),
    "compress-250mbit": replace(
        VM_FS, peers=(), link="250mbit", runs=1, variants=compressions("zstd:1", "zstd:3", "zstd:6")
    ),
    # The variant has nothing to compare, and so shows what being able to resume costs.
    "resume-cost": Case("dense", "block", "block", (), variants={"no-compare": {"PVCLONE_TARGET_IS_ZERO": "true"}}),
    "dense-600m": Case("dense-600m", "block", "block", ()),
    "dense-6000m": Case("dense-6000m", "block", "block", ()),
    "files-50k": Case("files-50k", "fs", "fs", (), inodes=1_100_000),
    "files-1m-96mib": Case("files-1m", "fs", "fs", (), inodes=1_100_000, limits=TIGHT, runs=1),
}
