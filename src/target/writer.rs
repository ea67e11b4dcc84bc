//! One thread's way into a target.

use std::sync::Arc;

use super::{
    open::{Target, Volume},
    parts::out_of_order,
    reorder::{Outcome, Written},
    share::{Origin, Sharer},
    tree::{ClosedFiles, TreeTarget},
};
use crate::{
    digest::{self, Leaf},
    error::{Result, bail},
    volume::{
        disk::Call,
        gaps::Gaps,
        job::{Item, Job, Tracked},
        pages::Pages,
        piece::Piece,
        sink::Sink,
        tree::{Cursor, Entry, Losses, Node},
    },
};

pub(crate) struct Writer<'a> {
    target: &'a Target,
    cursor: Cursor,
    /// For files that are only looked at, whose directories need not be writable.
    unchanged_cursor: Cursor,
    /// The small files of the last job.
    closed: ClosedFiles,
    sharer: Sharer,
}

/// A job whose files are open.
pub(crate) struct OpenJob {
    pub(crate) job: Job,
    /// One for each piece.
    pieces: Vec<OpenPiece>,
    repeated: bool,
    /// A sink that began clean may hold something of it by now.
    was_written: bool,
    reused_bytes: u64,
    /// For each item, if they are known already.
    leaves: Vec<Vec<Leaf>>,
    /// For each item, if any has one.
    origins: Vec<Vec<Origin>>,
}

struct OpenPiece {
    sink: Arc<Sink>,
    to_write: Pages,
    /// The pages that are not zero in the target, once it has been read.
    held: Pages,
    /// The leaves that an earlier round has written as they are now.
    same_leaves: Vec<Leaf>,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(target: &'a Target) -> Self {
        Self {
            target,
            cursor: Cursor::default(),
            unchanged_cursor: Cursor::default(),
            closed: ClosedFiles::default(),
            sharer: Sharer::default(),
        }
    }

    pub(crate) fn open(&mut self, job: Job) -> Result<OpenJob> {
        let repeated = self.target.reorder.admit(job.sequence)?;
        if let Some(tree) = self.target.volume.tree() {
            let entries = job.tracked_items().filter(|(item, tracked)| {
                matches!(item, Item::Entry { .. }) && !Tracked::is_unchanged(*tracked)
            });
            let paths: Vec<_> = entries.map(|(item, _)| item.path()).collect();
            tree.directory.announce(&mut self.cursor, &paths)?;
        }
        let mut pieces = Vec::new();
        let mut reused_bytes = 0;
        for (item, tracked) in job.tracked_items() {
            if let Some((sink, piece)) = self.open_sink(item, tracked)?.zip(item.piece()) {
                let same = Tracked::same_pages(tracked);
                let same_leaves = match self.target.location.history.as_ref().zip(tracked) {
                    Some((history, tracked)) => history.same_leaves(tracked, piece)?,
                    None => Vec::new(),
                };
                reused_bytes += (piece.data & same).byte_count(piece.length) as u64;
                let to_write = sink.covered(piece) - same;
                pieces.push(OpenPiece { to_write, sink, held: Pages::default(), same_leaves });
            }
        }
        Ok(OpenJob {
            job,
            pieces,
            repeated,
            was_written: repeated || self.target.is_incremental(),
            reused_bytes,
            leaves: Vec::new(),
            origins: Vec::new(),
        })
    }

    /// Writes a job whose data pages are in `block`, and commits it if all before it are.
    pub(crate) fn write(
        &mut self,
        open: OpenJob,
        block: &mut [u8],
        check_cancelled: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let target = self.target;
        let mut earlier = std::mem::take(&mut self.closed);
        let written = self.write_items(open, block);
        // The last job's files have had time to reach the disk by now.
        earlier.flush_all_but(0)?;
        let written = written?;
        if self.closed.must_flush_before_commit() {
            self.closed.flush_all_but(0)?;
        }
        target.reorder.add(written, |due| target.commit(due), check_cancelled)
    }

    /// Gives a job up without writing it. It must be opened again later.
    pub(crate) fn hand_back(&self, open: OpenJob) {
        // Opening it may have created files, which a live source may lack by the next time.
        self.target.volume.tree().inspect(|tree| tree.directory.marker.begin_attempt());
        self.target.reorder.hand_back(open.job.sequence);
    }

    /// Must follow the last job, even one that failed: it may report a failed write.
    pub(crate) fn close(mut self) -> Result<()> {
        self.closed.flush_all_but(0)
    }

    /// None for an item without a piece.
    fn open_sink(&mut self, item: &Item, tracked: Option<Tracked>) -> Result<Option<Arc<Sink>>> {
        let is_root = item.path().is_root();
        match (item, &self.target.volume, self.target.volume.tree()) {
            (Item::Part { size, piece, .. }, Volume::Image(image, _), _) if is_root => {
                image.prepare(*size, piece).map(|()| Some(Arc::clone(&image.sink)))
            }
            (Item::Part { path, size, .. }, _, Some(tree)) if !is_root => {
                tree.open_large_file(path, *size, tracked).map(Some)
            }
            (Item::Entry { entry, content: Some(piece) }, _, Some(tree)) if !is_root => {
                let size = piece.length as u64;
                let sink = tree.directory.open_file(
                    &mut self.cursor,
                    &entry.path,
                    size,
                    Some(piece),
                    tracked,
                )?;
                if piece.is_dense() && self.target.is_tight() {
                    // In one piece, if the filesystem can. Otherwise the write says what is wrong.
                    sink.handle.call(Call::Allocate(0..size)).ok();
                }
                Ok(Some(Arc::new(sink)))
            }
            (Item::Entry { entry, .. }, _, Some(_))
                if !is_root || entry.node == Node::Directory =>
            {
                Ok(None)
            }
            _ => Err(out_of_order()),
        }
    }

    fn write_items(&mut self, open: OpenJob, mut block: &mut [u8]) -> Result<Written> {
        let OpenJob { mut job, pieces, repeated, mut reused_bytes, leaves, origins, .. } = open;
        let mut pieces = pieces.into_iter();
        let mut known_leaves = leaves.into_iter();
        let mut origins = origins.into_iter();
        let mut outcomes = Vec::new();
        let mut reflinked_bytes = 0;
        for (index, item) in job.items.iter_mut().enumerate() {
            let tracked = job.tracked.get(index).copied().flatten();
            let mut leaves = known_leaves.next();
            let origins = origins.next().unwrap_or_default();
            let mut content = None;
            if let Some(&piece) = item.piece()
                && let Some(OpenPiece { sink, to_write, same_leaves, .. }) = pieces.next()
            {
                let slot;
                (slot, block) = block.split_at_mut(piece.slot_bytes());
                leaves.get_or_insert_with(|| {
                    let sent = Piece { data: piece.data - Tracked::same_pages(tracked), ..piece };
                    sent.clear_around_data(slot);
                    let mut leaves =
                        digest::leaves(self.target.location.policy.checksum, &sent, slot);
                    leaves.extend(same_leaves);
                    leaves.sort_by_key(Leaf::position);
                    leaves
                });
                let shared =
                    self.sharer.share(self.target, &sink, &piece, to_write, slot, &origins)?;
                reflinked_bytes += (shared & piece.data).byte_count(piece.length) as u64;
                sink.write_pages(&piece, to_write - shared, slot)?;
                content = Some((sink, piece));
            }
            let mut known = None;
            let unchanged = tracked.filter(|_| Tracked::is_unchanged(tracked));
            let losses = match (item, self.target.volume.tree(), unchanged) {
                (Item::Entry { entry, .. }, Some(tree), Some(Tracked { file, .. })) => {
                    let record =
                        tree.directory.keep_file(&mut self.unchanged_cursor, file, entry)?;
                    tree.note_file(&entry.path, record.totals.size);
                    reused_bytes += record.totals.data_bytes;
                    known = Some(record.totals);
                    record.losses()
                }
                (Item::Entry { entry, .. }, Some(tree), None) => {
                    self.finish_entry(tree, entry, content)?
                }
                _ => Losses::new(),
            };
            outcomes.push(Outcome { leaves: leaves.unwrap_or_default(), losses, known });
        }
        Ok(Written { job, outcomes, reused_bytes, reflinked_bytes, repeated })
    }

    /// Completes an entry that depends on no other. The rest are completed when they are committed.
    fn finish_entry(
        &mut self,
        tree: &TreeTarget,
        entry: &mut Entry,
        content: Option<(Arc<Sink>, Piece)>,
    ) -> Result<Losses> {
        let losses = match (content, &entry.node) {
            (Some((sink, piece)), _) => {
                let mut gaps = Gaps::default();
                gaps.add(&sink, &piece, false)?;
                gaps.finish(&sink)?;
                tree.finish_file(sink, entry, &mut self.closed)?
            }
            (None, Node::File { .. } | Node::Directory | Node::HardLink { .. }) => {
                return Ok(Losses::new());
            }
            (None, _) => tree.directory.make_special(&mut self.cursor, entry)?,
        };
        // They need not wait in the reorder buffer.
        entry.metadata.xattrs = Vec::new();
        Ok(losses)
    }
}

impl OpenJob {
    /// Saves a second checksum of a block that is still just as [`crate::source::Loader`] left it.
    pub(crate) fn reuse_leaves(&mut self, leaves: Vec<Vec<Leaf>>) {
        self.leaves = leaves;
    }

    /// Says, for each item, whose extents it may share.
    pub(crate) fn share_with(&mut self, origins: Vec<Vec<Origin>>) {
        self.origins = origins;
    }

    /// Reads what the target holds of each piece into `block`. Gives the pages that are not zero.
    pub(crate) fn read_target(&mut self, block: &mut [u8]) -> Result<Vec<Pages>> {
        for ((piece, slot), open) in self.job.slots().zip(&mut self.pieces) {
            if self.was_written || !open.sink.clean {
                open.held = open.sink.fetch(piece, &mut block[slot])?;
            }
        }
        Ok(self.pieces.iter().map(|open| open.held).collect())
    }

    /// Says that of the data pages only `changed` differ from what [`Self::read_target`] read.
    pub(crate) fn keep_all_but(&mut self, changed: &[Pages]) -> Result<()> {
        for (((piece, _), open), changed) in self.job.slots().zip(&mut self.pieces).zip(changed) {
            let reused = piece.data - *changed;
            if !(reused - open.held).is_empty() {
                bail!(
                    Protocol,
                    "the sender left out data that the target does not hold; upgrade it"
                );
            }
            self.reused_bytes += reused.byte_count(piece.length) as u64;
            open.to_write = open.sink.outdated(piece, *changed, open.held);
        }
        Ok(())
    }
}
