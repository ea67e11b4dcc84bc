//! One pass over a source. Hands jobs out, hands them out again after a lost connection, and
//! folds them into the digest once they are settled.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};

use super::{
    Source, TreeFingerprint,
    load::Loaded,
    plan::{Plan, ReadSettings, Step},
};
use crate::{
    error::{Result, bail},
    transfer::fold::Fold,
    wire::job::{Item, WINDOW_JOBS},
};

pub(crate) struct Reading {
    pub(crate) settings: ReadSettings,
    /// Also held while a job gets its number, so that numbers follow the plan's order.
    plan: Mutex<Plan>,
    window: Mutex<Window>,
    moved: Condvar,
}

pub(crate) struct Task {
    pub(crate) sequence: u64,
    pub(crate) steps: Arc<[Step]>,
    /// The receiver may have got some of it before.
    pub(crate) repeated: bool,
}

/// The jobs that were handed out and are not settled.
struct Window {
    jobs: VecDeque<(Arc<[Step]>, Option<Loaded>)>,
    /// The number of the first of them.
    settled: u64,
    /// How many of them are out in this attempt.
    taken: usize,
    /// The last job has been planned.
    ended: bool,
    fold: Fold,
}

impl Reading {
    pub(crate) fn new(source: &Source, settings: ReadSettings) -> Result<Self> {
        let plan = source.plan(settings)?;
        let image_bytes = source
            .image
            .as_ref()
            .filter(|_| matches!(plan, Plan::Image(_)))
            .map(|image| image.size);
        let fold = Fold::new(settings.checksum, image_bytes);
        let window =
            Mutex::new(Window { jobs: VecDeque::new(), settled: 0, taken: 0, ended: false, fold });
        Ok(Self { settings, plan: Mutex::new(plan), window, moved: Condvar::new() })
    }

    /// The next job, once the window has room; None after the last. `check_cancelled` can end the wait.
    pub(crate) fn take(&self, check_cancelled: impl Fn() -> Result<()>) -> Result<Option<Task>> {
        let mut plan = self.plan.lock();
        let mut window = self.window.lock();
        check_cancelled()?;
        let repeated = window.taken < window.jobs.len();
        if !repeated {
            if window.ended {
                return Ok(None);
            }
            while window.jobs.len() as u64 >= WINDOW_JOBS {
                self.moved.wait_for(&mut window, Duration::from_millis(50));
                check_cancelled()?;
            }
            // Planning may wait for the disk, and must not hold up those who finish a job.
            drop(window);
            let steps = plan.next()?;
            window = self.window.lock();
            window.ended = steps.is_empty();
            window.jobs.push_back((steps.into(), None));
        }
        let sequence = window.settled + window.taken as u64;
        let steps = Arc::clone(&window.jobs[window.taken].0);
        window.taken += 1;
        Ok(Some(Task { sequence, steps, repeated }))
    }

    /// Keeps a job's outcome for the digest. Must come before the job is sent.
    pub(crate) fn record(&self, mut loaded: Loaded) {
        for item in &mut loaded.job.items {
            if let Item::Entry { entry, .. } = item {
                entry.metadata.xattrs = Vec::new();
            }
        }
        let mut window = self.window.lock();
        let index = loaded
            .job
            .sequence
            .checked_sub(window.settled)
            .and_then(|index| usize::try_from(index).ok());
        if let Some((_, outcome)) = index.and_then(|index| window.jobs.get_mut(index)) {
            *outcome = Some(loaded);
        }
    }

    /// Folds the jobs before `next`, or with None as many as are recorded.
    pub(crate) fn settle(&self, next: Option<u64>) -> Result<()> {
        let mut window = self.window.lock();
        while next.is_none_or(|next| window.settled < next) {
            let Some(loaded) = window.jobs.front_mut().and_then(|(_, outcome)| outcome.take())
            else {
                match next {
                    Some(_) => bail!(
                        Protocol,
                        "the receiver acknowledged data that was not sent; upgrade it"
                    ),
                    None => break,
                }
            };
            for (item, leaves) in loaded.job.items.iter().zip(&loaded.leaves) {
                window.fold.add(item, leaves, true)?;
            }
            window.jobs.pop_front();
            window.settled += 1;
            window.taken = window.taken.saturating_sub(1);
        }
        self.moved.notify_all();
        Ok(())
    }

    /// Goes back to the first job that the receiver lacks. No thread may be at work.
    pub(crate) fn resume_at(&self, next: u64) -> Result<()> {
        self.settle(Some(next))?;
        let mut window = self.window.lock();
        if window.settled != next {
            bail!(Protocol, "the receiver forgot data that it had acknowledged; restart it");
        }
        window.taken = 0;
        Ok(())
    }

    pub(crate) fn settled_jobs(&self) -> u64 {
        self.window.lock().settled
    }

    pub(crate) fn is_settled(&self) -> bool {
        let window = self.window.lock();
        window.ended && window.jobs.is_empty()
    }

    pub(crate) fn with_fold<T>(&self, look: impl FnOnce(&Fold) -> T) -> T {
        look(&self.window.lock().fold)
    }

    /// Fails if the source is no longer what this pass read.
    pub(crate) fn check_unchanged(&self, source: &Source) -> Result<()> {
        match (&*self.plan.lock(), &source.root) {
            _ if self.settings.live => Ok(()),
            (Plan::Tree(tree), Some(root)) => {
                TreeFingerprint::take(root, || source.storage.monitor.check())?
                    .check_same_as(&tree.census, root)
            }
            _ => source.image()?.check_still_named(),
        }
    }
}
