//! The engine: reading a source as jobs, sending them, and writing them into a target.

mod compare;
mod connections;
pub(crate) mod control;
pub(crate) mod fold;
pub(crate) mod inspect;
pub(crate) mod read;
pub(crate) mod receive;
pub(crate) mod send;
#[cfg(test)]
mod tests;
