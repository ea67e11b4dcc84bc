//! One stream of a local clone: reads a job, and writes what the target lacks of it.

use super::reflink::Origins;
use crate::{
    error::Result,
    net::throttle::Throttle,
    source::{JobWindow, Loaded, Loader, Source, Task},
    target::{OpenJob, Target, Writer},
    threads::Failures,
    transfer::{compare::differing, sampler::Sampler},
    volume::{buffer::Workspace, pages::Pages},
};

/// What the streams share.
pub(super) struct Stream<'a> {
    pub(super) source: &'a Source,
    pub(super) window: &'a JobWindow,
    pub(super) target: &'a Target,
    pub(super) failures: &'a Failures,
    pub(super) sampler: Sampler,
    pub(super) origins: Origins,
    pub(super) throttle: Option<Throttle>,
}

impl Stream<'_> {
    pub(super) fn run(&self) -> Result<()> {
        let mut loader = self.window.loader(self.source);
        loader.keeps_files = self.origins.need_files();
        let mut workspace = Workspace::new()?;
        let mut writer = Writer::new(self.target);
        let mut copy_all = || {
            while let Some(task) = self.window.take(|| self.check_cancelled())? {
                self.copy(&task, &mut loader, &mut writer, &mut workspace)?;
                match self.window.is_round() {
                    true => self.window.acknowledge(self.target.next_job())?,
                    false => self.window.forget_before(self.target.next_job()),
                }
            }
            Ok(())
        };
        let outcome = copy_all();
        writer.close().and(outcome)
    }

    pub(super) fn check_cancelled(&self) -> Result<()> {
        self.source.storage.monitor.check().and_then(|()| self.failures.check())
    }

    fn copy(
        &self,
        task: &Task,
        loader: &mut Loader<'_>,
        writer: &mut Writer<'_>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (block, scratch) = workspace.split();
        let Loaded { job, leaves, files, sightings } = loader.load(task, block)?;
        if self.window.is_round() {
            // The source's history is made from the jobs that the target has committed.
            self.window.record(Loaded {
                job: job.clone(),
                leaves: leaves.clone(),
                files: Vec::new(),
                sightings,
            });
        }
        let shareable = self.origins.find(&job, files, self.failures)?;
        self.target.wait_for_jobs_before(shareable.after_jobs, || self.check_cancelled())?;
        let mut changed = job.data();
        let mut open = writer.open(job)?;
        if changed.iter().any(|pages| !pages.is_empty()) && self.sampler.should_probe() {
            changed = self.compare(&mut open, block, scratch)?;
        }
        if let Some(throttle) = &self.throttle {
            let bytes = open.job.runs(&changed).iter().map(ExactSizeIterator::len).sum();
            // Progress counts jobs in order, and would stand still while later ones use the rate up.
            if throttle.takes_over_a_second(bytes) {
                self.target.wait_for_jobs_before(task.sequence, || self.check_cancelled())?;
            }
            self.source.storage.monitor.pause(throttle.book(bytes))?;
        }
        open.reuse_leaves(leaves);
        open.share_with(shareable.origins);
        writer.write(open, block, || self.check_cancelled())
    }

    /// Gives the pages of each piece that the target lacks.
    fn compare(&self, open: &mut OpenJob, block: &[u8], scratch: &mut [u8]) -> Result<Vec<Pages>> {
        let held = open.read_target(scratch)?;
        let changed = open.job.slots().zip(held).map(|((piece, slot), held)| {
            differing(piece, &block[slot.clone()], held, &scratch[slot])
        });
        let changed: Vec<Pages> = changed.collect();
        self.sampler.learn(changed != open.job.data());
        open.keep_all_but(&changed).map(|()| changed)
    }
}
