//! Cuts a stream into the pieces of a file.

use std::{collections::VecDeque, io::Read, ops::Range};

use super::{
    format::{VHD_FOOTER_BYTES, is_fixed_vhd_footer},
    stream::{fill, fill_exactly},
};
use crate::{
    error::{Error, Result},
    volume::{
        pages::{BLOCK_BYTES, Pages, within_block},
        piece::Piece,
    },
};

pub(super) struct Pieces {
    /// Where the stream's bytes belong. All else is zero.
    runs: VecDeque<Range<u64>>,
    /// The least that it can be, until the stream has ended.
    pub(super) size: u64,
    tail: Option<Tail>,
    pub(super) has_dropped_vhd_footer: bool,
}

/// The rules for a file whose size only the end of its stream tells.
pub(super) struct OpenEnd {
    /// Zeros follow a shorter one.
    pub(super) least_bytes: u64,
    pub(super) most_bytes: u64,
    /// What to say about more.
    pub(super) overflow: Error,
    pub(super) drops_vhd_footer: bool,
}

/// The last run of such a file.
struct Tail {
    end: OpenEnd,
    /// A byte that was read only to see whether the stream goes on.
    probed: Vec<u8>,
}

impl Pieces {
    /// `runs` are in order, within `size`, and not empty.
    pub(super) fn known(runs: Vec<Range<u64>>, size: u64) -> Self {
        Self { runs: runs.into(), size, tail: None, has_dropped_vhd_footer: false }
    }

    /// After the `runs`, all the rest of the stream belongs at `start`.
    pub(super) fn to_end(mut runs: Vec<Range<u64>>, start: u64, end: OpenEnd) -> Self {
        runs.push(start..u64::MAX);
        let size = start.max(end.least_bytes);
        Self { tail: Some(Tail { end, probed: Vec::new() }), ..Self::known(runs, size) }
    }

    /// Fills the piece's slot in `block`, with zeros where the stream has nothing.
    pub(super) fn next(
        &mut self,
        stream: &mut dyn Read,
        block: &mut [u8],
    ) -> Result<Option<Piece>> {
        let Some(first) = self.runs.front() else {
            return Ok(None);
        };
        let offset = first.start - first.start % BLOCK_BYTES as u64;
        let end = offset + BLOCK_BYTES as u64;
        let mut filled = 0;
        let mut mapped = Pages::default();
        while let Some(mut run) = self.runs.pop_front_if(|run| run.start < end) {
            let mut inside = within_block(run.start - offset)..within_block(run.end - offset);
            block[filled..inside.start].fill(0);
            if self.runs.is_empty() && self.tail.is_some() {
                let count = self.read_tail(stream, &mut block[inside.clone()], run.start)?;
                if count < inside.len() {
                    inside.end = inside.start + count;
                    run.end = end;
                }
            } else {
                fill_exactly(stream, &mut block[inside.clone()])?;
            }
            if run.end > end {
                self.runs.push_front(end..run.end);
            }
            filled = inside.end;
            mapped = mapped | Pages::covering(inside);
        }
        let piece = Piece::at(offset, self.size);
        block[filled..piece.slot_bytes()].fill(0);
        Ok(Some(Piece { mapped, data: mapped.holding_data(&block[..piece.length]), ..piece }))
    }

    /// Reads what belongs at `start`. Gives less than it was asked for only at the file's end.
    fn read_tail(&mut self, stream: &mut dyn Read, into: &mut [u8], start: u64) -> Result<usize> {
        let Some(Tail { end, probed }) = &mut self.tail else {
            return Ok(0);
        };
        let mut count = fill(&mut std::mem::take(probed).as_slice().chain(&mut *stream), into)?;
        if let Some(before) = count.checked_sub(VHD_FOOTER_BYTES)
            && end.drops_vhd_footer
            && is_fixed_vhd_footer(&into[before..count], start + before as u64)
        {
            let mut byte = [0];
            if fill(stream, &mut byte)? == 0 {
                count = before;
                self.has_dropped_vhd_footer = true;
            } else {
                probed.extend(byte);
            }
        }
        let reached = start + count as u64;
        if reached > end.most_bytes {
            return Err(end.overflow.clone());
        }
        self.size = self.size.max(reached);
        Ok(count)
    }
}
