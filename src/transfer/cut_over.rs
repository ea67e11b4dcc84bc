//! The source's end of a cut-over, whichever way its jobs travel.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{control::new_token, offered::OfferedSource, rounds::Rounds};
use crate::{
    error::{Result, bail},
    options::SendOptions,
    source::SourceHistory,
    summary::Summary,
    wire::offer::Round,
};

pub(super) struct CutOverSource {
    rounds: Rounds,
    scratch: Option<PathBuf>,
    /// None until a pass has begun.
    history: Option<Arc<SourceHistory>>,
    /// The current round builds on the one before.
    is_incremental: bool,
}

impl CutOverSource {
    /// None for any other clone. Also gives the options for the first pass.
    pub(super) fn new(
        options: &SendOptions,
        scratch: Option<PathBuf>,
    ) -> Result<(Option<Self>, SendOptions)> {
        let Some(how) = &options.cut_over else {
            return Ok((None, options.clone()));
        };
        if options.live {
            bail!(
                Usage,
                "a cut-over is live until its last round, and that must not be; leave --live out"
            );
        }
        let rounds = Rounds::new(how, &options.shared.monitor);
        let options = SendOptions { live: !rounds.is_last(), ..options.clone() };
        Ok((Some(Self { rounds, scratch, history: None, is_incremental: false }), options))
    }

    pub(super) fn first_round(&self) -> Round {
        self.round(false)
    }

    /// For a pass over the current round. One that is not incremental starts from nothing.
    pub(super) fn history(&mut self, is_incremental: bool) -> Result<Arc<SourceHistory>> {
        self.is_incremental = is_incremental;
        let history = match self.history.take().filter(|_| is_incremental) {
            Some(history) => history,
            None => Arc::new(SourceHistory::new(&new_token()?, self.scratch.clone())),
        };
        Ok(Arc::clone(self.history.insert(history)))
    }

    /// Follows a live round, and opens the source for the next. `wait` is as for
    /// [`Rounds::advance`], and its failure is transient.
    pub(super) fn advance(
        &mut self,
        offered: &mut OfferedSource,
        wait: impl Fn(Duration) -> Result<()>,
    ) -> Result<()> {
        let waited = self.rounds.advance(self.is_incremental, wait);
        if waited.as_ref().is_err_and(|error| !error.is_transient()) {
            return waited;
        }
        let remembers = self.history.as_ref().is_some_and(|history| history.next_round());
        offered.offer.round = Some(self.round(remembers));
        offered.reopen(!self.rounds.is_last(), &[]).and(waited)
    }

    pub(super) fn complete(&self, summary: Summary) -> Summary {
        self.rounds.complete(summary)
    }

    fn round(&self, remembers: bool) -> Round {
        Round { number: self.rounds.number, is_last: self.rounds.is_last(), remembers }
    }
}
