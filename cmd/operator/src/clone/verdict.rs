//! Says what the states of an attempt's pods amount to.

use pvclone_api::{ErrorKind, Failure, Summary};
use serde::Deserialize;

use crate::{
    api::reason::{Cause, Reason, cause},
    cluster::{
        Role,
        pods::AgentState::{self, Deleted, Failed, Lost, NotStarted, Succeeded},
    },
};

/// The agent's flags that its remedies name, as the fields that set them.
const FIELDS: [(&str, &str); 6] = [
    ("--member", "member"),
    ("--content", "content"),
    ("--architecture", "architecture"),
    ("--docker-config", "pullSecret"),
    ("--expect-checksum", "checksum"),
    ("--ca", "caConfigMap"),
];

#[derive(Debug)]
pub enum Verdict {
    Starting,
    Running,
    /// It gave up on a target pod that has yet to start, which is no failure of the clone.
    ReplaceSource,
    NeedsScratch,
    /// With what happened.
    Retry(String),
    /// With the pod that reported it.
    Failed(Role, Box<Failure>),
    Invalid(Cause),
    Done(Box<Summary<String>>),
}

/// `source` is None where one pod does all the work.
pub fn judge(source: Option<AgentState>, target: AgentState) -> Verdict {
    let is_alone = source.is_none();
    let ends = source.iter().map(|state| (Role::Source, state)).chain([(Role::Target, &target)]);
    for (role, state) in ends.clone() {
        match state {
            Failed(failure) if failure.kind == ErrorKind::NeedsScratch => {
                return Verdict::NeedsScratch;
            }
            Failed(failure) if is_permanent(failure.kind, is_alone) => {
                return Verdict::Failed(role, failure.clone());
            }
            _ => {}
        }
    }
    for (role, state) in ends {
        let role = role.as_str();
        match state {
            Failed(failure) if failure.kind == ErrorKind::Connection && target == NotStarted => {
                return Verdict::ReplaceSource;
            }
            Deleted if target == NotStarted => return Verdict::ReplaceSource,
            Deleted => return Verdict::Retry(format!("the {role} pod was deleted")),
            Failed(failure) => {
                return Verdict::Retry(format!(
                    "the {role} pod failed: {}",
                    without_flags(&failure.error)
                ));
            }
            Lost(how) => return Verdict::Retry(format!("the {role} pod {how}")),
            _ => {}
        }
    }
    match (&source, &target) {
        (Some(Succeeded(sent)), Succeeded(received)) if sent["digest"] != received["digest"] => {
            Verdict::Invalid(cause!(
                Reason::Mismatch,
                "the two pods report different digests; clone again"
            ))
        }
        (Some(Succeeded(result)), Succeeded(_)) | (None, Succeeded(result)) => {
            // A summary tolerates missing fields, so any object would pass for one.
            match Summary::deserialize(result).ok().filter(|_| result.get("size_bytes").is_some()) {
                Some(summary) => Verdict::Done(Box::new(summary)),
                None => Verdict::Invalid(cause!(
                    Reason::AgentFailed,
                    "the agent's result cannot be read; check that the image is pvclone's"
                )),
            }
        }
        (Some(NotStarted), _) | (_, NotStarted) => Verdict::Starting,
        _ => Verdict::Running,
    }
}

/// The agent's words, with only those remedies that the author of a clone can use.
pub fn explain(failure: &Failure) -> Cause {
    let reason = match failure.kind {
        ErrorKind::Denied => Reason::PermissionDenied,
        ErrorKind::Metadata => Reason::MetadataLost,
        ErrorKind::NoSpace => Reason::TargetTooSmall,
        ErrorKind::Mismatch => Reason::Mismatch,
        _ => Reason::AgentFailed,
    };
    let cause = Cause::new(reason, &without_flags(&failure.error));
    match failure.error.contains("--image-only") {
        true => cause.suggesting("imageOnly", true),
        false => cause,
    }
}

/// An agent's message is a cause, and then remedies, each after a semicolon.
fn without_flags(message: &str) -> String {
    let renamed = FIELDS.iter().fold(message.to_owned(), |text, (flag, field)| {
        text.replace(&format!(" {flag}"), &format!(" {field}"))
    });
    let mut parts = renamed.split("; ");
    let cause = parts.next();
    let kept: Vec<&str> =
        cause.into_iter().chain(parts.filter(|part| !part.contains("--"))).collect();
    kept.join("; ")
}

/// Each attempt has new certificates, and begins by looking for the writer of a changed source.
fn is_permanent(kind: ErrorKind, is_alone: bool) -> bool {
    let is_renewed = kind == ErrorKind::Identity && !is_alone;
    !(kind.is_transient() || is_renewed || kind == ErrorKind::SourceChanged)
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
    fn a_remedy_is_kept_only_if_a_clone_can_use_it() {
        assert_eq!(
            without_flags("it is lost; run as root, or use --metadata best-effort"),
            "it is lost"
        );
        assert_eq!(
            without_flags("two disks; choose with --member"),
            "two disks; choose with member"
        );
    }

    #[test]
    fn only_two_equal_results_are_success_and_only_permanent_errors_failure() {
        let failed = |kind| Failed(crate::testing::object(json!({"kind": kind, "error": "words"})));
        let lost = || Lost("was evicted".to_owned());
        for (source, target, expected) in [
            (Some(done("a")), done("a"), "Done"),
            (None, done("a"), "Done"),
            (Some(done("a")), done("b"), "Invalid"),
            (None, Succeeded(json!({})), "Invalid"),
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
            let found = format!("{:?}", judge(source.clone(), target.clone()));
            assert!(found.starts_with(expected), "{source:?} {target:?}: {found}");
        }
    }
}
