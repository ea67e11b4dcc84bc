//! The digest of a volume, for those who hold it.

use std::path::Path;

use super::{file::SourceFile, open::Source, plan::ReadSettings, scan::scan};
use crate::{
    digest::{Checksum, Digest},
    error::{Result, bail},
    monitor::{Counter, Monitor, Phase},
    text::quoted,
    volume::{
        job::{Item, Job},
        marker,
        storage::{Direct, Storage},
        tree::Exclusions,
    },
};

/// How [`digest`], [`check`] and [`inspect`](crate::inspect) read.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DigestOptions {
    /// The checksum under a new digest. [`check`] uses the one that its digest names.
    pub checksum: Checksum,
    /// Whether to bypass the page cache.
    pub direct: Direct,
    /// Read every byte, whatever the filesystem says about holes.
    pub ignore_holes: bool,
    /// Allow a volume that is mounted or changing.
    pub live: bool,
    /// Patterns for entries of a directory that are left out.
    pub exclude: Vec<String>,
    /// Shows how much has been read, and cancels the reading.
    pub monitor: Monitor,
}

impl DigestOptions {
    pub(super) fn open(
        &self,
        path: &Path,
        prepare: impl FnOnce(&mut SourceFile) -> Result<()>,
    ) -> Result<Source> {
        let storage = Storage::of_kernel(self.direct, &self.monitor);
        Source::open(path, self.live, &Exclusions::new(&self.exclude)?, &storage, prepare)
    }

    fn read(&self, source: &Source, settings: ReadSettings) -> Result<Digest> {
        let monitor = &self.monitor;
        monitor.set(Counter::Done, 0);
        monitor.enter(Phase::Verifying);
        let count = |job: &Job| {
            let pieces = job.items.iter().filter_map(Item::piece);
            monitor.add(Counter::Done, pieces.map(|piece| piece.length as u64).sum());
        };
        Ok(scan(source, settings, count)?.digest())
    }

    pub(super) fn settings(&self, checksum: Checksum) -> ReadSettings {
        ReadSettings {
            ignore_holes: self.ignore_holes,
            live: self.live,
            ..ReadSettings::for_digest(checksum)
        }
    }
}

/// The digest of a device, an image file or a directory: the one that a clone of it reports.
pub fn digest(path: impl AsRef<Path>, options: &DigestOptions) -> Result<Digest> {
    marker::refuse_unfinished(path.as_ref())?;
    let source = options.open(path.as_ref(), |_| Ok(()))?;
    options.read(&source, options.settings(options.checksum))
}

/// Fails unless a volume has the given digest. Of a device or file, only that length is read.
pub fn check(path: impl AsRef<Path>, expected: &Digest, options: &DigestOptions) -> Result<()> {
    let path = path.as_ref();
    marker::refuse_unfinished(path)?;
    let settings = options.settings(expected.checksum);
    let source = options.open(path, |image| {
        if !expected.is_tree && !path.is_dir() {
            image.size = image.size.min(expected.length);
        }
        Ok(())
    })?;
    let found = options.read(&source, settings)?;
    if found == *expected {
        return Ok(());
    }
    // The digest may come from storage on which a name such as `.snapshot` was ordinary content.
    if let Some(root) = source.root().filter(|root| !root.storage_entries.is_empty()) {
        let mut whole = root.reopen_to_read()?;
        whole.storage_entries.clear();
        let again = scan(&Source::of_directory(whole, |_| Ok(()))?, settings, |_| {});
        if again.is_ok_and(|fold| fold.digest() == *expected) {
            return Ok(());
        }
        options.monitor.check()?;
    }
    bail!(Mismatch, "{} has the digest {found}, not {expected}; it is not that copy", quoted(path))
}
