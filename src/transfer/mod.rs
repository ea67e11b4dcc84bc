//! The engine: reading a source as jobs, sending them, and writing them into a target.

mod compare;
mod control;
pub(crate) mod copy;
mod fold;
pub(crate) mod inspect;
mod lines;
pub(crate) mod read;
pub(crate) mod receive;
pub(crate) mod send;
#[cfg(test)]
mod tests;
mod threads;
