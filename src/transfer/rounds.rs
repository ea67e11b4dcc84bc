//! Decides when each round of a cut-over starts, and which is the last.

use std::time::{Duration, Instant};

use super::stop_command;
use crate::{
    error::Result,
    monitor::{Counter, Monitor, Phase},
    net::link::micros,
    options::CutOver,
    source::SETTLING_TIME,
    summary::Summary,
};

/// Before a command is run, however much shorter they still get.
const MAX_LIVE_ROUNDS: u64 = 20;
/// A round counts as shorter if it takes less than this share of the one before.
const SHORTER: f64 = 0.9;
/// Once the rounds have caught up, the source rests for three quarters of the time, and a second at least.
const REST_PER_ROUND: u32 = 3;
const LEAST_REST: Duration = SETTLING_TIME;
/// The time of a shorter round says more about the machine's load than about the source.
const QUICK_ROUND: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);

pub(super) struct Rounds {
    how: CutOver,
    monitor: Monitor,
    /// Of the current round, from 1.
    pub(super) number: u64,
    first_began: Instant,
    began: Instant,
    /// The time that the round before took, and whether it was incremental.
    before: Option<(Duration, bool)>,
    /// Once this is known, the current round is the last.
    writer_stopped: Option<Instant>,
}

impl Rounds {
    pub(super) fn new(how: &CutOver, monitor: &Monitor) -> Self {
        let now = Instant::now();
        monitor.set(Counter::Round, 1);
        Self {
            writer_stopped: monitor.cut_over_requested().filter(|_| *how == CutOver::OnRequest),
            how: how.clone(),
            monitor: monitor.clone(),
            number: 1,
            first_began: now,
            began: now,
            before: None,
        }
    }

    pub(super) fn is_last(&self) -> bool {
        self.writer_stopped.is_some()
    }

    /// Follows a live round, and returns when the next is due. `wait` passes the given time, and
    /// fails if the target's end is lost. Even then the next round begins, as a live one.
    pub(super) fn advance(
        &mut self,
        was_incremental: bool,
        wait: impl Fn(Duration) -> Result<()>,
    ) -> Result<()> {
        let took = self.began.elapsed();
        tracing::info!(round = self.number, "a cut-over would now take about {took:.2?}");
        self.monitor.set(Counter::CutOverMicros, micros(took).max(1));
        self.monitor.enter(Phase::Waiting);
        let outcome = match &self.how {
            CutOver::Command(script) if self.has_converged(took, was_incremental) => {
                wait(Duration::ZERO)
                    .and_then(|()| stop_command::run(script, &self.monitor))
                    .map(|()| Some(Instant::now()))
            }
            // What was written just before the start can be trusted only from then on.
            CutOver::Command(_) => self.rest_until(self.first_began + SETTLING_TIME, wait),
            CutOver::OnRequest => {
                self.rest_until(Instant::now() + self.rest_after(took, was_incremental), wait)
            }
        };
        self.before = Some((took, was_incremental));
        self.number += 1;
        self.began = Instant::now();
        self.monitor.set(Counter::Round, self.number);
        outcome.map(|stopped| self.writer_stopped = stopped)
    }

    /// Adds the rounds to the result of the last.
    pub(super) fn complete(&self, mut summary: Summary) -> Summary {
        summary.rounds = self.number;
        summary.cut_over_seconds = self.writer_stopped.map(|time| time.elapsed().as_secs_f64());
        summary
    }

    /// A long rest after the first round would only give the second more to do.
    fn rest_after(&self, took: Duration, was_incremental: bool) -> Duration {
        if self.has_converged(took, was_incremental) || (self.number > 1 && took < QUICK_ROUND) {
            self.monitor.set(Counter::HasCaughtUp, 1);
        }
        match self.monitor.has_caught_up() {
            true => (took * REST_PER_ROUND).max(LEAST_REST),
            false => LEAST_REST,
        }
    }

    fn has_converged(&self, took: Duration, was_incremental: bool) -> bool {
        let is_no_shorter = self.before.is_some_and(|(before, before_was_incremental)| {
            // After a restart, one full comparison says nothing about the rounds that will follow.
            let is_setback = before_was_incremental && !was_incremental;
            took >= before.mul_f64(SHORTER) && !is_setback
        });
        is_no_shorter || self.number >= MAX_LIVE_ROUNDS
    }

    /// Ends early, and says when, if the writer is reported to have stopped.
    fn rest_until(
        &self,
        end: Instant,
        wait: impl Fn(Duration) -> Result<()>,
    ) -> Result<Option<Instant>> {
        loop {
            let requested =
                self.monitor.cut_over_requested().filter(|_| self.how == CutOver::OnRequest);
            if requested.is_some() || Instant::now() >= end {
                return Ok(requested);
            }
            wait(POLL)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_end_when_they_no_longer_get_shorter_but_not_right_after_a_restart() {
        let mut rounds = Rounds::new(&CutOver::Command("true".into()), &Monitor::default());
        let seconds = Duration::from_secs;
        assert!(!rounds.has_converged(seconds(100), false));
        rounds.before = Some((seconds(100), true));
        assert!(
            !rounds.has_converged(seconds(50), true) && rounds.has_converged(seconds(95), true)
        );
        assert!(!rounds.has_converged(seconds(900), false));
        rounds.before = Some((seconds(900), false));
        assert!(rounds.has_converged(seconds(900), false));
        rounds.number = MAX_LIVE_ROUNDS;
        assert!(rounds.has_converged(seconds(1), true));
    }

    #[test]
    fn a_follower_rests_for_long_only_once_it_has_caught_up() {
        let monitor = Monitor::default();
        let mut rounds = Rounds::new(&CutOver::OnRequest, &monitor);
        for (seconds, has_caught_up) in [(3600, false), (100, false), (95, true), (10, true)] {
            let took = Duration::from_secs(seconds);
            let rest = if has_caught_up { took * 3 } else { LEAST_REST };
            assert_eq!(rounds.rest_after(took, true), rest);
            assert_eq!(monitor.has_caught_up(), has_caught_up);
            rounds.before = Some((took, true));
            rounds.number += 1;
        }
    }
}
