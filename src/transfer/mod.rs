//! The protocol at work: sending a source's jobs, and receiving them into a target.

mod compare;
mod connections;
pub(crate) mod control;
pub(crate) mod receive;
pub(crate) mod send;
