//! The library's entry points that join several layers, CDI's routes and variables among them.

mod copy;
mod import;
mod server;

pub use self::{
    copy::{copy, dry_run_copy},
    import::{ImportContent, ImportOptions, dry_run_import, import},
    server::Server,
};
