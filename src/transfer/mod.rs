//! The engine: reading a source as jobs, sending them, and writing them into a target.

mod compare;
pub(crate) mod control;
pub(crate) mod fold;
pub(crate) mod inspect;
mod lines;
pub(crate) mod read;
pub(crate) mod receive;
pub(crate) mod send;
#[cfg(test)]
mod tests;
pub(crate) mod threads;
