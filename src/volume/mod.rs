//! Devices, files and directories: the calls and the types that sources and targets share.

pub(crate) mod buffer;
pub(crate) mod device;
pub(crate) mod disk;
pub(crate) mod drives;
pub(crate) mod filesystem;
pub(crate) mod free;
pub(crate) mod gaps;
pub(crate) mod handle;
pub(crate) mod identity;
pub(crate) mod job;
pub(crate) mod marker;
pub(crate) mod mounts;
pub(crate) mod outline;
pub(crate) mod pages;
pub(crate) mod piece;
pub(crate) mod signature;
pub(crate) mod sink;
pub(crate) mod storage;
pub(crate) mod sys;
pub(crate) mod tree;
