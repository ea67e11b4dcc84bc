//! `VolumeClone`: the stages of its life, and what the operator must remember across a crash.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{reason::Cause, schema::open_object};

/// A stage is saved before anything is created for it, so that a crash leaves nothing unknown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all_fields = "camelCase")]
pub enum Stage {
    /// Waits for its source, for a place in the queue, and for other pods to let go of the PVCs.
    Queued { not_before: Option<Timestamp> },
    /// Creates the target, and any temporary snapshot and PVC, and waits for them.
    Preparing { attempt: Attempt },
    /// Creates the agents' pods, and what those need.
    Launching { attempt: Attempt, agents: Agents },
    /// Follows those pods.
    Running { attempt: Attempt, agents: Agents },
    /// The storage has made the copy, which is good if no writer shows up until `pods_revision`.
    Confirming { attempt: Attempt, volume: String, pods_revision: u64 },
    /// Gives that copy's PV to the target.
    Rebinding { volume: String },
    /// Marks the target as complete.
    Marking,
    /// Removes what the attempt has made. Unless the clone is over, it is then queued again.
    TearingDown { since: Timestamp, not_before: Option<Timestamp> },
    /// Nothing is left but the target.
    Finished,
    /// Deletes an unfinished target, if no pod shows up on it until `pods_revision`.
    Discarding { pods_revision: u64 },
}

/// One try at the copy. Its objects are all removed before the next begins.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    pub since: Timestamp,
    /// Both PVCs were free at this revision of pods. Any later use invalidates the attempt.
    pub pods_revision: u64,
    /// The source was in use, so a snapshot is read.
    pub is_crash_consistent: bool,
    /// The agents copy in rounds, and have not been told that the source's writer has stopped.
    pub is_live: bool,
    /// Where they have been, no pod could write to the source at this revision of pods.
    pub writer_stopped_revision: u64,
    /// Where another pod reads the source.
    pub reader_node: Option<String>,
    /// The versions of the clone, and of the import source, that it began with.
    pub generation: Option<i64>,
    pub import_generation: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Agents {
    pub layout: Layout,
    /// Where the source pod reaches the target pod.
    pub address: Option<String>,
    /// When their certificates were issued.
    pub certified: Option<Timestamp>,
    /// When progress was last seen.
    pub sampled: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Layout {
    /// It has the target, and either the source too or a download.
    OnePod,
    #[default]
    TwoPods,
}

/// Whom an agent runs as.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum User {
    /// Without capabilities. The first group is its own, and any `fsGroup`.
    Plain { uid: u32, groups: Vec<u32> },
    /// With the capabilities to read any file, and to set owners and modes.
    Root,
    /// With those to make device nodes and set file capabilities too.
    RootForSpecialFiles,
}

/// The users that the operator has chosen, after others were denied.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChosenUsers {
    pub reader: User,
    pub writer: User,
    pub changes: u8,
    /// What the clone fails with if these users are not admitted.
    pub denial: Cause,
}

/// What outlasts an attempt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// A new source of the same name is not this clone's.
    pub source_uid: Option<String>,
    /// The same for the target.
    pub target_uid: Option<String>,
    /// Another pod has used the target, or may have.
    pub target_used: Option<bool>,
    /// This clone has created the target, in a class that makes new volumes.
    pub target_is_new: Option<bool>,
    /// An agent has found the target empty.
    pub target_is_blank: Option<bool>,
    /// When the clone gave up its place in the queue.
    pub requeued: Option<Time>,
    /// How often it has.
    pub requeues: Option<i32>,
    /// How often a pod was evicted.
    pub evictions: Option<i32>,
    /// The import needs scratch space.
    pub scratch: Option<bool>,
    /// One pod could not get both volumes.
    pub needs_two_pods: Option<bool>,
    /// The CPU limit that a quota asks for, in thousandths.
    pub cpu_limit_millis: Option<i32>,
    /// Whom the agents run as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "open_object")]
    pub users: Option<ChosenUsers>,
    #[serde(flatten)]
    pub first_release: FirstRelease,
}

/// How the first release recorded the stage. It is only read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FirstRelease {
    pub pass: Option<FirstReleaseAttempt>,
    pub not_before: Option<MicroTime>,
    pub volume: Option<String>,
    pub filled: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FirstReleaseAttempt {
    pub since: Option<Time>,
    pub pods_revision: Option<i64>,
    pub crash_consistent: Option<bool>,
    pub import_generation: Option<i64>,
    pub address: Option<String>,
    pub certified: Option<Time>,
    pub launched: Option<bool>,
    pub sampled: Option<MicroTime>,
    pub void: Option<String>,
    pub ended: Option<Time>,
}

impl Stage {
    /// Present while another pod on the source or the target would spoil the copy.
    pub fn attempt(&self) -> Option<&Attempt> {
        match self {
            Self::Preparing { attempt }
            | Self::Launching { attempt, .. }
            | Self::Running { attempt, .. }
            | Self::Confirming { attempt, .. } => Some(attempt),
            _ => None,
        }
    }

    /// Whether objects of an attempt may exist.
    pub fn has_objects(&self) -> bool {
        !matches!(self, Self::Queued { .. } | Self::Finished | Self::Discarding { .. })
    }
}

impl User {
    pub fn is_root(&self) -> bool {
        !matches!(self, Self::Plain { uid: 1.., .. })
    }
}
