//! Chooses between the two ways of comparing a job with the target.
//!
//! A probe waits a round trip for its answer. A delta does not wait, but if the target turns out to
//! differ, both ends read that job again.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use crate::{
    volume::job::{Job, MAX_WAITING_BYTES, WINDOW_JOBS},
    wire::{Revision, control::Compare},
};

/// Deltas are used below half of this. It rises while over a third of the jobs differ.
const MOST_DOUBT: u32 = 32;

pub(super) struct Pipelining {
    is_possible: AtomicBool,
    compare: Compare,
    is_long_link: bool,
    doubt: AtomicU32,
}

impl Pipelining {
    pub(super) fn new(peer: Revision, compare: Compare, is_long_link: bool) -> Self {
        // Nothing says yet that a bare device holds any of the source.
        let doubt = if compare == Compare::Always { 0 } else { MOST_DOUBT };
        Self { is_possible: (!peer.is_first()).into(), compare, is_long_link, doubt: doubt.into() }
    }

    /// Must see every job. While one is handed back, the receiver has to keep all that follow.
    pub(super) fn check_size(&self, job: &Job) {
        if job.memory_bytes() as u64 * WINDOW_JOBS > MAX_WAITING_BYTES as u64 {
            self.is_possible.store(false, Relaxed);
        }
    }

    /// True if the next comparison should be a delta. It counts as equal until it is handed back.
    pub(super) fn try_delta(&self) -> bool {
        let is_worth_it =
            self.is_possible.load(Relaxed) && self.doubt.load(Relaxed) < MOST_DOUBT / 2;
        if is_worth_it {
            self.shift(-1);
        }
        is_worth_it
    }

    /// Takes what a probe, or a delta that was handed back, has shown.
    pub(super) fn learn(&self, holds_some: bool, holds_all: bool, was_delta: bool) {
        // On a long link, reading twice costs less than waiting.
        let would_pay = match self.is_long_link {
            true => holds_some || self.compare == Compare::Always,
            false => holds_all,
        };
        self.shift(if would_pay { -1 } else { 2 } + i32::from(was_delta));
    }

    fn shift(&self, by: i32) {
        let shifted = |doubt: u32| Some(doubt.saturating_add_signed(by).min(MOST_DOUBT));
        self.doubt.fetch_update(Relaxed, Relaxed, shifted).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 1,000 jobs, of which every `nth` has a changed page.
    fn deltas(peer: Revision, is_long_link: bool, nth: u32) -> usize {
        let pipelining = Pipelining::new(peer, Compare::Always, is_long_link);
        let is_delta = |job: &u32| {
            let was_delta = pipelining.try_delta();
            let holds_all = !job.is_multiple_of(nth);
            if !(was_delta && holds_all) {
                pipelining.learn(true, holds_all, was_delta);
            }
            was_delta
        };
        (0..1000).filter(is_delta).count()
    }

    #[test]
    fn deltas_are_given_up_only_where_most_jobs_differ_and_the_link_is_short() {
        assert_eq!(deltas(Revision::OURS, false, 10), 1000);
        assert_eq!(deltas(Revision::OURS, true, 1), 1000);
        assert!(deltas(Revision::OURS, false, 1) < 10);
        assert_eq!(deltas(Revision::of(&Default::default()), true, 10), 0);
    }
}
