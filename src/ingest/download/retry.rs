//! When to try again, and when to give up.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use hyper::header::{HeaderMap, RETRY_AFTER};

use super::{Failure, Limits};

pub(super) struct Retries {
    limits: Limits,
    total: u32,
    fruitless: u32,
    /// How far the download had come at the last failure.
    offset: Option<u64>,
}

impl Retries {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, total: 0, fruitless: 0, offset: None }
    }

    /// Pauses before the next try at `name`, or gives the failure back.
    pub(super) async fn wait(
        &mut self,
        name: &str,
        failure: Failure,
        offset: Option<u64>,
    ) -> Result<(), Failure> {
        let Some(pause) = self.pause(&failure, offset) else {
            return Err(failure);
        };
        tracing::warn!("{name}: {failure}; trying again in {pause:.1?}");
        tokio::time::sleep(pause).await;
        Ok(())
    }

    /// The pause before the next try, or `None` to give up. `offset` is how far the download has
    /// come, or `None` if the object has not begun to arrive.
    pub(super) fn pause(&mut self, failure: &Failure, offset: Option<u64>) -> Option<Duration> {
        if offset > self.offset {
            self.offset = offset;
            self.fruitless = 0;
        }
        let allowed = match offset {
            Some(_) => self.limits.fruitless_retries,
            None => self.limits.open_retries,
        };
        if !failure.is_worth_retrying()
            || self.fruitless >= allowed
            || self.total >= self.limits.total_retries
        {
            return None;
        }
        let factor = 2_u32.saturating_pow(self.fruitless);
        let longest = self.limits.longest_pause;
        let full = self.limits.first_pause.saturating_mul(factor).min(longest);
        self.fruitless += 1;
        self.total += 1;
        // Up to a quarter comes off, so that pods cut off together do not come back together.
        let [chance, ..] = RandomState::new().hash_one(self.total).to_le_bytes();
        let pause = full - full / 1024 * u32::from(chance);
        let asked = match failure {
            Failure::Status { retry_after, .. } => retry_after.unwrap_or_default(),
            _ => Duration::ZERO,
        };
        Some(pause.max(asked.min(longest)))
    }
}

/// The wait that a `Retry-After` header asks for, in seconds or as a date.
pub(super) fn retry_after(map: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = map.get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    httpdate::parse_http_date(text).ok()?.duration_since(now).ok()
}
