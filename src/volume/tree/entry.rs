//! What a tree says about one name.

use std::{fmt, marker::PhantomData};

use rustix::fs::Stat;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_bytes::ByteBuf;

use super::TreePath;

pub(crate) const MAX_XATTRS: usize = 4096;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) path: TreePath,
    pub(crate) node: Node,
    /// Hard links to this entry may follow.
    pub(crate) linked: bool,
    pub(crate) metadata: Metadata,
}

/// The order of the variants is part of the protocol.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Node {
    File {
        size: u64,
    },
    /// Comes after everything in it.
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Metadata {
    /// The permission and special bits.
    pub(crate) mode: u32,
    pub(crate) user: u32,
    pub(crate) group: u32,
    pub(crate) accessed: Time,
    pub(crate) modified: Time,
    /// Names and values. ACLs are among them.
    #[serde(deserialize_with = "bounded_list::<_, _, MAX_XATTRS>")]
    pub(crate) xattrs: Vec<(ByteBuf, ByteBuf)>,
}

/// Seconds and nanoseconds since 1970.
pub(crate) type Time = (i64, u32);

impl Metadata {
    /// Everything but the xattrs.
    pub(crate) fn from_stat(stat: &Stat) -> Self {
        Self {
            mode: stat.st_mode & 0o7777,
            user: stat.st_uid,
            group: stat.st_gid,
            accessed: (stat.st_atime, u32::try_from(stat.st_atime_nsec).unwrap_or(0)),
            modified: modified(stat),
            xattrs: Vec::new(),
        }
    }
}

pub(crate) fn modified(stat: &Stat) -> Time {
    (stat.st_mtime, u32::try_from(stat.st_mtime_nsec).unwrap_or(0))
}

pub(crate) fn size_of(stat: &Stat) -> u64 {
    u64::try_from(stat.st_size).unwrap_or(0)
}

/// How many names an inode has. The field's width differs between architectures.
pub(crate) fn links(stat: &Stat) -> u64 {
    u128::from(stat.st_nlink).try_into().unwrap_or(u64::MAX)
}

/// The bytes that a file has allocated, up to its size.
pub(crate) fn allocated(stat: &Stat) -> u64 {
    u64::try_from(stat.st_blocks).unwrap_or(0).saturating_mul(512).min(size_of(stat))
}

/// Reads a list of at most `MAX` elements, so that a short message cannot take much memory.
pub(crate) fn bounded_list<'de, D: Deserializer<'de>, T: Deserialize<'de>, const MAX: usize>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    struct List<T, const MAX: usize>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>, const MAX: usize> de::Visitor<'de> for List<T, MAX> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(formatter, "at most {MAX} elements")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut elements: A) -> Result<Vec<T>, A::Error> {
            let mut list = Vec::new();
            while let Some(element) = elements.next_element()? {
                if list.len() == MAX {
                    return Err(de::Error::invalid_length(MAX + 1, &self));
                }
                list.push(element);
            }
            Ok(list)
        }
    }

    input.deserialize_seq(List::<T, MAX>(PhantomData))
}
