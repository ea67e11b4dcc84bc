//! The entry points for the pods that CDI's controller creates, configured by its environment.

mod ciphers;
mod cloner;
pub(crate) mod importer;
pub(crate) mod snappy;
pub(crate) mod termination;
mod upload_server;
pub(crate) mod uploads;
mod variables;
mod wire;

pub use self::{
    cloner::{ClonerFlags, run_cloner},
    upload_server::run_upload_server,
};

/// The header by which CDI's cloner marks its stream, and its two values.
const CLONE_HEADER: &str = "x-cdi-content-type";
const DEVICE_CLONE: &str = "blockdevice-clone";
const DIRECTORY_CLONE: &str = "filesystem-clone";
