//! The receiver: checks an offer against its target, writes jobs, and makes the copy durable.

mod attempt;
mod gate;
mod ledger;
mod plan;
mod session;
mod stream;
mod target;
mod tree_ledger;

pub(crate) use self::{
    attempt::Receiver,
    plan::{Plan, check_target},
    target::Target,
    tree_ledger::{kept_extras_note, settle_extra},
};
