//! The digest of one file or device: a fold of the checksums of its leaves that are not zero.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use twox_hash::XxHash3_128;

use super::{Checksum, Digest, algorithm};
use crate::volume::{
    pages::{BLOCK_LEAVES, LEAF_BYTES},
    piece::Piece,
};

/// The checksum of one leaf that holds data.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Leaf {
    index: u64,
    /// XXH3 fills the first half.
    sum: [u8; 32],
}

impl Leaf {
    /// Its place within its block.
    pub(crate) fn position(&self) -> usize {
        usize::from(self.index.to_le_bytes()[0]) % BLOCK_LEAVES
    }
}

/// Checksums the leaves of a piece that hold data. Their other pages must be zero in `slot`.
pub fn leaves(checksum: Checksum, piece: &Piece, slot: &[u8]) -> Vec<Leaf> {
    let summed = piece.leaves_with_data(slot).map(|(leaf, bytes)| {
        let mut sum = [0; 32];
        match checksum {
            Checksum::Xxh3 => sum[..16].copy_from_slice(&XxHash3_128::oneshot(bytes).to_be_bytes()),
            Checksum::Sha256 => sum = Sha256::digest(bytes).into(),
        }
        Leaf { index: piece.offset / LEAF_BYTES as u64 + leaf as u64, sum }
    });
    summed.collect()
}

#[derive(Clone)]
pub(crate) struct ContentFold {
    checksum: Checksum,
    hasher: Sha256,
}

impl ContentFold {
    pub(crate) fn new(checksum: Checksum) -> Self {
        let hasher = Sha256::new_with_prefix("pv1:").chain_update(algorithm(checksum, false));
        Self { checksum, hasher: hasher.chain_update("\n") }
    }

    /// Takes leaves in rising order.
    pub(crate) fn add(&mut self, leaves: &[Leaf]) {
        let width = if self.checksum == Checksum::Xxh3 { 16 } else { 32 };
        for leaf in leaves {
            self.hasher.update(leaf.index.to_be_bytes());
            self.hasher.update(&leaf.sum[..width]);
        }
    }

    /// Gives the digest, and starts again for the next file.
    pub(crate) fn finish(&mut self, length: u64) -> Digest {
        let Self { checksum, hasher } = std::mem::replace(self, Self::new(self.checksum));
        let hash = hasher.chain_update(length.to_be_bytes()).finalize().into();
        Digest { checksum, is_tree: false, length, hash }
    }
}
