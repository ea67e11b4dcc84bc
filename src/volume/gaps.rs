//! Follows a sink's pieces in order, and zeroes in merged runs whatever their writes left out.

use std::ops::Range;

use super::{piece::Piece, sink::Sink};
use crate::error::Result;

/// A longer run is zeroed without waiting for its end, so that the work overlaps the transfer.
const EAGER_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(crate) struct Gaps {
    /// Everything before this is written or zeroed.
    done: u64,
    /// Where a broken attempt or an earlier round may have left data in a gap.
    stale: Range<u64>,
    /// An earlier round has zeroed all other gaps, as if the sink were clean.
    pub(crate) were_zeroed: bool,
}

impl Gaps {
    pub(crate) fn starting_at(done: u64) -> Self {
        Self { done, ..Self::default() }
    }

    /// Has the coming gaps within a range zeroed, even if the sink began clean.
    pub(crate) fn mark_stale(&mut self, range: Range<u64>) {
        self.stale = match self.stale.end > self.done {
            true => self.stale.start.min(range.start)..self.stale.end.max(range.end),
            false => range,
        };
    }

    /// Takes the next piece, after its data is written. `repeated` if it may have come before.
    pub(crate) fn add(&mut self, sink: &Sink, piece: &Piece, repeated: bool) -> Result<()> {
        if repeated {
            self.mark_stale(piece.range());
        }
        for run in sink.covered(piece).byte_runs(piece.length) {
            let run = piece.locate(run);
            self.zero_up_to(sink, run.start)?;
            self.done = run.end;
        }
        if piece.range().end.saturating_sub(self.done) >= EAGER_BYTES {
            self.zero_up_to(sink, piece.range().end)?;
        }
        Ok(())
    }

    /// Completes the content.
    pub(crate) fn finish(mut self, sink: &Sink) -> Result<()> {
        self.zero_up_to(sink, sink.size())?;
        sink.trim()
    }

    pub(crate) fn zero_up_to(&mut self, sink: &Sink, end: u64) -> Result<()> {
        let mut gap = self.done..end;
        if sink.clean || self.were_zeroed {
            gap = gap.start.max(self.stale.start)..gap.end.min(self.stale.end);
        }
        if !gap.is_empty() {
            sink.zero(gap)?;
        }
        self.done = end;
        Ok(())
    }
}
