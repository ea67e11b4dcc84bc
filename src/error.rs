//! The one error type: a kind for programs, and a sentence for people.

use std::{fmt, io};

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

/// The result of anything that can fail a clone.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a clone failed. Its text names the thing, the cause and the remedy.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or a variable is wrong.
    Usage,
    /// A certificate, a key or a ticket is wrong, expired or damaged.
    Identity,
    /// A read, a write or a sync failed.
    Storage,
    /// This user may not read or write a file or a device.
    Denied,
    /// The target cannot keep an owner, a mode or the like, and the policy is strict.
    Metadata,
    /// An image must be converted, and scratch space was ruled out.
    NeedsScratch,
    /// The target is too small, or has filled up.
    NoSpace,
    /// An uploaded or imported stream is malformed, or ends too soon.
    Damaged,
    /// The server is not pvclone.
    Foreign,
    /// The source changed while it was being read.
    SourceChanged,
    /// Two digests that should be equal differ.
    Mismatch,
    /// The peer sent something that the protocol forbids.
    Protocol,
    /// The peer cannot be reached, or went silent.
    Connection,
    /// Another clone is using the target.
    Busy,
    /// One end was told to stop.
    Interrupted,
    /// The source or the target cannot be used as asked. Also stands for kinds from a newer peer.
    #[serde(other)]
    Refused,
}

/// Makes an [`Error`] of the given kind from a format string.
macro_rules! failure {
    ($kind:ident, $($text:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($text)+))
    };
}

/// Returns early with a [`failure!`].
macro_rules! bail {
    ($($arguments:tt)+) => { return Err($crate::error::failure!($($arguments)+)) };
}

pub(crate) use {bail, failure};

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same command may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{Busy, Connection, Interrupted};
        matches!(self.kind, Connection | Busy | Interrupted)
    }

    /// Another name for [`Self::is_transient`].
    pub fn is_passing(&self) -> bool {
        self.is_transient()
    }

    /// A failed system call: "cannot `action`: cause; remedy".
    pub(crate) fn storage(action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let remedy = match errno(&cause) {
            Errno::ENOSPC | Errno::EDQUOT => "free some space or grow the volume, and run again",
            Errno::EACCES | Errno::EPERM => "fix its permissions, or run as a user who has them",
            Errno::EROFS => "mount the volume read-write",
            Errno::ENOENT | Errno::ENOTDIR => "check the path",
            Errno::EMFILE => "raise the limit on open files, or lower --streams",
            Errno::EFBIG => "use a filesystem that allows files of this size",
            Errno::EXDEV => "unmount what is mounted inside the target",
            _ => "check the storage and the kernel log, and run again",
        };
        let kind = match errno(&cause) {
            Errno::ENOSPC | Errno::EDQUOT => ErrorKind::NoSpace,
            Errno::EACCES | Errno::EPERM => ErrorKind::Denied,
            _ => ErrorKind::Storage,
        };
        Self::new(kind, format!("cannot {action}: {cause}; {remedy}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}
