//! The receiver: checks an offer against its target, writes jobs, and makes the copy durable.

mod attempt;
mod gate;
mod ledger;
mod plan;
mod routes;
mod server;
mod session;
mod stream;
mod target;
mod tree_ledger;

pub use server::Server;
