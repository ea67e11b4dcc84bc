//! The library's entry points that join several layers, CDI's routes and variables among them.

mod copy;
mod failure;
mod import;
mod owners;
mod server;

pub use self::{
    copy::{copy, dry_run_copy},
    failure::describe_failure,
    import::{ImportContent, ImportOptions, dry_run_import, import},
    owners::check_owner,
    server::Server,
};
