//! Puts written jobs back in order, and does for each what must happen in order: the digest,
//! zeroing between pieces, and whatever in a tree depends on earlier entries.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{
    target::Target,
    tree_ledger::{OpenFiles, TreeLedger},
};
use crate::{
    digest::Leaf,
    error::{Error, Result, failure},
    monitor::Monitor,
    options::ReceiveOptions,
    transfer::fold::Fold,
    volume::{
        gaps::Gaps,
        piece::Piece,
        sink::Sink,
        tree::{Loss, Losses, count_losses},
    },
    wire::job::{Item, Job, WINDOW_JOBS},
};

/// For the paths and xattrs of jobs that wait for an earlier one.
const MAX_WAITING_BYTES: usize = 16 << 20;

/// A job whose data is in the target.
pub(super) struct Written {
    pub(super) job: Job,
    /// For each item: its leaves, and the metadata that it has lost so far.
    pub(super) outcomes: Vec<(Vec<Leaf>, Losses)>,
    pub(super) reused_bytes: u64,
    pub(super) message_bytes: usize,
}

pub(super) struct Ledger {
    pub(super) files: OpenFiles,
    queue: Mutex<Queue>,
    moved: Condvar,
    /// Every job before this is committed.
    next: AtomicU64,
    complete: AtomicBool,
    pub(super) books: Mutex<Books>,
    monitor: Monitor,
}

#[derive(Default)]
struct Queue {
    /// None while a stream is writing the job.
    jobs: BTreeMap<u64, Option<Written>>,
    waiting_bytes: usize,
    /// A stream is committing, and will also take whatever becomes due meanwhile.
    draining: bool,
    /// One more than the greatest job that any attempt has begun.
    begun: u64,
    /// The same before this attempt.
    repeated_before: u64,
}

pub(super) struct Books {
    pub(super) fold: Fold,
    pub(super) reused_bytes: u64,
    pub(super) not_kept: BTreeMap<String, u64>,
    pub(super) first_page_has_data: bool,
    pub(super) tree: TreeLedger,
    /// The image, or the large file whose parts are coming.
    parts: Option<PartsSoFar>,
}

/// Follows the parts of one sink.
pub(super) struct PartsSoFar {
    pub(super) sink: Arc<Sink>,
    pub(super) gaps: Gaps,
    end: u64,
}

impl PartsSoFar {
    pub(super) fn new(sink: Arc<Sink>) -> Self {
        Self { sink, gaps: Gaps::default(), end: 0 }
    }

    fn pass(&mut self, sink: &Arc<Sink>, piece: &Piece, repeated: bool) -> Result<()> {
        if !Arc::ptr_eq(sink, &self.sink) || piece.offset < self.end {
            return Err(out_of_order());
        }
        self.end = piece.range().end;
        self.gaps.pass(sink, piece, repeated)
    }
}

impl Ledger {
    pub(super) fn new(target: &Target, options: &ReceiveOptions) -> Self {
        let books = Books {
            fold: Fold::new(options.shared.checksum, target.image().map(|sink| sink.size)),
            reused_bytes: 0,
            not_kept: BTreeMap::new(),
            first_page_has_data: false,
            tree: TreeLedger::new(options.in_pod && !options.delete),
            parts: target.image().cloned().map(PartsSoFar::new),
        };
        Self {
            files: OpenFiles::default(),
            queue: Mutex::default(),
            moved: Condvar::new(),
            next: AtomicU64::new(0),
            complete: AtomicBool::new(false),
            books: Mutex::new(books),
            monitor: options.shared.monitor.clone(),
        }
    }

    pub(super) fn next(&self) -> u64 {
        self.next.load(SeqCst)
    }

    /// Once this is true, [`Self::next`] has its final value.
    pub(super) fn is_complete(&self) -> bool {
        self.complete.load(SeqCst)
    }

    /// Forgets what a broken attempt had not committed. No stream may be at work.
    pub(super) fn rewind(&self) {
        let mut queue = self.queue.lock();
        *queue = Queue { begun: queue.begun, repeated_before: queue.begun, ..Queue::default() };
        self.files.keep_only(self.books.lock().parts.as_ref().map(|parts| &parts.sink));
    }

    /// Must see a job before any of it is written. True if an earlier attempt may have written it.
    pub(super) fn admit(&self, sequence: u64) -> Result<bool> {
        let mut queue = self.queue.lock();
        let due = sequence.checked_sub(self.next()).is_some_and(|ahead| ahead < WINDOW_JOBS);
        if !due || self.is_complete() || queue.jobs.contains_key(&sequence) {
            return Err(out_of_order());
        }
        queue.jobs.insert(sequence, None);
        queue.begun = queue.begun.max(sequence + 1);
        Ok(sequence < queue.repeated_before)
    }

    /// Takes a written job, and commits all that are due. `check_cancelled` can end a wait for room.
    pub(super) fn enter(
        &self,
        target: &Target,
        written: Written,
        check_cancelled: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let mut queue = self.queue.lock();
        while queue.waiting_bytes > MAX_WAITING_BYTES && written.job.sequence != self.next() {
            self.moved.wait_for(&mut queue, Duration::from_millis(50));
            check_cancelled()?;
        }
        queue.waiting_bytes += written.message_bytes;
        queue.jobs.insert(written.job.sequence, Some(written));
        if std::mem::replace(&mut queue.draining, true) {
            return Ok(());
        }
        while let Some(due) = queue.jobs.get_mut(&self.next()).and_then(Option::take) {
            let repeated = due.job.sequence < queue.repeated_before;
            MutexGuard::unlocked(&mut queue, || self.commit(target, &due, repeated))?;
            queue.jobs.remove(&due.job.sequence);
            queue.waiting_bytes -= due.message_bytes;
            self.next.store(due.job.sequence + 1, SeqCst);
            if due.job.last && queue.begun > self.next() {
                return Err(out_of_order());
            }
            self.complete.store(due.job.last, SeqCst);
            self.moved.notify_all();
        }
        queue.draining = false;
        Ok(())
    }

    fn commit(&self, target: &Target, written: &Written, repeated: bool) -> Result<()> {
        let books = &mut *self.books.lock();
        for (item, (leaves, losses)) in written.job.items.iter().zip(&written.outcomes) {
            let kept = books.fold.add(item, leaves, !losses.contains_key(&Loss::DeviceNode))?;
            books.count(losses);
            match (item, target) {
                (Item::Part { path, piece, .. }, _) => {
                    let sink = target
                        .image()
                        .cloned()
                        .or_else(|| self.files.get(path))
                        .ok_or_else(out_of_order)?;
                    let parts =
                        books.parts.get_or_insert_with(|| PartsSoFar::new(Arc::clone(&sink)));
                    parts.pass(&sink, piece, repeated)?;
                    books.first_page_has_data |= piece.offset == 0 && piece.data.contains(0);
                }
                (Item::Entry { entry, content }, Target::Tree(tree)) => {
                    let losses = books.tree.commit(
                        tree,
                        &self.files,
                        entry,
                        content.is_some(),
                        books.parts.take(),
                        kept,
                    )?;
                    books.count(&losses);
                }
                (Item::Entry { .. }, _) => return Err(out_of_order()),
            }
        }
        books.reused_bytes += written.reused_bytes;
        books.fold.show(&self.monitor);
        if !written.job.last {
            return Ok(());
        }
        match (target, books.parts.take()) {
            (Target::Tree(_), None) if books.tree.is_complete() => Ok(()),
            (Target::Device(_) | Target::File(..), Some(image)) => image.gaps.finish(&image.sink),
            _ => Err(out_of_order()),
        }
    }
}

impl Books {
    pub(super) fn count(&mut self, losses: &Losses) {
        count_losses(&mut self.not_kept, losses);
    }
}

pub(super) fn out_of_order() -> Error {
    failure!(
        Protocol,
        "the sender sent data out of order, or for another kind of volume; upgrade it"
    )
}
