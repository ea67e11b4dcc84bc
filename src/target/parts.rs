//! Follows the parts of one image or large file, in rising order.

use std::{ops::Range, sync::Arc};

use crate::{
    error::{Error, Result, errno, failure},
    volume::{
        disk::Call,
        gaps::Gaps,
        handle::Handle,
        job::{Item, Tracked},
        piece::Piece,
        sink::{Sink, is_unsupported},
    },
};

/// A written item whose turn it is to be committed.
pub(crate) struct Due<'a> {
    pub(super) item: &'a Item,
    pub(super) tracked: Option<Tracked>,
    /// An earlier attempt may have written it.
    pub(super) repeated: bool,
    /// Where in its file the round before may have left data that is now to be zero.
    pub(super) stale: Vec<Range<u64>>,
}

/// Takes each part once it is written, and zeroes what lies between them.
pub(super) struct WrittenParts {
    pub(super) sink: Arc<Sink>,
    gaps: Gaps,
    end: u64,
}

impl WrittenParts {
    pub(super) fn new(sink: &Arc<Sink>) -> Self {
        Self { sink: Arc::clone(sink), gaps: Gaps::default(), end: 0 }
    }

    /// For a sink whose gaps an earlier round has zeroed.
    pub(super) fn again(sink: &Arc<Sink>) -> Self {
        let mut parts = Self::new(sink);
        parts.gaps.were_zeroed = true;
        parts
    }

    pub(super) fn add(&mut self, piece: &Piece, due: &Due<'_>) -> Result<()> {
        if piece.offset < self.end {
            return Err(out_of_order());
        }
        self.end = piece.range().end;
        due.stale.iter().for_each(|range| self.gaps.mark_stale(range.clone()));
        self.gaps.add(&self.sink, piece, due.repeated)
    }

    /// For a sink that is whole up to `end`.
    pub(super) fn skip_to(&mut self, end: u64) {
        self.end = end;
        self.gaps = Gaps::starting_at(end);
    }

    /// Zeroes the gap after the last part without waiting for the next, up to that part's `end`.
    pub(super) fn zero_up_to(&mut self, end: u64) -> Result<()> {
        self.gaps.zero_up_to(&self.sink, end)
    }

    pub(super) fn finish(&mut self, stale: &[Range<u64>]) -> Result<()> {
        stale.iter().for_each(|range| self.gaps.mark_stale(range.clone()));
        std::mem::take(&mut self.gaps).finish(&self.sink)
    }
}

/// Takes each part of an outline, and frees the space of an older copy that lies between them.
#[derive(Default)]
pub(super) struct HolePuncher {
    /// Everything before this is data in the source, or has been freed.
    done: u64,
    is_unsupported: bool,
}

impl HolePuncher {
    pub(super) fn add(&mut self, file: &Handle, piece: &Piece) -> Result<()> {
        for run in piece.dense().byte_runs(piece.length).map(|run| piece.locate(run)) {
            self.punch(file, self.done..run.start)?;
            self.done = run.end;
        }
        Ok(())
    }

    pub(super) fn finish(mut self, file: &Handle, size: u64) -> Result<()> {
        self.punch(file, self.done..size)
    }

    fn punch(&mut self, file: &Handle, range: Range<u64>) -> Result<()> {
        if range.is_empty() || self.is_unsupported {
            return Ok(());
        }
        match file.call(Call::Punch(range)) {
            // Writing zeros in its place would free nothing.
            Err(cause) if is_unsupported(errno(&cause)) => self.is_unsupported = true,
            outcome => drop(outcome.map_err(|cause| file.error("free part of", cause))?),
        }
        Ok(())
    }
}

pub(crate) fn out_of_order() -> Error {
    failure!(
        Protocol,
        "the sender sent data out of order, or for another kind of volume; upgrade it"
    )
}
