//! Writes a volume. Every way in, be it a clone, a streamed image or an archive, takes three steps:
//!
//! 1. **Open.** A [`ClonePlan`] or a [`StreamPlan`] checks the target and writes nothing. Opening it
//!    marks the target as unfinished, and gives a [`Target`].
//! 2. **Write.** Each thread has a [`Writer`], and writes whole jobs in any order.
//! 3. **Finish.** [`Target::finish`] syncs, verifies, takes the marker off and reports.
//!
//! Nothing here knows the protocol, or where the data comes from.

mod checkpoint;
mod device;
mod dry_run;
mod file;
mod finish;
mod history;
mod image;
mod image_directory;
mod location;
mod lock;
mod open;
mod parts;
mod plan;
mod policy;
mod reorder;
mod rounds;
mod shape;
mod share;
mod space;
mod tree;
mod writer;

pub(crate) use self::{
    checkpoint::Checkpoints,
    finish::WrittenBy,
    image::StreamLength,
    location::check_target,
    open::{Existing, Target},
    plan::{ArchivePlan, ClonePlan, StreamImagePlan, StreamPlan},
    policy::{Extras, Policy, ReadBack, Replace, RequestedSize, Rounds, Sharing, StreamPolicy},
    shape::{DirectoryShape, ImageShape, SourceQuestions, SourceShape, Usage},
    share::{Origin, OriginFile},
    tree::{Admission, ArchiveTarget, directory_permissions, foresee_root},
    writer::{OpenJob, Writer},
};
