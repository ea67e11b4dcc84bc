//! Tests of the built binary. Those that need root or other programs are ignored by default.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod cdi_format;
mod command_line;
mod container_disks;
mod cut_over;
mod devices;
mod digests;
mod drives;
mod dry_runs;
mod exclusions;
mod filesystems;
mod formats;
mod fuse;
mod harness;
mod identities;
mod images;
mod import_resume;
mod imports;
mod limits;
mod metadata;
mod neighbours;
mod owners;
mod packed_disks;
mod pods;
mod pulls;
mod reflinks;
mod resume;
mod signatures;
mod skip_free;
mod space;
mod structure;
mod trees;
mod uploads;
mod web;
