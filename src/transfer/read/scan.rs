//! Reads a whole volume on this machine, for its digest and its totals.

use std::{collections::HashSet, path::Path, sync::Arc};

use super::{Loader, ReadSettings, Reading, Source};
use crate::{
    digest::Digest,
    error::{Result, bail},
    monitor::Monitor,
    options::{Checksum, Direct, Environment, default_streams},
    text::quoted,
    threads::{in_parallel, raise_descriptor_limit},
    transfer::fold::Fold,
    volume::{buffer::Workspace, handle::Storage, marker, tree::TreePath},
    wire::job::Job,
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
    /// Stops the reading.
    pub monitor: Monitor,
}

impl DigestOptions {
    pub(crate) fn storage(&self) -> Arc<Storage> {
        Storage::new(&Environment::default().disk, self.direct, &self.monitor)
    }

    pub(crate) fn settings(&self) -> ReadSettings {
        ReadSettings {
            as_tree: true,
            checksum: self.checksum,
            ignore_holes: self.ignore_holes,
            live: self.live,
        }
    }
}

/// The digest of a device, an image file or a directory: the one that a clone of it reports.
pub fn digest(path: impl AsRef<Path>, options: &DigestOptions) -> Result<Digest> {
    marker::refuse_unfinished(path.as_ref())?;
    let source = Source::open(path.as_ref(), options.live, &options.storage(), |_| Ok(()))?;
    Ok(scan(&source, options.settings(), |_| {})?.digests().0)
}

/// Fails unless a volume has the given digest. Of a device or file, only that length is read.
pub fn check(path: impl AsRef<Path>, expected: &Digest, options: &DigestOptions) -> Result<()> {
    let path = path.as_ref();
    marker::refuse_unfinished(path)?;
    let found = read_like(path, expected, &options.storage(), options.settings(), HashSet::new())?
        .digests()
        .0;
    if found != *expected {
        bail!(
            Mismatch,
            "{} has the digest {found}, not {expected}; it is not that copy",
            quoted(path)
        );
    }
    Ok(())
}

/// Reads a volume with the checksum of `like`, and a device or file only up to that length.
pub(crate) fn read_like(
    path: &Path,
    like: &Digest,
    storage: &Arc<Storage>,
    settings: ReadSettings,
    left_out: HashSet<TreePath>,
) -> Result<Fold> {
    let length = (!like.is_tree && !path.is_dir()).then_some(like.length);
    read_own(path, length, storage, ReadSettings { checksum: like.checksum, ..settings }, left_out)
}

/// Reads a volume whatever its markers, and an image only up to `length`.
pub(crate) fn read_own(
    path: &Path,
    length: Option<u64>,
    storage: &Arc<Storage>,
    settings: ReadSettings,
    left_out: HashSet<TreePath>,
) -> Result<Fold> {
    let mut source = Source::open(path, settings.live, storage, |image| {
        image.size = image.size.min(length.unwrap_or(u64::MAX));
        Ok(())
    })?;
    source.left_out = left_out;
    scan(&source, settings, |_| {})
}

/// Reads everything once. `observe` sees each job, in no particular order.
pub(crate) fn scan(
    source: &Source,
    settings: ReadSettings,
    observe: impl Fn(&Job) + Sync,
) -> Result<Fold> {
    raise_descriptor_limit();
    let reading = Reading::new(source, settings)?;
    in_parallel("reader", default_streams(), |failures| {
        let check_cancelled = || source.storage.monitor.check().and_then(|()| failures.check());
        let mut loader = Loader::new(source, settings);
        let mut workspace = Workspace::new()?;
        while let Some(task) = reading.take(check_cancelled)? {
            let loaded = loader.load(task.sequence, &task.steps, workspace.split().0)?;
            observe(&loaded.job);
            reading.record(loaded);
            reading.settle(None)?;
        }
        Ok(())
    })?;
    reading.check_unchanged(source)?;
    Ok(reading.with_fold(Fold::clone))
}
