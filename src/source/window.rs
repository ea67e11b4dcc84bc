//! One pass over a source. It hands jobs out, hands them out again after a lost connection, and
//! folds them into the digest once they are acknowledged.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use super::{
    fingerprint::TreeFingerprint,
    history::{Earlier, SourceHistory},
    load::{Loaded, Loader},
    open::Source,
    plan::{Parts, ReadSettings, Step},
    tree_plan::TreePlan,
};
use crate::{
    digest::Fold,
    error::{Result, bail},
    volume::{
        job::{Item, WINDOW_JOBS},
        tree::TreePath,
    },
};

pub(crate) struct JobWindow {
    pub(crate) settings: ReadSettings,
    history: Option<Arc<SourceHistory>>,
    /// Also held while a job gets its number, so that numbers follow the plan's order.
    plan: Mutex<Plan>,
    state: Mutex<State>,
    moved: Condvar,
}

pub(crate) struct Task {
    pub(crate) sequence: u64,
    pub(crate) steps: Arc<[Step]>,
    /// The receiver may have got some of it before.
    pub(crate) repeated: bool,
}

/// Gives the steps of each job in turn.
pub(super) enum Plan {
    Image(Parts),
    Tree(Box<TreePlan>),
}

struct State {
    /// The jobs that were handed out and are not acknowledged, each with what was read for it.
    jobs: VecDeque<(Arc<[Step]>, Option<Loaded>)>,
    /// The number of the first of them.
    acknowledged: u64,
    /// How many of them are out in this attempt.
    taken: usize,
    /// Those that the receiver has handed back. None while it cannot do so.
    handed_back: Option<BTreeSet<u64>>,
    /// The last job has been planned.
    ended: bool,
    fold: Fold,
}

impl Plan {
    /// Also gives the fold for its jobs.
    pub(super) fn new(
        source: &Source,
        settings: ReadSettings,
        history: Option<Arc<SourceHistory>>,
    ) -> Result<(Self, Fold)> {
        if let Some(root) = source.root().filter(|_| settings.as_tree) {
            let plan = TreePlan::new(source, root, settings, history)?;
            return Ok((Self::Tree(Box::new(plan)), Fold::tree(settings.checksum)));
        }
        let image = source.require_image()?;
        let tracking = history.map(|history| history.track_image());
        let parts = Parts::new(image, TreePath::default(), settings, tracking);
        Ok((Self::Image(parts), Fold::image(settings.checksum, image.size)))
    }

    /// The steps of the next job; none at the end.
    pub(super) fn next(&mut self) -> Result<Vec<Step>> {
        match self {
            Self::Image(parts) => Ok(parts.next()?.into_iter().collect()),
            Self::Tree(tree) => tree.next(),
        }
    }
}

impl State {
    fn take_handed_back(&mut self) -> Option<Task> {
        let sequence = self.handed_back.as_mut()?.pop_first()?;
        let index = usize::try_from(sequence.checked_sub(self.acknowledged)?).ok()?;
        Some(Task { sequence, steps: Arc::clone(&self.jobs.get(index)?.0), repeated: false })
    }
}

impl JobWindow {
    /// With a `history`, the pass is a round of a cut-over.
    pub(crate) fn new(
        source: &Source,
        settings: ReadSettings,
        history: Option<Arc<SourceHistory>>,
    ) -> Result<Self> {
        let (plan, fold) = Plan::new(source, settings, history.clone())?;
        let state = State {
            jobs: VecDeque::new(),
            acknowledged: 0,
            taken: 0,
            handed_back: None,
            ended: false,
            fold,
        };
        Ok(Self {
            settings,
            history,
            plan: plan.into(),
            state: state.into(),
            moved: Condvar::new(),
        })
    }

    /// A reader for this window's jobs.
    pub(crate) fn loader<'a>(&self, source: &'a Source) -> Loader<'a> {
        let mut loader = Loader::new(source, self.settings);
        loader.history = self.history.clone();
        loader
    }

    pub(crate) fn is_round(&self) -> bool {
        self.history.is_some()
    }

    /// The next job, once the window has room; None after the last.
    pub(crate) fn take(&self, check_cancelled: impl Fn() -> Result<()>) -> Result<Option<Task>> {
        let mut plan = self.plan.lock();
        let mut state = self.state.lock();
        loop {
            check_cancelled()?;
            if let Some(task) = state.take_handed_back() {
                return Ok(Some(task));
            }
            let has_room = !state.ended && (state.jobs.len() as u64) < WINDOW_JOBS;
            if has_room || state.taken < state.jobs.len() {
                break;
            }
            if state.ended && (state.handed_back.is_none() || state.jobs.is_empty()) {
                return Ok(None);
            }
            self.moved.wait_for(&mut state, Duration::from_millis(50));
        }
        let repeated = state.taken < state.jobs.len();
        if !repeated {
            // Planning may wait for the disk, and must not hold up those who finish a job.
            drop(state);
            let steps = plan.next()?;
            state = self.state.lock();
            state.ended = steps.is_empty();
            state.jobs.push_back((steps.into(), None));
        }
        let sequence = state.acknowledged + state.taken as u64;
        let steps = Arc::clone(&state.jobs[state.taken].0);
        state.taken += 1;
        Ok(Some(Task { sequence, steps, repeated }))
    }

    /// Makes [`Self::take`] wait until every job is acknowledged, since one may be handed back.
    pub(crate) fn allow_handing_back(&self) {
        self.state.lock().handed_back.get_or_insert_default();
    }

    /// Has a job that is out taken once more.
    pub(crate) fn hand_back(&self, sequence: u64) -> Result<()> {
        let state = &mut *self.state.lock();
        let out = state.acknowledged..state.acknowledged + state.taken as u64;
        let Some(handed_back) = state.handed_back.as_mut().filter(|_| out.contains(&sequence))
        else {
            bail!(Protocol, "the receiver handed back a job that it did not have; upgrade it");
        };
        handed_back.insert(sequence);
        self.moved.notify_all();
        Ok(())
    }

    /// Keeps what was read of a job, for the digest. Must come before the job is sent.
    pub(crate) fn record(&self, mut loaded: Loaded) {
        for item in &mut loaded.job.items {
            if let Item::Entry { entry, .. } = item {
                entry.metadata.xattrs = Vec::new();
            }
        }
        let mut state = self.state.lock();
        let index = loaded.job.sequence.checked_sub(state.acknowledged);
        let index = index.and_then(|index| usize::try_from(index).ok());
        if let Some((_, outcome)) = index.and_then(|index| state.jobs.get_mut(index)) {
            *outcome = Some(loaded);
        }
    }

    /// Folds the jobs before `next`, which the receiver has written.
    pub(crate) fn acknowledge(&self, next: u64) -> Result<()> {
        if self.fold_recorded_before(next)? < next {
            bail!(Protocol, "the receiver acknowledged data that was not sent; upgrade it");
        }
        Ok(())
    }

    /// Folds as many jobs as are recorded, where no receiver acknowledges them.
    pub(crate) fn acknowledge_recorded(&self) -> Result<()> {
        self.fold_recorded_before(u64::MAX).map(drop)
    }

    /// Makes room for more jobs, where the target keeps the digest and no job is ever repeated.
    pub(crate) fn forget_before(&self, next: u64) {
        let mut state = self.state.lock();
        while state.acknowledged < next && state.jobs.pop_front().is_some() {
            state.acknowledged += 1;
            state.taken -= 1;
        }
        self.moved.notify_all();
    }

    /// Goes back to the first job that the receiver lacks. No thread may be at work.
    pub(crate) fn resume_at(&self, next: u64) -> Result<()> {
        self.acknowledge(next)?;
        let mut state = self.state.lock();
        if state.acknowledged != next {
            bail!(Protocol, "the receiver forgot data that it had acknowledged; restart it");
        }
        state.taken = 0;
        state.handed_back = None;
        Ok(())
    }

    pub(crate) fn acknowledged_jobs(&self) -> u64 {
        self.state.lock().acknowledged
    }

    pub(crate) fn is_all_acknowledged(&self) -> bool {
        let state = self.state.lock();
        state.ended && state.jobs.is_empty()
    }

    pub(crate) fn with_fold<T>(&self, read: impl FnOnce(&Fold) -> T) -> T {
        read(&self.state.lock().fold)
    }

    /// Fails if the source is no longer what this pass read.
    ///
    /// The target has removed what the `outlined` tree lacked. If the source shows the target
    /// through a mount that we cannot see through, that has changed the source.
    pub(crate) fn check_unchanged(
        &self,
        source: &Source,
        outlined: Option<&TreeFingerprint>,
    ) -> Result<()> {
        match (&*self.plan.lock(), source.root()) {
            _ if self.settings.live => Ok(()),
            (Plan::Tree(tree), Some(root)) => {
                let now = TreeFingerprint::take(root, || source.storage.monitor.check())?;
                outlined.map_or(Ok(()), |outlined| now.check_same_as(outlined, root))?;
                now.check_same_as(&tree.fingerprint, root)
            }
            _ => source.require_image()?.check_still_named(),
        }
    }

    fn fold(&self, fold: &mut Fold, Loaded { job, leaves, sightings, .. }: Loaded) -> Result<()> {
        let mut sightings = sightings.into_iter();
        for (item, leaves) in job.items.iter().zip(&leaves) {
            let sighting = sightings.next().flatten();
            let totals = match (item, sighting.as_ref().map(|sighting| sighting.tracking.earlier)) {
                (Item::Entry { entry, .. }, Some(Earlier::Unchanged(totals))) => {
                    fold.add_known(entry, &totals).map(|()| None)?
                }
                _ => fold.add(item, leaves, true)?.totals,
            };
            if let Some((history, sighting)) = self.history.as_ref().zip(sighting) {
                history.remember(sighting, item.path(), item.piece(), totals);
            }
        }
        Ok(())
    }

    /// Gives the number of the first job that is not folded.
    fn fold_recorded_before(&self, next: u64) -> Result<u64> {
        let mut state = self.state.lock();
        while state.acknowledged < next
            && let Some(loaded) = state.jobs.front_mut().and_then(|(_, outcome)| outcome.take())
        {
            self.fold(&mut state.fold, loaded)?;
            state.jobs.pop_front();
            state.acknowledged += 1;
            state.taken = state.taken.saturating_sub(1);
        }
        self.moved.notify_all();
        Ok(state.acknowledged)
    }
}
