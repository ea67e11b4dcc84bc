//! Turns a stream into jobs. Threads take turns to read one, and write theirs meanwhile.

use std::{collections::VecDeque, io::Read, ops::Range};

use parking_lot::Mutex;

use super::stream::{fill, fill_exactly};
use crate::{
    error::{Error, Result},
    limits::{default_streams, raise_descriptor_limit},
    monitor::Monitor,
    target::{Target, Writer},
    threads::in_parallel,
    volume::{
        buffer,
        job::{Item, Job, WINDOW_JOBS},
        pages::{BLOCK_BYTES, Pages, within_block},
        piece::Piece,
        tree::TreePath,
    },
};

/// Waits until every earlier job is committed.
pub(super) type AwaitEarlier<'a> = &'a dyn Fn() -> Result<()>;

/// Writes all the jobs that `next` gives. It puts each one's data into the block, and gives no
/// items at the end.
pub(super) fn write_jobs(
    target: &Target,
    monitor: &Monitor,
    next: impl FnMut(&mut [u8], AwaitEarlier<'_>) -> Result<Vec<Item>> + Send,
) -> Result<()> {
    /// The stream, and the number of its next job. It is taken away at its end, or if it fails.
    struct Reader<F> {
        next: F,
        sequence: u64,
    }
    raise_descriptor_limit();
    let reader = Mutex::new(Some(Reader { next, sequence: 0 }));
    in_parallel("writer", default_streams(), |failures| {
        let check_cancelled = || failures.check().and_then(|()| monitor.check());
        let read_job = |block: &mut [u8]| {
            let mut shared = reader.lock();
            let Some(Reader { mut next, sequence }) = shared.take() else {
                return Ok(None);
            };
            check_cancelled()?;
            target.wait_for_jobs_before(
                (sequence + 1).saturating_sub(WINDOW_JOBS),
                check_cancelled,
            )?;
            let items = next(block, &|| target.wait_for_jobs_before(sequence, check_cancelled))?;
            let last = items.is_empty();
            *shared = (!last).then_some(Reader { next, sequence: sequence + 1 });
            Ok::<Option<Job>, Error>(Some(Job::new(sequence, items, last)))
        };
        let mut block = buffer::aligned(BLOCK_BYTES)?;
        let mut writer = Writer::new(target);
        while let Some(job) = read_job(&mut block)? {
            let open = writer.open(job)?;
            writer.write(open, &mut block, check_cancelled)?;
        }
        writer.close()
    })
}

/// Writes a whole image.
pub(super) fn write_image(
    target: &Target,
    monitor: &Monitor,
    stream: &mut (dyn Read + Send),
    mut pieces: Pieces,
) -> Result<()> {
    write_jobs(target, monitor, |block, _| {
        let piece = pieces.next(stream, block)?;
        let part = |piece| Item::Part { path: TreePath::default(), size: pieces.size, piece };
        Ok(piece.map(part).into_iter().collect())
    })
}

/// Cuts a stream into the pieces of a file.
pub(super) struct Pieces {
    /// Where the stream's bytes belong. All else is zero.
    runs: VecDeque<Range<u64>>,
    /// The least that it can be, until the stream has ended.
    pub(super) size: u64,
    /// For a stream of unknown length: the most bytes, and what to say about more.
    limit: Option<(u64, Error)>,
}

impl Pieces {
    /// `runs` are in order, within `size`, and not empty.
    pub(super) fn known(runs: Vec<Range<u64>>, size: u64) -> Self {
        Self { runs: runs.into(), size, limit: None }
    }

    /// Everything up to the stream's end, and then zeros up to `least` bytes.
    pub(super) fn to_end(least: u64, most: u64, overflow: Error) -> Self {
        Self {
            runs: std::iter::once(0..u64::MAX).collect(),
            size: least,
            limit: Some((most, overflow)),
        }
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
        while let Some(run) = self.runs.front_mut().filter(|run| run.start < end) {
            let mut inside = within_block(run.start - offset)..within_block(run.end - offset);
            block[filled..inside.start].fill(0);
            run.start = run.end.min(end);
            if let Some((most, overflow)) = &self.limit {
                inside.end = fill(stream, &mut block[inside.clone()])?;
                let reached = offset + inside.end as u64;
                if reached > *most {
                    return Err(overflow.clone());
                }
                self.size = self.size.max(reached);
                run.end = if reached < end { run.start } else { run.end };
            } else {
                fill_exactly(stream, &mut block[inside.clone()])?;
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
