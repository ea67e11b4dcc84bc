//! A piece: up to one block of a file, and which of its pages matter.

use std::ops::Range;

use super::pages::{BLOCK_BYTES, LEAF_BYTES, PAGE_BYTES, Pages, within_block};

/// Up to one block of a file or device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Piece {
    /// Where it starts: a multiple of the block size.
    pub offset: u64,
    /// A whole block, or what is left of the file.
    pub length: usize,
    /// The pages that the source has allocated.
    pub mapped: Pages,
    /// The mapped pages that are not all zero.
    pub data: Pages,
}

impl Piece {
    /// The piece at `offset` of a file of `size` bytes, fully mapped and not yet read.
    pub fn at(offset: u64, size: u64) -> Self {
        let length = within_block(size.saturating_sub(offset));
        let mapped = Pages::covering(0..length);
        let data = Pages::default();
        Self { offset, length, mapped, data }
    }

    /// Whether a file of `size` bytes has such a piece. Checked on whatever a peer sends.
    pub(crate) fn fits(&self, size: u64) -> bool {
        let whole = Self::at(self.offset, size);
        self.offset.is_multiple_of(BLOCK_BYTES as u64)
            && self.offset <= size
            && self.length == whole.length
            && (self.mapped - whole.mapped).is_empty()
            && (self.data - self.mapped).is_empty()
    }

    /// The pages that take space in a sparse file: the data, and short gaps within it that are
    /// not holes in the source.
    pub(crate) fn dense(&self) -> Pages {
        self.data.bridged() & self.mapped
    }

    /// Whether a file gets every page of it written.
    pub(crate) fn is_dense(&self) -> bool {
        self.dense().byte_count(self.length) == self.length
    }

    /// The buffer space that it takes.
    pub(crate) fn slot_bytes(&self) -> usize {
        self.length.next_multiple_of(PAGE_BYTES)
    }

    pub(crate) fn range(&self) -> Range<u64> {
        self.locate(0..self.length)
    }

    /// Turns a range within the piece into a range within its file.
    pub(crate) fn locate(&self, bytes: Range<usize>) -> Range<u64> {
        self.offset + bytes.start as u64..self.offset + bytes.end as u64
    }

    /// Names this piece of the file with the given number, among what a cut-over remembers.
    pub(crate) fn key_in(&self, file: u64) -> Vec<u8> {
        [&b"b"[..], &file.to_be_bytes(), &self.offset.to_be_bytes()].concat()
    }

    /// Each leaf that holds data: its place in the block, and its bytes.
    pub(crate) fn leaves_with_data<'a>(
        &self,
        slot: &'a [u8],
    ) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        let data = self.data;
        let leaves = slot[..self.length].chunks(LEAF_BYTES).enumerate();
        leaves.filter(move |(leaf, _)| !(data & Pages::of_leaf(*leaf)).is_empty())
    }

    /// Zeroes what a reused buffer still holds near the data: in the same digest leaf, in a gap
    /// that a write may bridge, and after the end. Pages far from any data are never looked at.
    pub(crate) fn clear_around_data(&self, slot: &mut [u8]) {
        let near = self.data.rounded_out(LEAF_BYTES, self.length);
        for run in (near - self.data).byte_runs(self.length) {
            slot[run].fill(0);
        }
        slot[self.length..].fill(0);
    }
}
