//! Shows on a claim how its filling stands: in our words, and in CDI's where it asked in those.

use serde_json::{Value, json};

use super::{Filling, Way};
use crate::{
    api::{
        clone::{Strategy, VolumeClone},
        clone_status::Phase,
        keys::{self, cdi},
    },
    clone::state_marks,
    cluster::{Calls, Meta, claims::Claim, events},
    error::{Cause, Result},
};

pub(super) const NO_CONSUMER: &str = "WaitForFirstConsumer";
const RUNNING: &str = "cdi.kubevirt.io/storage.condition.running";

#[derive(Debug, Clone, Default)]
pub(super) struct Report {
    pub(super) phase: Phase,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) percent: Option<i64>,
    pub(super) digest: Option<String>,
    /// How the copy differs from its source.
    pub(super) notes: Vec<String>,
    /// With why auto fell back to it.
    pub(super) strategy: Option<(Strategy, Option<String>)>,
}

impl Report {
    pub(super) fn of(phase: Phase, cause: Cause) -> Self {
        let phase = if cause.reason == NO_CONSUMER { Phase::Pending } else { phase };
        Self { phase, reason: cause.reason.to_owned(), message: cause.message, ..Self::default() }
    }

    pub(super) fn of_clone(clone: &VolumeClone) -> Self {
        let status = clone.status.clone().unwrap_or_default();
        let retry = (status.phase == Phase::Failed)
            .then(|| format!(". To try again, delete the VolumeClone {}", clone.called()));
        let lost = status.not_kept.iter().flatten();
        let lost = lost.map(|(kind, entries)| format!("not kept for {entries} entries: {kind}"));
        Self {
            notes: status.notes.into_iter().flatten().chain(lost).collect(),
            phase: status.phase,
            reason: status.reason.unwrap_or_default(),
            message: status.message.into_iter().chain(retry).collect(),
            percent: status.percent,
            digest: status.digest,
            strategy: status.strategy.map(|strategy| (strategy, status.strategy_reason)),
        }
    }

    fn percent(&self) -> i64 {
        if self.phase == Phase::Succeeded { 100 } else { self.percent.unwrap_or(0) }
    }
}

impl Filling<'_> {
    pub(super) async fn mirror(&self, report: &Report) -> Result<()> {
        let (claim, client) = (&self.claim, &self.context.client);
        let mut metadata = if report.phase == Phase::Succeeded {
            state_marks(keys::COMPLETE)
        } else {
            Value::Null
        };
        let mut notes = json!({
            keys::PHASE: report.phase,
            keys::MESSAGE: report.message,
            keys::PROGRESS: format!("{}%", report.percent()),
        });
        report.digest.iter().for_each(|digest| notes[keys::DIGEST] = json!(digest));
        report.strategy.iter().for_each(|(strategy, _)| notes[keys::STRATEGY] = json!(strategy));
        if !report.notes.is_empty() {
            notes[keys::NOTES] = json!(report.notes.join("; "));
        }
        if self.way != Way::Populator {
            add_cdi_notes(&mut notes, self.way, report);
        }
        for (key, value) in notes.as_object().into_iter().flatten() {
            if claim.annotation(key) != value.as_str() {
                metadata["annotations"][key] = value.clone();
            }
        }
        if metadata.is_null() {
            return Ok(());
        }
        // Before the marks, after which the claim may never be looked at again.
        if let Some((reason, message)) =
            report.strategy.as_ref().and_then(|(_, why)| why.as_ref()?.split_once(": "))
        {
            events::publish(client, claim, self.way != Way::Populator, reason, message).await;
        }
        let (reason, message) = if self.way == Way::Populator {
            (&*report.reason, &*report.message)
        } else {
            cdi_event(self.way, report)
        };
        if !reason.is_empty() {
            events::publish(client, claim, report.phase.is_warning(), reason, message).await;
        }
        self.context
            .api::<Claim>(claim.ns())
            .amend(claim, json!({"metadata": metadata}))
            .await
            .map(drop)
    }
}

fn add_cdi_notes(notes: &mut Value, way: Way, report: &Report) {
    let (phase, is_done) = (report.phase, report.phase == Phase::Succeeded);
    let is_running = matches!(phase, Phase::Copying | Phase::Verifying);
    notes["cdi.kubevirt.io/storage.populator.progress"] =
        json!(format!("{}.{}%", report.percent(), if is_done { "0" } else { "00" }));
    notes[RUNNING] = json!(is_running.to_string());
    notes[format!("{RUNNING}.reason")] = json!(if is_done { "Completed" } else { &report.reason });
    notes[format!("{RUNNING}.message")] = json!(cdi_event(way, report).1);
    if is_done && way != Way::CdiImport {
        notes[cdi::CLONE_OF] = json!("true");
    }
    if way != Way::CdiPopulator {
        notes[cdi::POD_PHASE] = match phase {
            Phase::Pending | Phase::Waiting => json!("Pending"),
            Phase::Copying | Phase::Verifying => json!("Running"),
            Phase::Succeeded | Phase::Failed => json!(phase),
        };
        return;
    }
    notes[cdi::CLONE_PHASE] =
        json!(match (phase, report.strategy.as_ref().map(|(strategy, _)| *strategy)) {
            (Phase::Pending | Phase::Waiting, _) => "Pending",
            (Phase::Succeeded, _) => "Succeeded",
            (Phase::Failed, _) => "Error",
            _ if report.reason == "Rebinding" => "Rebind",
            (_, Some(Strategy::CsiClone)) => "CSIClone",
            (_, Some(Strategy::Snapshot)) => "SnapshotClone",
            _ => "HostClone",
        });
    notes["cdi.kubevirt.io/cloneError"] =
        json!((phase == Phase::Failed).then_some(&report.message));
    if let Some((strategy, why)) = &report.strategy {
        notes["cdi.kubevirt.io/cloneType"] = json!(strategy);
        notes["cdi.kubevirt.io/cloneFallbackReason"] = json!(why);
    }
}

fn cdi_event(way: Way, report: &Report) -> (&str, &str) {
    let is_import = way == Way::CdiImport;
    let reason = match (report.phase, &*report.reason) {
        (Phase::Succeeded, _) if is_import => return ("ImportSucceeded", "Import Successful"),
        (Phase::Succeeded, _) => return ("CloneSucceeded", "Clone Complete"),
        (Phase::Failed, _) if is_import => "ErrImportFailed",
        (_, "TargetInUse") if is_import => "ImportTargetInUse",
        (_, "TargetInUse") => "UploadTargetInUse",
        (_, "SourceInUse") => "CloneSourceInUse",
        (_, "SourceUnavailable") => "CloneWithoutSource",
        (_, "TargetTooSmall" | "IncompatibleContent" | "SourceIsTarget") => "ErrIncompatiblePVC",
        (_, "Quota") => "ErrExceededQuota",
        (_, "Refused") => "ErrStartingPod",
        (_, own) => own,
    };
    (reason, &report.message)
}
