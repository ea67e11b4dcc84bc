//! The live counters of one end, and the flag that cancels it.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::error::{Result, bail};

/// Watches and cancels one end of a clone from another thread. Its clones share their state.
#[derive(Debug, Clone, Default)]
pub struct Monitor(Arc<State>);

#[derive(Debug, Default)]
struct State {
    phase: Mutex<Phase>,
    counters: [AtomicU64; 8],
    cancelled: Arc<AtomicBool>,
    cut_over_requested: OnceLock<Instant>,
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
}

/// What an end is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Waiting for the other end, at first or after a failure.
    #[default]
    Waiting,
    /// Checking the source and the target.
    Preparing,
    /// Moving data.
    Copying,
    /// Making the data durable.
    Flushing,
    /// Reading source and target again.
    Verifying,
    /// The copy is complete and durable.
    Done,
}

impl Phase {
    pub(crate) const ALL: [Self; 6] = [
        Self::Waiting,
        Self::Preparing,
        Self::Copying,
        Self::Flushing,
        Self::Verifying,
        Self::Done,
    ];

    /// Its name in logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Preparing => "preparing",
            Self::Copying => "copying",
            Self::Flushing => "flushing",
            Self::Verifying => "verifying",
            Self::Done => "done",
        }
    }
}

/// One reading of a [`Monitor`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// What the end is doing.
    pub phase: Phase,
    /// The bytes that the source has allocated; 0 until that is known.
    pub total_bytes: u64,
    /// How many of those the target has taken.
    pub done_bytes: u64,
    /// How many of those were not zero.
    pub data_bytes: u64,
    /// Bytes sent and received, with TLS.
    pub wire_bytes: u64,
    /// Connections made again after a transient failure.
    pub retries: u64,
    /// Attempts that failed.
    pub failures: u64,
    /// In a cut-over, the number of the current round. The bytes above count within it.
    pub round: u64,
    /// At the source's end, how long the last round would take now: as long as the one before.
    pub cut_over_estimate: Option<Duration>,
}

impl Progress {
    /// From 0 to 99, and 100 once the copy is durable.
    pub fn percent(&self) -> f64 {
        match (self.phase, self.total_bytes) {
            (Phase::Done, _) => 100.0,
            (_, 0) => 0.0,
            (_, total) => (self.done_bytes as f64 / total as f64 * 100.0).min(99.0),
        }
    }
}

impl Monitor {
    /// The state of the clone now.
    pub fn progress(&self) -> Progress {
        Progress {
            phase: *self.0.phase.lock(),
            total_bytes: self.get(Counter::Total),
            done_bytes: self.get(Counter::Done),
            data_bytes: self.get(Counter::Data),
            wire_bytes: self.get(Counter::Wire),
            retries: self.get(Counter::Retries),
            failures: self.get(Counter::Failures),
            round: self.get(Counter::Round),
            cut_over_estimate: Some(Duration::from_micros(self.get(Counter::CutOverMicros)))
                .filter(|estimate| !estimate.is_zero()),
        }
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
