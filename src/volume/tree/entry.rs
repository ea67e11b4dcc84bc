//! What a tree says about one name.

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{flags::InodeFlags, path::TreePath};

pub(crate) const MAX_XATTRS: usize = 4096;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Entry {
    pub(crate) path: TreePath,
    pub(crate) node: Node,
    /// Hard links to this entry may follow.
    pub(crate) linked: bool,
    pub(crate) metadata: Metadata,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Node {
    File {
        size: u64,
    },
    /// In a walk, it comes after everything in it.
    Directory,
    Symlink {
        target: ByteBuf,
    },
    /// Another name for an earlier entry. After the `last`, no more refer to that entry.
    HardLink {
        first: TreePath,
        last: bool,
    },
    Fifo,
    Socket,
    CharDevice {
        major: u32,
        minor: u32,
    },
    BlockDevice {
        major: u32,
        minor: u32,
    },
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Metadata {
    /// The permission and special bits.
    pub(crate) mode: u32,
    pub(crate) user: u32,
    pub(crate) group: u32,
    pub(crate) accessed: Time,
    pub(crate) modified: Time,
    /// Names and values. ACLs are among them.
    pub(crate) xattrs: Vec<(ByteBuf, ByteBuf)>,
    pub(crate) flags: InodeFlags,
}

/// Seconds and nanoseconds since 1970.
pub(crate) type Time = (i64, u32);

/// Equal for two names of one file. The inode's number is not enough: over NFS, the subvolumes of
/// a btrfs export repeat each other's numbers, and some FUSE daemons make them up.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileIdentity {
    device: u64,
    inode: u64,
    size: u64,
    links: u64,
    mode: u32,
    owner: (u32, u32),
    modified: Time,
    changed: Time,
}

impl Entry {
    /// Roughly the memory that it takes.
    pub(crate) fn memory_bytes(&self) -> usize {
        let named = match &self.node {
            Node::Symlink { target } => target.len(),
            Node::HardLink { first, .. } => first.as_bytes().len(),
            _ => 0,
        };
        let xattrs = self.metadata.xattrs.iter().map(|(name, value)| name.len() + value.len());
        size_of::<Self>() + self.path.as_bytes().len() + named + xattrs.sum::<usize>()
    }
}

impl Node {
    /// Its type and its device number. None for a hard link, which has those of its first name.
    pub(crate) fn file_type(&self) -> Option<(FileType, u64)> {
        use rustix::fs::makedev;
        Some(match *self {
            Self::File { .. } => (FileType::RegularFile, 0),
            Self::Directory => (FileType::Directory, 0),
            Self::Symlink { .. } => (FileType::Symlink, 0),
            Self::HardLink { .. } => return None,
            Self::Fifo => (FileType::Fifo, 0),
            Self::Socket => (FileType::Socket, 0),
            Self::CharDevice { major, minor } => (FileType::CharacterDevice, makedev(major, minor)),
            Self::BlockDevice { major, minor } => (FileType::BlockDevice, makedev(major, minor)),
        })
    }
}

impl Metadata {
    /// Everything but the xattrs and the flags.
    pub(crate) fn from_stat(stat: &Stat) -> Self {
        Self {
            mode: stat.st_mode & 0o7777,
            user: stat.st_uid,
            group: stat.st_gid,
            accessed: (stat.st_atime, u32::try_from(stat.st_atime_nsec).unwrap_or(0)),
            modified: modified(stat),
            ..Self::default()
        }
    }
}

impl FileIdentity {
    pub(crate) fn of(stat: &Stat) -> Self {
        Self {
            device: stat.st_dev,
            inode: stat.st_ino,
            size: size_bytes(stat),
            links: link_count(stat),
            mode: stat.st_mode,
            owner: (stat.st_uid, stat.st_gid),
            modified: modified(stat),
            changed: (stat.st_ctime, u32::try_from(stat.st_ctime_nsec).unwrap_or(0)),
        }
    }

    /// Its ctime.
    pub(crate) fn changed(&self) -> Time {
        self.changed
    }

    /// As a rename leaves them.
    pub(crate) fn has_size_and_time_of(&self, other: &Self) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
    }
}

pub(crate) fn modified(stat: &Stat) -> Time {
    (stat.st_mtime, u32::try_from(stat.st_mtime_nsec).unwrap_or(0))
}

pub(crate) fn size_bytes(stat: &Stat) -> u64 {
    u64::try_from(stat.st_size).unwrap_or(0)
}

/// How many names an inode has. The field's width differs between architectures.
pub(crate) fn link_count(stat: &Stat) -> u64 {
    u128::from(stat.st_nlink).try_into().unwrap_or(u64::MAX)
}

/// The space that an inode takes, which for a small file is more than its size.
pub(crate) fn allocated_bytes(stat: &Stat) -> u64 {
    u64::try_from(stat.st_blocks).unwrap_or(0).saturating_mul(512)
}
