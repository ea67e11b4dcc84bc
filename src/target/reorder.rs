//! The reorder buffer. Jobs are written in any order, and committed in the order of their numbers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::parts::out_of_order;
use crate::{
    digest::{FileTotals, Leaf},
    error::{Result, bail},
    volume::{
        job::{Job, MAX_WAITING_BYTES, WINDOW_JOBS},
        tree::Losses,
    },
};

const POLL: Duration = Duration::from_millis(50);

/// A job whose data is in the target.
pub(super) struct Written {
    pub(super) job: Job,
    /// For each item.
    pub(super) outcomes: Vec<Outcome>,
    pub(super) reused_bytes: u64,
    pub(super) reflinked_bytes: u64,
    /// An earlier attempt may have written some of it.
    pub(super) repeated: bool,
}

pub(super) struct Outcome {
    pub(super) leaves: Vec<Leaf>,
    /// The metadata that it has lost so far.
    pub(super) losses: Losses,
    /// For a file that an earlier round wrote, and that has not changed.
    pub(super) known: Option<FileTotals>,
}

#[derive(Default)]
pub(super) struct ReorderBuffer {
    state: Mutex<State>,
    moved: Condvar,
    /// Every job before this is committed.
    next: AtomicU64,
    complete: AtomicBool,
}

#[derive(Default)]
struct State {
    /// None while a thread is writing the job.
    jobs: BTreeMap<u64, Option<Written>>,
    /// Jobs that were admitted, and must come again.
    handed_back: BTreeSet<u64>,
    waiting_bytes: usize,
    committer: Committer,
    /// One more than the greatest job that any attempt has begun.
    begun: u64,
    /// What `begun` was when this attempt started. Jobs before it are coming for a second time.
    begun_earlier: u64,
}

#[derive(Default, PartialEq)]
enum Committer {
    #[default]
    Idle,
    /// One thread is committing, and will also take whatever becomes due meanwhile.
    Busy,
    /// A job is half committed, so no other can follow it.
    Failed,
}

impl ReorderBuffer {
    pub(super) fn next(&self) -> u64 {
        self.next.load(SeqCst)
    }

    /// Once this is true, [`Self::next`] has its final value.
    pub(super) fn is_complete(&self) -> bool {
        self.complete.load(SeqCst)
    }

    /// Whether any job has been admitted.
    pub(super) fn has_begun(&self) -> bool {
        self.state.lock().begun > 0
    }

    /// Forgets the jobs that are not committed. No thread may be at work. False if that is not
    /// possible, because a commit has failed.
    pub(super) fn rewind(&self) -> bool {
        let mut state = self.state.lock();
        if state.committer == Committer::Failed {
            return false;
        }
        *state = State { begun: state.begun, begun_earlier: state.begun, ..State::default() };
        true
    }

    /// Must see a job before any of it is written. True if an earlier attempt may have written it.
    pub(super) fn admit(&self, sequence: u64) -> Result<bool> {
        let mut state = self.state.lock();
        let due = sequence.checked_sub(self.next()).is_some_and(|ahead| ahead < WINDOW_JOBS);
        if !due || self.is_complete() || state.jobs.contains_key(&sequence) {
            return Err(out_of_order());
        }
        state.jobs.insert(sequence, None);
        state.handed_back.remove(&sequence);
        state.begun = state.begun.max(sequence + 1);
        Ok(sequence < state.begun_earlier)
    }

    /// For an admitted job of which no data was written.
    pub(super) fn hand_back(&self, sequence: u64) {
        let mut state = self.state.lock();
        state.jobs.remove(&sequence);
        state.handed_back.insert(sequence);
    }

    /// Waits until every job before `sequence` is committed.
    pub(super) fn wait_for(
        &self,
        sequence: u64,
        check_cancelled: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        while self.next() < sequence {
            self.moved.wait_for(&mut state, POLL);
            check_cancelled()?;
        }
        Ok(())
    }

    /// Takes a written job, and commits all that are due.
    pub(super) fn add(
        &self,
        written: Written,
        commit: impl Fn(&Written) -> Result<()>,
        check_cancelled: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        while state.waiting_bytes > MAX_WAITING_BYTES && written.job.sequence != self.next() {
            if state.handed_back.contains(&self.next()) {
                // It may come again behind this job, on a connection that nobody would be reading.
                bail!(
                    Interrupted,
                    "too many xattrs or long paths are under way; run again to resume"
                );
            }
            self.moved.wait_for(&mut state, POLL);
            check_cancelled()?;
        }
        state.waiting_bytes += written.job.memory_bytes();
        state.jobs.insert(written.job.sequence, Some(written));
        if state.committer != Committer::Idle {
            return Ok(());
        }
        state.committer = Committer::Busy;
        while let Some(due) = state.jobs.get_mut(&self.next()).and_then(Option::take) {
            let after = due.job.sequence + 1;
            let mut outcome = MutexGuard::unlocked(&mut state, || commit(&due));
            if due.job.last && state.begun > after {
                outcome = Err(out_of_order());
            }
            outcome.inspect_err(|_| state.committer = Committer::Failed)?;
            state.jobs.remove(&due.job.sequence);
            state.waiting_bytes -= due.job.memory_bytes();
            self.next.store(after, SeqCst);
            self.complete.store(due.job.last, SeqCst);
            self.moved.notify_all();
        }
        state.committer = Committer::Idle;
        Ok(())
    }
}
