//! The messages of the control connection. They are JSON, so later versions can add to them.

use serde::{Deserialize, Serialize};

use super::{
    compare::PageHashes,
    offer::{Offer, Patterns, Seal, Token},
};
use crate::{
    digest::{Checksum, Digest},
    dry_run::{Change, DryRun},
    error::{Error, ErrorKind, Result, failure},
    summary::Summary,
    text::printable,
    volume::outline::Detail,
};

/// So many changes fit in one message, however their paths are escaped.
pub(crate) const CHANGES_PER_MESSAGE: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Control {
    Offer(Box<Offer>),
    /// Space is short: how many bytes of the image are data?
    Measure,
    Measured {
        bytes: u64,
    },
    /// The receiver has these patterns too, and asks for an offer that honours them.
    Exclude {
        patterns: Patterns,
    },
    /// Asks for the outline of the directory, or else of the image.
    Outline {
        as_tree: bool,
        detail: OutlineDetail,
    },
    /// The next changes that a dry run lists.
    Changes {
        changes: Vec<Change>,
    },
    /// The end of a dry run. Its changes came before.
    DryRun {
        result: DryRun,
    },
    Accept(Accept),
    /// The first message on a data connection.
    Join {
        attempt: Token,
    },
    /// The sender's estimate of the work, for progress.
    Total {
        bytes: u64,
    },
    /// Every job before `next` is written. The receiver's streams have waited so long for data.
    Ack {
        next: u64,
        starved_micros: u64,
    },
    /// The target does not hold what a delta left out, but this for each piece.
    Differs {
        job: u64,
        held: Vec<PageHashes>,
    },
    Seal(Seal),
    /// The digests match and the data is durable.
    Sealed,
    /// The source did not change, so the marker may come off.
    Commit,
    /// `source` differs from the summary's digest if the target could not keep device nodes.
    Done {
        source: Digest,
        is_tree: bool,
        summary: Box<Summary>,
    },
    Confirm,
    Fail {
        kind: ErrorKind,
        message: String,
    },
    /// From a newer peer, and ignored.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Accept {
    /// Data connections join by it, and it keys the page hashes.
    pub(crate) attempt: Token,
    /// The first job to send, if the receiver remembers this session.
    pub(crate) resume_at: Option<u64>,
    pub(crate) is_tree: bool,
    pub(crate) compare: Compare,
    pub(crate) checksum: Checksum,
    pub(crate) verify: bool,
    /// How many data connections the receiver's memory limit has room for.
    pub(crate) most_streams: Option<usize>,
    /// Both ends remember the round before, and this one builds on it.
    #[serde(default)]
    pub(crate) is_incremental: bool,
}

/// When it is worth asking what the target holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Compare {
    Never,
    Always,
    /// Nobody knows, as with a bare device: ask less often while nothing matches.
    #[serde(other)]
    Sampled,
}

/// A [`Detail`] as it is sent.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OutlineDetail {
    Names,
    Holes,
    Content,
}

impl From<Detail> for OutlineDetail {
    fn from(detail: Detail) -> Self {
        match detail {
            Detail::Names => Self::Names,
            Detail::Holes => Self::Holes,
            Detail::Content => Self::Content,
        }
    }
}

impl From<OutlineDetail> for Detail {
    fn from(detail: OutlineDetail) -> Self {
        match detail {
            OutlineDetail::Names => Self::Names,
            OutlineDetail::Holes => Self::Holes,
            OutlineDetail::Content => Self::Content,
        }
    }
}

impl Control {
    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self)
            .map_err(|cause| failure!(Protocol, "cannot encode a message: {cause}"))
    }

    /// Makes every text in the message safe to print.
    pub(crate) fn decode(message: &[u8]) -> Result<Self> {
        let malformed = |cause: serde_json::Error| {
            let cause = printable(&cause.to_string());
            failure!(
                Protocol,
                "the peer sent a malformed message ({cause}); check that it is pvclone"
            )
        };
        let mut value = serde_json::from_slice(message).map_err(malformed)?;
        make_printable(&mut value);
        serde_json::from_value(value).map_err(malformed)
    }

    pub(crate) fn fail(error: &Error) -> Self {
        Self::Fail { kind: error.kind(), message: error.to_string() }
    }

    /// The error for a message that is not the one awaited: the peer's own, if it sent one.
    pub(crate) fn into_error(self, peer: &'static str) -> Error {
        match self {
            Self::Fail { kind, message } => Error::from_peer(peer, kind, message),
            _ => failure!(Protocol, "the {peer} sent a message out of turn; upgrade both ends"),
        }
    }
}

/// serde_json nests at most 128 deep, which bounds the recursion.
fn make_printable(value: &mut serde_json::Value) {
    use serde_json::Value;
    match value {
        Value::String(text) => *text = printable(text),
        Value::Array(values) => values.iter_mut().for_each(make_printable),
        Value::Object(fields) => {
            fields.retain(|name, _| printable(name) == *name);
            fields.values_mut().for_each(make_printable);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn messages_and_fields_from_a_newer_peer_are_passed_over() {
        assert!(matches!(Control::decode(br#"{"type":"later","x":1}"#), Ok(Control::Unknown)));
        let fail = Control::decode(br#"{"type":"fail","kind":"later","message":"m","x":1}"#);
        assert!(!fail.unwrap().into_error("sender").is_transient());
    }

    #[test]
    fn no_message_can_put_a_control_character_into_an_error() {
        let valid = br#"{"type":"fail","kind":"storage","message":"a\nb\u001b[2J"}"#;
        for bytes in mutations(valid) {
            let error =
                Control::decode(&bytes).map_or_else(|error| error, |said| said.into_error("peer"));
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
        }
    }
}
