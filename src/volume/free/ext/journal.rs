//! The internal journal: where its blocks lie, and whether it is empty.
//!
//! The superblock's `needs_recovery` flag is not enough: `e2fsck` also replays a journal that
//! holds transactions while the flag is clear.

use super::super::checksum::{ONES, blanked, crc32c};
use super::super::doubt::{Checked, doubt, ensure};
use super::super::fields::{Fields, index, narrow};
use super::super::window::Window;
use super::metadata::Builder;
use super::superblock::{Checksums, Superblock};

const INODE_HAS_EXTENTS: u64 = 0x8_0000;
const EXTENT_MAGIC: u64 = 0xf30a;
const EXTENT_BYTES: usize = 12;
const MAX_EXTENT_BLOCKS: u64 = 1 << 15;
const MAX_EXTENT_DEPTH: u64 = 5;
const DIRECT_POINTERS: u64 = 12;
/// Maps a 16 GiB journal through 4 KiB indirect blocks.
const MAX_MAP_BLOCKS: u64 = 4200;

const JOURNAL_MAGIC: u64 = 0xc03b_3998;
const JOURNAL_SUPERBLOCK_BYTES: u64 = 1024;
const JOURNAL_V1: u64 = 3;
const JOURNAL_V2: u64 = 4;
/// Checksum versions 2 and 3.
const JOURNAL_CHECKSUMS: u64 = 0x8 | 0x10;
/// With revoke records, 64-bit block numbers, asynchronous commits and fast commits.
const JOURNAL_KNOWN: u64 = JOURNAL_CHECKSUMS | 0x1 | 0x2 | 0x4 | 0x20;

/// Adds the journal's blocks to `found`. `table` is the inode table that holds its inode.
pub(super) fn check(
    window: &Window,
    sb: &Superblock,
    number: u64,
    table: Option<u64>,
    found: &mut Builder,
) -> Checked<()> {
    let Some(table) = table else {
        return doubt("the journal's inode does not exist");
    };
    let slot = number.saturating_sub(1) % sb.inodes_per_group;
    let inode = window.read(table * sb.block_bytes + slot * sb.inode_bytes, sb.inode_bytes)?;
    let mut walk = Walk {
        window,
        sb,
        seed: check_inode(sb, number, &inode)?,
        found,
        first_block: None,
        map_blocks: 0,
    };
    let map = inode.field(0x28, 60);
    if inode.le32(0x20) & INODE_HAS_EXTENTS != 0 {
        walk.extents(map, map.le16(6))?;
    } else {
        walk.first_block = Some(map.le32(0));
        for (pointer, nth) in map.chunks_exact(4).zip(1u64..) {
            walk.indirect(pointer.le32(0), nth.saturating_sub(DIRECT_POINTERS))?;
        }
    }
    let Some(first) = walk.first_block else {
        return doubt("the journal has no superblock");
    };
    check_empty(&window.read(first * sb.block_bytes, JOURNAL_SUPERBLOCK_BYTES)?)
}

/// Returns the seed for the checksums of the inode's extent blocks, if they have any.
fn check_inode(sb: &Superblock, number: u64, inode: &[u8]) -> Checked<Option<u64>> {
    let Checksums::Metadata { seed } = sb.checksums else {
        return Ok(None);
    };
    let seed = crc32c(seed, &[&narrow(number).to_le_bytes(), inode.field(0x64, 4)]);
    let before = inode.field(0, 0x7c);
    let low = inode.le16(0x7c);
    let has_high_half = inode.le16(0x80) >= 4;
    let intact = if has_high_half {
        let parts = [before, &[0; 2], inode.field(0x7e, 4), &[0; 2], inode.tail(0x84)];
        crc32c(seed, &parts) == low | inode.le16(0x82) << 16
    } else {
        crc32c(seed, &[before, &[0; 2], inode.tail(0x7e)]) & 0xffff == low
    };
    ensure!(intact, "the journal's inode has a bad checksum");
    Ok(Some(seed))
}

fn check_empty(journal: &[u8]) -> Checked<()> {
    let version = journal.be32(4);
    ensure!(
        journal.be32(0) == JOURNAL_MAGIC && matches!(version, JOURNAL_V1 | JOURNAL_V2),
        "the journal has no superblock"
    );
    let features = if version == JOURNAL_V2 { journal.be32(0x28) } else { 0 };
    ensure!(features & !JOURNAL_KNOWN == 0, "the journal has unknown features");
    ensure!(
        features & JOURNAL_CHECKSUMS == 0
            || crc32c(ONES, &blanked(journal, 0xfc)) == journal.be32(0xfc),
        "the journal's superblock has a bad checksum"
    );
    ensure!(journal.be32(0x1c) == 0, "the journal holds transactions that need recovery");
    ensure!(journal.be32(0x20) == 0, "the journal has recorded an error");
    Ok(())
}

/// A walk over the journal inode's block map.
struct Walk<'a> {
    window: &'a Window<'a>,
    sb: &'a Superblock,
    seed: Option<u64>,
    found: &'a mut Builder,
    /// Where the journal's block 0 lies.
    first_block: Option<u64>,
    map_blocks: u64,
}

impl Walk<'_> {
    fn extents(&mut self, node: &[u8], depth: u64) -> Checked<()> {
        let entries = node.field(EXTENT_BYTES, index(node.le16(2)) * EXTENT_BYTES);
        ensure!(
            node.le16(0) == EXTENT_MAGIC
                && node.le16(6) == depth
                && depth <= MAX_EXTENT_DEPTH
                && !entries.is_empty(),
            "the journal's extent tree is invalid"
        );
        for entry in entries.chunks_exact(EXTENT_BYTES) {
            if depth > 0 {
                let child = self.read_map_block(entry.le32(4) | entry.le16(8) << 32)?;
                let tail = (1 + index(child.le16(4))) * EXTENT_BYTES;
                let matches = |seed| crc32c(seed, &[child.field(0, tail)]) == child.le32(tail);
                ensure!(
                    self.seed.is_none_or(matches),
                    "the journal's extent tree has a bad checksum"
                );
                self.extents(&child, depth - 1)?;
                continue;
            }
            let start = entry.le32(8) | entry.le16(6) << 32;
            // A length above the maximum marks an extent that is allocated but unwritten.
            let count = match entry.le16(4) {
                count @ ..=MAX_EXTENT_BLOCKS => count,
                count => count - MAX_EXTENT_BLOCKS,
            };
            self.found.add(start, count)?;
            if entry.le32(0) == 0 {
                self.first_block = Some(start);
            }
        }
        Ok(())
    }

    /// `block` holds data at depth 0, and otherwise pointers to blocks one level shallower.
    fn indirect(&mut self, block: u64, depth: u64) -> Checked<()> {
        match (block, depth) {
            (0, _) => Ok(()),
            (_, 0) => self.found.add(block, 1),
            _ => (self.read_map_block(block)?.chunks_exact(4))
                .try_for_each(|pointer| self.indirect(pointer.le32(0), depth - 1)),
        }
    }

    fn read_map_block(&mut self, block: u64) -> Checked<Vec<u8>> {
        self.map_blocks += 1;
        ensure!(self.map_blocks <= MAX_MAP_BLOCKS, "the journal's block map is too large");
        self.found.add(block, 1)?;
        (self.window).read(block * self.sb.block_bytes, self.sb.block_bytes)
    }
}
