//! An outline describes a source before it is copied: its jobs' items, in order, without their data.
//!
//! A target asks for one to learn whether the source fits, to free space first, and for a dry run.

use super::job::Item;

/// How closely the source is looked at. Each level costs more than the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Only entries. No file is opened.
    Names,
    /// Also the parts of large files. Whatever is not a hole counts as data.
    Holes,
    /// Every byte is read, so zeros are known too.
    Content,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Outlined {
    /// Without its xattrs.
    pub(crate) item: Item,
    /// What the item's own data takes in a sparse file.
    pub(crate) needed_bytes: u64,
    /// What a file takes at the source, which may compress it.
    pub(crate) allocated_bytes: u64,
    /// How much of a file is in extents that earlier files use too. Only with [`Detail::Content`].
    pub(crate) shared_bytes: u64,
    /// The hash in the digest of a file's content. Only with [`Detail::Content`].
    pub(crate) content_hash: Option<[u8; 32]>,
    /// Only with [`Detail::Content`].
    pub(crate) xattrs_hash: u64,
}

impl Outlined {
    pub(crate) fn new(item: Item) -> Self {
        Self {
            item,
            needed_bytes: 0,
            allocated_bytes: 0,
            shared_bytes: 0,
            content_hash: None,
            xattrs_hash: 0,
        }
    }
}
