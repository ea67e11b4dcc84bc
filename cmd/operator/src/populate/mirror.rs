//! Shows on a PVC how its filling stands: in our words, and in CDI's where it asked in those.

use serde_json::{Value, json};

use super::{Populate, Request, helper_name};
use crate::{
    api::{
        clone::{Strategy, VolumeClone},
        clone_status::Phase,
        keys::{self, cdi},
        reason::{Cause, Reason},
    },
    clone::marks,
    cluster::{
        Calls,
        events::{self, Notice},
        pvcs::Pvc,
    },
    error::Result,
    meta::Meta,
};

const RUNNING: &str = "cdi.kubevirt.io/storage.condition.running";

#[derive(Debug, Clone, Default)]
pub(super) struct Report {
    pub(super) phase: Phase,
    pub(super) reason: Option<Reason>,
    pub(super) temporary_uid: Option<String>,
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
        let phase =
            if cause.reason == Reason::WaitForFirstConsumer { Phase::Pending } else { phase };
        Self { phase, reason: Some(cause.reason), message: cause.to_string(), ..Self::default() }
    }

    pub(super) fn of_clone(clone: &VolumeClone) -> Self {
        let status = clone.status.clone().unwrap_or_default();
        let retry = (status.phase == Phase::Failed)
            .then(|| format!(". To try again, delete the VolumeClone {}", clone.name()));
        Self {
            notes: status.all_notes(),
            temporary_uid: status.record.target_uid,
            phase: status.phase,
            reason: status.reason,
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

impl Populate<'_> {
    pub(super) async fn mirror(&self, report: &Report) -> Result<()> {
        let pvc = &self.pvc;
        let mut metadata =
            if report.phase == Phase::Succeeded { marks::completion(pvc) } else { Value::Null };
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
        if self.request != Request::Populator {
            add_cdi_notes(&mut notes, self.request, report);
        }
        for (key, value) in notes.as_object().into_iter().flatten() {
            if pvc.annotation(key) != value.as_str() {
                metadata["annotations"][key] = value.clone();
            }
        }
        if metadata.is_null() {
            return Ok(());
        }
        // Before the marks, after which the PVC may never be reconciled again.
        if pvc.annotation(keys::MESSAGE) != Some(&report.message) {
            self.publish(report).await?;
        }
        let pvcs = self.context.api::<Pvc>(pvc.namespace());
        pvcs.patch_if_unchanged(pvc, json!({"metadata": metadata})).await.map(drop)
    }

    async fn publish(&self, report: &Report) -> Result<()> {
        let pvc = &self.pvc;
        let mut notices = Vec::new();
        let fallback = report.strategy.as_ref().and_then(|(_, why)| why.as_ref()?.split_once(": "));
        notices.extend(fallback.map(|(reason, message)| Notice::new(pvc, reason, message)));
        if let Some(uid) = report.temporary_uid.as_ref().filter(|uid| *uid != pvc.uid()) {
            // A warning that lasts comes through the clone's own status.
            let all = events::about(&self.context.client, pvc.namespace(), uid).await?;
            notices.extend(all.iter().filter(|event| !events::is_warning(event)).filter_map(
                |event| {
                    let message = format!("[{}] : {}", helper_name(pvc), event.message.as_deref()?);
                    Some(Notice::new(pvc, event.reason.as_deref()?, &message))
                },
            ));
        }
        if let Some(reason) = report.reason {
            let (name, message) = match self.request {
                Request::Populator => (reason.to_string(), &*report.message),
                request => cdi_event(request, report),
            };
            notices
                .push(Notice::new(pvc, &name, message).warning_if(report.phase.is_warning(reason)));
        }
        for notice in notices {
            self.context.events.publish(notice).await;
        }
        Ok(())
    }
}

fn add_cdi_notes(notes: &mut Value, request: Request, report: &Report) {
    let phase = report.phase;
    let is_done = phase == Phase::Succeeded;
    let is_running = matches!(phase, Phase::Copying | Phase::Verifying);
    notes["cdi.kubevirt.io/storage.populator.progress"] =
        json!(format!("{}.{}%", report.percent(), if is_done { "0" } else { "00" }));
    notes[RUNNING] = json!(is_running.to_string());
    notes[format!("{RUNNING}.reason")] =
        if is_done { json!("Completed") } else { json!(report.reason) };
    notes[format!("{RUNNING}.message")] = json!(cdi_event(request, report).1);
    if is_done && request != Request::CdiImport {
        notes[cdi::CLONE_OF] = json!("true");
    }
    if request != Request::CdiPopulator {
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
            _ if report.reason == Some(Reason::Rebinding) => "Rebind",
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

fn cdi_event(request: Request, report: &Report) -> (String, &str) {
    let is_import = request == Request::CdiImport;
    let reason = match (report.phase, report.reason.unwrap_or(Reason::Starting)) {
        (Phase::Succeeded, _) if is_import => {
            return ("ImportSucceeded".to_owned(), "Import Successful");
        }
        (Phase::Succeeded, _) => return ("CloneSucceeded".to_owned(), "Clone Complete"),
        (Phase::Failed, _) if is_import => "ErrImportFailed",
        (_, Reason::TargetInUse) if is_import => "ImportTargetInUse",
        (_, Reason::TargetInUse) => "UploadTargetInUse",
        (_, Reason::SourceInUse) => "CloneSourceInUse",
        (_, Reason::SourceUnavailable) => "CloneWithoutSource",
        (_, Reason::TargetTooSmall | Reason::IncompatibleContent | Reason::SourceIsTarget) => {
            "ErrIncompatiblePVC"
        }
        (_, Reason::Quota) => "ErrExceededQuota",
        (_, Reason::Refused) => "ErrStartingPod",
        (_, own) => return (own.to_string(), &report.message),
    };
    (reason.to_owned(), &report.message)
}
