//! `VolumeClone`: how far it has got.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    clone::Strategy,
    clone_stage::{Record, Stage},
    reason::{Cause, Reason, Suggestion, without_advice},
    schema::{builtin, open_object},
};

/// How far the clone has got.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloneStatus {
    /// Succeeded and Failed are final.
    #[serde(default)]
    pub phase: Phase,
    /// One word for the cause of the phase.
    #[schemars(with = "Option<String>")]
    pub reason: Option<Reason>,
    /// The cause, and the remedy.
    pub message: Option<String>,
    /// The remedies of the message that are fields to set. Any one will do.
    pub suggestions: Option<Vec<Suggestion>>,
    /// Complete or Failed, as in a Job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "builtin::<Vec<Condition>>")]
    pub conditions: Vec<Condition>,
    /// The strategy in use. With auto it becomes copy if the driver will not clone.
    pub strategy: Option<Strategy>,
    /// Why auto chose to copy.
    pub strategy_reason: Option<String>,
    /// The place in the queue at the last reconcile, from 1.
    pub queue_position: Option<i64>,
    /// What the source has allocated.
    pub total_bytes: Option<i64>,
    /// How much of it the target has taken.
    pub done_bytes: Option<i64>,
    /// How much of the data the target held already.
    pub reused_bytes: Option<i64>,
    /// What the last attempt sent and received. One pod sends nothing.
    pub wire_bytes: Option<i64>,
    /// 100 only when the copy is durable.
    pub percent: Option<i64>,
    /// The rate over the last few seconds.
    pub bytes_per_second: Option<i64>,
    /// The time left at that rate, such as 4m 10s.
    pub eta: Option<String>,
    /// What `pvclone digest --check` accepts for the target. The storage's own clones have none.
    pub digest: Option<String>,
    /// How many entries lost each kind of metadata.
    pub not_kept: Option<BTreeMap<String, i64>>,
    /// Anything else to know about the copy.
    pub notes: Option<Vec<String>>,
    /// How many failures have counted against backoffLimit.
    #[serde(default)]
    pub retries: i32,
    /// When it succeeded or failed.
    pub completion_time: Option<Time>,
    /// What the operator is doing. Programs should not read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "open_object")]
    pub stage: Option<Stage>,
    /// The operator's own notes. Programs should not read them.
    #[serde(default)]
    pub record: Record,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Waiting,
    Copying,
    Verifying,
    Succeeded,
    Failed,
}

impl Phase {
    pub const ALL: [Self; 6] = [
        Self::Pending,
        Self::Waiting,
        Self::Copying,
        Self::Verifying,
        Self::Succeeded,
        Self::Failed,
    ];

    pub fn is_warning(self, reason: Reason) -> bool {
        self == Self::Failed || (self == Self::Waiting && !reason.is_routine())
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl CloneStatus {
    pub fn show(&mut self, phase: Phase, cause: Cause) {
        self.phase = phase;
        self.queue_position = None;
        self.reason = Some(cause.reason);
        self.message = Some(cause.to_string());
        self.suggestions = Some(cause.suggestions).filter(|all| !all.is_empty());
        if phase != Phase::Copying {
            self.bytes_per_second = None;
            self.eta = None;
        }
    }

    pub fn finish(&mut self, phase: Phase, cause: Cause, now: Timestamp) {
        self.conditions = vec![cause.as_final_condition(phase == Phase::Succeeded, now)];
        self.completion_time = Some(Time(now));
        if phase == Phase::Succeeded {
            self.percent = Some(100);
            self.done_bytes = self.total_bytes;
        }
        self.show(phase, cause);
    }

    /// The message without its suggestions.
    pub fn cause(&self) -> Option<&str> {
        Some(without_advice(self.message.as_deref()?, self.suggestions.as_deref()))
    }

    /// Every way in which the copy differs from its source.
    pub fn all_notes(&self) -> Vec<String> {
        let lost = self.not_kept.iter().flatten();
        let lost = lost.map(|(kind, entries)| format!("not kept for {entries} entries: {kind}"));
        self.notes.iter().flatten().cloned().chain(lost).collect()
    }
}
