//! Says what the states of a pass's pods amount to.

use pvclone::{ErrorKind, Summary};
use serde::Deserialize;

use crate::{
    api::keys,
    cluster::pods::AgentState::{self, Deleted, Failed, Lost, NotStarted, Succeeded},
    error::{Cause, cause},
};

#[derive(Debug)]
pub(super) enum Verdict {
    Starting,
    Running,
    /// It gave up on a target pod that has yet to start, which is no failure of the clone.
    ReplaceSource,
    NeedsScratch,
    Retry(Cause),
    Fail(Cause),
    Done(Box<Summary>),
}

/// An import has no source pod.
pub(super) fn judge(
    source: Option<AgentState>,
    target: AgentState,
    source_is_foreign: bool,
) -> Verdict {
    let is_import = source.is_none();
    let ends: Vec<_> =
        source.iter().map(|state| ("source", state)).chain([("target", &target)]).collect();
    for (_, state) in &ends {
        match state {
            Failed { kind: ErrorKind::NeedsScratch, .. } => return Verdict::NeedsScratch,
            Failed { kind, message } if is_permanent(*kind, is_import) => {
                return Verdict::Fail(explain(*kind, message, is_import, source_is_foreign));
            }
            _ => {}
        }
    }
    for (role, state) in &ends {
        match state {
            Failed { kind: ErrorKind::Connection, .. } | Deleted if target == NotStarted => {
                return Verdict::ReplaceSource;
            }
            Deleted => return Verdict::Retry(cause!("PodLost", "the {role} pod was deleted")),
            Failed { message, .. } => {
                return Verdict::Retry(cause!("PodFailed", "the {role} pod failed: {message}"));
            }
            Lost(how) => return Verdict::Retry(cause!("PodLost", "the {role} pod {how}")),
            _ => {}
        }
    }
    match (&source, &target) {
        (Some(Succeeded(sent)), Succeeded(received)) if sent["digest"] != received["digest"] => {
            Verdict::Fail(cause!("Mismatch", "the two pods report different digests; clone again"))
        }
        (Some(Succeeded(result)), Succeeded(_)) | (None, Succeeded(result)) => {
            match Summary::deserialize(result) {
                // A summary tolerates missing fields, so any object would pass for one.
                Ok(_) if result.get("size_bytes").is_none() => Verdict::Fail(cause!(
                    "AgentFailed",
                    "the agent's result has no size; check that the image is pvclone's"
                )),
                Ok(summary) => Verdict::Done(Box::new(summary)),
                Err(cause) => Verdict::Fail(cause!(
                    "AgentFailed",
                    "the agent's result cannot be read ({cause}); check that the image is pvclone's"
                )),
            }
        }
        (Some(NotStarted), _) | (_, NotStarted) => Verdict::Starting,
        _ => Verdict::Running,
    }
}

/// Each pass has new certificates, and begins by looking for the writer of a changed source.
fn is_permanent(kind: ErrorKind, is_import: bool) -> bool {
    let is_renewed = kind == ErrorKind::Identity && !is_import;
    !(pvclone::Error::new(kind, "").is_transient()
        || is_renewed
        || kind == ErrorKind::SourceChanged)
}

/// The agent's own words, and then the remedy in the resource's terms.
fn explain(kind: ErrorKind, message: &str, is_import: bool, source_is_foreign: bool) -> Cause {
    let pods = match (is_import, source_is_foreign) {
        (true, _) => "targetPod".to_owned(),
        (_, true) => format!("targetPod and the source's annotation {}", keys::SOURCE_POD),
        _ => "sourcePod and targetPod".to_owned(),
    };
    let remedies =
        format!("In {pods}, set runAsUser (and runAsGroup) to the owner, or set runAsRoot");
    match kind {
        ErrorKind::Denied => cause!("PermissionDenied", "{message}. {remedies}"),
        ErrorKind::Metadata => cause!(
            "MetadataLost",
            "{message}. {remedies}; or accept the loss with bestEffortMetadata"
        ),
        ErrorKind::NoSpace => cause!("TargetTooSmall", "{message}"),
        ErrorKind::Mismatch => cause!("Mismatch", "{message}"),
        _ => cause!("AgentFailed", "{message}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{AgentState::Running, *};

    fn done(checksum_digit: &str) -> AgentState {
        Succeeded(json!({
            "digest": format!("pv1:xxh3:1:{}", checksum_digit.repeat(64)), "size_bytes": 1, "data_bytes": 1, "reused_bytes": 0,
            "free_bytes": 0, "wire_bytes": 1, "seconds": 1, "entries": 0, "retries": 0, "source_io": "", "target_io": "",
            "verified": false, "consistent": true, "preallocated": false, "not_kept": {}, "notes": [],
        }))
    }

    #[test]
    fn only_two_equal_results_are_success_and_only_permanent_errors_failure() {
        let failed = |kind| Failed { kind, message: "words".to_owned() };
        let lost = || Lost("was evicted".to_owned());
        for (source, target, expected) in [
            (Some(done("a")), done("a"), "Done"),
            (None, done("a"), "Done"),
            (Some(done("a")), done("b"), "Fail"),
            (None, Succeeded(json!({})), "Fail"),
            (Some(done("a")), Running, "Running"),
            (Some(Running), done("a"), "Running"),
            (Some(done("a")), lost(), "Retry"),
            (Some(lost()), done("a"), "Retry"),
            (Some(NotStarted), Running, "Starting"),
            (Some(lost()), NotStarted, "Retry"),
            (Some(Running), Deleted, "Retry"),
            (Some(failed(ErrorKind::Connection)), NotStarted, "ReplaceSource"),
            (Some(failed(ErrorKind::Connection)), Running, "Retry"),
            (Some(failed(ErrorKind::Identity)), Running, "Retry"),
            (None, failed(ErrorKind::Identity), "Fail"),
            (None, failed(ErrorKind::Mismatch), "Fail"),
            (None, failed(ErrorKind::NeedsScratch), "NeedsScratch"),
            (Some(failed(ErrorKind::Denied)), NotStarted, "Fail"),
            (Some(lost()), failed(ErrorKind::NoSpace), "Fail"),
        ] {
            let found = format!("{:?}", judge(source.clone(), target.clone(), false));
            assert!(found.starts_with(expected), "{source:?} {target:?}: {found}");
        }
    }
}
