//! Reads a volume as numbered jobs, on many threads. Sending, digests and verifying share this.

mod extents;
mod file;
mod fingerprint;
mod first_uses;
mod history;
mod image;
mod inspect;
mod links;
mod load;
mod open;
mod outline;
mod plan;
mod read;
mod scan;
mod timestamps;
mod tree_plan;
mod window;

pub(crate) use self::{
    file::{SourceFile, changed},
    fingerprint::TreeFingerprint,
    first_uses::FirstUses,
    history::SourceHistory,
    image::{Extent, Image},
    load::{Loaded, Loader},
    open::Source,
    outline::outline,
    plan::{ReadSettings, Step},
    scan::{digest_of_file, scan},
    timestamps::SETTLING_TIME,
    window::{JobWindow, Task},
};
pub use self::{
    inspect::{DiskLayout, Inspection, inspect},
    read::{DigestOptions, check, digest},
};
