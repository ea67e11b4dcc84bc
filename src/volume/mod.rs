//! Devices, image files and trees: everything that touches storage.

pub(crate) mod buffer;
mod device;
pub(crate) mod device_target;
pub(crate) mod disk;
pub(crate) mod drives;
pub(crate) mod extents;
pub(crate) mod file_target;
pub(crate) mod free;
pub(crate) mod gaps;
pub(crate) mod handle;
pub(crate) mod identity;
pub(crate) mod image_directory;
pub(crate) mod marker;
mod mounts;
pub(crate) mod pages;
pub(crate) mod piece;
mod signature;
pub(crate) mod sink;
pub(crate) mod source;
pub(crate) mod sys;
pub(crate) mod tree;
