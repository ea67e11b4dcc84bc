//! Reads a volume as numbered jobs, on many threads. Sending, digests and verifying share this.

mod load;
mod plan;
mod reading;
mod scan;
mod source;
mod tree_plan;

pub use scan::{DigestOptions, check, digest};
pub(crate) use {
    load::Loader,
    plan::{ReadSettings, Step},
    reading::Reading,
    scan::{read_like, read_own, scan},
    source::Source,
    tree_plan::TreeFingerprint,
};
