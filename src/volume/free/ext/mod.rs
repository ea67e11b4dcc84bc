//! The free space of ext2, ext3 and ext4, from the block bitmap of each group.
//!
//! A first pass over the group descriptors finds the metadata, because with `flex_bg` any group
//! can hold any other's. A second checks each bitmap against that metadata and the free counts.

mod descriptor;
mod journal;
mod metadata;
mod superblock;

use std::ops::Range;

use super::bitmap;
use super::checksum::crc32c;
use super::doubt::{Checked, ensure};
use super::fields::{Fields, index};
use super::ranges::FreeRanges;
use super::window::{MAX_READ_BYTES, Window};
use descriptor::Descriptor;
use metadata::Metadata;
use superblock::{Checksums, Superblock};

pub(super) use superblock::name;

const MMP_MAGIC: u64 = 0x004d_4d50;
const MMP_CLEAN: u64 = 0xff4d_4d50;

/// Pushes the free bytes in order. They may be used only if the result is `Ok`.
pub(super) fn read_free(window: &Window, head: &[u8], free: &mut FreeRanges) -> Checked<()> {
    let sb = Superblock::parse(head, window.size_bytes())?;
    let metadata = find_metadata(window, &sb)?;
    let mut free_clusters = 0;
    descriptor::for_each_batch(window, &sb, |descriptors| {
        for batch in descriptors.chunks(index(MAX_READ_BYTES / sb.block_bytes)) {
            let stored = batch.iter().filter(|group| !group.uninitialised);
            let offsets = stored.map(|group| group.block_bitmap * sb.block_bytes);
            let bitmaps = window.gather(offsets, sb.block_bytes)?;
            let mut bitmaps = bitmaps.chunks_exact(index(sb.block_bytes));
            for group in batch {
                if group.uninitialised {
                    push_group(&sb, group, &implied_bitmap(&sb, group, &metadata), free)?;
                } else {
                    let bitmap = bitmaps.next().unwrap_or_default();
                    check_bitmap(&sb, group, &metadata, bitmap)?;
                    push_group(&sb, group, bitmap, free)?;
                }
                free_clusters += group.free_clusters;
            }
        }
        Ok(())
    })?;
    ensure!(
        free_clusters * sb.cluster_blocks == sb.free_blocks,
        "the superblock and the groups disagree on the count of free blocks"
    );
    Ok(())
}

/// Also checks the two structures outside the superblock that can show the filesystem in use.
fn find_metadata(window: &Window, sb: &Superblock) -> Checked<Metadata> {
    let mut found = metadata::Builder::new(sb);
    let mut journal_table = None;
    descriptor::for_each_batch(window, sb, |descriptors| {
        for group in descriptors {
            found.add(group.block_bitmap, 1)?;
            found.add(group.inode_bitmap, 1)?;
            found.add(group.inode_table, sb.inode_table_blocks)?;
            if sb.journal_inode.map(|inode| sb.group_of_inode(inode)) == Some(group.number) {
                journal_table = Some(group.inode_table);
            }
        }
        Ok(())
    })?;
    if let Some(inode) = sb.journal_inode {
        journal::check(window, sb, inode, journal_table, &mut found)?;
    }
    if let Some(block) = sb.mmp_block {
        found.add(block, 1)?;
        let mmp = window.read(block * sb.block_bytes, 8)?;
        ensure!(
            mmp.le32(0) == MMP_MAGIC && mmp.le32(4) == MMP_CLEAN,
            "multi-mount protection shows the filesystem in use"
        );
    }
    found.finish()
}

/// The bits of a group's bitmap that metadata must occupy.
fn metadata_bits<'a>(
    sb: &'a Superblock,
    group: &Descriptor,
    metadata: &'a Metadata,
) -> impl Iterator<Item = Range<u64>> + 'a {
    let blocks = sb.group_blocks(group.number);
    let first = blocks.start;
    let header = first..(first + sb.header_blocks(group.number)).min(blocks.end);
    (metadata.within(blocks).chain([header])).map(move |used| {
        (used.start - first) / sb.cluster_blocks..(used.end - first).div_ceil(sb.cluster_blocks)
    })
}

/// A `BLOCK_UNINIT` group has no bitmap on disk: it holds metadata and nothing else.
fn implied_bitmap(sb: &Superblock, group: &Descriptor, metadata: &Metadata) -> Vec<u8> {
    let mut bitmap = vec![0; index(sb.block_bytes)];
    for bits in metadata_bits(sb, group, metadata) {
        bitmap::set(&mut bitmap, bits);
    }
    bitmap
}

fn check_bitmap(
    sb: &Superblock,
    group: &Descriptor,
    metadata: &Metadata,
    bitmap: &[u8],
) -> Checked<()> {
    let number = group.number;
    if let Checksums::Metadata { seed } = sb.checksums {
        let covered = bitmap.field(0, index(sb.clusters_per_group / 8));
        let mask = if sb.is_wide() { 0xffff_ffff } else { 0xffff };
        ensure!(
            crc32c(seed, &[covered]) & mask == group.bitmap_checksum,
            "the block bitmap of group {number} has a bad checksum"
        );
    }
    ensure!(
        metadata_bits(sb, group, metadata)
            .all(|bits| bitmap::clear_runs(bitmap, bits).next().is_none()),
        "the block bitmap of group {number} marks metadata as free"
    );
    Ok(())
}

fn push_group(
    sb: &Superblock,
    group: &Descriptor,
    bitmap: &[u8],
    free: &mut FreeRanges,
) -> Checked<()> {
    let blocks = sb.group_blocks(group.number);
    let clusters = (blocks.end - blocks.start).div_ceil(sb.cluster_blocks);
    let byte_of =
        |bit: u64| (blocks.start + bit * sb.cluster_blocks).min(blocks.end) * sb.block_bytes;
    let mut counted = 0;
    for run in bitmap::clear_runs(bitmap, 0..clusters) {
        counted += run.end - run.start;
        free.push(byte_of(run.start)..byte_of(run.end));
    }
    ensure!(
        counted == group.free_clusters,
        "the bitmap and the descriptor of group {} disagree on the count of free blocks",
        group.number
    );
    Ok(())
}
