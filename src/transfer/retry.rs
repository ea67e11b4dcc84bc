//! Decides whether a failed attempt gets another, and after how long.

use std::time::{Duration, Instant};

use crate::{
    error::{Error, Result},
    monitor::{Counter, Monitor, Phase},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// A server that has never accepted us is more likely a wrong address than a restart.
const FIRST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Both pods start at once, and the first should not sleep through the other's start.
const LONGEST_FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A longer attempt was busy with something that no job shows, such as an outline.
const MOST_LOST_PER_ATTEMPT: Duration = Duration::from_secs(60);
const WARN_EVERY: Duration = Duration::from_secs(60);

pub(super) struct Retry {
    timeout: Option<Duration>,
    /// Time lost since the clone last got further than ever.
    lost: Duration,
    pause: Duration,
    last_reached: Option<u64>,
    furthest: Option<u64>,
    last_warning: Option<(String, Instant)>,
}

impl Retry {
    pub(super) fn new(timeout: Option<Duration>) -> Self {
        Self {
            timeout,
            lost: Duration::ZERO,
            pause: FIRST_PAUSE,
            last_reached: None,
            furthest: None,
            last_warning: None,
        }
    }

    /// Waits for the next attempt, or gives the error back if there is none. `reached` counts the
    /// jobs that a receiver has taken.
    pub(super) fn wait_after(
        &mut self,
        error: Error,
        reached: Option<u64>,
        took: Duration,
        monitor: &Monitor,
    ) -> Result<()> {
        monitor.check()?;
        monitor.add(Counter::Failures, 1);
        monitor.enter(Phase::Waiting);
        let Some(pause) = self.after(&error, reached, took) else {
            return Err(error);
        };
        // A server that stays away would otherwise fill the log with one line.
        let said = error.to_string();
        match self
            .last_warning
            .as_ref()
            .filter(|(text, at)| *text == said && at.elapsed() < WARN_EVERY)
        {
            Some(_) => tracing::debug!("trying again in {pause:?}: {error}"),
            None => {
                tracing::warn!("trying again in {pause:?}: {error}");
                self.last_warning = Some((said, Instant::now()));
            }
        }
        monitor.pause(pause)?;
        monitor.add(Counter::Retries, 1);
        Ok(())
    }

    /// The pause before the next attempt.
    fn after(&mut self, error: &Error, reached: Option<u64>, took: Duration) -> Option<Duration> {
        if reached > self.furthest {
            self.furthest = reached;
            self.lost = Duration::ZERO;
            self.pause = FIRST_PAUSE;
        } else if reached == self.last_reached {
            // Otherwise it was comparing with a restarted receiver, which may take hours.
            self.lost += took.min(MOST_LOST_PER_ATTEMPT);
        }
        self.last_reached = reached;
        let default = if reached.is_some() { DEFAULT_TIMEOUT } else { FIRST_TIMEOUT };
        let pause = self.pause.min(self.timeout.unwrap_or(default).saturating_sub(self.lost));
        self.lost += pause;
        let longest = if reached.is_some() { LONGEST_PAUSE } else { LONGEST_FIRST_PAUSE };
        self.pause = (self.pause * 2).min(longest);
        (error.is_transient() && !pause.is_zero()).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::failure;

    fn waited(timeout: Option<Duration>, reached: impl Fn(u64) -> Option<u64>) -> Duration {
        let mut retry = Retry::new(timeout);
        let lost = failure!(Connection, "lost");
        (0..10_000).map_while(|attempt| retry.after(&lost, reached(attempt), Duration::ZERO)).sum()
    }

    #[test]
    fn patience_runs_out_unless_the_clone_gets_further() {
        assert_eq!(waited(None, |_| None), FIRST_TIMEOUT);
        assert_eq!(waited(None, |_| Some(7)), DEFAULT_TIMEOUT);
        assert_eq!(waited(None, |attempt| Some(7 - attempt % 2)), DEFAULT_TIMEOUT);
        assert_eq!(waited(None, Some), FIRST_PAUSE * 10_000);
        assert_eq!(waited(Some(Duration::ZERO), Some), Duration::ZERO);
    }

    #[test]
    fn a_cut_after_an_hour_of_other_work_is_retried() {
        let mut retry = Retry::new(None);
        let hour = Duration::from_secs(3600);
        assert!((0..3).all(|_| retry.after(&failure!(Connection, "cut"), Some(0), hour).is_some()));
    }

    #[test]
    fn a_permanent_failure_is_not_retried() {
        assert_eq!(
            Retry::new(None).after(&failure!(Storage, "full"), Some(1), Duration::ZERO),
            None
        );
    }
}
