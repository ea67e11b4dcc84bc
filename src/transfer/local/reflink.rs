//! Finds the extents that a copy can share, so that their data need not be written.

use std::{fs::File, path::Path, sync::Arc};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};

use crate::{
    error::{Result, errno},
    options::Reflink,
    source::{FirstUses, Source},
    target::{Origin, OriginFile, Policy, Sharing},
    threads::{Failures, InOrder},
    volume::{
        filesystem::Filesystem,
        handle::Handle,
        identity::resolve,
        job::Job,
        pages::{BLOCK_BYTES, within_block},
        sys::{self, SharedExtent},
    },
};

/// What the two filesystems allow. It is tried with files that have no name, and so leave no trace.
pub(super) fn possible_sharing(
    source: &Source,
    target: &Path,
    reflink: Reflink,
    policy: &Policy,
) -> Sharing {
    let image = source.image().filter(|image| image.sector_bytes.is_none());
    let source_file = source.root().map(|root| &root.directory);
    let source_file = source_file.or(image.map(|image| &image.handle.file));
    // A write to a shared extent needs new space, which preallocation promises that it will not.
    let is_wanted = reflink == Reflink::Auto && !policy.preallocate;
    let source_file =
        source_file.filter(|file| is_wanted && Filesystem::of(file).shares_or_compresses());
    let Some(source_file) = source_file else {
        return Sharing::Never;
    };
    let Some(probe) = file_that_can_share(target) else {
        return Sharing::Never;
    };
    // The kernel compares the filesystems first. No file reaches this offset, so nothing is shared.
    match sys::share(source_file, 1 << 62, &probe, 0..BLOCK_BYTES as u64) {
        Err(cause) if errno(&cause) != Errno::XDEV => Sharing::WithSource,
        _ if source.root().is_some() => Sharing::AmongFiles,
        _ => Sharing::Never,
    }
}

fn file_that_can_share(target: &Path) -> Option<File> {
    let target = resolve(target);
    let directory = File::open(target.ancestors().find(|above| above.is_dir())?).ok()?;
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let create = || rustix::fs::openat(&directory, ".", flags, Mode::empty()).ok();
    Filesystem::of(&directory).shares_or_compresses().then_some(())?;
    let probe = create()?;
    rustix::fs::ioctl_ficlone(&probe, create()?).ok().map(|()| probe.into())
}

/// Where the data of each job can be shared from.
pub(super) enum Origins {
    Nowhere,
    Source {
        is_live: bool,
    },
    /// The target's own copy of each extent that several files of the source use.
    EarlierFiles(InOrder<FirstUses>),
}

#[derive(Default)]
pub(super) struct Shareable {
    /// For each item of a job, if any has one.
    pub(super) origins: Vec<Vec<Origin>>,
    /// The jobs before this one must be committed first, since they write those origins.
    pub(super) after_jobs: u64,
}

impl Origins {
    pub(super) fn new(sharing: Sharing, is_live: bool) -> Self {
        match sharing {
            Sharing::Never => Self::Nowhere,
            Sharing::WithSource => Self::Source { is_live },
            Sharing::AmongFiles => Self::EarlierFiles(InOrder::new(FirstUses::default())),
        }
    }

    pub(super) fn need_files(&self) -> bool {
        !matches!(self, Self::Nowhere)
    }

    /// Must see every job. `files` has the source's file for each item that was read from one.
    pub(super) fn find(
        &self,
        job: &Job,
        files: Vec<Option<Arc<Handle>>>,
        failures: &Failures,
    ) -> Result<Shareable> {
        let pieces =
            job.items.iter().zip(files).map(|(item, file)| item.piece().copied().zip(file));
        match self {
            Self::Nowhere => Ok(Shareable::default()),
            &Self::Source { is_live } => {
                let whole_pieces = pieces.map(|piece| {
                    Vec::from_iter(piece.map(|(piece, handle)| Origin {
                        bytes: 0..piece.length,
                        file: OriginFile::Source { handle, is_live },
                        offset: piece.offset,
                    }))
                });
                Ok(Shareable { origins: whole_pieces.collect(), after_jobs: 0 })
            }
            Self::EarlierFiles(first_uses) => {
                let extents = pieces.map(|piece| {
                    let mut extents = Vec::new();
                    if let Some((piece, handle)) = piece {
                        // Without the map, the data is written.
                        let add = |extent| extents.push(extent);
                        sys::for_each_shared_extent(&handle.file, piece.range(), add).ok();
                    }
                    extents
                });
                in_earlier_files(job, extents.collect(), first_uses, failures)
            }
        }
    }
}

/// `extents` has those of each item. Jobs take turns, so that none has to wait for a later one.
fn in_earlier_files(
    job: &Job,
    extents: Vec<Vec<SharedExtent>>,
    first_uses: &InOrder<FirstUses>,
    failures: &Failures,
) -> Result<Shareable> {
    let mut shareable = Shareable::default();
    if extents.iter().all(Vec::is_empty) {
        first_uses.pass(job.sequence);
        return Ok(shareable);
    }
    first_uses.take(job.sequence, failures, |first_uses| {
        for (item, extents) in job.items.iter().zip(extents) {
            let start = item.piece().map_or(0, |piece| piece.offset);
            let mut origins = Vec::new();
            for extent in extents {
                first_uses.add(extent, item.path(), job.sequence, |bytes, first| {
                    // The items of one job are written in their order.
                    let after_jobs = (first.job + 1).min(job.sequence);
                    shareable.after_jobs = shareable.after_jobs.max(after_jobs);
                    origins.push(Origin {
                        bytes: within_block(bytes.start - start)..within_block(bytes.end - start),
                        file: OriginFile::Target(first.path),
                        offset: first.offset,
                    });
                });
            }
            shareable.origins.push(origins);
        }
        Ok(())
    })?;
    Ok(shareable)
}
