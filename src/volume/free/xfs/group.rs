//! The free extents of one allocation group, checked against all else that the group records.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use super::super::doubt::{Checked, ensure};
use super::super::fields::{Fields, index, narrow};
use super::super::ranges::{FreeRanges, Longest};
use super::btree::{self, Root, Tree};
use super::{Filesystem, NULL, Stamp};

const AGF: Stamp = Stamp {
    name: "free-space header",
    magic: b"XAGF",
    group_at: 8,
    uuid_at: 64,
    lsn_at: 208,
    checksum_at: 216,
};
const AGI: Stamp = Stamp {
    name: "inode header",
    magic: b"XAGI",
    group_at: 8,
    uuid_at: 296,
    lsn_at: 320,
    checksum_at: 312,
};
const AGFL: Stamp = Stamp {
    name: "free list",
    magic: b"XAFL",
    group_at: 4,
    uuid_at: 8,
    lsn_at: 24,
    checksum_at: 32,
};
const AGFL_HEADER_BYTES: usize = 36;
const CHUNK_INODES: u64 = 64;
/// The inodes that one bit of a sparse chunk's hole mask stands for.
const HOLE_INODES: u64 = 4;
/// Marks a reference-count record as a staging extent for copy-on-write.
const COW_FLAG: u64 = 1 << 31;

/// Pushes the group's free bytes, and returns its share of the superblock's free count.
pub(super) fn read_free(fs: &Filesystem, number: u64, free: &mut FreeRanges) -> Checked<u64> {
    let sb = &fs.sb;
    let sectors = (fs.window).read(sb.offset_bytes(number, 0), 4 * sb.sector_bytes)?;
    let sector = |nth| sectors.field(nth * index(sb.sector_bytes), index(sb.sector_bytes));
    let agf = sector(1);
    let agi = sector(2);
    let agfl = sector(3);
    fs.verify(agf, &AGF, number)?;
    fs.verify(agi, &AGI, number)?;
    fs.verify(agfl, &AGFL, number)?;
    let is_valid =
        |header: &[u8]| header.be32(4) == 1 && header.be32(12) == sb.group_blocks(number);
    ensure!(
        sector(0).holds(0, b"XFSB") && is_valid(agf) && is_valid(agi),
        "the headers of allocation group {number} are invalid"
    );
    ensure!(
        (agi.field(40, 256).chunks_exact(4)).all(|bucket| bucket.be32(0) == NULL),
        "the filesystem has orphaned inodes"
    );

    let (group, mut tree_blocks) = Group::read(fs, number, agf)?;
    if number == sb.log_group {
        group.check_used(sb.log_blocks.clone())?;
    }
    group.check_free_list(agf, agfl)?;
    group.check_inodes(agi)?;
    if sb.has_reflink {
        group.walk(&btree::REFERENCES, root(agf, 88, 92), |record| {
            group.check_used(extent(record.be32(0) & !COW_FLAG, record.be32(4)))
        })?;
    }
    if sb.has_rmapbt {
        tree_blocks += group.walk(&btree::OWNERS, root(agf, 24, 36), |record| {
            group.check_used(extent(record.be32(0), record.be32(4)))
        })?;
    }
    ensure!(
        tree_blocks == agf.be32(60),
        "allocation group {number} miscounts the blocks of its trees"
    );

    let byte_of = |block: u32| sb.offset_bytes(number, block.into());
    for blocks in &group.free {
        free.push(byte_of(blocks.start)..byte_of(blocks.end));
    }
    // The superblock also counts as free the free list and the trees that grow out of it.
    Ok(agf.be32(52) + agf.be32(48) + tree_blocks)
}

struct Group<'a> {
    fs: &'a Filesystem<'a>,
    number: u64,
    /// The extents to be reported, sorted.
    free: Vec<Range<u32>>,
}

impl<'a> Group<'a> {
    /// Reads both free-space trees. Also returns how many blocks they have below their roots.
    fn read(fs: &'a Filesystem<'a>, number: u64, agf: &[u8]) -> Checked<(Self, u64)> {
        // Random keys stop a crafted disk from giving different trees the same fingerprint.
        let keys = RandomState::new();
        let mut by_block = Tally::default();
        let mut longest = Longest::default();
        let mut floor = fs.sb.header_blocks();
        let own = btree::BY_BLOCK.walk(fs, number, root(agf, 16, 28), |record| {
            let blocks = extent(record.be32(0), record.be32(4));
            ensure!(
                !blocks.is_empty()
                    && floor <= blocks.start
                    && blocks.end <= fs.sb.group_blocks(number),
                "a free extent of allocation group {number} is out of order or out of bounds"
            );
            floor = blocks.end;
            by_block.add(&keys, record);
            longest.push(narrow(blocks.start)..narrow(blocks.end));
            Ok(())
        })?;
        let group = Self { fs, number, free: longest.into_sorted() };
        let mut tree_blocks = group.check_tree_blocks(own)?;

        let mut by_size = Tally::default();
        tree_blocks += group.walk(&btree::BY_SIZE, root(agf, 20, 32), |record| {
            by_size.add(&keys, record);
            Ok(())
        })?;
        ensure!(
            by_block == by_size,
            "the two free-space trees of allocation group {number} disagree"
        );
        ensure!(
            by_block.blocks == agf.be32(52) && by_block.longest == agf.be32(56),
            "the trees and the header of allocation group {number} disagree on the count of free blocks"
        );
        Ok((group, tree_blocks))
    }

    /// The free list is a ring of blocks set aside for the trees. They are kept, not skipped.
    fn check_free_list(&self, agf: &[u8], agfl: &[u8]) -> Checked<()> {
        let slots = agfl.tail(AGFL_HEADER_BYTES);
        let size = slots.len() as u64 / 4;
        let first = agf.be32(40);
        let last = agf.be32(44);
        let count = agf.be32(48);
        ensure!(
            first < size
                && last < size
                && (count == 0 || count == (size + last - first) % size + 1),
            "the free list of allocation group {} is invalid",
            self.number
        );
        (first..first + count)
            .try_for_each(|slot| self.check_used(extent(slots.be32(index(slot % size * 4)), 1)))
    }

    fn check_inodes(&self, agi: &[u8]) -> Checked<()> {
        let sb = &self.fs.sb;
        let mut inodes = 0;
        self.walk(&btree::INODES, root(agi, 20, 24), |chunk| {
            let holes = if sb.has_sparse_inodes { chunk.be16(4) } else { 0 };
            let step = if holes == 0 { CHUNK_INODES } else { HOLE_INODES };
            for nth in (0..CHUNK_INODES / step).filter(|nth| holes >> nth & 1 == 0) {
                let first = chunk.be32(0) + nth * step;
                let end = (first + step).div_ceil(sb.inodes_per_block);
                self.check_used(first / sb.inodes_per_block..end)?;
                inodes += step;
            }
            Ok(())
        })?;
        ensure!(inodes == agi.be32(16), "allocation group {} miscounts its inodes", self.number);
        if sb.has_finobt {
            self.walk(&btree::FREE_INODES, root(agi, 328, 332), |_| Ok(()))?;
        }
        Ok(())
    }

    /// Walks a tree that must not lie in free space, and counts its blocks below the root.
    fn walk(
        &self,
        tree: &Tree,
        root: Root,
        visit: impl FnMut(&[u8]) -> Checked<()>,
    ) -> Checked<u64> {
        self.check_tree_blocks(tree.walk(self.fs, self.number, root, visit)?)
    }

    fn check_tree_blocks(&self, blocks: Vec<u32>) -> Checked<u64> {
        for &block in &blocks {
            self.check_used(extent(block.into(), 1))?;
        }
        Ok(blocks.len().saturating_sub(1) as u64)
    }

    fn check_used(&self, blocks: Range<u64>) -> Checked<()> {
        let number = self.number;
        ensure!(
            !blocks.is_empty() && blocks.end <= self.fs.sb.group_blocks(number),
            "metadata points outside allocation group {number}"
        );
        let next = (self.free).partition_point(|free| u64::from(free.end) <= blocks.start);
        ensure!(
            (self.free.get(next)).is_none_or(|free| u64::from(free.start) >= blocks.end),
            "allocation group {number} lists blocks in use as free"
        );
        Ok(())
    }
}

/// Sums up a set of free extents, whatever their order.
#[derive(Default, PartialEq)]
struct Tally {
    blocks: u64,
    longest: u64,
    fingerprint: u64,
}

impl Tally {
    fn add(&mut self, keys: &RandomState, record: &[u8]) {
        self.blocks = self.blocks.saturating_add(record.be32(4));
        self.longest = self.longest.max(record.be32(4));
        self.fingerprint = self.fingerprint.wrapping_add(keys.hash_one(record));
    }
}

fn root(header: &[u8], block_at: usize, levels_at: usize) -> Root {
    Root { block: header.be32(block_at), levels: header.be32(levels_at) }
}

fn extent(start: u64, count: u64) -> Range<u64> {
    start..start + count
}
