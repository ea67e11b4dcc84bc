//! What a caller can choose about a clone.

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use clap::ValueEnum;
use rustls::CipherSuite;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result, failure},
    monitor::Monitor,
    volume::disk::{Disk, Kernel},
};

/// The most streams that one clone may use.
pub(crate) const MAX_STREAMS: usize = 64;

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
    /// Shows this end's progress, and stops it.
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
    /// How data is compressed on the wire.
    pub compression: Compression,
    /// A cap over all streams, in bytes a second on the wire.
    pub bandwidth_limit: Option<u64>,
    /// How long to retry without progress. None means five minutes, and ten seconds for a server
    /// that has never answered.
    pub retry_for: Option<Duration>,
    /// Read every byte, whatever the filesystem says about holes.
    pub ignore_holes: bool,
    /// Leave out the free blocks of ext4 and XFS filesystems inside a disk.
    pub skip_free: bool,
    /// Allow a source that is mounted or changing. The copy is then not consistent.
    pub live: bool,
    /// The server may be CDI's, so the log says which protocol is used.
    pub(crate) in_pod: bool,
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
    /// Where an uploaded or imported image waits if it must be converted. None means beside a
    /// target file, and `$TMPDIR` or `/var/tmp` for a device.
    pub scratch: Option<PathBuf>,
    /// Fail as soon as an image proves to need scratch space.
    pub no_scratch: bool,
    /// The size that the claim asked for, to which an uploaded image file is grown.
    pub(crate) claim: Option<Claim>,
    /// The TLS 1.2 cipher suites that uploads may use.
    pub(crate) tls12_suites: Vec<CipherSuite>,
    /// Behave as CDI's controller expects: a tree goes into the directory that holds the image's
    /// path, and extra entries are kept and logged.
    pub(crate) in_pod: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Claim {
    pub(crate) bytes: u64,
    /// The filesystem's share, as a fraction of the image.
    pub(crate) overhead: f64,
}

/// Whether to bypass the page cache with `O_DIRECT`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Direct {
    /// Where the storage allows it
    #[default]
    Auto,
    /// Fail where the storage does not allow it
    Always,
    /// Use the cache, and flush and drop pages along the way
    Never,
}

/// The checksum of each 64 KiB leaf of the digest.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Checksum {
    /// XXH3-128: fast, and catches accidents
    #[default]
    Xxh3,
    /// SHA-256: slower, and also catches forgery
    Sha256,
}

/// What to do about an owner, mode, time, xattr or device node that the target cannot keep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum MetadataPolicy {
    /// Go on, and count it in the summary
    #[default]
    BestEffort,
    /// Fail, and name the file
    Strict,
}

/// How data is compressed on the wire. Parses from `auto`, `off`, `lz4` and `zstd[:LEVEL]`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As much as makes the clone faster, decided as it runs.
    #[default]
    Auto,
    /// None.
    Off,
    /// LZ4.
    Lz4,
    /// Zstandard at a level from -7 to 19.
    Zstd(i32),
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let level = text.strip_prefix("zstd:").and_then(|level| level.parse().ok());
        match (text, level) {
            ("auto", _) => Ok(Self::Auto),
            ("off", _) => Ok(Self::Off),
            ("lz4", _) => Ok(Self::Lz4),
            ("zstd", _) => Ok(Self::Zstd(1)),
            (_, Some(level @ -7..=19)) => Ok(Self::Zstd(level)),
            _ => Err(failure!(Usage, "use auto, off, lz4, zstd, or zstd:LEVEL with -7 to 19")),
        }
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

/// Enough requests in flight for slow storage and long links, and few enough for 64 MiB.
pub(crate) fn default_streams() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).clamp(8, 12)
}
