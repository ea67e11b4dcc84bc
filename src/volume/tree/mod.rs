//! Directories: reaching into one safely, walking it, and the metadata of its entries.

mod attributes;
mod entry;
mod exclusions;
mod flags;
mod listing;
mod losses;
mod path;
mod reserved;
mod root;
mod walk;
mod xattrs;

pub use self::losses::MetadataPolicy;
pub(crate) use self::{
    attributes::{Before, Inode, is_same_time},
    entry::{
        Entry, FileIdentity, MAX_XATTRS, Metadata, Node, Time, allocated_bytes, link_count,
        modified, size_bytes,
    },
    exclusions::Exclusions,
    flags::InodeFlags,
    listing::{
        BATCH_NAMES, Listing, first_name_except, for_each_content_name, for_each_name,
        lost_and_found_note, storage_entry_notes,
    },
    losses::{Loss, LossCounts, Losses},
    path::TreePath,
    reserved::{LOST_AND_FOUND, is_reserved},
    root::{Cursor, Mounts, Root},
    walk::{Found, Walk, has_vanished, unless_vanished},
    xattrs::{loss_of, xattrs_hash},
};
