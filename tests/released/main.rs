//! Holds the agent and the library to the release. README.md describes the fixtures.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod binaries;
mod command_line;
mod fixtures;
mod frames;
#[allow(dead_code, reason = "the agent's own tests use the rest")]
#[path = "../agent/harness/mod.rs"]
mod harness;
mod library;
mod results;
mod ticket;
mod unfinished;
mod wire;
