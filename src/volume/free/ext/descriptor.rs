//! Block group descriptors, read in batches and verified.

use super::super::checksum::{crc16, crc32c};
use super::super::doubt::{Checked, ensure};
use super::super::fields::{Fields, index, narrow};
use super::super::window::Window;
use super::superblock::{Checksums, Superblock};

const BATCH_BYTES: u64 = 128 << 10;
const CHECKSUM_AT: usize = 0x1e;
const BLOCK_UNINIT: u64 = 0x2;
/// `INODE_UNINIT`, `BLOCK_UNINIT` and `INODE_ZEROED`.
const KNOWN_FLAGS: u64 = 0x7;

pub(super) struct Descriptor {
    pub number: u64,
    /// Lies inside the filesystem.
    pub block_bitmap: u64,
    pub inode_bitmap: u64,
    pub inode_table: u64,
    pub free_clusters: u64,
    pub bitmap_checksum: u64,
    /// The block bitmap has never been written.
    pub uninitialised: bool,
}

/// Visits the descriptor of every group, in order.
pub(super) fn for_each_batch(
    window: &Window,
    sb: &Superblock,
    mut visit: impl FnMut(&[Descriptor]) -> Checked<()>,
) -> Checked<()> {
    let batch_blocks = BATCH_BYTES / sb.block_bytes;
    for first in (0..sb.descriptor_blocks()).step_by(index(batch_blocks)) {
        let blocks = first..(first + batch_blocks).min(sb.descriptor_blocks());
        let offsets = blocks.map(|nth| sb.descriptor_block(nth) * sb.block_bytes);
        let bytes = window.gather(offsets, sb.block_bytes)?;
        let batch = (bytes.chunks_exact(index(sb.descriptor_bytes)))
            .zip(first * sb.descriptors_per_block()..sb.groups)
            .map(|(bytes, number)| parse(sb, number, bytes))
            .collect::<Checked<Vec<_>>>()?;
        visit(&batch)?;
    }
    Ok(())
}

fn parse(sb: &Superblock, number: u64, bytes: &[u8]) -> Checked<Descriptor> {
    let salt = narrow(number).to_le_bytes();
    let before = bytes.field(0, CHECKSUM_AT);
    let after = bytes.tail(CHECKSUM_AT + 2);
    let checksum = match sb.checksums {
        Checksums::None => None,
        Checksums::Descriptors { uuid } => Some(crc16(&[&uuid, &salt, before, after])),
        Checksums::Metadata { seed } => Some(crc32c(seed, &[&salt, before, &[0; 2], after])),
    };
    ensure!(
        checksum.is_none_or(|sum| sum & 0xffff == bytes.le16(CHECKSUM_AT)),
        "the descriptor of group {number} has a bad checksum"
    );
    // A 32-byte descriptor has no high halves, so they read as zero.
    let flags = bytes.le16(0x12);
    let descriptor = Descriptor {
        number,
        block_bitmap: bytes.le32(0x00) | bytes.le32(0x20) << 32,
        inode_bitmap: bytes.le32(0x04) | bytes.le32(0x24) << 32,
        inode_table: bytes.le32(0x08) | bytes.le32(0x28) << 32,
        free_clusters: bytes.le16(0x0c) | bytes.le16(0x2c) << 16,
        bitmap_checksum: bytes.le16(0x18) | bytes.le16(0x38) << 16,
        uninitialised: flags & BLOCK_UNINIT != 0,
    };
    // Linux ignores the flag on a descriptor without a checksum, and group 0 holds the root.
    let may_be_uninitialised = checksum.is_some() && number != 0;
    ensure!(
        flags & !KNOWN_FLAGS == 0
            && (may_be_uninitialised || !descriptor.uninitialised)
            && descriptor.block_bitmap < sb.blocks,
        "the descriptor of group {number} is invalid"
    );
    Ok(descriptor)
}
