//! Runs the attempts of a transfer between two ends, each of them a PVC or a path on this machine.

use std::{path::PathBuf, time::Duration};

use k8s_openapi::api::core::v1::Service;
use pvclone_api::{ErrorKind, Failure, Summary, TargetState, printable};
use pvclone_operator::{
    api::{
        clone::VolumeMode,
        clone_stage::{ChosenUsers, User},
    },
    clone::{
        users::{Constraints, Denial, Users},
        verdict::{Verdict, explain},
    },
    cluster::{Calls, Role, pods, write::Write},
    error::{Error, Result, other},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use super::{
    attempt::Attempt,
    display::Display,
    ends::{PvcSource, PvcTarget},
    service::ServiceRequest,
};
use crate::{
    flags::{FillFlags, ReadFlags},
    remedy,
};

/// As a clone's `backoffLimit`.
const MAX_RETRIES: u32 = 6;

pub(super) enum Source<'a> {
    Local(PathBuf),
    Pvc(Box<PvcSource<'a>>),
}

pub(super) enum Destination<'a> {
    Local { path: PathBuf, overwrite: bool, delete: bool },
    Pvc(Box<PvcTarget<'a>>),
}

pub(super) struct Transfer<'a> {
    pub(super) source: Source<'a>,
    pub(super) destination: Destination<'a>,
    /// In place of port-forwards, between two PVCs.
    pub(super) service: Option<ServiceRequest<'a>>,
    pub(super) fill: &'a FillFlags,
    pub(super) read: &'a ReadFlags,
    /// What is known about the copy beforehand.
    pub(super) notes: Vec<String>,
}

/// What earlier attempts have taught.
#[derive(Default)]
pub(super) struct Lessons {
    pub(super) chosen: Option<ChosenUsers>,
    is_new_volume: bool,
    /// The target is new, or its agent has found it empty, so `fsGroup` can harm nothing.
    pub(super) may_regroup: bool,
    /// The target holds only this run's work, or what a new volume came with. Otherwise an agent
    /// without `--overwrite` resumes only what it has marked as unfinished, and deletes nothing else.
    pub(super) may_overwrite: bool,
}

impl<'a> Transfer<'a> {
    /// Prints the result, and leaves nothing in the cluster but the target, however it ends.
    pub(super) async fn run(&self, doing: &'static str) -> Result<()> {
        let mut display = Display::new(doing);
        let outcome = tokio::select! {
            outcome = self.attempts(&mut display) => outcome,
            error = self.intrusion() => Err(error),
            error = interruption(self.fill.timeout) => Err(error),
        };
        drop(display);
        // A second Ctrl-C does not wait for this.
        tokio::select! {
            cleaned = self.clean_up(outcome.is_ok()) => {
                cleaned.unwrap_or_else(|error| eprintln!("Warning: cannot clean up: {error}"));
            }
            _ = interruption(None) => {}
        }
        let summary = outcome?;
        eprintln!("{}", summary.to_string().lines().map(printable).collect::<Vec<_>>().join("\n"));
        summary.digest.iter().for_each(|digest| println!("{}", printable(digest)));
        Ok(())
    }

    pub(super) fn pvc_source(&self) -> Option<&PvcSource<'a>> {
        match &self.source {
            Source::Pvc(source) => Some(source),
            Source::Local(_) => None,
        }
    }

    pub(super) fn pvc_target(&self) -> Option<&PvcTarget<'a>> {
        match &self.destination {
            Destination::Pvc(target) => Some(target),
            Destination::Local { .. } => None,
        }
    }

    /// Only between two PVCs. This machine's users mean nothing in a cluster.
    pub(super) fn keeps_owners(&self) -> bool {
        let modes =
            self.pvc_source().map(|it| it.mode()).zip(self.pvc_target().map(|it| it.pvc.mode()));
        modes == Some((VolumeMode::Filesystem, VolumeMode::Filesystem))
            && !self.fill.best_effort_metadata
    }

    pub(super) fn users(&self, lessons: &Lessons) -> Users {
        let chosen = lessons.chosen.as_ref();
        // An end on this machine runs as whoever runs the plugin, and no choice changes that.
        let local = User::Plain { uid: u32::MAX, groups: Vec::new() };
        Users {
            reader: self
                .pvc_source()
                .map_or(local.clone(), |it| it.user(chosen.map(|it| &it.reader))),
            writer: self.pvc_target().map_or(local, |it| it.user(chosen.map(|it| &it.writer))),
        }
    }

    async fn attempts(&self, display: &mut Display) -> Result<Summary<String>> {
        let mut lessons = Lessons::default();
        let mut endpoint = None;
        if let Some((target, service)) = self.pvc_target().zip(self.service.as_ref()) {
            endpoint = Some(service.open(&target.agent, &target.pvc.pvc, display).await?);
        }
        let mut retries = 0;
        loop {
            self.look_at_target(&mut lessons).await?;
            let attempt = Attempt::start(self, &lessons, endpoint.as_ref()).await?;
            let ending = attempt.follow(display).await?;
            // A class that waits for a pod has been asked for a volume only now.
            let is_known_to_be_new = self.look_at_target(&mut lessons).await?;
            lessons.may_overwrite |= ending.has_received;
            let what = match ending.verdict {
                Verdict::Done(summary) => return self.finish(*summary).await,
                Verdict::Failed(reporter, failure)
                    if matches!(failure.kind, ErrorKind::Denied | ErrorKind::Metadata) =>
                {
                    self.learn(&mut lessons, reporter, &failure, is_known_to_be_new).await?;
                    display.say("Starting again, as a user who can copy the volume");
                    continue;
                }
                Verdict::Failed(_, failure)
                    if is_known_to_be_new && failure.error.contains("--overwrite") =>
                {
                    continue;
                }
                Verdict::Failed(_, failure) => return Err(self.explain(&failure)),
                Verdict::Invalid(cause) => return Err(other(cause)),
                Verdict::Retry(what) => what,
                verdict => {
                    return Err(other(format!("an agent has ended unexpectedly: {verdict:?}")));
                }
            };
            self.settle_target().await?;
            if retries == MAX_RETRIES {
                return Err(other(format!(
                    "gave up after {retries} retries: {what}; the same command resumes"
                )));
            }
            retries += 1;
            display.say(&format!("Retry {retries} of {MAX_RETRIES} will resume: {what}"));
            sleep(Duration::from_secs(1 << (retries - 1))).await;
        }
    }

    /// True if the target has just proved to be a new volume.
    async fn look_at_target(&self, lessons: &mut Lessons) -> Result<bool> {
        let Some(target) = self.pvc_target().filter(|_| !lessons.is_new_volume) else {
            return Ok(false);
        };
        lessons.is_new_volume = target.pvc.is_new_volume().await?;
        lessons.may_overwrite |= lessons.is_new_volume;
        lessons.may_regroup |= lessons.is_new_volume;
        Ok(lessons.is_new_volume)
    }

    /// The watch may have missed a pod while it had no connection.
    async fn finish(&self, mut summary: Summary<String>) -> Result<Summary<String>> {
        summary.notes.extend_from_slice(&self.notes);
        if let Some(source) = self.pvc_source() {
            source.exclusive().check().await?;
        }
        if let Some(target) = self.pvc_target() {
            if let Err(error) = target.exclusive().check().await {
                target.pvc.give_up_resuming().await?;
                return Err(error);
            }
            target.pvc.mark_complete(&summary).await?;
        }
        Ok(summary)
    }

    /// Chooses the users of the next attempt as the operator would, or fails.
    async fn learn(
        &self,
        lessons: &mut Lessons,
        reporter: Role,
        failure: &Failure,
        has_proved_new: bool,
    ) -> Result<()> {
        let users = self.users(lessons);
        let (source, target) = (self.pvc_source(), self.pvc_target());
        let is_at_source = failure.at_peer != (reporter == Role::Source);
        if (is_at_source && source.is_none()) || (!is_at_source && target.is_none()) {
            return Err(self.explain(failure));
        }
        let is_empty =
            self.settle_target().await?.is_some_and(|it| it.target == Some(TargetState::Empty));
        let gains_fs_group =
            (has_proved_new || (is_empty && !lessons.may_regroup)) && !users.writer.is_root();
        lessons.may_regroup |= is_empty;
        // Root would give the files of an upload the owners that they have on this machine.
        let is_upload_of_files =
            source.is_none() && target.is_some_and(|it| it.pvc.mode() == VolumeMode::Filesystem);
        let constraints = Constraints {
            keeps_owners: self.keeps_owners(),
            is_strict: self.keeps_owners(),
            is_reader_named: source.is_none_or(|it| it.options.names_user()),
            is_writer_named: target.is_none_or(|it| it.options.names_user()),
            are_ends_apart: true,
            ..Constraints::default()
        };
        let may_be_cured = gains_fs_group && failure.kind == ErrorKind::Denied && !is_at_source;
        let may_choose_root = !is_upload_of_files && !may_be_cured;
        let denial = Denial {
            constraints,
            users,
            failure,
            reporter,
            foresees_root: lessons.may_regroup,
            may_choose_root,
        };
        match denial.choose(lessons.chosen.as_ref()) {
            Some(chosen) => lessons.chosen = Some(chosen),
            None if gains_fs_group => {}
            None => {
                let cause = denial.cause();
                return Err(other(remedy::with_commands(&cause.message, &cause.suggestions)));
            }
        }
        Ok(())
    }

    /// The plugin has these flags of the agent's, so those remedies can be typed.
    fn explain(&self, failure: &Failure) -> Error {
        let is_local_target = matches!(self.destination, Destination::Local { .. });
        if failure.error.contains("--overwrite")
            || (is_local_target && failure.error.contains("--delete"))
        {
            return other(printable(&failure.error));
        }
        let cause = explain(failure);
        other(remedy::with_commands(&cause.message, &cause.suggestions))
    }

    /// Stops the target's agent, and gives what it has reported.
    async fn settle_target(&self) -> Result<Option<Failure>> {
        let Some(target) = self.pvc_target() else { return Ok(None) };
        let pod = target.agent.stop().await?;
        // One that has no node yet must not get one after the target has its earlier marks back.
        if let Some(waiting) = pod.as_ref().filter(|pod| pods::node_of(pod).is_none()) {
            Write::delete_exactly(waiting).apply(&target.agent.site.client).await?;
        }
        target.pvc.settle(pod.as_ref(), target.agent.was_started()).await?;
        Ok(pod.as_ref().and_then(pods::failure_of))
    }

    async fn intrusion(&self) -> Error {
        let at_source = async { Some(self.pvc_source()?.exclusive().watch().await) };
        let at_target = async {
            let target = self.pvc_target()?;
            let error = target.exclusive().watch().await;
            Some(target.pvc.give_up_resuming().await.err().unwrap_or(error))
        };
        tokio::select! {
            Some(error) = at_source => error,
            Some(error) = at_target => error,
            else => other("neither end is a PVC"),
        }
    }

    async fn clean_up(&self, has_succeeded: bool) -> Result<()> {
        let at_source = async {
            match self.pvc_source() {
                Some(source) => source.agent.remove().await,
                None => Ok(()),
            }
        };
        let at_target = async {
            let Some(target) = self.pvc_target() else { return Ok(()) };
            let settled = if has_succeeded { Ok(None) } else { self.settle_target().await };
            target.agent.remove().await?;
            // A killed run may have left one. Whoever may not delete Services has made none.
            target.agent.site.api::<Service>().remove(&target.agent.name()).await.ok();
            settled.map(drop)
        };
        let (at_source, at_target) = tokio::join!(at_source, at_target);
        at_source.and(at_target)
    }
}

/// Ends at Ctrl-C, at SIGTERM, when the terminal closes, or after the time.
pub(super) async fn interruption(timeout: Option<humantime::Duration>) -> Error {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let signals = kinds.map(|kind| {
        Box::pin(async move {
            match signal(kind) {
                Ok(mut signal) => signal.recv().await,
                Err(_) => std::future::pending().await,
            }
        })
    });
    tokio::select! {
        _ = futures::future::select_all(signals) => other("interrupted; the same command resumes"),
        () = sleep(timeout.map_or(Duration::MAX, Duration::from)) => other("not done in the time of --timeout; the same command resumes"),
    }
}
