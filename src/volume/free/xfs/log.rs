//! Proves that the log ends in an unmount record, the only sign XFS gives of being clean.
//!
//! The log is a ring of 512-byte blocks, each stamped with the cycle (the lap) that wrote it.
//! The head, where the next record goes, is where the stamp falls by one.

use super::super::checksum::{ONES, blanked, crc32c};
use super::super::doubt::{Checked, doubt, ensure};
use super::super::fields::{Fields, index};
use super::super::window::{MAX_READ_BYTES, Window};
use super::superblock::Superblock;

const BLOCK_BYTES: u64 = 512;
const RECORD_MAGIC: u64 = 0xfeed_babe;
const RECORD_VERSION: u64 = 2;
const MAX_RECORD_BYTES: u64 = 256 << 10;
/// A record has one header block for each span of this many bytes.
const HEADER_SPAN_BYTES: u64 = 32 << 10;
const MAX_RECORD_BLOCKS: u64 =
    MAX_RECORD_BYTES / BLOCK_BYTES + MAX_RECORD_BYTES / HEADER_SPAN_BYTES;
/// Eight records can be in flight, and land in any order.
const IN_FLIGHT_BLOCKS: u64 = 8 * MAX_RECORD_BYTES / BLOCK_BYTES;
/// The checksum covers the header's C structure, which 32-bit x86 does not pad.
const HEADER_SIZES: [usize; 2] = [328, 324];
const EXTRA_HEADER_BYTES: usize = 260;
const CLIENT_LOG: u64 = 0xaa;
const FLAG_UNMOUNT: u64 = 0x20;

const DIRTY: &str =
    "the log needs recovery: the filesystem is mounted or was not unmounted cleanly";

/// The sequence number at the head of the log, if the log is clean.
pub(super) fn clean_head(window: &Window, sb: &Superblock) -> Checked<u64> {
    let ring = Ring {
        window,
        offset_bytes: sb.offset_bytes(sb.log_group, sb.log_blocks.start),
        blocks: (sb.log_blocks.end - sb.log_blocks.start) * sb.block_bytes / BLOCK_BYTES,
    };
    let head = ring.find_head()?;
    ring.check_settled(head)?;

    let count = MAX_RECORD_BLOCKS.min(ring.blocks);
    let recent = ring.read(head - count, count)?;
    let mut blocks = recent.chunks_exact(index(BLOCK_BYTES));
    let Some(nth) = blocks.rposition(|block| block.be32(0) == RECORD_MAGIC) else {
        return doubt(DIRTY);
    };
    let record = recent.tail(nth * index(BLOCK_BYTES));
    check_unmount(record, ring.lsn(head - count + nth as u64), sb)?;
    Ok(ring.lsn(head))
}

/// A position counts blocks over all laps: the cycle times the ring's length, plus the block.
struct Ring<'a> {
    window: &'a Window<'a>,
    offset_bytes: u64,
    blocks: u64,
}

impl Ring<'_> {
    /// The position of the head, which is past the first lap's start.
    fn find_head(&self) -> Checked<u64> {
        let cycle_at = |block| self.read(block, 1).map(|bytes| cycle_of(&bytes));
        let cycle = cycle_at(0)?;
        ensure!(cycle != 0, "the log is blank");
        ensure!(cycle < RECORD_MAGIC - 1, "the log's cycle is implausible");
        let mut written = 0;
        let mut head = self.blocks;
        if cycle_at(self.blocks - 1)? != cycle {
            while head - written > 1 {
                let middle = written.midpoint(head);
                if cycle_at(middle)? == cycle {
                    written = middle;
                } else {
                    head = middle;
                }
            }
        }
        Ok(cycle * self.blocks + head)
    }

    /// Looks on both sides of the head for the holes and strays of an interrupted write.
    fn check_settled(&self, head: u64) -> Checked<()> {
        let reach = IN_FLIGHT_BLOCKS.min(self.blocks);
        let step = MAX_READ_BYTES / BLOCK_BYTES;
        // What lies ahead of the head was written one lap earlier, except for the gap that
        // xfs_repair and xfs_admin leave blank when they reset the log.
        for (start, may_be_blank) in [(head - reach, false), (head - self.blocks, true)] {
            for first in (start..start + reach).step_by(index(step)) {
                let bytes = self.read(first, step.min(start + reach - first))?;
                let mut blocks = bytes.chunks_exact(index(BLOCK_BYTES)).zip(first..);
                ensure!(
                    blocks.all(|(block, position)| {
                        let cycle = cycle_of(block);
                        cycle == position / self.blocks || (may_be_blank && cycle == 0)
                    }),
                    "{DIRTY}"
                );
            }
        }
        Ok(())
    }

    /// Reads at most one lap.
    fn read(&self, position: u64, count: u64) -> Checked<Vec<u8>> {
        let block = position % self.blocks;
        let straight = count.min(self.blocks - block);
        let offset = self.offset_bytes + block * BLOCK_BYTES;
        let mut bytes = self.window.read(offset, straight * BLOCK_BYTES)?;
        let wrapped = (self.window).read(self.offset_bytes, (count - straight) * BLOCK_BYTES)?;
        bytes.reserve_exact(wrapped.len());
        bytes.extend(wrapped);
        Ok(bytes)
    }

    fn lsn(&self, position: u64) -> u64 {
        ((position / self.blocks) << 32) | (position % self.blocks)
    }
}

fn cycle_of(block: &[u8]) -> u64 {
    match block.be32(0) {
        RECORD_MAGIC => block.be32(4),
        cycle => cycle,
    }
}

/// `record` runs from the last record header up to the head.
fn check_unmount(record: &[u8], lsn: u64, sb: &Superblock) -> Checked<()> {
    let body_bytes = record.be32(12);
    let buffer_bytes = record.be32(320);
    let header_bytes = buffer_bytes.div_ceil(HEADER_SPAN_BYTES).max(1) * BLOCK_BYTES;
    let body = record.field(index(header_bytes), index(body_bytes));
    ensure!(
        header_bytes + body_bytes.next_multiple_of(BLOCK_BYTES) == record.len() as u64
            && record.be32(40) == 1
            && body.byte(8) == CLIENT_LOG
            && body.byte(9) & FLAG_UNMOUNT != 0,
        "{DIRTY}"
    );
    ensure!(
        record.be32(8) == RECORD_VERSION && record.be64(16) == lsn && record.holds(304, &sb.uuid),
        "the log's last record belongs elsewhere"
    );
    let checksum = |size| {
        let mut state = crc32c(ONES, &blanked(record.field(0, size), 32));
        for nth in 1..body_bytes.div_ceil(HEADER_SPAN_BYTES) {
            let extra = record.field(index(nth * BLOCK_BYTES), EXTRA_HEADER_BYTES);
            state = crc32c(state, &[extra]);
        }
        crc32c(state, &[body]) ^ ONES
    };
    // mkfs.xfs and xfs_repair write their unmount record without a checksum.
    let stored = record.le32(32);
    ensure!(
        stored == 0 || HEADER_SIZES.map(checksum).contains(&stored),
        "the log's last record has a bad checksum"
    );
    Ok(())
}
