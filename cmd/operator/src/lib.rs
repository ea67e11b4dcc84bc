//! The operator, and what the kubectl plugin shares with it. It is not published, and promises no API.
//!
//! Each module uses only those above it in this list.

#![allow(missing_docs, reason = "only the two binaries use this library")]

pub mod meta;

pub mod api;

pub mod error;
mod settings;

pub mod cluster;

mod cdi_guard;
mod metrics;
mod pod_watch;
mod queue;
mod trigger;

mod context;

pub mod clone;
mod devices;
mod finalizer;

pub mod moves;
mod populate;

mod controllers;
mod health;
mod leader;

mod run;

#[cfg(test)]
mod testing;

pub use self::run::run_operator;
