//! The content digest, as `docs/reference/digest.md` specifies it.

mod checksum;
mod content;
mod fold;
mod tree;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

pub use self::{
    checksum::Checksum,
    content::{Leaf, leaves},
};
pub(crate) use self::{
    checksum::shortened,
    content::ContentFold,
    fold::{FileTotals, Fold},
    tree::describe,
};
use crate::error::{Error, Result, failure};

/// Identifies a volume's content, whatever its holes, its mode or the way it was sent.
///
/// Its text is `pv1:ALGORITHM:LENGTH:HEX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest {
    pub(crate) checksum: Checksum,
    pub(crate) is_tree: bool,
    pub(crate) length: u64,
    pub(crate) hash: [u8; 32],
}

fn algorithm(checksum: Checksum, is_tree: bool) -> &'static str {
    match (checksum, is_tree) {
        (Checksum::Xxh3, false) => "xxh3",
        (Checksum::Xxh3, true) => "xxh3-tree",
        (Checksum::Sha256, false) => "sha256",
        (Checksum::Sha256, true) => "sha256-tree",
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let algorithm = algorithm(self.checksum, self.is_tree);
        write!(formatter, "pv1:{algorithm}:{}:{}", self.length, hex::encode(self.hash))
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.trim()).ok_or_else(|| {
            failure!(
                Usage,
                "a digest looks like pv1:xxh3:LENGTH:HEX, with 64 hex digits; copy it whole"
            )
        })
    }
}

fn parse(text: &str) -> Option<Digest> {
    let (name, rest) = text.strip_prefix("pv1:")?.split_once(':')?;
    let (length, digits) = rest.split_once(':')?;
    let (checksum, is_tree) = [Checksum::Xxh3, Checksum::Sha256]
        .into_iter()
        .flat_map(|checksum| [(checksum, false), (checksum, true)])
        .find(|&(checksum, is_tree)| algorithm(checksum, is_tree) == name)?;
    let mut hash = [0; 32];
    hex::decode_to_slice(digits, &mut hash).ok()?;
    Some(Digest { checksum, is_tree, length: length.parse().ok()?, hash })
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn whatever_parses_survives_a_round_trip() {
        let text = format!("pv1:sha256-tree:4096:{}", "5a".repeat(32));
        assert_eq!(text.parse::<Digest>().unwrap().to_string(), text);
        for bytes in mutations(text.as_bytes()) {
            if let Ok(digest) = String::from_utf8_lossy(&bytes).parse::<Digest>() {
                assert_eq!(digest.to_string().parse::<Digest>().unwrap(), digest);
            }
        }
    }
}
