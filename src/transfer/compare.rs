//! Finds the pages that a target already holds.

use crate::{
    digest::shortened,
    error::{Result, bail},
    target::{Existing, Target},
    volume::{
        job::Job,
        pages::{Pages, page_range},
        piece::Piece,
    },
    wire::{
        compare::{Hash, PageHashes},
        control::Compare,
    },
};

/// Keyed BLAKE3. The key is new for each attempt, so nobody can prepare pages that collide.
pub(super) struct PageHasher([u8; 32]);

impl PageHasher {
    pub(super) fn new(attempt: &str) -> Self {
        Self(blake3::derive_key("pvclone 1 page comparison", attempt.as_bytes()))
    }

    /// What the receiver answers: a hash for each data page that it has read into `block`.
    pub(super) fn describe(&self, job: &Job, held: &[Pages], block: &[u8]) -> Vec<PageHashes> {
        let of_piece = |((piece, slot), held): ((&Piece, _), &Pages)| {
            let slot: &[u8] = &block[slot];
            let pages = *held & piece.data;
            let hashes = pages.iter().flat_map(|page| self.of_page(piece, page, slot));
            PageHashes { pages, hashes: hashes.collect() }
        };
        job.slots().zip(held).map(of_piece).collect()
    }

    /// The data pages of each of the source's pieces that the target does not hold.
    pub(super) fn lacking(
        &self,
        job: &Job,
        block: &[u8],
        held: &[PageHashes],
    ) -> Result<Vec<Pages>> {
        let mut answers = held.iter();
        let mut lacking = Vec::new();
        for (piece, slot) in job.slots() {
            // A live source may have changed since the question, and is then sent as it is now.
            let Some(held) = answers.next() else {
                lacking.push(piece.data);
                continue;
            };
            let (hashes, []) = held.hashes.as_chunks() else {
                bail!(Protocol, "the receiver sent part of a hash; upgrade it");
            };
            let slot = &block[slot];
            let pairs =
                held.pages.iter().zip(hashes).filter(|(page, _)| piece.data.contains(*page));
            let equal = pairs.filter(|(page, hash)| self.of_page(piece, *page, slot) == **hash);
            lacking.push(piece.data - equal.map(|(page, _)| page).collect());
        }
        Ok(lacking)
    }

    /// For each piece, one hash of all its data pages but those that are `sent`.
    pub(super) fn of_rest(&self, job: &Job, sent: &[Pages], block: &[u8]) -> Vec<Hash> {
        let of_piece = |((piece, slot), sent): ((&Piece, _), &Pages)| {
            let slot: &[u8] = &block[slot];
            let mut hasher = blake3::Hasher::new_keyed(&self.0);
            for run in (piece.data - *sent).byte_runs(piece.length) {
                hasher.update(&slot[run]);
            }
            shortened(hasher.finalize())
        };
        job.slots().zip(sent).map(of_piece).collect()
    }

    fn of_page(&self, piece: &Piece, page: usize, slot: &[u8]) -> Hash {
        shortened(blake3::keyed_hash(&self.0, &slot[page_range(page, piece.length)]))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        testing::{mutations, noise},
        volume::{job::Item, tree::TreePath},
        wire::compare::{decode_hashes, encode_hashes},
    };

    #[test]
    fn no_answer_can_make_a_changed_page_pass_for_held() {
        let hasher = PageHasher::new("a");
        let piece = Piece::at(0, 12_288);
        let piece = Piece { data: piece.mapped, ..piece };
        let items = vec![Item::Part { path: TreePath::default(), size: 12_288, piece }];
        let job = Job::new(0, items, false);
        let old = noise(1, 12_288);
        let mut new = old.clone();
        new[5000] ^= 1;
        let answer = hasher.describe(&job, &job.data(), &old);
        let lacking = hasher.lacking(&job, &new, &answer).unwrap();
        assert_eq!(lacking, [[1].into_iter().collect()]);
        assert_eq!(hasher.of_rest(&job, &lacking, &old), hasher.of_rest(&job, &lacking, &new));
        let nothing = [Pages::default()];
        assert_ne!(hasher.of_rest(&job, &nothing, &old), hasher.of_rest(&job, &nothing, &new));
        for bytes in mutations(&encode_hashes(&answer).unwrap()) {
            let lacking = decode_hashes(&bytes).and_then(|held| hasher.lacking(&job, &new, &held));
            assert!(lacking.ok().is_none_or(|lacking| lacking[0].contains(1)));
        }
    }
}
