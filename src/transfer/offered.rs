//! The source's end of a clone, whichever way its jobs travel.

use std::{
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::describe::{describe, open_source};
use crate::{
    digest::{Checksum, Digest},
    error::{Result, bail},
    monitor::{Counter, Phase},
    options::SendOptions,
    source::{JobWindow, ReadSettings, Source, TreeFingerprint, outline, scan},
    text::quoted,
    volume::{
        filesystem::Filesystem,
        identity::resolve,
        job::Item,
        mounts::MountTable,
        outline::{Detail, Outlined},
        tree::{Exclusions, Node, TreePath},
    },
    wire::offer::{Offer, Seal},
};

pub(super) struct OfferedSource {
    /// In a cut-over, `live` is that of the current round.
    pub(super) options: SendOptions,
    pub(super) source: Source,
    pub(super) offer: Offer,
    pub(super) notes: Vec<String>,
    /// Those inside the source.
    mount_points: Vec<PathBuf>,
    /// The bytes that a tree has allocated, once they are counted.
    tree_bytes: OnceLock<u64>,
    /// The tree as its first outline showed it.
    outlined: OnceLock<TreeFingerprint>,
}

impl OfferedSource {
    /// Leaves out what the options' own patterns match, and `more_patterns` too. The offer still
    /// lacks its session.
    pub(super) fn open(
        path: &Path,
        options: SendOptions,
        more_patterns: &[String],
    ) -> Result<Self> {
        options.shared.monitor.enter(Phase::Preparing);
        let exclusions = Exclusions::new(&options.shared.exclude)?.and(more_patterns)?;
        let (source, notes) = open_source(path, &exclusions, &options)?;
        let offer = describe(&source, &exclusions, &options)?;
        let tree_bytes = OnceLock::new();
        let mount_points = mount_points(&source, &exclusions);
        Ok(Self {
            options,
            source,
            offer,
            notes,
            mount_points,
            tree_bytes,
            outlined: OnceLock::new(),
        })
    }

    /// Opens the source anew for the same session, and leaves out `more_patterns` too.
    pub(super) fn reopen(&mut self, live: bool, more_patterns: &[String]) -> Result<()> {
        let Offer { session, dry_run, committing, exclude, round, .. } = self.offer.clone();
        let options = SendOptions { live, ..self.options.clone() };
        let mut anew =
            Self::open(&self.source.path, options, &[&exclude.0, more_patterns].concat())?;
        let has_other_root = root_inode(&anew.source) != root_inode(&self.source);
        let unmounted = self.mount_points.iter().find(|point| !anew.mount_points.contains(point));
        if let Some(directory) = has_other_root.then_some(&self.source.path).or(unmounted) {
            bail!(
                SourceChanged,
                "{} is no longer the directory that it was, as after an unmount; keep all of the \
                 source mounted until the clone has ended, and run again",
                quoted(directory)
            );
        }
        anew.offer = Offer { session, dry_run, committing, round, ..anew.offer };
        if more_patterns.is_empty() {
            // That is near enough for the progress, and saves a walk.
            anew.tree_bytes = self.options.shared.monitor.get(Counter::Total).into();
        }
        *self = anew;
        Ok(())
    }

    /// The space that the image takes in a sparse file.
    pub(super) fn measure_image(&self) -> Result<u64> {
        let total = AtomicU64::new(0);
        scan(&self.source, self.options.read_settings(false, Checksum::Xxh3), |job| {
            let written = job.slots().map(|(piece, _)| piece.dense().byte_count(piece.length));
            total.fetch_add(written.sum::<usize>() as u64, Relaxed);
        })?;
        Ok(total.into_inner())
    }

    /// Hashes of content in it are always XXH3's: they only decide what a dry run lists.
    pub(super) fn outline(
        &self,
        as_tree: bool,
        detail: Detail,
        mut visit: impl FnMut(Outlined) -> Result<()> + Send,
    ) -> Result<()> {
        let mut tree_bytes: u64 = 0;
        let settings = self.options.read_settings(as_tree, Checksum::Xxh3);
        let totals = outline(&self.source, settings, detail, |outlined| {
            if let Item::Entry { entry, .. } = &outlined.item
                && let Node::File { size } = entry.node
            {
                tree_bytes = tree_bytes.saturating_add(outlined.allocated_bytes.min(size));
            }
            visit(outlined)
        })?;
        if let Some(fingerprint) = totals.fingerprint {
            self.outlined.set(fingerprint).ok();
            // That saves the walk that would count them for the progress.
            self.tree_bytes.set(tree_bytes).ok();
        }
        Ok(())
    }

    /// The bytes that the progress counts up to. None until a tree has been counted.
    pub(super) fn total_bytes(&self, as_tree: bool) -> Option<u64> {
        match as_tree {
            true => self.tree_bytes.get().copied(),
            false => self.offer.image.as_ref().map(|image| image.mapped_bytes),
        }
    }

    /// Only for progress: the main walk reports whatever is wrong with the tree.
    pub(super) fn count_tree(&self, check_cancelled: impl Fn() -> Result<()>) {
        let counted = self.source.root().map(|root| TreeFingerprint::take(root, check_cancelled));
        if let Some(Ok(tree)) = counted {
            self.tree_bytes.set(tree.mapped_bytes).ok();
        }
    }

    /// What the target's end must know once every job is written.
    pub(super) fn seal(&self, digest: Digest) -> Seal {
        Seal {
            digest,
            source_io: self.source.storage.mode_used().to_owned(),
            consistent: !self.options.live,
            free_bytes: self.source.free_bytes(),
            notes: self.notes.clone(),
        }
    }

    /// Fails if the source is no longer what the pass read, with `digest` as its result.
    pub(super) fn check_unchanged(
        &self,
        pass: &JobWindow,
        digest: Digest,
        verify: bool,
    ) -> Result<()> {
        if verify && !self.options.live {
            self.verify(pass.settings, digest)?;
        }
        pass.check_unchanged(&self.source, self.outlined.get())
    }

    /// Reads every byte, so that neither a wrong map of holes nor a server's made-up inode numbers
    /// can fool both passes.
    fn verify(&self, first: ReadSettings, sent: Digest) -> Result<()> {
        let source = &self.source;
        let find_hard_links =
            source.root().is_none_or(|root| root.filesystem != Filesystem::Remote);
        let settings =
            ReadSettings { ignore_holes: true, attributes: false, find_hard_links, ..first };
        let now = scan(source, settings, |_| {})?.digest();
        if now != sent {
            bail!(
                Mismatch,
                "the source {} now reads as {now}, but {sent} was sent; stop whatever writes to \
                 it, or use --ignore-holes if its filesystem misreports holes",
                quoted(&source.path)
            );
        }
        Ok(())
    }
}

/// None unless the source is a directory.
fn root_inode(source: &Source) -> Option<(u64, u64)> {
    let found = source.root()?.directory.metadata().ok()?;
    Some((found.dev(), found.ino()))
}

fn mount_points(source: &Source, exclusions: &Exclusions) -> Vec<PathBuf> {
    let top = resolve(&source.path);
    let is_copied = |point: &PathBuf| {
        let inner = point
            .strip_prefix(&top)
            .ok()
            .and_then(|inner| TreePath::new(inner.as_os_str().as_bytes()));
        inner.is_some_and(|inner| !exclusions.cover(&inner, true))
    };
    MountTable::read().below(&top).map(|mount| mount.point.clone()).filter(is_copied).collect()
}
