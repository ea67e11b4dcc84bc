//! The XFS superblock: whether the filesystem is understood, and where things lie.

use std::ops::Range;

use super::super::doubt::{Checked, ensure};
use super::super::fields::{Fields, index};
use super::is_intact;

const MAX_GROUPS: u64 = 1 << 16;
const MIN_GROUP_BLOCKS: u64 = 64;
const LOG_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=1 << 31;

const VERSION_SHARED: u64 = 0x200;
const VERSION_LOG_V2: u64 = 0x400;
/// Lazy counters, `attr2`, 32-bit project ids, checksums and `ftype`.
const FEATURES2_KNOWN: u64 = 0x2 | 0x8 | 0x80 | 0x100 | 0x200;

const RO_FINOBT: u64 = 0x1;
const RO_RMAPBT: u64 = 0x2;
const RO_REFLINK: u64 = 0x4;
/// With `inobtcount`.
const RO_KNOWN: u64 = RO_FINOBT | RO_RMAPBT | RO_REFLINK | 0x8;

const INCOMPAT_SPARSE_INODES: u64 = 0x2;
const INCOMPAT_META_UUID: u64 = 0x4;
const INCOMPAT_NEEDS_REPAIR: u64 = 0x10;
/// With `ftype`, `bigtime`, `nrext64`, `exchange` and `parent`, which leave allocation alone.
const INCOMPAT_KNOWN: u64 =
    INCOMPAT_SPARSE_INODES | INCOMPAT_META_UUID | 0x1 | 0x8 | 0x20 | 0x40 | 0x80;

/// A filesystem that fits its region, so a block number in it converts to bytes safely.
pub(super) struct Superblock {
    pub block_bytes: u64,
    pub sector_bytes: u64,
    pub free_blocks: u64,
    pub groups: u64,
    pub inodes_per_block: u64,
    /// The identity in log records.
    pub uuid: [u8; 16],
    /// The identity in all other metadata, which survives a change of `uuid`.
    pub metadata_uuid: [u8; 16],
    pub lsn: u64,
    pub log_group: u64,
    /// The log's blocks within `log_group`.
    pub log_blocks: Range<u64>,
    pub has_finobt: bool,
    pub has_rmapbt: bool,
    pub has_reflink: bool,
    pub has_sparse_inodes: bool,
    blocks: u64,
    blocks_per_group: u64,
}

impl Superblock {
    pub fn parse(head: &[u8], region_bytes: u64) -> Checked<Self> {
        let version = head.be16(100) & 0xf;
        ensure!(
            version == 5,
            "the filesystem is XFS version {version}; only version 5 is supported"
        );
        let sector_bytes = head.be16(102);
        let raw = head.field(0, index(sector_bytes));
        ensure!(
            raw.len() >= 512 && sector_bytes.is_power_of_two() && is_intact(raw, 224),
            "the superblock has a bad checksum"
        );
        check_understood(raw)?;

        let block_bytes = raw.be32(4);
        let inode_bytes = raw.be16(104);
        let blocks = raw.be64(8);
        let blocks_per_group = raw.be32(84);
        let groups = raw.be32(88);
        let is_log2 = |at, value: u64| value.is_power_of_two() && raw.byte(at) == log2(value);
        ensure!(
            (1024.max(sector_bytes)..=65536).contains(&block_bytes)
                && (512..=block_bytes.min(2048)).contains(&inode_bytes)
                && is_log2(120, block_bytes)
                && is_log2(121, sector_bytes)
                && is_log2(122, inode_bytes)
                && is_log2(123, block_bytes / inode_bytes)
                && (MIN_GROUP_BLOCKS..=1 << 31).contains(&blocks_per_group)
                && is_log2(124, blocks_per_group.next_power_of_two())
                && groups > 0
                && groups == blocks.div_ceil(blocks_per_group),
            "the superblock's geometry is invalid"
        );
        ensure!(
            blocks <= region_bytes / block_bytes,
            "the filesystem is larger than its disk or partition"
        );
        ensure!(
            groups <= MAX_GROUPS,
            "the filesystem has more than {MAX_GROUPS} allocation groups"
        );

        // A block number has the group in its high bits, so it is no plain offset.
        let log_start = raw.be64(48);
        let group_span = blocks_per_group.next_power_of_two();
        let ro = raw.be32(212);
        let incompat = raw.be32(216);
        let sb = Self {
            block_bytes,
            sector_bytes,
            free_blocks: raw.be64(144),
            groups,
            inodes_per_block: block_bytes / inode_bytes,
            uuid: raw.array(32),
            metadata_uuid: raw.array(if incompat & INCOMPAT_META_UUID != 0 { 248 } else { 32 }),
            lsn: raw.be64(240),
            log_group: log_start / group_span,
            log_blocks: log_start % group_span..log_start % group_span + raw.be32(96),
            has_finobt: ro & RO_FINOBT != 0,
            has_rmapbt: ro & RO_RMAPBT != 0,
            has_reflink: ro & RO_REFLINK != 0,
            has_sparse_inodes: incompat & INCOMPAT_SPARSE_INODES != 0,
            blocks,
            blocks_per_group,
        };
        ensure!(
            sb.log_group < groups
                && sb.log_blocks.start >= sb.header_blocks()
                && sb.log_blocks.end <= sb.group_blocks(sb.log_group)
                && LOG_BYTES.contains(&(raw.be32(96) * block_bytes)),
            "the log's place or size is invalid"
        );
        Ok(sb)
    }

    /// The length of `group`, which must exist.
    pub fn group_blocks(&self, group: u64) -> u64 {
        (self.blocks - group * self.blocks_per_group).min(self.blocks_per_group)
    }

    /// The blocks that the four header sectors of a group occupy.
    pub fn header_blocks(&self) -> u64 {
        (4 * self.sector_bytes).div_ceil(self.block_bytes)
    }

    pub fn offset_bytes(&self, group: u64, block: u64) -> u64 {
        (group * self.blocks_per_group + block) * self.block_bytes
    }
}

fn check_understood(raw: &[u8]) -> Checked<()> {
    ensure!(raw.byte(126) == 0, "mkfs did not finish");
    ensure!(raw.be32(216) & INCOMPAT_NEEDS_REPAIR == 0, "the filesystem needs repair");
    ensure!(raw.be64(48) != 0, "the log is on another device");
    ensure!(raw.be64(16) == 0, "the filesystem has a realtime section");
    // Version 5 requires the second log format, so the bit's absence is the unknown feature.
    let version = (raw.be16(100) ^ VERSION_LOG_V2) & (VERSION_SHARED | VERSION_LOG_V2);
    for (set, unknown) in [
        ("version", version),
        ("features2", raw.be32(200) & !FEATURES2_KNOWN),
        ("compat", raw.be32(208)),
        ("ro_compat", raw.be32(212) & !RO_KNOWN),
        ("incompat", raw.be32(216) & !INCOMPAT_KNOWN),
        ("log_incompat", raw.be32(220)),
    ] {
        ensure!(unknown == 0, "the filesystem has unknown features ({set} {unknown:#x})");
    }
    Ok(())
}

fn log2(power_of_two: u64) -> u64 {
    power_of_two.trailing_zeros().into()
}
