"""What is raced, and under which conditions."""

from dataclasses import dataclass, field, replace

from pods import MIB, Limits


@dataclass(frozen=True)
class Case:
    volume: str
    source_mode: str
    target_mode: str
    peers: tuple[str, ...] = ("cdi", "nbdcopy", "local")
    link: str | None = None
    limits: Limits = field(default_factory=Limits)
    on_disk: bool = False
    # What mkfs gives 12 GiB by default.
    inodes: int = 786_432
    # Fewer where a run is long and its result steady.
    runs: int = 3
    skip_free: bool = False
    # More runs of pvclone, each with these variables.
    variants: dict[str, dict[str, str]] = field(default_factory=dict)


def compressions(*methods: str) -> dict[str, dict[str, str]]:
    return {method: {"PVCLONE_COMPRESS": method} for method in methods}


VM_BLOCK, VM_FS = Case("vm", "block", "block"), Case("vm", "fs", "fs")
NETWORKED = ("cdi", "nbdcopy")
# rsync sends every zero of an image, so it races only where nbdcopy cannot.
FOR_TREES = ("cdi", "rsync", "local")
MIXED = ("cdi", "our-cloner", "our-server")
TIGHT = Limits(memory_bytes=96 * MIB)
CASES: dict[str, Case] = {
    "vm-block": VM_BLOCK,
    "vm-fs": VM_FS,
    "dense-block": Case("dense", "block", "block"),
    "aged-block": Case("aged", "block", "block", skip_free=True),
    "thin-fs-block": Case("thin", "fs", "block"),
    "tree": Case("tree", "fs", "fs", FOR_TREES),
    "small": Case("small", "fs", "fs", FOR_TREES),
    "pod-limits": replace(VM_BLOCK, peers=NETWORKED, limits=Limits(750, 600_000_000)),
    "1gbit": replace(VM_FS, peers=NETWORKED, link="1gbit"),
    "real-disk": replace(VM_BLOCK, on_disk=True),
    "compress-loopback": replace(VM_FS, peers=(), variants=compressions("off", "lz4", "zstd:1")),
    "compress-1gbit": replace(VM_FS, peers=(), link="1gbit", variants=compressions("lz4", "zstd:-1", "zstd:1")),
    "compress-250mbit": replace(
        VM_FS, peers=(), link="250mbit", runs=1, variants=compressions("zstd:1", "zstd:3", "zstd:6")
    ),
    "mixed-vm-block": replace(VM_BLOCK, peers=MIXED, runs=1),
    "mixed-vm-fs": replace(VM_FS, peers=MIXED, runs=1),
    "mixed-small": Case("small", "fs", "fs", MIXED, runs=1),
    # The variant has nothing to compare, and so shows what being able to resume costs.
    "resume-cost": Case("dense", "block", "block", (), variants={"no-compare": {"PVCLONE_TARGET_IS_ZERO": "true"}}),
    "dense-600m": Case("dense-600m", "block", "block", ("local",)),
    "dense-6000m": Case("dense-6000m", "block", "block", ("local",)),
    "files-50k": Case("files-50k", "fs", "fs", (), inodes=1_100_000),
    "files-1m": Case("files-1m", "fs", "fs", (), inodes=1_100_000, runs=1),
    "files-1m-96mib": Case("files-1m", "fs", "fs", (), inodes=1_100_000, limits=TIGHT, runs=1),
}
