//! Why an agent failed, as it writes that to `--result-file`.

use serde::{Deserialize, Serialize};

use crate::owners::Owners;

/// A failure, with what the operator needs to decide on its next attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The thing, the cause and the remedy.
    pub error: String,
    /// Its class.
    pub kind: ErrorKind,
    /// It happened at the other end, which reported it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_peer: bool,
    /// Of a source directory, where permissions or metadata are the cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_owners: Option<Owners>,
    /// Only from an agent that has the target, and has not changed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<TargetState>,
}

/// A target that an agent has left as it found it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetState {
    /// It may hold data.
    Unchanged,
    /// A directory that holds nothing.
    Empty,
}

/// The class of an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or a variable is wrong.
    Usage,
    /// A certificate, a key or a ticket is wrong, expired or damaged.
    Identity,
    /// A read, a write or a sync failed.
    Storage,
    /// This user may not read or write a file or a device.
    Denied,
    /// The target cannot keep an owner, a mode or the like, and the policy is strict.
    Metadata,
    /// An image must be converted, and scratch space was ruled out.
    NeedsScratch,
    /// The target is too small, or has filled up.
    NoSpace,
    /// An uploaded or imported stream is malformed, or ends too soon.
    Damaged,
    /// The server is not pvclone.
    Foreign,
    /// The source changed while it was being read.
    SourceChanged,
    /// Two digests that should be equal differ.
    Mismatch,
    /// The peer sent something that the protocol forbids.
    Protocol,
    /// The peer cannot be reached, or went silent.
    Connection,
    /// Another clone is using the target.
    Busy,
    /// One end was told to stop.
    Interrupted,
    /// The source or the target cannot be used as asked. Also stands for kinds from a newer peer.
    #[serde(other)]
    Refused,
}

impl ErrorKind {
    /// Whether the same command may succeed later with nothing changed.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Connection | Self::Busy | Self::Interrupted)
    }
}
