//! One sender's clone at the receiver. It outlives the connections that carry it.

use crate::{
    digest::{Checksum, Digest},
    error::{Result, bail},
    summary::Summary,
    target::{Target, WrittenBy},
    transfer::agreement::joint_summary,
    wire::offer::{Seal, Token},
};

pub(super) struct Session {
    pub(super) token: Token,
    pub(super) target: Target,
    /// What the two ends have agreed on.
    pub(super) checksum: Checksum,
    pub(super) verify: bool,
}

/// The result of a published copy.
#[derive(Clone)]
pub(super) struct Finished {
    /// The result is this session's. Another may have other metadata, or other options.
    pub(super) session: Token,
    pub(super) source: Digest,
    pub(super) is_tree: bool,
    pub(super) summary: Summary,
}

impl Session {
    /// Finishes the target, if it has what the sender read. `approve` asks the sender whether the
    /// source is still the same.
    pub(super) fn finish(
        &self,
        seal: Seal,
        approve: impl FnOnce() -> Result<()>,
    ) -> Result<Finished> {
        let received = self.target.received_digest();
        if received != seal.digest {
            bail!(
                Mismatch,
                "the sender read {} but the receiver got {received}; run again, and if it recurs \
                 test the memory of both machines",
                seal.digest
            );
        }
        let written = self.target.finish(WrittenBy::Jobs, approve)?;
        let source = seal.digest;
        let summary = joint_summary(written, seal);
        let is_tree = self.target.is_tree();
        Ok(Finished { session: self.token.clone(), source, is_tree, summary })
    }
}
