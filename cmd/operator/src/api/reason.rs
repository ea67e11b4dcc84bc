//! Why something waits, failed or ended: a word for programs, and a sentence for people.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use pvclone_api::printable;
use serde::{Deserialize, Serialize};

/// The `reason` of a status or an event. Programs match on these, so none may be renamed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    // A clone that goes its way.
    Queued,
    NodeBusy,
    Starting,
    ChangingUser,
    NeedsScratch,
    Copying,
    CaughtUp,
    Flushing,
    Verifying,
    Rebinding,
    Complete,
    AlreadyComplete,

    // A clone that waits.
    SourceUnavailable,
    SourceNotBound,
    SourceNotReady,
    SourceIncomplete,
    SourceInUse,
    TargetInUse,
    TargetNotBound,
    TargetTerminating,
    NoStorageClass,
    SnapshotFailed,
    BadAnnotation,
    Quota,
    Refused,
    Unschedulable,
    ImagePull,
    ContainerConfig,
    PodNotStarted,
    NotConnected,
    Retrying,
    Evicted,
    /// Something happened that an attempt's result cannot be trusted after.
    PassVoid,
    Terminating,

    // A clone that has failed.
    SourceIsTarget,
    InvalidSource,
    InvalidSize,
    InvalidAccessModes,
    SourceReplaced,
    Superseded,
    TargetExists,
    TargetMismatch,
    TargetTaken,
    TargetLost,
    TargetTooSmall,
    IncompatibleContent,
    VolumeLost,
    NotCloned,
    PermissionDenied,
    MetadataLost,
    Mismatch,
    AgentFailed,
    PodLost,
    BackoffLimitExceeded,
    DeadlineExceeded,

    // Why the storage does not make the copy.
    NeedsAgent,
    NoProvisionerMatch,
    IncompatibleProvisioners,
    NotAdvised,
    InvalidStrategy,
    NoVolumeSnapshotClass,
    IncompatibleVolumeModes,
    NoVolumeExpansion,
    SmallerTarget,
    DriverRefused,

    // A PVC that asks to be filled.
    WaitForFirstConsumer,
    Restarting,
    BoundElsewhere,
    InvalidDataSource,
    UnknownKind,

    // Disks, and claims for them.
    Paused,
    Checking,
    Duplicate,
    WrongDisk,
    InUse,
    HoldsData,
    NoSuchNode,
    VolumeExists,
    VolumeMoved,
    StillClaimed,
    ClaimLost,
    DeviceLost,
    NameTaken,
    NoMatch,
    NoneFree,
    InvalidSelector,
    InvalidCapacity,
    OtherFinalizer,

    // PVCs that a VolumeFinalizer holds.
    Working,
    NeverUsed,
    NotFilled,
    GracePeriod,
    Kept,
    DryRun,
    StepRunning,
    StepFailed,
    InvalidJob,
    ArchiveLost,
    NoAdmissionPolicy,
    NotAdmitted,

    // A move.
    Prepared,
    Stopping,
    LastRound,
    Resuming,
    UpdatingTemplate,
    WorkloadNotReady,
    DisruptionBudget,
    PodsMustBeStopped,
    MoveConflict,
    Interrupted,

    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// Fields of a `VolumeClone`, with the values that would get it further.
pub type Suggestion = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub reason: Reason,
    pub message: String,
    /// Any one of them is a remedy. The plugin shows them as its flags.
    pub suggestions: Vec<Suggestion>,
}

/// Makes a [`Cause`] from a reason and a format string.
macro_rules! cause {
    ($reason:expr, $($text:tt)+) => { $crate::api::reason::Cause::new($reason, &format!($($text)+)) };
}
pub(crate) use cause;

impl Reason {
    /// Whether a clone that waits for this needs nobody's attention.
    pub fn is_routine(self) -> bool {
        matches!(
            self,
            Self::SourceNotBound
                | Self::SourceNotReady
                | Self::SourceIncomplete
                | Self::TargetTerminating
                | Self::Restarting
                | Self::Evicted
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

impl Cause {
    pub fn new(reason: Reason, message: &str) -> Self {
        // Text that has been through `printable` passes it again unchanged.
        Self { reason, message: printable(message.trim()), suggestions: Vec::new() }
    }

    /// Complete or Failed, as in a Job.
    pub fn as_final_condition(&self, has_succeeded: bool, now: Timestamp) -> Condition {
        Condition {
            type_: if has_succeeded { "Complete" } else { "Failed" }.to_owned(),
            status: "True".to_owned(),
            reason: self.reason.to_string(),
            message: self.to_string(),
            last_transition_time: Time(now),
            observed_generation: None,
        }
    }

    pub fn suggesting(mut self, field: &str, value: impl ToString) -> Self {
        self.suggestions.push([(field.to_owned(), value.to_string())].into());
        self
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.message, as_advice(&self.suggestions))
    }
}

/// The cause in a status's message.
pub fn without_advice<'a>(message: &'a str, suggestions: Option<&[Suggestion]>) -> &'a str {
    message.strip_suffix(&as_advice(suggestions.unwrap_or_default())).unwrap_or(message)
}

/// What follows a cause in a status's message.
fn as_advice(suggestions: &[Suggestion]) -> String {
    let describe = |suggestion: &Suggestion| {
        let fields: Vec<_> =
            suggestion.iter().map(|(key, value)| format!("{key}: {value}")).collect();
        let is_of_pods = suggestion.keys().any(|field| field.starts_with("runAs"));
        fields.join(" and ") + if is_of_pods { " in the pods' options" } else { "" }
    };
    let alternatives: Vec<String> = suggestions.iter().map(describe).collect();
    match alternatives.is_empty() {
        true => String::new(),
        false => format!(". To go on, set {}", alternatives.join(", or ")),
    }
}
