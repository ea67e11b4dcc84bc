//! The choice of checksum under a digest.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// The checksum of each 64 KiB leaf of the digest.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Checksum {
    /// XXH3-128: fast, and catches accidents
    #[default]
    Xxh3,
    /// SHA-256: slower, and also catches forgery
    Sha256,
}

/// The first half of a keyed hash. With a key that nobody knows beforehand, 128 bits are enough.
pub(crate) fn shortened(hash: blake3::Hash) -> [u8; 16] {
    std::array::from_fn(|byte| hash.as_bytes()[byte])
}
