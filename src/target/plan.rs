//! Decides what a source and a target path mean together, and refuses before a byte is written.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::Path, sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::{
    checkpoint::{Checkpoints, Proven},
    dry_run::Forecast,
    image::{ImagePlan, StreamLength},
    location::{Location, PathKind},
    open::{Target, Volume},
    policy::{Extras, Policy},
    shape::{DirectoryShape, ImageShape, SourceQuestions, SourceShape, Usage},
    space::{Fit, Space, usage_of},
    tree::{ArchiveTarget, EntryOrder, TargetDirectory, WalkTarget},
};
use crate::{
    digest::Digest,
    dry_run::DryRun,
    error::{Error, Result, bail},
    source::{ReadSettings, Source, scan},
    text::quoted,
    volume::{
        identity::VolumeIdentity,
        marker::{self, IMAGE_NAME},
        outline::Detail,
        sink::Sink,
        storage::Storage,
    },
};

/// A checked target for a source that can be read again, and so asked about.
pub(crate) struct ClonePlan {
    location: Location,
    kind: CloneKind,
    began: Instant,
}

enum CloneKind {
    Image(ImagePlan, ImageShape),
    /// Without a directory if the target is missing.
    Tree(Option<Box<TargetDirectory>>, DirectoryShape),
}

/// A checked target for a stream, of which nothing is known until it has passed.
pub(crate) enum StreamPlan {
    Image(Box<StreamImagePlan>),
    Archive(Box<ArchivePlan>),
}

pub(crate) struct StreamImagePlan {
    location: Location,
    plan: ImagePlan,
    began: Instant,
}

pub(crate) struct ArchivePlan {
    location: Location,
    directory: Option<TargetDirectory>,
    began: Instant,
}

impl ClonePlan {
    /// `published` is the digest of a copy that this same clone may have finished here without
    /// hearing so. A target that has that digest is the clone's own work, and may be updated.
    pub(crate) fn new(
        target: &Path,
        source: SourceShape,
        identity: &VolumeIdentity,
        published: Option<Digest>,
        policy: Policy,
        storage: Arc<Storage>,
    ) -> Result<Self> {
        let began = Instant::now();
        let is_directory = matches!(source, SourceShape::Directory(_));
        let mut location = Location::new(target, is_directory, policy, storage)?;
        refuse_overlap(&location, is_directory, identity)?;
        let refuses_a_copy = !location.policy.overwrite || location.policy.extras == Extras::Refuse;
        if let Some(digest) = published.filter(|_| refuses_a_copy)
            && holds(&location, &digest).unwrap_or(false)
        {
            location.policy.overwrite = true;
            // A live source may have lost entries since, and all that are here are the clone's own.
            if digest.is_tree && location.policy.extras == Extras::Refuse {
                location.policy.extras = Extras::Delete;
            }
        }
        let kind = match source {
            SourceShape::Directory(tree) if location.can_hold_tree() => {
                let directory = open_directory(&location, EntryOrder::Walk)?;
                let is_empty = tree.other_name.is_none() && tree.image.is_none();
                if is_empty && directory.as_ref().is_some_and(|directory| !directory.was_empty) {
                    refuse_emptying(&location)?;
                }
                CloneKind::Tree(directory.map(Box::new), tree)
            }
            SourceShape::Directory(tree) => {
                let image = image_of(tree, &location)?;
                CloneKind::Image(ImagePlan::new(&location, None)?, image)
            }
            SourceShape::Image(image) => {
                CloneKind::Image(ImagePlan::new(&location, image.name.as_deref())?, image)
            }
        };
        Ok(Self { location, kind, began })
    }

    /// Refuses a source that does not fit, frees what an update no longer needs, and marks the
    /// target as unfinished.
    pub(crate) fn open(self, source: &dyn SourceQuestions) -> Result<Target> {
        let Self { location, kind, began } = self;
        let volume = match kind {
            CloneKind::Image(plan, image) => Volume::Image(
                plan.open_for_clone(&location, &image, source)?.into(),
                image.sector_bytes,
            ),
            CloneKind::Tree(directory, tree) => {
                let fit = fit_tree(&location, directory.as_deref(), &tree, source)?;
                let directory = match directory {
                    Some(directory) => *directory,
                    None => create_directory(&location, EntryOrder::Walk)?,
                };
                Volume::Walk(Box::new(WalkTarget::open(directory, fit, source)?))
            }
        };
        Ok(Target::new(location, volume, began))
    }

    /// Says what the clone would do, and writes nothing.
    pub(crate) fn dry_run(self, source: &dyn SourceQuestions) -> Result<DryRun> {
        let location = &self.location;
        match &self.kind {
            CloneKind::Image(plan, image) => {
                plan.fit(location, image, source)?;
                Forecast::of_image(location, plan, image.size)
            }
            CloneKind::Tree(directory, tree) => {
                fit_tree(location, directory.as_deref(), tree, source)?;
                let mut forecast = Forecast::new(location, directory.as_deref())?;
                let has_entries = directory.as_ref().is_some_and(|directory| !directory.was_empty);
                let detail = if has_entries { Detail::Content } else { Detail::Names };
                source.outline(true, detail, &mut |outlined| forecast.add_walked(&outlined))?;
                Ok(forecast.finish())
            }
        }
    }
}

impl StreamPlan {
    /// An archive goes into a directory, or else gives its image.
    pub(crate) fn new(
        target: &Path,
        is_archive: bool,
        policy: Policy,
        storage: Arc<Storage>,
    ) -> Result<Self> {
        let began = Instant::now();
        let location = Location::new(target, is_archive, policy, storage)?;
        if is_archive && location.can_hold_tree() {
            let directory = open_directory(&location, EntryOrder::Archive)?;
            return Ok(Self::Archive(Box::new(ArchivePlan { location, directory, began })));
        }
        StreamImagePlan::at(location, began).map(|plan| Self::Image(Box::new(plan)))
    }
}

impl StreamImagePlan {
    pub(crate) fn new(target: &Path, policy: Policy, storage: Arc<Storage>) -> Result<Self> {
        Self::at(Location::new(target, false, policy, storage)?, Instant::now())
    }

    fn at(location: Location, began: Instant) -> Result<Self> {
        Ok(Self { plan: ImagePlan::for_stream(&location)?, location, began })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.location.path
    }

    pub(crate) fn is_device(&self) -> bool {
        self.location.kind == PathKind::Device
    }

    /// The most bytes that the image can take.
    pub(crate) fn capacity(&self) -> Result<u64> {
        self.plan.capacity()
    }

    /// Looks for what an earlier import has left. `version` stands for the bytes that are
    /// downloaded, which are read as `format`, and make a disk of at most `size` bytes.
    pub(crate) fn checkpoints(&self, version: &[u8], format: &str, size: u64) -> Checkpoints {
        let preallocate = self.location.policy.preallocate;
        let download = format!("{format}:{size}:{preallocate}:{}", hex::encode(version));
        Checkpoints::find(download, size, self.plan.checkpoint_place(size), &self.location)
    }

    /// Also gives the image itself, for another program to fill. What `checkpoints` have proven
    /// stays, and the first job must follow it.
    pub(crate) fn open(
        self,
        length: StreamLength,
        mut checkpoints: Option<Checkpoints>,
    ) -> Result<(Target, Arc<Sink>)> {
        let proven = checkpoints.as_mut().and_then(|checkpoints| checkpoints.proven.take());
        let kept_bytes = proven.as_ref().map_or(0, |proven| proven.fold.file_bytes);
        let mut image = self.plan.open_for_stream(&self.location, length, kept_bytes)?;
        image.checkpoints = checkpoints.map(Mutex::new);
        proven.iter().try_for_each(|proven| image.resume(proven))?;
        let sink = Arc::clone(&image.sink);
        let mut target = Target::new(self.location, Volume::Image(image.into(), None), self.began);
        if let Some(Proven { fold, .. }) = proven {
            let committed = target.committed.get_mut();
            committed.reused_bytes = fold.data_bytes;
            committed.fold.go_on_from(fold);
        }
        Ok((target, sink))
    }

    /// `size` is 0 if it is not known.
    pub(crate) fn dry_run(&self, size: u64) -> Result<DryRun> {
        Forecast::of_image(&self.location, &self.plan, size)
    }
}

impl ArchivePlan {
    pub(crate) fn path(&self) -> &Path {
        &self.location.path
    }

    /// The size of the filesystem.
    pub(crate) fn capacity(&self) -> Result<u64> {
        Ok(Space::at(&self.location.path)?.total_bytes)
    }

    /// Each member must be admitted by the [`ArchiveTarget`] before it goes into a job.
    pub(crate) fn open(self) -> Result<(Target, Arc<ArchiveTarget>)> {
        let Self { location, directory, began } = self;
        let directory = match directory {
            Some(directory) => directory,
            None => create_directory(&location, EntryOrder::Archive)?,
        };
        let archive = Arc::new(ArchiveTarget::open(directory)?);
        Ok((Target::new(location, Volume::Archive(Arc::clone(&archive)), began), archive))
    }

    pub(crate) fn forecast(&self) -> Result<Forecast<'_>> {
        Forecast::new(&self.location, self.directory.as_ref())
    }
}

fn refuse_overlap(
    location: &Location,
    source_is_directory: bool,
    source: &VolumeIdentity,
) -> Result<()> {
    // An image may go into the directory that holds it under another name, or onto its filesystem.
    let writes_only_image = location.kind == PathKind::Directory
        && !source_is_directory
        && location.policy.extras != Extras::Delete;
    let written = if writes_only_image { &location.path.join(IMAGE_NAME) } else { &location.path };
    if source.overlaps_target(written)? {
        bail!(
            Refused,
            "the target {} is the source itself, holds it or lies inside it, perhaps through a \
             mount; choose another target",
            quoted(&location.path)
        );
    }
    Ok(())
}

/// Whether the target is a finished copy with this digest.
fn holds(location: &Location, digest: &Digest) -> Result<bool> {
    let Location { path, kind, policy, storage, .. } = location;
    if *kind == PathKind::Missing || marker::is_unfinished(path) {
        return Ok(false);
    }
    let source = Source::open(path, true, &policy.exclusions, &storage.uncounted(), |image| {
        if *kind == PathKind::Device {
            image.size = image.size.min(digest.length);
        }
        Ok(())
    })?;
    Ok(scan(&source, ReadSettings::for_own_target(digest.checksum), |_| {})?.digest() == *digest)
}

fn refuse_emptying(location: &Location) -> Result<()> {
    if location.policy.rounds.is_some() {
        let name = quoted(&location.path);
        bail!(
            Refused,
            "the source is empty, so a cut-over would empty {name}; check that the source is mounted"
        );
    }
    if location.policy.extras == Extras::Delete {
        let name = quoted(&location.path);
        bail!(
            Refused,
            "the source is empty, so the clone would empty {name}; check that the source is mounted"
        );
    }
    Ok(())
}

/// The image of a directory, for a target that can take nothing else.
fn image_of(tree: DirectoryShape, location: &Location) -> Result<ImageShape> {
    let name = quoted(&location.path);
    let Some(image) = tree.image else {
        bail!(
            Refused,
            "the source directory has no {IMAGE_NAME} to write to {name}; clone it to a directory"
        );
    };
    if let Some(other) = tree.other_name.filter(|_| !location.policy.image_only) {
        bail!(
            Refused,
            "{name} can take only the source's {IMAGE_NAME}, so {other} would be left behind; \
             clone to a directory, or add --image-only"
        );
    }
    Ok(image)
}

fn fit_tree(
    location: &Location,
    directory: Option<&TargetDirectory>,
    tree: &DirectoryShape,
    source: &dyn SourceQuestions,
) -> Result<Fit> {
    let replaced = || match directory {
        Some(directory) => Ok(usage_of(&directory.root)?.and(directory.marker.usage())),
        None => Ok(Usage::default()),
    };
    Space::at(&location.path)?.fit_tree(location, tree, replaced, source)
}

/// None if the target is missing.
fn open_directory(location: &Location, order: EntryOrder) -> Result<Option<TargetDirectory>> {
    (location.kind != PathKind::Missing).then(|| TargetDirectory::open(location, order)).transpose()
}

fn create_directory(location: &Location, order: EntryOrder) -> Result<TargetDirectory> {
    let created = DirBuilder::new().mode(order.new_directory_mode()).create(&location.path);
    // If something has made it meanwhile, opening it checks what it holds.
    if let Err(cause) = created
        && !location.path.is_dir()
    {
        return Err(Error::storage(format_args!("create {}", quoted(&location.path)), cause));
    }
    TargetDirectory::open(location, order)
}
