//! A clone within one process. Each stream hands the block that it has read straight to the target.

mod reflink;
mod stream;

use std::{
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use self::{
    reflink::{Origins, possible_sharing},
    stream::Stream,
};
use super::{
    agreement::{agreed_policy, check_digest, joint_summary, next_round, plan},
    compare::when_to_compare,
    cut_over::CutOverSource,
    offered::OfferedSource,
    retry::Retry,
    sampler::Sampler,
};
use crate::{
    digest::Fold,
    dry_run::DryRun,
    error::{Result, failure},
    limits::{choose_streams, raise_descriptor_limit, streams_within_limits},
    monitor::{Counter, Monitor, Phase},
    net::throttle::Throttle,
    options::{ReceiveOptions, SendOptions},
    source::JobWindow,
    summary::Summary,
    target::{ClonePlan, Policy, SourceQuestions, Target, WrittenBy},
    threads::{Failures, in_background},
    volume::outline::{Detail, Outlined},
};

const PROGRESS_TICK: Duration = Duration::from_millis(20);

pub(crate) struct LocalClone<'a> {
    offered: OfferedSource,
    cut_over: Option<CutOverSource>,
    target: &'a Path,
    /// With the sender's monitor.
    receiving: ReceiveOptions,
    policy: Policy,
    streams: usize,
    began: Instant,
}

impl<'a> LocalClone<'a> {
    /// Opens the source.
    pub(crate) fn new(
        source: &Path,
        target: &'a Path,
        sending: &SendOptions,
        receiving: &ReceiveOptions,
    ) -> Result<Self> {
        let began = Instant::now();
        raise_descriptor_limit();
        let streams = choose_streams(sending.streams)?.min(streams_within_limits());
        let mut receiving = receiving.clone();
        receiving.shared.monitor = sending.shared.monitor.clone();
        receiving.shared.monitor.reset();
        let (cut_over, sending) = CutOverSource::new(sending, receiving.scratch_for_rounds())?;
        let mut offered = OfferedSource::open(source, sending, &receiving.shared.exclude)?;
        offered.offer.round = cut_over.as_ref().map(CutOverSource::first_round);
        let mut policy = agreed_policy(&receiving, &offered.offer)?;
        policy.sharing = possible_sharing(&offered.source, target, receiving.reflink, &policy);
        Ok(Self { offered, cut_over, target, receiving, policy, streams, began })
    }

    pub(crate) fn dry_run(&self) -> Result<DryRun> {
        let result = self.when_target_is_free(|plan| plan.dry_run(&self.offered))?;
        Ok(DryRun { notes: [&self.offered.notes[..], &result.notes].concat(), ..result })
    }

    pub(crate) fn run(mut self) -> Result<Summary> {
        let monitor = self.monitor().clone();
        let mut from_last_round = None;
        let mut summary = loop {
            let target = match from_last_round.take() {
                Some(target) => target,
                None => self.when_target_is_free(|plan| plan.open(&self.offered))?,
            };
            let window = match self.copy_pass(&target).map_err(|error| target.or_give_up(error)) {
                Err(error) if error.is_transient() && target.has_given_up() => {
                    tracing::warn!("trying again: {error}");
                    monitor.add(Counter::Retries, 1);
                    continue;
                }
                outcome => outcome?,
            };
            let Some(cut_over) =
                self.cut_over.as_mut().filter(|_| self.offered.offer.is_live_round())
            else {
                break self.finish(&window, &target)?;
            };
            // It holds directories of the source open.
            drop(window);
            let mut target = target;
            target.end_round()?;
            cut_over.advance(&mut self.offered, |length| monitor.pause(length))?;
            from_last_round = next_round(&mut target, &self.offered.offer)?.then_some(target);
        };
        monitor.enter(Phase::Done);
        summary.seconds = self.began.elapsed().as_secs_f64();
        Ok(self.cut_over.iter().fold(summary, |summary, cut_over| cut_over.complete(summary)))
    }

    /// Writes every job of the source once.
    fn copy_pass(&mut self, target: &Target) -> Result<JobWindow> {
        let history =
            self.cut_over.as_mut().map(|cut_over| cut_over.history(target.is_incremental()));
        let settings = self.offered.options.read_settings(target.is_tree(), self.policy.checksum);
        let window = JobWindow::new(&self.offered.source, settings, history.transpose()?)?;
        let monitor = self.monitor();
        monitor.enter(Phase::Copying);
        self.write_all_jobs(&window, target)?;
        if window.is_round() {
            window.acknowledge(target.next_job())?;
            check_digest(target, window.with_fold(Fold::digest))?;
        }
        target.show_progress();
        monitor.set(Counter::Total, monitor.get(Counter::Done));
        Ok(window)
    }

    fn monitor(&self) -> &Monitor {
        &self.receiving.shared.monitor
    }

    /// Another clone's lock on the target is the only transient failure here.
    fn when_target_is_free<T>(&self, open: impl Fn(ClonePlan) -> Result<T>) -> Result<T> {
        let mut retry = Retry::new(self.offered.options.retry_for);
        loop {
            let began = Instant::now();
            self.monitor().check()?;
            self.monitor().enter(Phase::Preparing);
            let policy = agreed_policy(&self.receiving, &self.offered.offer)?;
            let policy = Policy { sharing: self.policy.sharing, ..policy };
            match plan(self.target, &self.offered.offer, policy, &self.receiving).and_then(&open) {
                Ok(opened) => return Ok(opened),
                Err(error) => retry.wait_after(error, None, began.elapsed(), self.monitor())?,
            }
        }
    }

    fn write_all_jobs(&self, window: &JobWindow, target: &Target) -> Result<()> {
        let streams = if target.is_tight() { 1 } else { self.streams };
        let failures = Failures::default();
        let limit = self.offered.options.bandwidth_limit;
        let stream = Stream {
            source: &self.offered.source,
            window,
            target,
            failures: &failures,
            sampler: Sampler::new(when_to_compare(target)),
            origins: Origins::new(self.policy.sharing, window.settings.live),
            throttle: limit.map(|limit| Throttle::new(limit, streams)),
        };
        thread::scope(|scope| {
            let (running, all_ended) = mpsc::channel::<()>();
            for running in std::iter::repeat_n(running, streams) {
                failures.spawn(scope, "copier", || {
                    let _running = running;
                    stream.run()
                });
            }
            if self.offered.total_bytes(target.is_tree()).is_none() {
                failures.spawn(scope, "counter", || {
                    self.offered.count_tree(|| match target.has_all_jobs() {
                        true => Err(failure!(Interrupted, "the count is no longer needed")),
                        false => stream.check_cancelled(),
                    });
                    Ok(())
                });
            }
            while all_ended.recv_timeout(PROGRESS_TICK) == Err(RecvTimeoutError::Timeout) {
                let total = self.offered.total_bytes(target.is_tree());
                self.monitor().set(Counter::Total, total.unwrap_or(0));
                target.show_progress();
            }
        });
        failures.check()
    }

    /// Makes the copy durable, and meanwhile checks that the source has not changed.
    fn finish(&self, window: &JobWindow, target: &Target) -> Result<Summary> {
        let digest = target.received_digest();
        let seal = self.offered.seal(digest);
        let written = thread::scope(|scope| {
            let check = || self.offered.check_unchanged(window, digest, self.policy.verify);
            target.finish(WrittenBy::Jobs, in_background(scope, "checker", check)?)
        })?;
        Ok(joint_summary(written, seal))
    }
}

impl SourceQuestions for OfferedSource {
    fn measure_image(&self) -> Result<u64> {
        OfferedSource::measure_image(self)
    }

    fn can_outline(&self) -> bool {
        true
    }

    fn outline(
        &self,
        as_tree: bool,
        detail: Detail,
        visit: &mut (dyn FnMut(Outlined) -> Result<()> + Send),
    ) -> Result<()> {
        OfferedSource::outline(self, as_tree, detail, visit)
    }
}
