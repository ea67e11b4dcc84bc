//! What a caller can choose about a clone.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use clap::ValueEnum;

use crate::{
    digest::Checksum,
    error::Result,
    monitor::Monitor,
    net::address::Address,
    scratch_map::default_scratch_directory,
    source::ReadSettings,
    target::{Extras, Policy, Sharing, StreamPolicy},
    volume::{
        disk::{Disk, Kernel},
        storage::{Direct, Storage},
        tree::{Exclusions, MetadataPolicy},
    },
    wire::codec::Compression,
};

/// Options that either end may set. Where the two differ, the safer or stricter one holds.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SharedOptions {
    /// Whether this end bypasses the page cache.
    pub direct: Direct,
    /// The checksum under the digest.
    pub checksum: Checksum,
    /// Read source and target again from the storage before reporting success.
    pub verify: bool,
    /// Leave the target fully allocated.
    pub preallocate: bool,
    /// When a directory is cloned to a device or file, leave behind all but its `disk.img`.
    pub image_only: bool,
    /// What to do about metadata that the target cannot keep.
    pub metadata: MetadataPolicy,
    /// Patterns for entries of a directory that are neither copied nor removed from the target.
    pub exclude: Vec<String>,
    /// Shows this end's progress, and cancels its work.
    pub monitor: Monitor,
    pub(crate) environment: Environment,
}

/// The sender's options.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SendOptions {
    /// Options that either end may set.
    pub shared: SharedOptions,
    /// Connections, and requests in flight at each end: 1 to 64. None suits the machine.
    pub streams: Option<usize>,
    /// How data is compressed on the wire. A local copy has no wire.
    pub compression: Compression,
    /// A cap over all streams, in bytes a second: on the wire, or written by a local copy.
    pub bandwidth_limit: Option<u64>,
    /// How long to retry without progress. None means five minutes, and ten seconds for a server
    /// that has never answered.
    pub retry_for: Option<Duration>,
    /// Read every byte, whatever the filesystem says about holes.
    pub ignore_holes: bool,
    /// Leave out what the filesystems, LVM and swap areas inside a disk do not use.
    pub skip_free: bool,
    /// Allow a source that is mounted or changing. The copy is then not consistent.
    pub live: bool,
    /// Copy a live source in rounds, and end with a consistent one once its writer has stopped.
    pub cut_over: Option<CutOver>,
}

/// What ends the live rounds of a clone, and starts its last.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CutOver {
    /// Once rounds no longer get shorter, this runs under `/bin/sh`. It must stop the writer.
    Command(String),
    /// Rounds go on until [`Monitor::cut_over`] says that the writer has stopped.
    OnRequest,
}

/// The receiver's options. Only these can destroy data, and no sender can set them.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReceiveOptions {
    /// Options that either end may set.
    pub shared: SharedOptions,
    /// Update a target that already holds something.
    pub overwrite: bool,
    /// Remove what the target directory has and the source does not.
    pub delete: bool,
    /// Zero the part of a larger device that lies beyond the source.
    pub zero_tail: bool,
    /// The device reads as zero throughout, so zeros need not be written.
    pub target_is_zero: bool,
    /// Where an uploaded or imported image waits if it must be converted, and where a cut-over
    /// keeps what does not fit in memory. None means `$TMPDIR` or `/var/tmp`, except that an image
    /// waits beside a target file.
    pub scratch: Option<PathBuf>,
    /// Fail as soon as an image proves to need scratch space.
    pub no_scratch: bool,
    /// Fail if the target's root directory would stay open to anyone whom the source's shuts out.
    pub strict_root: bool,
    /// Whether [`copy`](crate::copy) shares extents. No other way in can.
    pub reflink: Reflink,
    /// A sender that listens, and that a [`Server`](crate::Server) dials. For a receiver behind NAT.
    pub sender: Option<Address>,
    /// What is done with entries that the source does not have, unless `delete` is set.
    pub(crate) extras_without_delete: Extras,
    /// Where a directory goes, if not to the target's own path.
    pub(crate) tree_path: Option<PathBuf>,
    pub(crate) stream_policy: StreamPolicy,
}

/// Whether a copy on one machine shares extents in place of writing their data.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Reflink {
    /// Where the filesystem can
    #[default]
    Auto,
    /// Give each file blocks of its own
    Never,
}

impl SharedOptions {
    pub(crate) fn storage(&self) -> Arc<Storage> {
        Storage::new(&self.environment.disk, self.direct, &self.monitor)
    }
}

impl SendOptions {
    pub(crate) fn read_settings(&self, as_tree: bool, checksum: Checksum) -> ReadSettings {
        ReadSettings {
            as_tree,
            ignore_holes: self.ignore_holes,
            live: self.live,
            attributes: true,
            ..ReadSettings::for_digest(checksum)
        }
    }
}

impl ReceiveOptions {
    /// How the target is written.
    pub(crate) fn policy(&self) -> Result<Policy> {
        let shared = &self.shared;
        let extras = if self.delete { Extras::Delete } else { self.extras_without_delete };
        Ok(Policy {
            overwrite: self.overwrite,
            extras,
            exclusions: Exclusions::new(&shared.exclude)?,
            zero_tail: self.zero_tail,
            target_is_zero: self.target_is_zero,
            preallocate: shared.preallocate,
            image_only: shared.image_only,
            verify: shared.verify,
            checksum: shared.checksum,
            metadata: shared.metadata,
            strict_root: self.strict_root,
            tree_path: self.tree_path.clone(),
            sharing: Sharing::Never,
            stream: self.stream_policy,
            rounds: None,
        })
    }

    /// For what a cut-over remembers. None if there may be no such file.
    pub(crate) fn scratch_for_rounds(&self) -> Option<PathBuf> {
        (!self.no_scratch).then(|| self.scratch.clone().unwrap_or_else(default_scratch_directory))
    }
}

/// The parts of the world that tests replace.
#[derive(Clone)]
pub(crate) struct Environment {
    pub(crate) disk: Arc<dyn Disk>,
    /// A peer that sends nothing for this long is taken for dead.
    pub(crate) silence: Duration,
}

impl Default for Environment {
    fn default() -> Self {
        Self { disk: Arc::new(Kernel), silence: Duration::from_secs(30) }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Environment").finish_non_exhaustive()
    }
}
