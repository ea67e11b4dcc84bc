//! The API server's objects: calls on them, and facts about them.

pub(crate) mod agent;
mod calls;
pub(crate) mod events;
mod names;
pub(crate) mod obstacles;
pub(crate) mod placement;
pub(crate) mod pods;
pub mod pvcs;
pub(crate) mod snapshots;
pub(crate) mod volumes;
pub(crate) mod write;

pub use self::{
    calls::{Calls, Object, PAGE, finalizers_with, patch_options, post_options, pruned},
    names::{
        Role, Strings, fingerprint, is_name, labels_for, metadata_for, name_for, shortened, strings,
    },
};
