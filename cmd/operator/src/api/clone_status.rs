//! `VolumeClone`: how far it has got, and what the operator must remember across a crash.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time},
    jiff::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{clone::Strategy, schema::builtin};
use crate::error::Cause;

/// How far the clone has got.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CloneStatus {
    /// Succeeded and Failed are final.
    #[serde(default)]
    pub(crate) phase: Phase,
    /// One word for the cause of the phase.
    pub(crate) reason: Option<String>,
    /// The cause, and the remedy.
    pub(crate) message: Option<String>,
    /// Complete or Failed, as in a Job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "builtin::<Vec<Condition>>")]
    pub(crate) conditions: Vec<Condition>,
    /// The strategy in use. It is chosen once.
    pub(crate) strategy: Option<Strategy>,
    /// Why auto chose to copy.
    pub(crate) strategy_reason: Option<String>,
    /// The place in the queue when it was last looked at, from 1.
    pub(crate) queue_position: Option<i64>,
    /// What the source has allocated.
    pub(crate) total_bytes: Option<i64>,
    /// How much of it the target has taken.
    pub(crate) done_bytes: Option<i64>,
    /// 100 only when the copy is durable.
    pub(crate) percent: Option<i64>,
    /// The rate over the last few seconds.
    pub(crate) bytes_per_second: Option<i64>,
    /// The time left at that rate, such as 4m 10s.
    pub(crate) eta: Option<String>,
    /// What `pvclone digest --check` accepts for the target. The storage's own clones have none.
    pub(crate) digest: Option<String>,
    /// How many entries lost each kind of metadata.
    pub(crate) not_kept: Option<BTreeMap<String, i64>>,
    /// Anything else to know about the copy.
    pub(crate) notes: Option<Vec<String>>,
    /// How many failures have counted against backoffLimit.
    #[serde(default)]
    pub(crate) retries: i32,
    /// When it succeeded or failed.
    pub(crate) completion_time: Option<Time>,
    /// The operator's own notes. Programs should not read them.
    #[serde(default)]
    pub(crate) record: Record,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Phase {
    #[default]
    Pending,
    Waiting,
    Copying,
    Verifying,
    Succeeded,
    Failed,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    /// A new source of the same name is not this clone's.
    pub(crate) source_uid: Option<String>,
    /// The same for the target.
    pub(crate) target_uid: Option<String>,
    /// Another pod has used the target, or may have.
    pub(crate) target_used: Option<bool>,
    /// Present while objects of a pass may exist.
    pub(crate) pass: Option<Pass>,
    /// When the next pass may begin.
    pub(crate) not_before: Option<MicroTime>,
    /// When the clone gave up its turn.
    pub(crate) requeued: Option<Time>,
    /// How often it has.
    pub(crate) requeues: Option<i32>,
    /// The import needs scratch space.
    pub(crate) scratch: Option<bool>,
    /// The volume that the storage has cloned, which the target is to take over.
    pub(crate) volume: Option<String>,
    /// The copy is good, and only the target's mark remains to be set.
    pub(crate) filled: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pass {
    /// When it began.
    pub(crate) since: Option<Time>,
    /// The revision of pods after which both claims were found free. Older news cannot void it.
    pub(crate) pods_revision: Option<i64>,
    /// The source was in use, so a snapshot is read.
    pub(crate) crash_consistent: Option<bool>,
    /// The version of the import source that it downloads.
    pub(crate) import_generation: Option<i64>,
    /// Where the source pod reaches the target pod.
    pub(crate) address: Option<String>,
    /// When its certificates were issued.
    pub(crate) certified: Option<Time>,
    /// Its pods have been created.
    pub(crate) launched: Option<bool>,
    /// When progress was last seen.
    pub(crate) sampled: Option<MicroTime>,
    /// Why its result cannot be trusted.
    pub(crate) void: Option<String>,
    /// When it ended. Its objects are being removed.
    pub(crate) ended: Option<Time>,
}

impl Phase {
    pub(crate) const ALL: [Self; 6] = [
        Self::Pending,
        Self::Waiting,
        Self::Copying,
        Self::Verifying,
        Self::Succeeded,
        Self::Failed,
    ];

    pub(crate) fn is_warning(self) -> bool {
        matches!(self, Self::Waiting | Self::Failed)
    }

    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl CloneStatus {
    pub(crate) fn show(&mut self, phase: Phase, cause: Cause) {
        (self.phase, self.queue_position) = (phase, None);
        (self.reason, self.message) = (Some(cause.reason.to_owned()), Some(cause.message));
        if phase != Phase::Copying {
            (self.bytes_per_second, self.eta) = (None, None);
        }
    }

    pub(crate) fn finish(&mut self, phase: Phase, cause: Cause, now: Timestamp) {
        self.conditions = vec![Condition {
            type_: if phase == Phase::Succeeded { "Complete" } else { "Failed" }.to_owned(),
            status: "True".to_owned(),
            reason: cause.reason.to_owned(),
            message: cause.message.clone(),
            last_transition_time: Time(now),
            observed_generation: None,
        }];
        self.completion_time = Some(Time(now));
        self.end_pass(now);
        self.show(phase, cause);
    }

    pub(crate) fn end_pass(&mut self, now: Timestamp) {
        if let Some(pass) = &mut self.record.pass {
            pass.ended.get_or_insert(Time(now));
        }
    }
}
