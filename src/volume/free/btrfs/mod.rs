//! The free space of Btrfs on one device: what no chunk holds, and what no extent holds within one.
//!
//! Btrfs addresses everything by logical bytes, which chunks map to the device. Each chunk is one
//! block group. The extent tree lists every extent, and each group's count of used bytes must agree
//! with it. The free space tree and cache are derived from that, and are not read.

mod chunks;
mod superblock;
mod tree;

use std::ops::Range;

use super::doubt::{Checked, doubt, ensure};
use super::fields::Fields;
use super::ranges::FreeRanges;
use super::window::Window;
use chunks::{Chunk, Chunks};
use superblock::Superblock;
use tree::{Key, Root, Trees};

const EXTENT_TREE: u64 = 2;
const BLOCK_GROUP_TREE: u64 = 11;

const ROOT_ITEM: u64 = 132;
const EXTENT_ITEM: u64 = 168;
const METADATA_ITEM: u64 = 169;
const BLOCK_GROUP_ITEM: u64 = 192;

const CHECK: &str = "run `btrfs check`";

/// What the trees say about one chunk.
#[derive(Clone, Copy, Default)]
struct Usage {
    /// The extents so far end this far into it.
    end: u64,
    counted_bytes: u64,
    stated_bytes: Option<u64>,
}

/// Pushes the free bytes. They may be used only if the result is `Ok`.
pub(super) fn read_free(window: &Window, head: &[u8], free: &mut FreeRanges) -> Checked<()> {
    let sb = Superblock::read(window, head)?;
    let chunks = Chunks::read(window, &sb)?;
    let trees = Trees { window, sb: &sb, chunks: &chunks };
    let mut push = |bytes: Range<u64>| superblock::spare(bytes).for_each(|part| free.push(part));
    let mut push_within = |chunk: &Chunk, bytes: Range<u64>| {
        chunk.copies().for_each(|start| push(start + bytes.start..start + bytes.end));
    };

    let mut usages = vec![Usage::default(); chunks.all.len()];
    for root in usage_roots(&trees)? {
        trees.walk(root, &mut |key, item| {
            let length = match key.kind {
                EXTENT_ITEM | BLOCK_GROUP_ITEM => key.offset,
                METADATA_ITEM => sb.node_bytes,
                _ => return Ok(()),
            };
            let (number, start) = chunks.find(key.object, length)?;
            let usage = &mut usages[number];
            if key.kind == BLOCK_GROUP_ITEM {
                let is_chunk = length == chunks.all[number].length && item.len() >= 24;
                ensure!(
                    is_chunk && usage.stated_bytes.is_none(),
                    "a block group has no chunk; {CHECK}"
                );
                usage.stated_bytes = Some(item.le64(0));
                return Ok(());
            }
            ensure!(start >= usage.end, "two extents overlap; {CHECK}");
            push_within(&chunks.all[number], usage.end..start);
            usage.end = start + length;
            usage.counted_bytes += length;
            Ok(())
        })?;
    }
    for (chunk, usage) in chunks.all.iter().zip(&usages) {
        ensure!(
            usage.stated_bytes == Some(usage.counted_bytes),
            "block group {} and its extents disagree on the count of used bytes; {CHECK}",
            chunk.logical
        );
        push_within(chunk, usage.end..chunk.length);
    }
    ensure!(
        usages.iter().map(|usage| usage.counted_bytes).sum::<u64>() == sb.used_bytes,
        "the superblock and the block groups disagree on the count of used bytes; {CHECK}"
    );
    chunks.unallocated(sb.device_bytes).for_each(push);
    Ok(())
}

/// The extent tree, and the tree of block groups if they have their own.
fn usage_roots(trees: &Trees) -> Checked<Vec<Root>> {
    let mut roots: Vec<Root> = Vec::new();
    let is_wanted = |key: Key| match key.object {
        _ if key.kind != ROOT_ITEM => false,
        BLOCK_GROUP_TREE => trees.sb.has_block_group_tree,
        object => object == EXTENT_TREE,
    };
    trees.walk(trees.sb.root_tree, &mut |key, item| {
        if is_wanted(key) {
            ensure!(roots.iter().all(|root| root.owner != key.object), "a tree has two roots");
            let (generation, logical, level) = (item.le64(160), item.le64(176), item.byte(238));
            roots.push(Root { owner: key.object, logical, generation, level });
        }
        Ok(())
    })?;
    match roots.first() {
        Some(first) if first.owner == EXTENT_TREE => Ok(roots),
        _ => doubt(format!("there is no extent tree; {CHECK}")),
    }
}
