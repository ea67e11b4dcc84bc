//! Chooses how hard to compress, from who waits for whom.
//!
//! Only a slow link makes both ends wait at once: senders for room, and receivers for data. A slow
//! target holds up the senders alone, and a slow source the receivers alone. On a long link TCP's
//! pacing makes both wait a little even when the CPU is the limit, so waits for a CPU count against.

use std::{
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

use crate::{net::link::micros, wire::codec::Compression};

const LADDER: [Compression; 4] =
    [Compression::Off, Compression::Lz4, Compression::Zstd(1), Compression::Zstd(3)];
/// Between two rungs, blocks alternate in proportion.
const STEPS_PER_RUNG: u32 = 64;
const TOP: u32 = 3 * STEPS_PER_RUNG;
const INTERVAL: Duration = Duration::from_millis(100);
/// The share of time in which both ends may wait before more compression pays: up to level 1,
/// and above it, where half as much CPU time again saves only a twelfth of what is left.
const SETTLED_PRESSURE: [f64; 2] = [0.1, 0.6];
/// Rungs a second, for each unit of pressure above or below that.
const GAIN: f64 = 6.0;

pub(super) struct AdaptiveCompression {
    setting: Compression,
    steps: AtomicU32,
    dither: AtomicU32,
    /// The time that compressing has taken, and how much of that was spent on a CPU.
    elapsed_micros: AtomicU64,
    cpu_micros: AtomicU64,
}

/// The totals of waiting, over all streams of one attempt.
#[derive(Clone, Copy)]
pub(super) struct Waits {
    pub(super) at: Instant,
    pub(super) blocked_micros: u64,
    pub(super) starved_micros: u64,
    /// For a CPU to compress on.
    pub(super) queued_micros: u64,
}

impl AdaptiveCompression {
    pub(super) fn new(setting: Compression) -> Self {
        Self {
            setting,
            steps: AtomicU32::new(0),
            dither: AtomicU32::new(0),
            elapsed_micros: AtomicU64::new(0),
            cpu_micros: AtomicU64::new(0),
        }
    }

    /// Runs `compress`, and notes how long it had to wait for a CPU. A CPU limit shows here too.
    pub(super) fn timed<T>(&self, compress: impl FnOnce() -> T) -> T {
        let cpu_time =
            || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let start = Instant::now();
        let cpu_start = cpu_time();
        let result = compress();
        self.cpu_micros.fetch_add(micros(cpu_time().saturating_sub(cpu_start)), Relaxed);
        self.elapsed_micros.fetch_add(micros(start.elapsed()), Relaxed);
        result
    }

    /// The totals as of now, given those for the link.
    pub(super) fn waits(&self, blocked_micros: u64, starved_micros: u64) -> Waits {
        let queued_micros =
            self.elapsed_micros.load(Relaxed).saturating_sub(self.cpu_micros.load(Relaxed));
        Waits { at: Instant::now(), blocked_micros, starved_micros, queued_micros }
    }

    /// The setting for the next block.
    pub(super) fn choose(&self) -> Compression {
        if self.setting != Compression::Auto {
            return self.setting;
        }
        let steps = self.steps.load(Relaxed);
        let rung = steps / STEPS_PER_RUNG;
        let part = steps % STEPS_PER_RUNG;
        let carry = (self.dither.fetch_add(part, Relaxed) % STEPS_PER_RUNG + part) / STEPS_PER_RUNG;
        LADDER[(rung + carry) as usize]
    }

    /// Takes new totals, and replaces `earlier` with them if enough time has passed to judge.
    pub(super) fn adjust(&self, earlier: &mut Waits, now: Waits, streams: usize) {
        let elapsed = now.at - earlier.at;
        if elapsed < INTERVAL {
            return;
        }
        let share = |now: u64, earlier: u64| {
            (now.saturating_sub(earlier) as f64 / 1e6 / elapsed.as_secs_f64() / streams as f64)
                .min(1.0)
        };
        let blocked = share(now.blocked_micros, earlier.blocked_micros);
        let starved = share(now.starved_micros, earlier.starved_micros);
        let queued = share(now.queued_micros, earlier.queued_micros);
        let pressure = (blocked + starved - 1.0).max(0.0) - queued;
        let steps = f64::from(self.steps.load(Relaxed));
        let rung = f64::from(STEPS_PER_RUNG);
        let moved = |settled: f64| {
            steps + (pressure - settled) * GAIN * rung * elapsed.as_secs_f64().min(0.25)
        };
        let [low, high] = SETTLED_PRESSURE.map(moved);
        let steps = if high > 2.0 * rung { high } else { low.min(2.0 * rung) };
        #[expect(clippy::cast_possible_truncation, reason = "clamped to the ladder")]
        self.steps.store(steps.round().clamp(0.0, TOP.into()) as u32, Relaxed);
        tracing::trace!(blocked, starved, steps, queued, "compression");
        *earlier = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The choice after five seconds with these percentages of the time spent waiting.
    fn settle(
        compression: &AdaptiveCompression,
        [blocked, starved, queued]: [u64; 3],
    ) -> Compression {
        let mut waits = compression.waits(0, 0);
        for _ in 0..50 {
            let now = Waits {
                at: waits.at + INTERVAL,
                blocked_micros: waits.blocked_micros + blocked * 1000,
                starved_micros: waits.starved_micros + starved * 1000,
                queued_micros: waits.queued_micros + queued * 1000,
            };
            compression.adjust(&mut waits, now, 1);
        }
        compression.choose()
    }

    #[test]
    fn only_a_slow_link_turns_compression_on() {
        let compression = AdaptiveCompression::new(Compression::Auto);
        for waits in [[95, 5, 0], [5, 95, 0], [50, 50, 0], [35, 80, 30]] {
            assert_eq!(settle(&compression, [95, 95, 0]), Compression::Zstd(3));
            assert_eq!(settle(&compression, waits), Compression::Off);
        }
        let fixed = AdaptiveCompression::new(Compression::Lz4);
        assert_eq!(settle(&fixed, [95, 95, 0]), Compression::Lz4);
    }

    #[test]
    fn time_off_the_cpu_counts_as_queued() {
        let compression = AdaptiveCompression::new(Compression::Auto);
        compression.timed(|| std::thread::sleep(Duration::from_millis(20)));
        assert!(compression.waits(0, 0).queued_micros > 10_000);
    }
}
