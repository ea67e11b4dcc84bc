//! The entry points for the pods that CDI's controller creates, configured by its environment.

mod cloner;
mod termination;
mod upload_server;
mod variables;

pub use self::{cloner::run_cloner, upload_server::run_upload_server};
