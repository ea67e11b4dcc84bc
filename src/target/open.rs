//! A target that is open for writing, and what is done for its jobs in their order.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use parking_lot::Mutex;

use super::{
    image::ImageTarget,
    location::Location,
    parts::{Due, out_of_order},
    reorder::{Outcome, ReorderBuffer, Written},
    tree::{ArchiveTarget, TreeTarget, WalkTarget},
};
use crate::{
    digest::{Digest, Fold},
    error::Result,
    volume::{
        handle::Handle,
        job::{Item, Tracked},
        sink::Sink,
        tree::Loss,
    },
};

pub(crate) struct Target {
    pub(super) location: Location,
    pub(super) volume: Volume,
    pub(super) reorder: ReorderBuffer,
    pub(super) committed: Mutex<Committed>,
    pub(super) stage: Mutex<Stage>,
    pub(super) began: Instant,
}

pub(super) enum Volume {
    /// With the sector size of a source that is a device.
    Image(Box<ImageTarget>, Option<usize>),
    /// A tree whose entries come in the order of a walk.
    Walk(Box<WalkTarget>),
    /// A tree whose entries come in any order.
    Archive(Arc<ArchiveTarget>),
}

/// The totals of the committed jobs.
pub(super) struct Committed {
    pub(super) fold: Fold,
    pub(super) reused_bytes: u64,
    pub(super) reflinked_bytes: u64,
}

pub(super) enum Stage {
    Writing,
    /// A round of a cut-over is synced, and another is to follow.
    BetweenRounds {
        image_modified: Option<SystemTime>,
    },
    /// Synced, and verified if that was asked for. Only the marker remains.
    Durable {
        digest: Option<Digest>,
        notes: Vec<String>,
    },
}

/// What a target may hold of the source before anything is written.
#[derive(Clone, Copy)]
pub(crate) enum Existing {
    Nothing,
    /// A device may hold anything.
    Unknown,
    /// An older or an unfinished copy.
    Copy,
}

impl Volume {
    pub(super) fn tree(&self) -> Option<&TreeTarget> {
        match self {
            Self::Image(..) => None,
            Self::Walk(walk) => Some(&walk.tree),
            Self::Archive(archive) => Some(&archive.tree),
        }
    }
}

impl Committed {
    pub(super) fn new(location: &Location, volume: &Volume) -> Self {
        let checksum = location.policy.checksum;
        let fold = match volume {
            Volume::Image(image, _) => Fold::image(checksum, image.sink.size()),
            Volume::Walk(_) | Volume::Archive(_) => Fold::tree(checksum),
        };
        Self { fold, reused_bytes: 0, reflinked_bytes: 0 }
    }
}

impl Target {
    pub(super) fn new(location: Location, volume: Volume, began: Instant) -> Self {
        Self {
            committed: Committed::new(&location, &volume).into(),
            location,
            volume,
            reorder: ReorderBuffer::default(),
            stage: Mutex::new(Stage::Writing),
            began,
        }
    }

    /// A target of at most `most` bytes in a file without a name. It is never finished.
    pub(crate) fn scratch(file: Handle, most: u64) -> Result<(Self, Arc<Sink>)> {
        let location = Location::unnamed(&file);
        let image = ImageTarget::scratch(file, most)?;
        let sink = Arc::clone(&image.sink);
        Ok((Self::new(location, Volume::Image(image.into(), None), Instant::now()), sink))
    }

    pub(crate) fn is_tree(&self) -> bool {
        self.volume.tree().is_some()
    }

    pub(crate) fn existing(&self) -> Existing {
        match &self.volume {
            // The jobs themselves then say what the target holds.
            _ if self.is_incremental() => Existing::Nothing,
            Volume::Image(image, _) if image.has_base() => Existing::Copy,
            Volume::Image(image, _) if image.sink.is_device() && !image.sink.clean => {
                Existing::Unknown
            }
            Volume::Walk(walk) if !walk.tree.directory.was_empty => Existing::Copy,
            _ => Existing::Nothing,
        }
    }

    /// Whether the volume will be full. It then has no blocks to spare for keeping track of
    /// fragmented files, which writers make when they work side by side.
    pub(crate) fn is_tight(&self) -> bool {
        matches!(&self.volume, Volume::Walk(walk) if walk.is_tight)
    }

    /// Every job before this one is committed.
    pub(crate) fn next_job(&self) -> u64 {
        self.reorder.next()
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.reorder.has_begun()
    }

    /// Whether the last job is committed. [`Self::next_job`] then has its final value.
    pub(crate) fn has_all_jobs(&self) -> bool {
        self.reorder.is_complete()
    }

    /// Waits until every job before `sequence` is committed.
    pub(crate) fn wait_for_jobs_before(
        &self,
        sequence: u64,
        check_cancelled: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.reorder.wait_for(sequence, check_cancelled)
    }

    /// Prepares to take the jobs from [`Self::next_job`] on once more. No writer may be at work.
    /// False if the target must be opened anew.
    pub(crate) fn rewind(&self) -> bool {
        self.volume.tree().inspect(|tree| tree.rewind());
        self.reorder.rewind() && !self.has_given_up()
    }

    /// The digest of the committed jobs.
    pub(crate) fn received_digest(&self) -> Digest {
        self.committed.lock().fold.digest()
    }

    /// Whether a later import may go on from what is written.
    pub(crate) fn has_checkpoint(&self) -> bool {
        matches!(&self.volume, Volume::Image(image, _) if image.has_checkpoint())
    }

    /// Gives up a streamed image, on which no later attempt could build.
    pub(crate) fn discard(&self) {
        if let Volume::Image(image, _) = &self.volume {
            image.discard();
        }
    }

    /// Does what depends on earlier jobs: the digest, the zeros between pieces, and in a tree the
    /// hard links, the directories and the extra entries.
    pub(super) fn commit(&self, written: &Written) -> Result<()> {
        let Committed { fold, reused_bytes, reflinked_bytes } = &mut *self.committed.lock();
        let history = self.location.history.as_deref();
        for ((item, tracked), outcome) in written.job.tracked_items().zip(&written.outcomes) {
            let Outcome { leaves, losses, known } = outcome;
            let was_made = !losses.contains_key(&Loss::DeviceNode);
            self.volume.tree().inspect(|tree| tree.count(losses));
            let mut due = Due { item, tracked, repeated: written.repeated, stale: Vec::new() };
            if let Some((history, tracked)) = history.zip(tracked) {
                let is_device =
                    matches!(&self.volume, Volume::Image(image, _) if image.sink.is_device());
                if let Some(piece) = item.piece() {
                    due.stale = history.add_piece(tracked, piece, leaves, is_device)?;
                } else if known.is_none() {
                    due.stale.extend(history.stale_end(tracked)?);
                }
            }
            match (&self.volume, item, known) {
                (Volume::Image(image, _), Item::Part { piece, .. }, _) => {
                    fold.add(item, leaves, true)?;
                    image.commit(piece, &due, fold)?;
                }
                (Volume::Image(..), Item::Entry { .. }, _) => return Err(out_of_order()),
                (Volume::Walk(walk), Item::Entry { entry, .. }, Some(totals)) => {
                    fold.add_known(entry, totals)?;
                    walk.commit(&due, true)?;
                }
                (Volume::Walk(walk), ..) => {
                    let added = fold.add(item, leaves, was_made)?;
                    let mut all_losses = walk.commit(&due, added.kept)?;
                    all_losses.extend(losses);
                    if let (Some(history), Item::Entry { entry, .. }) = (history, item) {
                        history.add_name(&entry.path);
                        if let Some((Tracked { file, .. }, totals)) = tracked.zip(added.totals) {
                            let modified = entry.metadata.modified;
                            history.add_file(file, &entry.path, totals, modified, &all_losses);
                        }
                    }
                }
                (Volume::Archive(archive), ..) => {
                    archive.commit(&due, fold.count(item, leaves), was_made)?;
                }
            }
        }
        *reused_bytes += written.reused_bytes;
        *reflinked_bytes += written.reflinked_bytes;
        match &self.volume {
            _ if !written.job.last => Ok(()),
            Volume::Image(image, _) => image.complete(fold.file_bytes, history),
            Volume::Walk(walk) => walk.complete(),
            Volume::Archive(archive) => archive.complete(),
        }
    }

    /// Shows the committed bytes as the monitor's progress, unless a commit is under way.
    pub(crate) fn show_progress(&self) {
        if let Some(committed) = self.committed.try_lock() {
            committed.fold.show(&self.location.storage.monitor);
        }
    }
}
