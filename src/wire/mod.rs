//! The protocol's messages, frames and compression, as `docs/reference/protocol.md` describes them. No I/O.

pub(crate) mod codec;
pub(crate) mod compare;
pub(crate) mod control;
pub(crate) mod frame;
pub(crate) mod job;
pub(crate) mod offer;
pub(crate) mod outline;
mod tracked;

use hyper::{HeaderMap, header::HeaderValue};

/// The route on which a connection is upgraded.
pub(crate) const CLONE_ROUTE: &str = "/pvclone/clone";
/// The protocol and its version, as the `Upgrade` header names them.
pub(crate) const PROTOCOL: &str = "pvclone/1";
/// Each end names its revision in this header of the upgrade.
pub(crate) const REVISION_HEADER: &str = "pvclone-revision";

/// Which additions to the protocol a peer knows. Each revision has all of those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Revision(u32);

impl Revision {
    /// Adds outlines, exclusions, dry runs, inode flags, deltas and rounds.
    pub(crate) const OURS: Self = Self(1);

    /// The first release sends no such header.
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let number =
            headers.get(REVISION_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        Self(number.unwrap_or(0))
    }

    pub(crate) fn is_first(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn as_header(self) -> HeaderValue {
        self.0.into()
    }
}
