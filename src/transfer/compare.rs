//! Finds the pages that a target already holds, and decides when that is worth asking.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{
    error::{Result, bail},
    target::{Existing, Target},
    volume::{
        pages::{Pages, page_range},
        piece::Piece,
    },
    wire::{control::Compare, job::PageHashes},
};

const HASH_BYTES: usize = 16;
/// The most blocks that are sent unasked between two probes.
const MAX_BLIND_BLOCKS: u64 = 64;

/// Keyed BLAKE3. The key is new for each attempt, so nobody can prepare pages that collide.
pub(super) struct PageHasher([u8; 32]);

impl PageHasher {
    pub(super) fn new(attempt: &str) -> Self {
        Self(blake3::derive_key("pvclone 1 page comparison", attempt.as_bytes()))
    }

    /// What the receiver answers: a hash for each of `pages`.
    pub(super) fn describe(&self, piece: &Piece, pages: Pages, slot: &[u8]) -> PageHashes {
        PageHashes {
            pages,
            hashes: pages.iter().flat_map(|page| self.hash(piece, page, slot)).collect(),
        }
    }

    /// The data pages of the source's piece that the target does not hold.
    pub(super) fn lacking(&self, piece: &Piece, slot: &[u8], held: &PageHashes) -> Result<Pages> {
        if !(held.pages - piece.data).is_empty()
            || held.hashes.len() != held.pages.iter().count() * HASH_BYTES
        {
            bail!(Protocol, "the receiver described pages that it was not asked about; upgrade it");
        }
        let pairs = held.pages.iter().zip(held.hashes.chunks(HASH_BYTES));
        let equal = pairs.filter(|(page, hash)| self.hash(piece, *page, slot) == **hash);
        Ok(piece.data - equal.map(|(page, _)| page).collect())
    }

    fn hash(&self, piece: &Piece, page: usize, slot: &[u8]) -> [u8; HASH_BYTES] {
        let hash = blake3::keyed_hash(&self.0, &slot[page_range(page, piece.length)]);
        std::array::from_fn(|byte| hash.as_bytes()[byte])
    }
}

pub(super) fn when_to_compare(target: &Target) -> Compare {
    match target.existing() {
        Existing::Nothing => Compare::Never,
        Existing::Unknown => Compare::Sampled,
        Existing::Copy => Compare::Always,
    }
}

/// The data pages of the source's piece that differ from the target's. `held` are the pages that
/// were read into `target_slot`, and are not zero.
pub(super) fn differing(piece: &Piece, slot: &[u8], held: Pages, target_slot: &[u8]) -> Pages {
    let is_equal = |page: &usize| {
        let bytes = page_range(*page, piece.length);
        slot[bytes.clone()] == target_slot[bytes]
    };
    piece.data - (piece.data & held).iter().filter(is_equal).collect()
}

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
    use crate::{
        testing::{mutations, noise},
        wire::job,
    };

    #[test]
    fn a_fresh_device_is_probed_for_under_three_blocks_in_a_hundred() {
        let sampler = Sampler::new(Compare::Sampled);
        let probes = (0..2048).filter(|_| sampler.should_probe()).inspect(|_| sampler.learn(false));
        assert!((20..62).contains(&probes.count()));
    }

    #[test]
    fn no_answer_can_make_a_changed_page_pass_for_held() {
        let hasher = PageHasher::new("a");
        let piece = Piece::at(0, 10_000);
        let piece = Piece { data: piece.mapped, ..piece };
        let old = noise(1, 10_000);
        let mut new = old.clone();
        new[5000] ^= 1;
        let answer = hasher.describe(&piece, piece.data, &old);
        assert_eq!(hasher.lacking(&piece, &new, &answer).unwrap(), [1].into_iter().collect());
        for bytes in mutations(&job::encode_hashes(&[answer]).unwrap()) {
            for held in job::decode_hashes(&bytes).into_iter().flatten() {
                assert!(
                    hasher
                        .lacking(&piece, &new, &held)
                        .ok()
                        .is_none_or(|lacking| lacking.contains(1))
                );
            }
        }
    }
}
