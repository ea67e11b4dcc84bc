//! Copies a block device, a disk image or a directory over mutual TLS: fast, checked and resumable.
//!
//! [`copy`] clones on one machine. [`Server`] and [`send`] run one end each, and
//! [`import`] downloads a volume. All of them block, so call them from a thread that may.
//!
//! ```
//! use pvclone::{DigestOptions, ReceiveOptions, SendOptions};
//!
//! let directory = tempfile::tempdir()?;
//! let (source, target) = (directory.path().join("disk.img"), directory.path().join("copy.img"));
//! std::fs::write(&source, "a small disk")?;
//!
//! let summary = pvclone::copy(&source, &target, &SendOptions::default(), &ReceiveOptions::default())?;
//! pvclone::check(&target, &summary.digest.ok_or("no digest")?, &DigestOptions::default())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
pub mod cdi;
mod digest;
mod dry_run;
mod error;
mod ingest;
mod limits;
mod metrics;
mod monitor;
mod net;
mod options;
mod scratch_map;
mod server;
mod source;
mod summary;
mod target;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod text;
mod threads;
mod transfer;
mod volume;
mod wire;

pub use crate::{
    api::{ImportContent, ImportOptions, Server, copy, import},
    digest::{Checksum, Digest},
    error::{Error, ErrorKind, Result},
    metrics::MetricsServer,
    monitor::{Monitor, Phase, Progress},
    net::{address::Address, dial::Destination, identity::Identity, ticket::Ticket},
    options::{CutOver, ReceiveOptions, Reflink, SendOptions, SharedOptions},
    source::{DigestOptions, DiskLayout, Inspection, check, digest, inspect},
    summary::Summary,
    transfer::send::send,
    volume::{free::Region, storage::Direct, tree::MetadataPolicy},
    wire::codec::Compression,
};

/// What the binaries and the benchmarks in this repository reach into. No part of the library's promise.
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        api::{check_owner, describe_failure, dry_run_copy, dry_run_import},
        cdi::{snappy::unframe, termination::leave_failure},
        digest::leaves,
        dry_run::DryRun,
        ingest::local::is_raw_disk,
        transfer::send::dry_run_send,
        volume::{
            drives::{describe_drive, list_drives, wipe_drive},
            pages::{BLOCK_BYTES, PAGE_BYTES, Pages},
            piece::Piece,
        },
        wire::{
            codec::Codec,
            frame::{Header, Kind},
        },
    };
}
