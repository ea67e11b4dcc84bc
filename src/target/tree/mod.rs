//! A directory as the target of a tree.

mod archive;
mod closed_files;
mod directory;
mod entries;
mod exact_names;
mod files;
mod late_directories;
mod marker;
mod moves;
mod name_check;
mod prune;
mod removal;
mod strict_root;
mod target;
mod walk;

pub(crate) use self::{
    archive::{Admission, ArchiveTarget},
    strict_root::{directory_permissions, foresee_root},
};
pub(super) use self::{
    closed_files::ClosedFiles,
    directory::{EntryOrder, TargetDirectory, Verdict},
    marker::{place_xattr_marker, remove_marker},
    name_check::NameCheck,
    removal::remove,
    target::TreeTarget,
    walk::WalkTarget,
};
