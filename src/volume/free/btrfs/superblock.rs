//! The superblock of Btrfs, and its copies.

use std::ops::Range;

use sha2::{Digest, Sha256};
use twox_hash::XxHash64;

use super::super::checksum::{ONES, crc32c};
use super::super::doubt::{Checked, ensure};
use super::super::fields::{Fields, index};
use super::super::window::Window;
use super::CHECK;
use super::tree::Root;

const OFFSETS: [u64; 3] = [64 << 10, 64 << 20, 256 << 30];
const BYTES: u64 = 4096;
/// Btrfs leaves the first MiB to boot loaders, and this much alone around each copy.
const RESERVED_BYTES: u64 = 1 << 20;
const COPY_BYTES: u64 = 64 << 10;

const ROOT_TREE: u64 = 1;
const CHUNK_TREE: u64 = 3;

/// "Written" and "seeding". The others mark errors, dumps, and changes that are under way.
const HARMLESS_FLAGS: u64 = 1 | 1 << 32;
/// Up to RAID1C34, and simple quotas. Zones and the second extent tree change what is read here.
const KNOWN_INCOMPATIBLE: u64 = 0xfff | 1 << 16;
const METADATA_UUID: u64 = 1 << 10;
/// The free space tree, verity, and the block group tree.
const KNOWN_READ_ONLY: u64 = 0xf;
const BLOCK_GROUP_TREE: u64 = 1 << 3;

pub(super) struct Superblock {
    pub node_bytes: u64,
    pub used_bytes: u64,
    pub device_id: u64,
    pub device_bytes: u64,
    /// How much of the device the chunks take.
    pub allocated_bytes: u64,
    pub root_tree: Root,
    pub chunk_tree: Root,
    /// The chunks that hold the chunk tree, each after its key.
    pub system_chunks: Vec<u8>,
    pub has_block_group_tree: bool,
    pub metadata_uuid: [u8; 16],
    checksum_kind: u64,
}

impl Superblock {
    pub fn read(window: &Window, head: &[u8]) -> Checked<Self> {
        let bytes = head.field(index(OFFSETS[0]), index(BYTES));
        let sb = Self::parse(bytes);
        ensure!(sb.is_copy_at(bytes, OFFSETS[0]), "the superblock is missing or damaged; {CHECK}");
        check_state(bytes)?;
        ensure!(
            sb.node_bytes.is_power_of_two() && (4096..=64 << 10).contains(&sb.node_bytes),
            "the superblock has an impossible node size"
        );
        ensure!(sb.device_bytes <= window.size_bytes(), "the filesystem is larger than its volume");
        for offset in OFFSETS.into_iter().skip(1).filter(|offset| offset + BYTES < sb.device_bytes)
        {
            let copy = window.read(offset, BYTES)?;
            // The generation, and the roots of the root and chunk trees.
            ensure!(
                sb.is_copy_at(&copy, offset) && copy.field(72, 24) == bytes.field(72, 24),
                "the superblock's copies disagree; mount the filesystem, and unmount it"
            );
        }
        Ok(sb)
    }

    /// Whether a superblock or a tree block starts with the checksum of its rest.
    pub fn is_intact(&self, block: &[u8]) -> bool {
        let covered = block.tail(32);
        match self.checksum_kind {
            0 => block.le32(0) == crc32c(ONES, &[covered]) ^ ONES,
            1 => block.le64(0) == XxHash64::oneshot(0, covered),
            2 => block.starts_with(&Sha256::digest(covered)),
            3 => {
                let hash = blake2b_simd::Params::new().hash_length(32).hash(covered);
                block.starts_with(hash.as_bytes())
            }
            _ => false,
        }
    }

    fn parse(bytes: &[u8]) -> Self {
        let root = |owner: u64, logical_at: usize, generation_at: usize, level_at: usize| Root {
            owner,
            logical: bytes.le64(logical_at),
            generation: bytes.le64(generation_at),
            level: bytes.byte(level_at),
        };
        let uuid_at = if bytes.le64(188) & METADATA_UUID == 0 { 32 } else { 571 };
        Self {
            node_bytes: bytes.le32(148),
            used_bytes: bytes.le64(120),
            device_id: bytes.le64(201),
            device_bytes: bytes.le64(209),
            allocated_bytes: bytes.le64(217),
            root_tree: root(ROOT_TREE, 80, 72, 198),
            chunk_tree: root(CHUNK_TREE, 88, 164, 199),
            system_chunks: bytes.field(811, 2048).field(0, index(bytes.le32(160))).to_vec(),
            has_block_group_tree: bytes.le64(180) & BLOCK_GROUP_TREE != 0,
            metadata_uuid: bytes.array(uuid_at),
            checksum_kind: bytes.le16(196),
        }
    }

    fn is_copy_at(&self, bytes: &[u8], offset: u64) -> bool {
        bytes.holds(64, b"_BHRfS_M") && bytes.le64(48) == offset && self.is_intact(bytes)
    }
}

/// The parts of a range of the device that are not reserved.
pub(super) fn spare(bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let [_, second, third] = OFFSETS;
    [RESERVED_BYTES..second, second + COPY_BYTES..third, third + COPY_BYTES..u64::MAX]
        .into_iter()
        .map(move |between| bytes.start.max(between.start)..bytes.end.min(between.end))
        .filter(|part| !part.is_empty())
}

fn check_state(bytes: &[u8]) -> Checked<()> {
    let flags = bytes.le64(56) & !HARMLESS_FLAGS;
    ensure!(
        flags == 0,
        "the filesystem has errors, or is being changed (flags {flags:#x}); {CHECK}"
    );
    let unknown = (bytes.le64(188) & !KNOWN_INCOMPATIBLE, bytes.le64(180) & !KNOWN_READ_ONLY);
    ensure!(
        unknown == (0, 0),
        "the filesystem has unknown features (incompat {:#x}, compat_ro {:#x})",
        unknown.0,
        unknown.1
    );
    // The target of `btrfs replace` has the number 0.
    ensure!(bytes.le64(136) == 1 && bytes.le64(201) != 0, "the filesystem has several devices");
    ensure!(
        bytes.le64(96) == 0,
        "the filesystem has a log tree to replay; mount the filesystem, and unmount it"
    );
    Ok(())
}
