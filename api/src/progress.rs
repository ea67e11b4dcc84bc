//! The progress of a running agent, which its metrics port also serves as JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// On the metrics port. It is for the readiness probe of an agent that follows a live source.
pub const CAUGHT_UP_PATH: &str = "/caught-up";

/// What an end is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Waiting for the other end, at first or after a failure.
    #[default]
    Waiting,
    /// Checking the source and the target.
    Preparing,
    /// Moving data.
    Copying,
    /// Making the data durable.
    Flushing,
    /// Reading source and target again.
    Verifying,
    /// The copy is complete and durable.
    Done,
}

impl Phase {
    #[doc(hidden)]
    pub const ALL: [Self; 6] = [
        Self::Waiting,
        Self::Preparing,
        Self::Copying,
        Self::Flushing,
        Self::Verifying,
        Self::Done,
    ];

    /// Its name in logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Preparing => "preparing",
            Self::Copying => "copying",
            Self::Flushing => "flushing",
            Self::Verifying => "verifying",
            Self::Done => "done",
        }
    }
}

/// How far one end of a clone has got.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Progress {
    /// What the end is doing.
    pub phase: Phase,
    /// The bytes that the source has allocated; 0 until that is known.
    pub total_bytes: u64,
    /// How many of those the target has taken.
    pub done_bytes: u64,
    /// How many of those were not zero.
    pub data_bytes: u64,
    /// Bytes sent and received, with TLS.
    pub wire_bytes: u64,
    /// Connections made again after a transient failure.
    pub retries: u64,
    /// Attempts that failed.
    pub failures: u64,
    /// In a cut-over, the number of the current round. The bytes above count within it.
    pub round: u64,
    /// At the source's end, how long the last round would take now: as long as the one before.
    pub cut_over_estimate: Option<Duration>,
}

impl Progress {
    /// From 0 to 99, and 100 once the copy is durable.
    pub fn percent(&self) -> f64 {
        match (self.phase, self.total_bytes) {
            (Phase::Done, _) => 100.0,
            (_, 0) => 0.0,
            (_, total) => (self.done_bytes as f64 / total as f64 * 100.0).min(99.0),
        }
    }
}
