//! The entry points for the pods that CDI's controller creates, configured by its environment.

mod ciphers;
mod cloner;
mod termination;
mod upload_server;
mod variables;
mod wire;

pub use self::{
    cloner::{ClonerFlags, run_cloner},
    upload_server::run_upload_server,
};
