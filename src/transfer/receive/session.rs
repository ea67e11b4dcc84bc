//! One sender's clone at the receiver. It outlives the connections that carry it.

use std::time::Instant;

use crate::{
    digest::{Checksum, Digest},
    error::Result,
    summary::Summary,
    target::{Target, WrittenBy},
    transfer::agreement::{check_digest, joint_summary, next_round},
    wire::offer::{Offer, Round, Seal, Token},
};

pub(super) struct Session {
    pub(super) token: Token,
    pub(super) target: Target,
    /// What the two ends have agreed on.
    pub(super) checksum: Checksum,
    pub(super) verify: bool,
    /// The current round of a cut-over, and when it was offered.
    pub(super) round: Option<(Round, Instant)>,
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
    /// Whether the offer is of the pass that is under way.
    pub(super) fn is_at(&self, offer: &Offer) -> bool {
        self.round.map(|(round, _)| round) == offer.round
    }

    /// Goes on to the offered round. False if the target must be opened anew for that.
    pub(super) fn advance_to(&mut self, offer: &Offer) -> Result<bool> {
        let next = self.round.and_then(|(round, _)| round.number.checked_add(1));
        let round = offer.round.filter(|round| Some(round.number) == next);
        self.round = round.map(|round| (round, Instant::now()));
        Ok(round.is_some() && next_round(&mut self.target, offer)?)
    }

    /// Syncs a live round, if the target has what the sender read.
    pub(super) fn end_round(&self, seal: &Seal) -> Result<()> {
        check_digest(&self.target, seal.digest)?;
        self.target.end_round()
    }

    /// Finishes the target, if it has what the sender read. `approve` asks the sender whether the
    /// source is still the same.
    pub(super) fn finish(
        &self,
        seal: Seal,
        approve: impl FnOnce() -> Result<()>,
    ) -> Result<Finished> {
        check_digest(&self.target, seal.digest)?;
        let written = self.target.finish(WrittenBy::Jobs, approve)?;
        let source = seal.digest;
        let rounds = self.round.map_or(0, |(round, _)| round.number);
        let cut_over_seconds = self.round.map(|(_, began)| began.elapsed().as_secs_f64());
        let mut summary = joint_summary(written, seal);
        summary.rounds = rounds;
        summary.cut_over_seconds = cut_over_seconds;
        let is_tree = self.target.is_tree();
        Ok(Finished { session: self.token.clone(), source, is_tree, summary })
    }
}
