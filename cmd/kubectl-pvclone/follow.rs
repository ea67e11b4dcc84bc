//! Shows a clone's progress until it ends.

use std::time::{Duration, Instant};

use indicatif::{BinaryBytes, MultiProgress, ProgressBar, ProgressStyle};
use kube::{Api, api::Patch};
use pvclone_api::printable;
use pvclone_operator::{
    api::{
        clone_status::{CloneStatus, Phase},
        reason::Reason,
    },
    cluster::{Calls, Object, patch_options},
    error::{Result, other},
    meta::Meta,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    command_line::is_verb,
    flags::FillFlags,
    remedy,
    submit::{Submission, Submitted},
};

pub(crate) const POLL: Duration = Duration::from_millis(500);
const GIVE_UP: Duration = Duration::from_secs(60);
/// An operator answers within the first of these, and within the second while it changes leader.
pub(crate) const SLOW_ANSWER: Duration = Duration::from_secs(5);
pub(crate) const NO_ANSWER: Duration = Duration::from_secs(30);
pub(crate) const FIND_OPERATOR: &str =
    "check it with `kubectl get pods -A -l app.kubernetes.io/name=pvclone`";
/// A script can still read a clone that has succeeded for this long.
const SECONDS_AFTER_SUCCESS: i32 = 60;

struct Follower<'a> {
    submission: &'a Submission,
    timeout: Option<Duration>,
    has_several: bool,
    screen: MultiProgress,
}

/// False if a clone has failed, which has then been reported.
pub(crate) async fn follow_all(
    submitted: &[Submitted],
    submission: &Submission,
    fill: &FillFlags,
) -> Result<bool> {
    if submission.no_wait {
        return Ok(true);
    }
    let timeout = fill.timeout.map(Duration::from);
    let follower = Follower {
        submission,
        timeout,
        has_several: submitted.len() > 1,
        screen: MultiProgress::new(),
    };
    let all = futures::future::join_all(submitted.iter().map(|found| follower.follow(found)));
    tokio::select! {
        outcomes = all => Ok(outcomes.into_iter().all(|has_succeeded| has_succeeded)),
        _ = tokio::signal::ctrl_c() => {
            let commands: Vec<String> = submitted.iter().map(|found| remedy::deletion(&found.clone)).collect();
            Err(other(format!("interrupted, but the work goes on; to stop it:\n  {}", commands.join("\n  "))))
        }
    }
}

pub(crate) fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:9} [{bar:10}] {percent:>3}% {wide_msg}");
    ProgressBar::new(100)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "))
}

impl Follower<'_> {
    /// Reports the end, and says whether it is a success.
    async fn follow(&self, submitted: &Submitted) -> bool {
        let target = &submitted.clone.spec.target.name;
        let label = if self.has_several { format!("{target} ") } else { String::new() };
        let bar = self.screen.add(progress_bar());
        let outcome = self.await_end(submitted, &bar, &label).await;
        bar.finish_and_clear();
        self.screen.suspend(|| match &outcome {
            Ok(status) => {
                status
                    .all_notes()
                    .iter()
                    .for_each(|note| eprintln!("{label}Note: {}", printable(note)));
                eprintln!("{label}Succeeded: {}", remedy::explain(status));
                status.digest.iter().for_each(|digest| println!("{label}{}", printable(digest)));
            }
            Err(error) => eprintln!("{label}error: {error}"),
        });
        outcome.is_ok()
    }

    async fn await_end(
        &self,
        submitted: &Submitted,
        bar: &ProgressBar,
        label: &str,
    ) -> Result<CloneStatus> {
        let Submitted { clones, clone, is_new, .. } = submitted;
        let began = Instant::now();
        let mut last_said = String::new();
        loop {
            let Some(current) =
                read(clones, clone.name()).await?.filter(|it| it.uid() == clone.uid())
            else {
                return Err(other("the VolumeClone was deleted"));
            };
            let is_answered = current.status.is_some();
            let status = current.status.unwrap_or_default();
            // Most likely a slip of the hand, which should not start by itself some day.
            let is_slip = status.reason == Some(Reason::SourceUnavailable)
                && status.record.source_uid.is_none();
            let is_overdue = self.timeout.is_some_and(|time| began.elapsed() > time + NO_ANSWER);
            if status.phase.is_final() || (is_slip && *is_new) {
                self.tidy(submitted, &status).await;
                return if status.phase == Phase::Succeeded {
                    Ok(status)
                } else if is_slip && is_verb(&clone.spec.source.name) {
                    let hint = "For the command of that name, write the PVC as pvc/NAME";
                    Err(other(format!("{}. {hint}", remedy::explain(&status))))
                } else {
                    Err(other(remedy::explain(&status)))
                };
            }
            if is_overdue || (!is_answered && began.elapsed() > NO_ANSWER) {
                if !is_answered && *is_new {
                    clones.remove(clone.name()).await?;
                }
                return Err(other(format!("no operator answers; {FIND_OPERATOR}")));
            }
            let is_slow = !is_answered && began.elapsed() > SLOW_ANSWER;
            let message = if is_slow {
                format!("no operator has answered yet; {FIND_OPERATOR}")
            } else {
                remedy::explain(&status)
            };
            let line = format!("{label}{:?}: {message}", status.phase);
            if !message.is_empty()
                && line != last_said
                && (bar.is_hidden() || is_slow || status.phase == Phase::Waiting)
            {
                self.screen.suspend(|| eprintln!("{line}"));
                last_said = line;
            }
            bar.set_prefix(format!("{label}{:?}", status.phase));
            bar.set_message(
                amounts(&status).unwrap_or_else(|| printable(status.cause().unwrap_or_default())),
            );
            bar.set_position(status.percent.unwrap_or(0).unsigned_abs());
            sleep(POLL).await;
        }
    }

    /// Keeps only a failed clone whose target can be resumed. What cannot be removed now expires.
    async fn tidy(
        &self,
        Submitted { clones, clone, outdated, .. }: &Submitted,
        status: &CloneStatus,
    ) {
        if self.submission.keep {
            return;
        }
        let has_target = status.record.target_uid.is_some();
        for name in outdated.iter().filter(|_| has_target) {
            clones.remove(name).await.ok();
        }
        if clone.spec.ttl_seconds_after_finished.is_none() {
            return;
        }
        if status.phase == Phase::Succeeded {
            let patch =
                Patch::Merge(json!({"spec": {"ttlSecondsAfterFinished": SECONDS_AFTER_SUCCESS}}));
            clones.patch(clone.name(), &patch_options(), &patch).await.ok();
        } else if !has_target {
            clones.remove(clone.name()).await.ok();
        }
    }
}

/// The work does not depend on this connection, so a short loss of it is sat out.
pub(crate) async fn read<K: Object>(objects: &Api<K>, name: &str) -> Result<Option<K>> {
    let mut last_error = "no answer".to_owned();
    let attempts = async {
        loop {
            match objects.get_opt(name).await {
                Ok(found) => return found,
                Err(error) => last_error = error.to_string(),
            }
            sleep(POLL * 4).await;
        }
    };
    let outcome = timeout(GIVE_UP, attempts).await;
    outcome.map_err(|_| other(format!("cannot read {name}, which goes on: {last_error}")))
}

fn amounts(status: &CloneStatus) -> Option<String> {
    let bytes = |count: Option<i64>| count.map(|count| BinaryBytes(count.unsigned_abs()));
    let done = bytes(status.done_bytes)?;
    let total = bytes(status.total_bytes)?;
    let rate = bytes(status.bytes_per_second)?;
    Some(format!(
        "{done} of {total}, {rate}/s, ETA {}",
        printable(status.eta.as_deref().unwrap_or("unknown"))
    ))
}
