//! Turns a stream into jobs. Threads take turns to read one, and write theirs meanwhile.

use std::{io::Read, ops::Range};

use parking_lot::Mutex;

use super::pieces::Pieces;
use crate::{
    error::{Error, Result},
    limits::{default_streams, raise_descriptor_limit},
    monitor::Monitor,
    source::{Extent, Image},
    target::{Target, Writer},
    threads::in_parallel,
    volume::{
        buffer,
        job::{Item, Job, WINDOW_JOBS},
        pages::BLOCK_BYTES,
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
    mut next: impl FnMut(&mut [u8], AwaitEarlier<'_>) -> Result<Vec<Item>> + Send,
) -> Result<()> {
    write_tasks(
        target,
        monitor,
        |block, await_earlier| Ok(Some(next(block, await_earlier)?).filter(|it| !it.is_empty())),
        |items, _| Ok(items),
    )
}

/// Writes a whole image that comes as a stream.
pub(super) fn write_pieces(
    target: &Target,
    monitor: &Monitor,
    stream: &mut (dyn Read + Send),
    pieces: &mut Pieces,
) -> Result<()> {
    write_jobs(target, monitor, |block, _| {
        let piece = pieces.next(stream, block)?;
        Ok(piece.map_or_else(Vec::new, |piece| part(piece, pieces.size)))
    })
}

/// Writes the `wanted` part of an image, which starts at a piece, to a target of `size` bytes.
/// `on_read` sees each piece.
pub(super) fn write_image<I: Image>(
    target: &Target,
    monitor: &Monitor,
    image: &I,
    wanted: Range<u64>,
    size: u64,
    on_read: impl Fn(&Piece) + Sync,
) -> Result<()> {
    let mut extents = image.extents_from(wanted.start);
    let is_inside = |extent: &Extent<I::Place>| extent.piece.offset < wanted.end;
    let load = |extent, block: &mut [u8]| {
        let Piece { offset, length, mut mapped, mut data } = image.read_extent(extent, block)?;
        let kept = Piece::at(offset, wanted.end);
        on_read(&kept);
        if kept.length < length {
            block[kept.length..length].fill(0);
            mapped = mapped & kept.mapped;
            data = (data & mapped).holding_data(&block[..kept.length]);
        }
        Ok(part(Piece { mapped, data, ..Piece::at(offset, size) }, size))
    };
    write_tasks(target, monitor, |_, _| Ok(extents.next().transpose()?.filter(is_inside)), load)
}

fn part(piece: Piece, size: u64) -> Vec<Item> {
    vec![Item::Part { path: TreePath::default(), size, piece }]
}

/// One thread at a time calls `next`. Many call `load`, which turns a task into a job's items.
fn write_tasks<Task>(
    target: &Target,
    monitor: &Monitor,
    next: impl FnMut(&mut [u8], AwaitEarlier<'_>) -> Result<Option<Task>> + Send,
    load: impl Fn(Task, &mut [u8]) -> Result<Vec<Item>> + Sync,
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
        let take_task = |block: &mut [u8]| {
            let mut shared = reader.lock();
            let Some(Reader { mut next, sequence }) = shared.take() else {
                return Ok(None);
            };
            check_cancelled()?;
            target.wait_for_jobs_before(
                (sequence + 1).saturating_sub(WINDOW_JOBS),
                check_cancelled,
            )?;
            let task = next(block, &|| target.wait_for_jobs_before(sequence, check_cancelled))?;
            *shared = task.is_some().then_some(Reader { next, sequence: sequence + 1 });
            Ok::<Option<(u64, Option<Task>)>, Error>(Some((sequence, task)))
        };
        let mut block = buffer::aligned(BLOCK_BYTES)?;
        let mut writer = Writer::new(target);
        while let Some((sequence, task)) = take_task(&mut block)? {
            let is_last = task.is_none();
            let items = task.map_or(Ok(Vec::new()), |task| load(task, &mut block))?;
            let open = writer.open(Job::new(sequence, items, is_last))?;
            writer.write(open, &mut block, check_cancelled)?;
        }
        writer.close()
    })
}
