//! Moves a source's jobs into a target: over the protocol, or directly within one process.

mod agreement;
mod compare;
mod connections;
pub(crate) mod control;
mod cut_over;
pub(crate) mod describe;
pub(crate) mod local;
mod offered;
pub(crate) mod receive;
mod retry;
mod rounds;
mod sampler;
pub(crate) mod send;
mod stop_command;
