//! The one error type: a kind for programs, and a sentence for people.

use std::{fmt, io};

pub use pvclone_api::ErrorKind;
use rustix::io::Errno;

/// The result of anything that can fail a clone.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a clone failed. Its text names the thing, the cause and the remedy.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Origin {
    Here,
    SystemCall(Errno),
    /// The other end of a clone, which has this role.
    Peer(&'static str),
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
        Self { kind, message, origin: Origin::Here }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same command may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        self.kind.is_transient()
    }

    /// Another name for [`Self::is_transient`].
    pub fn is_passing(&self) -> bool {
        self.is_transient()
    }

    /// A failed system call: "cannot `action`: cause; remedy".
    pub(crate) fn storage(action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let remedy = match errno(&cause) {
            Errno::NOSPC | Errno::DQUOT => "free some space or grow the volume, and run again",
            Errno::ACCESS | Errno::PERM => "fix its permissions, or run as a user who has them",
            Errno::ROFS => "mount the volume read-write",
            Errno::NOENT | Errno::NOTDIR => "check the path",
            Errno::MFILE | Errno::NFILE => {
                "raise the limit on open files with `ulimit -n`, or lower --streams"
            }
            Errno::NOMEM => "raise the memory limit, or lower --streams",
            Errno::FBIG => "use a filesystem that allows files of this size",
            Errno::XDEV | Errno::BUSY => "unmount what is mounted inside the target",
            _ => "check the storage and the kernel log, and run again",
        };
        let kind = match errno(&cause) {
            Errno::NOSPC | Errno::DQUOT => ErrorKind::NoSpace,
            Errno::ACCESS | Errno::PERM => ErrorKind::Denied,
            _ => ErrorKind::Storage,
        };
        let message = format!("cannot {action}: {cause}; {remedy}");
        Self {
            kind,
            message,
            origin: Errno::from_io_error(&cause).map_or(Origin::Here, Origin::SystemCall),
        }
    }

    /// A failure that the other end has reported.
    pub(crate) fn from_peer(peer: &'static str, kind: ErrorKind, message: String) -> Self {
        Self { kind, message, origin: Origin::Peer(peer) }
    }

    pub(crate) fn is_from_peer(&self) -> bool {
        matches!(self.origin, Origin::Peer(_))
    }

    /// Of the system call that failed, if one did.
    pub(crate) fn errno(&self) -> Option<Errno> {
        if let Origin::SystemCall(errno) = self.origin { Some(errno) } else { None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Origin::Peer(peer) = self.origin {
            write!(formatter, "the {peer} says: ")?;
        }
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// `EIO` stands for an error that did not come from the kernel.
pub(crate) fn errno(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
