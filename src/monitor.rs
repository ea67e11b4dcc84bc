//! The live counters of one end, and the flag that cancels it.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
pub use pvclone_api::{Phase, Progress};

use crate::error::{ErrorKind, Result, bail};

/// Watches and cancels one end of a clone from another thread. Its clones share their state.
#[derive(Debug, Clone, Default)]
pub struct Monitor(Arc<State>);

#[derive(Debug, Default)]
struct State {
    phase: Mutex<Phase>,
    counters: [AtomicU64; 9],
    cancelled: Arc<AtomicBool>,
    cut_over_requested: OnceLock<Instant>,
    has_changed_target: AtomicBool,
}

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    Total,
    Done,
    Data,
    Wire,
    Retries,
    Failures,
    Round,
    CutOverMicros,
    /// 1 once the rounds of a cut-over no longer get shorter.
    HasCaughtUp,
}

impl Monitor {
    /// The state of the clone now.
    pub fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        progress.phase = *self.0.phase.lock();
        progress.total_bytes = self.get(Counter::Total);
        progress.done_bytes = self.get(Counter::Done);
        progress.data_bytes = self.get(Counter::Data);
        progress.wire_bytes = self.get(Counter::Wire);
        progress.retries = self.get(Counter::Retries);
        progress.failures = self.get(Counter::Failures);
        progress.round = self.get(Counter::Round);
        let estimate = Duration::from_micros(self.get(Counter::CutOverMicros));
        progress.cut_over_estimate = (!estimate.is_zero()).then_some(estimate);
        progress
    }

    /// Asks the end to give up its work. It leaves a target that resumes.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    /// Another name for [`Self::cancel`].
    pub fn stop(&self) {
        self.cancel();
    }

    /// Tells a clone with [`CutOver::OnRequest`](crate::CutOver::OnRequest) that the source's writer
    /// has stopped, so that it makes its last round.
    pub fn cut_over(&self) {
        self.0.cut_over_requested.get_or_init(Instant::now);
    }

    pub(crate) fn cut_over_requested(&self) -> Option<Instant> {
        self.0.cut_over_requested.get().copied()
    }

    pub(crate) fn has_caught_up(&self) -> bool {
        self.get(Counter::HasCaughtUp) > 0
    }

    /// Runs `mark`, which marks a target as unfinished, and so is the first change to it.
    pub(crate) fn marking_target<T>(&self, mark: impl FnOnce() -> Result<T>) -> Result<T> {
        let had_changed = self.0.has_changed_target.swap(true, Relaxed);
        let marked = mark();
        if marked.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied) {
            self.0.has_changed_target.store(had_changed, Relaxed);
        }
        marked
    }

    pub(crate) fn has_changed_target(&self) -> bool {
        self.0.has_changed_target.load(Relaxed)
    }

    pub(crate) fn cancel_flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.0.cancelled)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.0.cancelled.load(Relaxed) {
            bail!(Interrupted, "stopped on request; run the same command again to resume");
        }
        Ok(())
    }

    /// Sleeps, unless cancelled meanwhile.
    pub(crate) fn pause(&self, length: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = length.checked_sub(start.elapsed()) {
            self.check()?;
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
        self.check()
    }

    /// Starts the counters again, for a monitor that has watched an earlier clone.
    pub(crate) fn reset(&self) {
        self.0.counters.iter().for_each(|counter| counter.store(0, Relaxed));
    }

    pub(crate) fn enter(&self, phase: Phase) {
        *self.0.phase.lock() = phase;
    }

    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.0.counters[counter as usize].load(Relaxed)
    }

    pub(crate) fn set(&self, counter: Counter, value: u64) {
        self.0.counters[counter as usize].store(value, Relaxed);
    }

    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        self.0.counters[counter as usize].fetch_add(amount, Relaxed);
    }
}
