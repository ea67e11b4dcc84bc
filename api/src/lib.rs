//! What passes between pvclone's agent and its operator: results, failures, progress and
//! certificates.
//!
//! Programs should use the `pvclone` crate, which has those of these types that it promises to keep.

mod address;
mod authority;
mod drive;
mod failure;
mod owners;
mod progress;
mod quantity;
mod summary;
mod text;

pub use crate::{
    address::everywhere,
    authority::Authority,
    drive::Drive,
    failure::{ErrorKind, Failure, TargetState},
    owners::{Owners, Permissions},
    progress::{CAUGHT_UP_PATH, Phase, Progress},
    quantity::{parse_claim_size, parse_quantity, parse_rate},
    summary::Summary,
    text::printable,
};
