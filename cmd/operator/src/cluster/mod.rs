//! The API server's objects: calls on them, and facts about them.

pub(crate) mod admission;
pub mod agent;
mod calls;
pub(crate) mod events;
mod names;
pub mod obstacles;
pub mod placement;
pub mod pods;
pub mod pvcs;
pub(crate) mod snapshots;
pub mod volumes;
pub mod write;

pub use self::{
    calls::{Calls, Object, PAGE, finalizers_with, patch_options, post_options, pruned},
    names::{
        Role, Strings, fingerprint, is_name, labels_for, metadata_for, name_for, shortened, strings,
    },
};
