//! What the operator and the kubectl plugin share. It is not published, and promises no API.

mod api;
mod clone;
mod cluster;
mod context;
mod controllers;
mod devices;
mod error;
mod last_step;
mod leader;
mod metrics;
mod plugin;
mod populate;
mod run;
mod settings;
#[cfg(test)]
mod testing;
mod witness;

pub use self::{plugin::run_plugin, run::run_operator};
