//! The receiver: takes an offer, writes its jobs into a target, and finishes that.

mod attempt;
mod lifecycle;
mod pass;
mod questions;
mod receiver;
mod session;
mod stream;

pub(crate) use self::{
    lifecycle::{Ending, Received},
    receiver::Receiver,
};
