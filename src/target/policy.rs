//! The choices about how a target is written.

use std::path::PathBuf;

use crate::{
    digest::Checksum,
    volume::tree::{Exclusions, MetadataPolicy},
};

#[derive(Clone, Default)]
pub(crate) struct Policy {
    /// A target that holds something may be updated.
    pub(crate) overwrite: bool,
    pub(crate) extras: Extras,
    /// What matches is neither written nor removed.
    pub(crate) exclusions: Exclusions,
    /// Zero the part of a larger device that lies beyond the source.
    pub(crate) zero_tail: bool,
    /// The user promises that the device reads as zero.
    pub(crate) target_is_zero: bool,
    pub(crate) preallocate: bool,
    /// A device or a file may take just the `disk.img` of a directory.
    pub(crate) image_only: bool,
    /// Read the copy back from the storage before it is published.
    pub(crate) verify: bool,
    pub(crate) checksum: Checksum,
    pub(crate) metadata: MetadataPolicy,
    /// The root directory may not stay more open than the source's.
    pub(crate) strict_root: bool,
    /// Where a tree goes if the target's own path is a file, or is missing.
    pub(crate) tree_path: Option<PathBuf>,
    pub(crate) sharing: Sharing,
    pub(crate) stream: StreamPolicy,
    /// Present in a cut-over.
    pub(crate) rounds: Option<Rounds>,
}

/// The target takes several passes, and remembers each for the next.
#[derive(Clone)]
pub(crate) struct Rounds {
    /// For what does not fit in memory.
    pub(crate) scratch: Option<PathBuf>,
    /// It is opened for a later round, so its marker has the records of the earlier ones.
    pub(crate) is_reopened: bool,
}

/// Which data will take no space of its own, because its extents are shared.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Sharing {
    #[default]
    Never,
    /// What the source's files share with each other, their copies do too.
    AmongFiles,
    /// All of it, since the source is on the same filesystem.
    WithSource,
}

/// What is done with an extra entry: one that the target has and the source does not.
/// What an unfinished clone left behind is removed in any case.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Extras {
    #[default]
    Refuse,
    /// It stays, and is logged.
    Keep,
    Delete,
}

/// The choices that apply only to a stream, such as an upload or a download.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct StreamPolicy {
    pub(crate) replace: Replace,
    pub(crate) read_back: ReadBack,
    /// The exact mode of an image file, whatever the umask.
    pub(crate) image_mode: Option<u32>,
    pub(crate) requested_size: Option<RequestedSize>,
}

/// How a streamed image replaces an image file.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Replace {
    /// The old image stays until the new one is whole, so both need room.
    #[default]
    Atomically,
    InPlace,
}

/// The digest of an archive or a converted image is known only by reading the target again.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum ReadBack {
    #[default]
    ForDigest,
    OnlyToVerify,
}

/// The size that a PVC asked for. An image file is limited by it, and grown to it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RequestedSize {
    pub(crate) bytes: u64,
    /// The filesystem's share, as a fraction of the image.
    pub(crate) overhead: f64,
}
