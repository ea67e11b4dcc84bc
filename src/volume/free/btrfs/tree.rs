//! Walks a B-tree of Btrfs, and checks each block against what its parent says of it.

use super::super::doubt::{Checked, ensure};
use super::super::fields::{Fields, index};
use super::super::window::{MAX_READ_BYTES, Window};
use super::CHECK;
use super::chunks::Chunks;
use super::superblock::Superblock;

pub(super) const KEY_BYTES: usize = 17;
const HEADER_BYTES: usize = 101;
const ITEM_BYTES: usize = KEY_BYTES + 8;
const POINTER_BYTES: usize = KEY_BYTES + 16;
const MAX_LEVEL: u64 = 7;

/// The fields are in the order by which keys are sorted.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Key {
    pub object: u64,
    pub kind: u64,
    pub offset: u64,
}

/// The top block of a tree, or of a part of one.
#[derive(Clone, Copy)]
pub(super) struct Root {
    /// The number of the tree.
    pub owner: u64,
    pub logical: u64,
    pub generation: u64,
    pub level: u64,
}

pub(super) struct Trees<'a> {
    pub window: &'a Window<'a>,
    pub sb: &'a Superblock,
    pub chunks: &'a Chunks,
}

type Visit<'a> = &'a mut dyn FnMut(Key, &[u8]) -> Checked<()>;

impl Key {
    pub fn parse(bytes: &[u8]) -> Self {
        Self { object: bytes.le64(0), kind: bytes.byte(8), offset: bytes.le64(9) }
    }
}

impl Trees<'_> {
    /// Visits each item in order. Keys must rise, so no block is walked twice.
    pub fn walk(&self, root: Root, visit: Visit) -> Checked<()> {
        ensure!(root.level <= MAX_LEVEL, "tree {} is too deep; {CHECK}", root.owner);
        let mut last = None;
        self.walk_all(&[root], &mut |key, item| {
            let is_in_order = last.replace(key) < Some(key);
            ensure!(is_in_order, "the keys of tree {} are out of order; {CHECK}", root.owner);
            visit(key, item)
        })
    }

    fn walk_all(&self, roots: &[Root], visit: Visit) -> Checked<()> {
        let node_bytes = self.sb.node_bytes;
        for batch in roots.chunks(index(MAX_READ_BYTES / node_bytes)) {
            let offsets = batch.iter().map(|root| self.chunks.locate(root.logical, node_bytes));
            let offsets = offsets.collect::<Checked<Vec<u64>>>()?;
            let blocks = self.window.gather(offsets.into_iter(), node_bytes)?;
            for (root, block) in batch.iter().zip(blocks.chunks(index(node_bytes))) {
                self.walk_block(*root, block, visit)?;
            }
        }
        Ok(())
    }

    fn walk_block(&self, root: Root, block: &[u8], visit: Visit) -> Checked<()> {
        let body = block.tail(HEADER_BYTES);
        let entry_bytes = if root.level == 0 { ITEM_BYTES } else { POINTER_BYTES };
        let entries = body.field(0, index(block.le32(96)).saturating_mul(entry_bytes));
        let found = (block.le64(48), block.le64(80), block.le64(88), block.byte(100));
        ensure!(
            self.sb.is_intact(block)
                && block.holds(32, &self.sb.metadata_uuid)
                && found == (root.logical, root.generation, root.owner, root.level)
                && !entries.is_empty(),
            "the tree block at {} is damaged or out of date; {CHECK}",
            root.logical
        );
        let mut entries = entries.chunks(entry_bytes);
        if root.level == 0 {
            let item = |entry: &[u8]| body.field(index(entry.le32(17)), index(entry.le32(21)));
            return entries.try_for_each(|entry| visit(Key::parse(entry), item(entry)));
        }
        let child = |entry: &[u8]| Root {
            owner: root.owner,
            logical: entry.le64(17),
            generation: entry.le64(25),
            level: root.level - 1,
        };
        self.walk_all(&entries.map(child).collect::<Vec<Root>>(), visit)
    }
}
