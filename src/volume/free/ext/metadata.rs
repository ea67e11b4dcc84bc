//! The blocks that descriptors and the journal inode name, none of which may be free.

use std::ops::Range;

use super::super::doubt::{Checked, ensure};
use super::super::ranges::sort_disjoint;
use super::superblock::Superblock;

/// 4 MiB of ranges. Without `flex_bg` a group needs about one; with it, far fewer.
const MAX_EXTENTS: usize = 1 << 18;
/// Block bitmaps, inode bitmaps and inode tables each continue a run of their own.
const OPEN_RUNS: usize = 3;

/// Sorted, disjoint ranges of blocks.
pub(super) struct Metadata(Vec<Range<u64>>);

impl Metadata {
    /// The metadata among `blocks`, clipped to them.
    pub fn within(&self, blocks: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.0.partition_point(|used| used.end <= blocks.start);
        (self.0.iter().skip(first))
            .take_while(move |used| used.start < blocks.end)
            .map(move |used| used.start.max(blocks.start)..used.end.min(blocks.end))
    }
}

pub(super) struct Builder {
    valid: Range<u64>,
    extents: Vec<Range<u64>>,
}

impl Builder {
    pub fn new(sb: &Superblock) -> Self {
        Self { valid: sb.block_after_superblock()..sb.blocks, extents: Vec::new() }
    }

    /// Succeeds only if the blocks lie inside the filesystem.
    pub fn add(&mut self, start: u64, count: u64) -> Checked<()> {
        let end = start.saturating_add(count);
        ensure!(
            count > 0 && self.valid.start <= start && end <= self.valid.end,
            "metadata at block {start} lies outside the filesystem"
        );
        let mut recent = self.extents.iter_mut().rev().take(OPEN_RUNS);
        if let Some(run) = recent.find(|run| run.end == start) {
            run.end = end;
            return Ok(());
        }
        ensure!(
            self.extents.len() < MAX_EXTENTS,
            "the metadata is in more than {MAX_EXTENTS} pieces"
        );
        self.extents.push(start..end);
        Ok(())
    }

    pub fn finish(mut self) -> Checked<Metadata> {
        ensure!(sort_disjoint(&mut self.extents), "two metadata structures claim the same block");
        Ok(Metadata(self.extents))
    }
}
