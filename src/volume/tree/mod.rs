//! Directories: walking one as a source, and building one as a target.

mod attributes;
mod entry;
mod extras;
mod journal;
mod listing;
mod order;
mod path;
mod removal;
mod root;
mod target;
mod walk;

pub(crate) use self::{
    attributes::{Inode, Loss, Losses, count_losses, kind_of},
    entry::{
        Entry, MAX_XATTRS, Metadata, Node, Time, allocated, bounded_list, links, modified, size_of,
    },
    extras::Extras,
    listing::is_reserved,
    order::Order,
    path::TreePath,
    removal::{for_others_than, other_than, remove},
    root::{Cursor, Root},
    target::{TreeTarget, extra_entry},
    walk::{Found, Walk, unless_vanished},
};
