//! One cap on the rate of all the streams of a clone.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How much unused time may be spent later. It also makes up for sleeps that overshoot.
const BURST: Duration = Duration::from_millis(50);

pub(crate) struct Throttle {
    bytes_per_second: f64,
    /// Small enough that every stream sends several times a second, which is its keepalive.
    pub(crate) slice_bytes: usize,
    paid_until: Mutex<Instant>,
}

impl Throttle {
    pub(crate) fn new(bytes_per_second: u64, streams: usize) -> Self {
        let per_stream = usize::try_from(bytes_per_second).unwrap_or(usize::MAX) / streams;
        Self {
            bytes_per_second: bytes_per_second.max(1) as f64,
            slice_bytes: (per_stream / 8).max(16),
            paid_until: Mutex::new(Instant::now()),
        }
    }

    pub(crate) fn takes_over_a_second(&self, bytes: usize) -> bool {
        bytes as f64 > self.bytes_per_second
    }

    /// Books `bytes`, and says how long to wait before sending them.
    pub(crate) fn book(&self, bytes: usize) -> Duration {
        let now = Instant::now();
        let mut paid_until = self.paid_until.lock();
        let from = now.checked_sub(BURST).unwrap_or(now).max(*paid_until);
        *paid_until = from + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
        paid_until.saturating_duration_since(now)
    }
}
