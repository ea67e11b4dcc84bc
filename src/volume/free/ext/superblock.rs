//! The ext superblock: whether the filesystem is clean and understood, and where things lie.

use std::ops::Range;

use super::super::checksum::{ONES, crc32c};
use super::super::doubt::{Checked, ensure};
use super::super::fields::Fields;

const OFFSET_BYTES: usize = 1024;
const SIZE_BYTES: usize = 1024;
/// 128 TiB with 4 KiB blocks.
const MAX_GROUPS: u64 = 1 << 20;

const STATE_CLEAN: u64 = 0x1;
const STATE_ERRORS: u64 = 0x2;

const COMPAT_JOURNAL: u64 = 0x4;
const COMPAT_SPARSE_SUPER2: u64 = 0x200;
/// With `dir_prealloc`, `ext_attr`, `resize_inode`, `dir_index`, `fast_commit`, `stable_inodes`
/// and `orphan_file`.
const COMPAT_KNOWN: u64 =
    COMPAT_JOURNAL | COMPAT_SPARSE_SUPER2 | 0x1 | 0x8 | 0x10 | 0x20 | 0x400 | 0x800 | 0x1000;

const INCOMPAT_RECOVER: u64 = 0x4;
const INCOMPAT_JOURNAL_DEVICE: u64 = 0x8;
const INCOMPAT_META_BG: u64 = 0x10;
const INCOMPAT_64BIT: u64 = 0x80;
const INCOMPAT_MMP: u64 = 0x100;
const INCOMPAT_CSUM_SEED: u64 = 0x2000;
/// With `filetype`.
const INCOMPAT_EXT3: u64 = INCOMPAT_RECOVER | INCOMPAT_META_BG | 0x2;
/// With `filetype`, `extent`, `flex_bg`, `ea_inode`, `large_dir`, `inline_data`, `encrypt` and
/// `casefold`.
const INCOMPAT_KNOWN: u64 = INCOMPAT_META_BG
    | INCOMPAT_64BIT
    | INCOMPAT_MMP
    | INCOMPAT_CSUM_SEED
    | (0x2 | 0x40 | 0x200 | 0x400 | 0x4000 | 0x8000 | 0x1_0000 | 0x2_0000);

const RO_SPARSE_SUPER: u64 = 0x1;
const RO_GDT_CSUM: u64 = 0x10;
const RO_BIGALLOC: u64 = 0x200;
const RO_METADATA_CSUM: u64 = 0x400;
const RO_ORPHAN_PRESENT: u64 = 0x1_0000;
/// With `large_file`.
const RO_EXT3: u64 = RO_SPARSE_SUPER | 0x2;
/// With `huge_file`, `dir_nlink`, `extra_isize`, `quota`, `read-only`, `project` and `verity`.
const RO_KNOWN: u64 = RO_EXT3
    | RO_GDT_CSUM
    | RO_BIGALLOC
    | RO_METADATA_CSUM
    | (0x8 | 0x20 | 0x40 | 0x100 | 0x1000 | 0x2000 | 0x8000);

/// A clean filesystem that fits its region, so a block number in it converts to bytes safely.
pub(super) struct Superblock {
    pub block_bytes: u64,
    pub blocks: u64,
    pub free_blocks: u64,
    /// The blocks that one bit of a bitmap stands for.
    pub cluster_blocks: u64,
    pub clusters_per_group: u64,
    pub groups: u64,
    pub descriptor_bytes: u64,
    pub inodes_per_group: u64,
    pub inode_bytes: u64,
    pub inode_table_blocks: u64,
    pub checksums: Checksums,
    pub journal_inode: Option<u64>,
    pub mmp_block: Option<u64>,
    first_block: u64,
    reserved_descriptor_blocks: u64,
    /// With `meta_bg`, descriptor blocks from this one on lie in the groups they describe.
    first_meta_group: Option<u64>,
    backups: Backups,
}

#[derive(Clone, Copy)]
pub(super) enum Checksums {
    None,
    Descriptors { uuid: [u8; 16] },
    Metadata { seed: u64 },
}

/// The groups, besides the first, that start with a copy of the superblock.
enum Backups {
    Every,
    Powers,
    Listed([u64; 2]),
}

/// Says whether the superblock in `head` is of ext2, ext3 or ext4.
pub(in super::super) fn name(head: &[u8]) -> &'static str {
    let raw = head.field(OFFSET_BYTES, SIZE_BYTES);
    let features = Features::of(raw);
    if features.incompat & !INCOMPAT_EXT3 != 0 || features.ro & !RO_EXT3 != 0 {
        "ext4"
    } else if features.compat & COMPAT_JOURNAL != 0 {
        "ext3"
    } else {
        "ext2"
    }
}

impl Superblock {
    pub fn parse(head: &[u8], region_bytes: u64) -> Checked<Self> {
        let raw = head.field(OFFSET_BYTES, SIZE_BYTES);
        let features = Features::of(raw);
        let checksums = read_checksums(raw, &features)?;
        check_clean(raw, &features)?;
        check_understood(raw, &features)?;

        let block_log = raw.le32(0x18);
        let cluster_log = raw.le32(0x1c);
        ensure!(
            block_log <= 6
                && (block_log..=20).contains(&cluster_log)
                && (cluster_log == block_log || features.ro & RO_BIGALLOC != 0),
            "the superblock's block or cluster size is invalid"
        );
        let block_bytes = 1024 << block_log;
        let cluster_blocks = 1 << (cluster_log - block_log);
        let wide = features.incompat & INCOMPAT_64BIT != 0;
        let count = |low, high| raw.le32(low) | if wide { raw.le32(high) << 32 } else { 0 };
        let blocks = count(0x04, 0x150);
        ensure!(
            blocks <= region_bytes / block_bytes,
            "the filesystem is larger than its disk or partition"
        );

        let first_block = raw.le32(0x14);
        let blocks_per_group = raw.le32(0x20);
        let clusters_per_group = raw.le32(0x24);
        let descriptor_bytes = if wide { raw.le16(0xfe) } else { 32 };
        let inodes_per_group = raw.le32(0x28);
        let is_original_revision = raw.le32(0x4c) == 0;
        let inode_bytes = if is_original_revision { 128 } else { raw.le16(0x58) };
        ensure!(
            first_block == u64::from(cluster_log == 0)
                && blocks > first_block
                && (8..=8 * block_bytes).contains(&clusters_per_group)
                && clusters_per_group.is_multiple_of(8)
                && blocks_per_group == clusters_per_group * cluster_blocks
                && descriptor_bytes.is_power_of_two()
                && (!wide || (64..=1024).contains(&descriptor_bytes))
                && (1..=8 * block_bytes).contains(&inodes_per_group)
                && inode_bytes.is_power_of_two()
                && (128..=block_bytes).contains(&inode_bytes),
            "the superblock's geometry is invalid"
        );
        let groups = (blocks - first_block).div_ceil(blocks_per_group);
        ensure!(groups <= MAX_GROUPS, "the filesystem has more than {MAX_GROUPS} block groups");
        let sb = Self {
            block_bytes,
            blocks,
            free_blocks: count(0x0c, 0x158),
            cluster_blocks,
            clusters_per_group,
            groups,
            descriptor_bytes,
            inodes_per_group,
            inode_bytes,
            inode_table_blocks: (inodes_per_group * inode_bytes).div_ceil(block_bytes),
            checksums,
            journal_inode: (features.compat & COMPAT_JOURNAL != 0).then(|| raw.le32(0xe0)),
            mmp_block: (features.incompat & INCOMPAT_MMP != 0).then(|| raw.le64(0x168)),
            first_block,
            reserved_descriptor_blocks: raw.le16(0xce),
            first_meta_group: (features.incompat & INCOMPAT_META_BG != 0).then(|| raw.le32(0x104)),
            backups: if features.compat & COMPAT_SPARSE_SUPER2 != 0 {
                Backups::Listed([raw.le32(0x24c), raw.le32(0x250)])
            } else if features.ro & RO_SPARSE_SUPER != 0 {
                Backups::Powers
            } else {
                Backups::Every
            },
        };
        ensure!(
            groups * inodes_per_group == raw.le32(0x00)
                && sb.first_meta_group.unwrap_or(0) <= sb.descriptor_blocks()
                && sb.header_blocks(0) <= blocks_per_group,
            "the superblock's geometry is invalid"
        );
        Ok(sb)
    }

    /// Whether descriptors have the high halves of their fields.
    pub fn is_wide(&self) -> bool {
        self.descriptor_bytes >= 64
    }

    pub fn group_blocks(&self, group: u64) -> Range<u64> {
        let size = self.clusters_per_group * self.cluster_blocks;
        let start = self.first_block + group * size;
        start..(start + size).min(self.blocks)
    }

    /// Inodes count from 1.
    pub fn group_of_inode(&self, inode: u64) -> u64 {
        inode.saturating_sub(1) / self.inodes_per_group
    }

    pub fn descriptors_per_block(&self) -> u64 {
        self.block_bytes / self.descriptor_bytes
    }

    pub fn descriptor_blocks(&self) -> u64 {
        self.groups.div_ceil(self.descriptors_per_block())
    }

    /// Where the primary copy of the `nth` block of descriptors lies.
    pub fn descriptor_block(&self, nth: u64) -> u64 {
        if !self.is_meta_group(nth) {
            return self.block_after_superblock() + nth;
        }
        let group = nth * self.descriptors_per_block();
        self.group_blocks(group).start + self.superblock_blocks(group)
    }

    pub fn block_after_superblock(&self) -> u64 {
        OFFSET_BYTES as u64 / self.block_bytes + 1
    }

    /// How many blocks at the start of `group` hold a superblock, descriptors or room for more.
    pub fn header_blocks(&self, group: u64) -> u64 {
        let superblock = self.superblock_blocks(group);
        let per_block = self.descriptors_per_block();
        if self.is_meta_group(group / per_block) {
            let has_copy = [0, 1, per_block - 1].contains(&(group % per_block));
            return superblock + u64::from(has_copy);
        }
        if superblock == 0 {
            return 0;
        }
        let table = self.first_meta_group.unwrap_or(self.descriptor_blocks());
        superblock + table + self.reserved_descriptor_blocks
    }

    fn is_meta_group(&self, nth: u64) -> bool {
        self.first_meta_group.is_some_and(|first| nth >= first)
    }

    fn superblock_blocks(&self, group: u64) -> u64 {
        if group == 0 {
            // Two with `bigalloc` and 1 KiB blocks, where the group starts at the boot block.
            return self.block_after_superblock() - self.first_block;
        }
        let is_power_of = |base: u64| base.pow(group.ilog(base)) == group;
        u64::from(match self.backups {
            Backups::Every => true,
            Backups::Powers => [3, 5, 7].into_iter().any(is_power_of),
            Backups::Listed(groups) => groups.contains(&group),
        })
    }
}

struct Features {
    compat: u64,
    incompat: u64,
    ro: u64,
}

impl Features {
    fn of(raw: &[u8]) -> Self {
        Self { compat: raw.le32(0x5c), incompat: raw.le32(0x60), ro: raw.le32(0x64) }
    }
}

fn read_checksums(raw: &[u8], features: &Features) -> Checked<Checksums> {
    let uuid = raw.array(0x68);
    if features.ro & RO_METADATA_CSUM == 0 {
        return Ok(match features.ro & RO_GDT_CSUM {
            0 => Checksums::None,
            _ => Checksums::Descriptors { uuid },
        });
    }
    ensure!(
        raw.byte(0x175) == 1 && crc32c(ONES, &[raw.field(0, 0x3fc)]) == raw.le32(0x3fc),
        "the superblock has a bad checksum"
    );
    let seed = match features.incompat & INCOMPAT_CSUM_SEED {
        0 => crc32c(ONES, &[&uuid]),
        _ => raw.le32(0x270),
    };
    Ok(Checksums::Metadata { seed })
}

fn check_clean(raw: &[u8], features: &Features) -> Checked<()> {
    let state = raw.le16(0x3a);
    // With a journal, the state says "clean" even while the filesystem is mounted.
    ensure!(
        features.incompat & INCOMPAT_RECOVER == 0,
        "the journal needs recovery: the filesystem is mounted or was not unmounted cleanly"
    );
    ensure!(
        state & STATE_ERRORS == 0 && raw.le32(0x194) == 0,
        "the filesystem has recorded errors"
    );
    ensure!(state == STATE_CLEAN, "the filesystem is mounted or was not unmounted cleanly");
    ensure!(
        raw.le32(0xe8) == 0 && features.ro & RO_ORPHAN_PRESENT == 0,
        "the filesystem has orphaned inodes"
    );
    Ok(())
}

fn check_understood(raw: &[u8], features: &Features) -> Checked<()> {
    let has_journal = features.compat & COMPAT_JOURNAL != 0;
    ensure!(
        features.incompat & INCOMPAT_JOURNAL_DEVICE == 0,
        "this is the external journal of another filesystem"
    );
    ensure!(
        !has_journal || (raw.le32(0xe0) != 0 && raw.le32(0xe4) == 0),
        "the journal is on another device"
    );
    ensure!(raw.le32(0x4c) <= 1, "the filesystem has an unknown revision");
    for (set, unknown) in [
        ("compat", features.compat & !COMPAT_KNOWN),
        ("incompat", features.incompat & !INCOMPAT_KNOWN),
        ("ro_compat", features.ro & !RO_KNOWN),
    ] {
        ensure!(unknown == 0, "the filesystem has unknown features ({set} {unknown:#x})");
    }
    Ok(())
}
