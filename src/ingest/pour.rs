//! Pours a stream into a sink. Threads take turns to read a block, and write theirs meanwhile.

use std::{collections::VecDeque, io::Read, ops::Range};

use parking_lot::Mutex;

use super::stream::{fill, fill_exactly};
use crate::{
    digest::{self, ContentFold},
    error::{Error, Result},
    options::{Checksum, default_streams},
    threads::{InOrder, in_parallel},
    volume::{
        buffer,
        disk::Call,
        gaps::Gaps,
        pages::{BLOCK_BYTES, Pages, within_block},
        piece::Piece,
        sink::Sink,
    },
};

/// Writes that extend a file take its lock in turn, so its length runs ahead of them.
const LEAD_BYTES: u64 = 256 << 20;

/// Cuts a stream into the pieces of a file.
pub(super) struct Pieces<'a> {
    stream: &'a mut (dyn Read + Send),
    /// Where the stream's bytes belong. All else is zero.
    runs: VecDeque<Range<u64>>,
    /// The least that it can be, until the stream has ended.
    pub(super) size: u64,
    /// For a stream of unknown length: the most bytes, and what to say about more.
    limit: Option<(u64, Error)>,
}

impl<'a> Pieces<'a> {
    /// `runs` are in order, within `size`, and not empty.
    pub(super) fn known(
        stream: &'a mut (dyn Read + Send),
        runs: Vec<Range<u64>>,
        size: u64,
    ) -> Self {
        Self { stream, runs: runs.into(), size, limit: None }
    }

    /// Everything up to the stream's end, and then zeros up to `least` bytes.
    pub(super) fn to_end(
        stream: &'a mut (dyn Read + Send),
        least: u64,
        most: u64,
        overflow: Error,
    ) -> Self {
        Self {
            stream,
            runs: std::iter::once(0..u64::MAX).collect(),
            size: least,
            limit: Some((most, overflow)),
        }
    }

    /// Fills the piece's slot in `block`, with zeros where the stream has nothing.
    pub(super) fn next(&mut self, block: &mut [u8]) -> Result<Option<Piece>> {
        let Some(first) = self.runs.front() else {
            return Ok(None);
        };
        let offset = first.start - first.start % BLOCK_BYTES as u64;
        let end = offset + BLOCK_BYTES as u64;
        let mut filled = 0;
        let mut mapped = Pages::default();
        while let Some(run) = self.runs.front_mut().filter(|run| run.start < end) {
            let mut inside = within_block(run.start - offset)..within_block(run.end - offset);
            block[filled..inside.start].fill(0);
            run.start = run.end.min(end);
            if let Some((most, overflow)) = &self.limit {
                inside.end = fill(self.stream, &mut block[inside.clone()])?;
                let reached = offset + inside.end as u64;
                if reached > *most {
                    return Err(overflow.clone());
                }
                self.size = self.size.max(reached);
                run.end = if reached < end { run.start } else { run.end };
            } else {
                fill_exactly(self.stream, &mut block[inside.clone()])?;
            }
            if run.is_empty() {
                self.runs.pop_front();
            }
            filled = inside.end;
            mapped = mapped | Pages::covering(inside);
        }
        let piece = Piece::at(offset, self.size);
        block[filled..piece.slot_bytes()].fill(0);
        Ok(Some(Piece { mapped, data: mapped.holding_data(&block[..piece.length]), ..piece }))
    }
}

pub(super) struct Poured {
    /// To be finished once the sink has its size.
    pub(super) gaps: Gaps,
    pub(super) content: ContentFold,
    pub(super) data_bytes: u64,
    pub(super) first_page_has_data: bool,
}

pub(super) fn pour(pieces: &mut Pieces<'_>, sink: &Sink, checksum: Checksum) -> Result<Poured> {
    let blocks = pieces
        .runs
        .iter()
        .map(|run| (run.end - run.start).div_ceil(BLOCK_BYTES as u64))
        .sum::<u64>();
    let threads = default_streams().min(blocks.try_into().unwrap_or(usize::MAX));
    let most = pieces.limit.as_ref().map_or(pieces.size, |(most, _)| *most);
    let reading = Mutex::new((pieces, 0, sink.size));
    let gaps = Gaps::default();
    let content = ContentFold::new(checksum);
    let poured = InOrder::new(Poured { gaps, content, data_bytes: 0, first_page_has_data: false });
    in_parallel("writer", threads, |failures| {
        let mut block = buffer::aligned(BLOCK_BYTES)?;
        loop {
            let (number, piece) = {
                let (pieces, taken, length) = &mut *reading.lock();
                failures.check().and_then(|()| sink.handle.storage.monitor.check())?;
                // A stream that has failed must not be read again.
                let next = pieces.next(&mut block).inspect_err(|_| pieces.runs.clear())?;
                let Some(piece) = next else { return Ok(()) };
                if piece.range().end > *length {
                    *length = (piece.range().end + LEAD_BYTES).min(most).max(piece.range().end);
                    sink.handle.call(Call::SetLength(*length)).ok();
                }
                *taken += 1;
                (*taken - 1, piece)
            };
            let leaves = digest::leaves(checksum, &piece, &block);
            sink.write_pages(&piece, sink.covered(&piece), &block)?;
            poured.take(number, failures, |poured| {
                poured.content.add(&leaves);
                poured.data_bytes += piece.data.byte_count(piece.length) as u64;
                poured.first_page_has_data |= piece.offset == 0 && piece.data.contains(0);
                poured.gaps.pass(sink, &piece, false)
            })?;
        }
    })?;
    Ok(poured.into_inner())
}
