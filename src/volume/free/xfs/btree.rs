//! Walks the B-trees of an allocation group, a level at a time so that reads can be joined.

use super::super::doubt::{Checked, ensure};
use super::super::fields::{Fields, index, narrow};
use super::super::window::MAX_READ_BYTES;
use super::{Filesystem, NULL, Stamp};

const HEADER_BYTES: usize = 56;
const POINTER_BYTES: usize = 4;
const MAX_LEVELS: u64 = 12;
const MAX_BLOCKS: usize = 1 << 17;

/// A kind of tree.
pub(super) struct Tree {
    stamp: Stamp,
    key_bytes: usize,
    record_bytes: usize,
}

pub(super) const BY_BLOCK: Tree = Tree::new("free-space tree by block", b"AB3B", 8, 8);
pub(super) const BY_SIZE: Tree = Tree::new("free-space tree by size", b"AB3C", 8, 8);
pub(super) const INODES: Tree = Tree::new("inode tree", b"IAB3", 4, 16);
pub(super) const FREE_INODES: Tree = Tree::new("free-inode tree", b"FIB3", 4, 16);
pub(super) const REFERENCES: Tree = Tree::new("reference-count tree", b"R3FC", 4, 12);
/// Its records can overlap, so a node has a low and a high key for each child.
pub(super) const OWNERS: Tree = Tree::new("reverse-mapping tree", b"RMB3", 40, 24);

/// Where a tree starts, as a group's header gives it.
pub(super) struct Root {
    pub block: u64,
    pub levels: u64,
}

impl Tree {
    const fn new(
        name: &'static str,
        magic: &'static [u8; 4],
        key_bytes: usize,
        record_bytes: usize,
    ) -> Self {
        let stamp = Stamp { name, magic, lsn_at: 24, uuid_at: 32, group_at: 48, checksum_at: 52 };
        Self { stamp, key_bytes, record_bytes }
    }

    /// Visits every record in order, and returns the tree's own blocks.
    pub fn walk(
        &self,
        fs: &Filesystem,
        group: u64,
        root: Root,
        mut visit: impl FnMut(&[u8]) -> Checked<()>,
    ) -> Checked<Vec<u32>> {
        let sb = &fs.sb;
        let name = self.stamp.name;
        let invalid = || format!("the {name} of allocation group {group} is invalid");
        ensure!((1..=MAX_LEVELS).contains(&root.levels), "{}", invalid());
        let valid = sb.header_blocks()..sb.group_blocks(group);
        let batch_len = index(MAX_READ_BYTES / sb.block_bytes);
        let mut blocks = vec![narrow(root.block)];
        let mut level_start = 0;
        for level in (0..root.levels).rev() {
            let row = level_start..blocks.len();
            level_start = row.end;
            let block_at = |blocks: &[u32], nth: usize| {
                let block = blocks.get(nth).filter(|_| row.contains(&nth));
                block.map_or(NULL, |&block| block.into())
            };
            let mut addresses = row.clone().map(|nth| block_at(&blocks, nth));
            ensure!(addresses.all(|block| valid.contains(&block)), "{}", invalid());
            for first in row.clone().step_by(batch_len) {
                let batch = first..(first + batch_len).min(row.end);
                let offsets =
                    (batch.clone()).map(|nth| sb.offset_bytes(group, block_at(&blocks, nth)));
                let nodes = fs.window.gather(offsets, sb.block_bytes)?;
                for (node, nth) in nodes.chunks_exact(index(sb.block_bytes)).zip(batch) {
                    fs.verify(node, &self.stamp, group)?;
                    let entries = self.entries(node);
                    let is_empty_tree = root.levels == 1 && node.be16(6) == 0;
                    // Matching siblings also prove that no block appears twice in a level.
                    ensure!(
                        node.be16(4) == level
                            && (!entries.is_empty() || is_empty_tree)
                            && node.be32(8) == block_at(&blocks, nth.wrapping_sub(1))
                            && node.be32(12) == block_at(&blocks, nth + 1)
                            && node.be64(16)
                                == sb.offset_bytes(group, block_at(&blocks, nth)) / 512,
                        "{}",
                        invalid()
                    );
                    if level == 0 {
                        (entries.chunks_exact(self.record_bytes)).try_for_each(&mut visit)?;
                        continue;
                    }
                    let children = entries.chunks_exact(POINTER_BYTES);
                    ensure!(
                        blocks.len() + children.len() <= MAX_BLOCKS,
                        "the {name} of allocation group {group} has more than {MAX_BLOCKS} blocks"
                    );
                    blocks.extend(children.map(|pointer| narrow(pointer.be32(0))));
                }
            }
        }
        Ok(blocks)
    }

    /// A leaf's records or an inner node's pointers; nothing if the count is impossible.
    fn entries<'a>(&self, node: &'a [u8]) -> &'a [u8] {
        let body = node.tail(HEADER_BYTES);
        let count = index(node.be16(6));
        if node.be16(4) == 0 {
            return body.field(0, count * self.record_bytes);
        }
        // The pointers follow the room for a full node's keys.
        let capacity = body.len() / (self.key_bytes + POINTER_BYTES);
        let pointers = body.field(capacity * self.key_bytes, capacity * POINTER_BYTES);
        pointers.field(0, count * POINTER_BYTES)
    }
}
