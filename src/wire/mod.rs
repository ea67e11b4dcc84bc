//! The protocol's messages, frames and compression, as `docs/protocol.md` describes them. No I/O.

pub(crate) mod codec;
pub(crate) mod control;
pub(crate) mod frame;
pub(crate) mod job;

/// The route on which a connection is upgraded.
pub(crate) const CLONE_ROUTE: &str = "/pvclone/clone";
/// The protocol and its version, as the `Upgrade` header names them.
pub(crate) const PROTOCOL: &str = "pvclone/1";
