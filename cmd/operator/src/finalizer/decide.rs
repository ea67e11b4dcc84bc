//! Decides the next thing to do about one PVC. In any doubt that is nothing.

use k8s_openapi::jiff::Timestamp;

use super::usage::Marks;
use crate::{
    api::{
        finalizer::VolumeFinalizer,
        keys,
        reason::{Cause, Reason, cause},
    },
    cluster::{
        pods::Use,
        pvcs::{self, Pvc},
    },
    meta::{Meta, after},
};

/// Reasons that end without anything that is watched changing.
pub(super) const TRANSIENT: [Reason; 3] =
    [Reason::Working, Reason::GracePeriod, Reason::StepRunning];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum StepState {
    Running(String),
    Succeeded,
    Failed(String),
}

#[derive(Debug, Clone, Default)]
pub(super) struct Facts {
    pub(super) is_selected: bool,
    /// What still needs the PVC: a workload, an owner, or another finalizer.
    pub(super) referrer: Option<String>,
    is_deleted: bool,
    is_labelled: bool,
    has_finalizer: bool,
    is_dry_run: bool,
    is_whole: bool,
    is_marked_used: bool,
    has_had_pod: bool,
    busy_pod: Option<String>,
    /// None until it has been seen idle.
    is_past_grace: Option<bool>,
    step: Option<StepState>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Stay(Cause),
    Hold,
    MarkUsed,
    MarkIdle(bool),
    WouldStart,
    Start,
    Delete,
    Free { retain: bool },
}

impl Facts {
    pub(super) fn new(
        finalizer: &VolumeFinalizer,
        pvc: &Pvc,
        users: &[Use],
        step_name: &str,
        step: Option<StepState>,
    ) -> Self {
        let users = || {
            users.iter().filter(|user| {
                user.pvc == pvc.name() && user.last_step.as_deref() != Some(step_name)
            })
        };
        let marks = Marks::of(pvc);
        Self {
            is_selected: false,
            referrer: None,
            is_deleted: pvc.is_deleted(),
            is_labelled: pvc.label(keys::HELD_BY) == Some(finalizer.uid()) && marks.are_own,
            has_finalizer: pvc.has_finalizer(keys::LAST_STEP_FINALIZER),
            is_dry_run: finalizer.spec.dry_run,
            is_whole: pvcs::is_bound(pvc) && !pvcs::is_unfinished(pvc),
            is_marked_used: marks.is_used(),
            // A pod from before the PVC had an earlier one of this name.
            has_had_pod: users().any(|user| {
                user.counts_as_use() && (!user.finished || user.created >= pvc.created())
            }),
            busy_pod: users().find(|user| !user.finished).map(|user| user.pod.clone()),
            is_past_grace: marks
                .idle_since()
                .map(|time| Timestamp::now() >= after(time, finalizer.spec.grace_period_seconds)),
            step,
        }
    }
}

pub(super) fn decide(facts: &Facts) -> Decision {
    let stay = |cause| Decision::Stay(cause);
    match (&facts.step, facts.is_deleted) {
        (step, true) => {
            return Decision::Free {
                retain: facts.has_finalizer
                    && (*step != Some(StepState::Succeeded) || facts.busy_pod.is_some()),
            };
        }
        _ if !facts.is_selected => return Decision::Free { retain: false },
        _ if !facts.is_labelled || facts.has_finalizer == facts.is_dry_run => {
            return Decision::Hold;
        }
        (Some(StepState::Running(what)), _) => return stay(cause!(Reason::StepRunning, "{what}")),
        (Some(StepState::Failed(why)), _) => return stay(cause!(Reason::StepFailed, "{why}")),
        _ => {}
    }
    match (&facts.busy_pod, facts.is_past_grace, &facts.referrer) {
        _ if facts.has_had_pod && !facts.is_marked_used => Decision::MarkUsed,
        (Some(_), Some(_), _) if facts.step.is_none() => Decision::MarkIdle(false),
        (Some(pod), ..) => stay(cause!(Reason::InUse, "the pod {pod} is using it")),
        _ if !facts.is_marked_used => stay(cause!(Reason::NeverUsed, "no pod has used it yet")),
        _ if !facts.is_whole => {
            stay(cause!(Reason::NotFilled, "it has no volume, or is still being filled"))
        }
        (_, None, _) => Decision::MarkIdle(true),
        (_, Some(false), _) => stay(cause!(
            Reason::GracePeriod,
            "its pods have ended, and gracePeriodSeconds has yet to pass"
        )),
        (.., Some(referrer)) => stay(cause!(Reason::Kept, "it is left alone, since {referrer}")),
        _ if facts.is_dry_run => Decision::WouldStart,
        _ if facts.step.is_none() => Decision::Start,
        _ => Decision::Delete,
    }
}

#[cfg(test)]
mod tests {
    use super::{StepState::*, *};

    #[test]
    fn only_a_good_last_step_on_an_idle_unwanted_claim_deletes_it() {
        type Change = fn(&mut Facts);
        let cases: [(Change, &str); 18] = [
            (|_| {}, "Delete"),
            (|f| f.step = None, "Start"),
            (|f| f.step = Some(Running(String::new())), "StepRunning"),
            (|f| f.step = Some(Failed(String::new())), "StepFailed"),
            (|f| f.busy_pod = Some("a".into()), "InUse"),
            (|f| (f.busy_pod, f.step) = (Some("a".into()), None), "MarkIdle(false)"),
            (|f| f.referrer = Some("a".into()), "Kept"),
            (|f| f.is_marked_used = false, "NeverUsed"),
            (|f| f.is_whole = false, "NotFilled"),
            (|f| f.is_past_grace = None, "MarkIdle(true)"),
            (|f| f.is_past_grace = Some(false), "GracePeriod"),
            (|f| f.is_dry_run = true, "Hold"),
            (|f| (f.is_dry_run, f.has_finalizer) = (true, false), "WouldStart"),
            (|f| f.is_selected = false, "retain: false"),
            (|f| f.is_deleted = true, "retain: false"),
            (|f| (f.is_deleted, f.step) = (true, None), "retain: true"),
            (|f| (f.is_deleted, f.busy_pod) = (true, Some("a".into())), "retain: true"),
            (
                |f| {
                    (f.is_deleted, f.is_selected, f.step) =
                        (true, false, Some(Failed(String::new())))
                },
                "retain: true",
            ),
        ];
        for (change, expected) in cases {
            let mut facts = Facts {
                is_selected: true,
                is_labelled: true,
                has_finalizer: true,
                is_whole: true,
                is_marked_used: true,
                is_past_grace: Some(true),
                step: Some(Succeeded),
                ..Facts::default()
            };
            change(&mut facts);
            assert!(format!("{:?}", decide(&facts)).contains(expected), "{facts:?}");
        }
    }
}
