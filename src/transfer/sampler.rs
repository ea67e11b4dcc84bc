//! Decides when it is worth asking what a target holds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::wire::control::Compare;

/// The most blocks that are sent unasked between two probes.
const MAX_BLIND_BLOCKS: u64 = 64;

/// Backs off while probes find nothing, so that a fresh clone pays for few of them. A stretch of
/// changed blocks costs at most a quarter of its length again.
pub(super) struct Sampler {
    compare: Compare,
    /// Blocks since a probe last found anything.
    missed: AtomicU64,
    /// Blocks since the last probe.
    blind: AtomicU64,
    /// Probes in a row that found nothing.
    failed_probes: AtomicU64,
}

impl Sampler {
    pub(super) fn new(compare: Compare) -> Self {
        let zero = || AtomicU64::new(0);
        Self { compare, missed: zero(), blind: zero(), failed_probes: zero() }
    }

    pub(super) fn should_probe(&self) -> bool {
        if self.compare != Compare::Sampled {
            return self.compare == Compare::Always;
        }
        // Probes that are still under way say nothing yet.
        if self.failed_probes.load(Relaxed) < 4 {
            return true;
        }
        let allowed = (self.missed.fetch_add(1, Relaxed) / 4).min(MAX_BLIND_BLOCKS);
        let due = self.blind.fetch_add(1, Relaxed) >= allowed;
        if due {
            self.blind.store(0, Relaxed);
        }
        due
    }

    pub(super) fn learn(&self, found_any: bool) {
        if found_any {
            self.failed_probes.store(0, Relaxed);
            self.missed.store(0, Relaxed);
        } else {
            self.failed_probes.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fresh_device_is_probed_for_under_three_blocks_in_a_hundred() {
        let sampler = Sampler::new(Compare::Sampled);
        let probes = (0..2048).filter(|_| sampler.should_probe()).inspect(|_| sampler.learn(false));
        assert!((20..62).contains(&probes.count()));
    }
}
