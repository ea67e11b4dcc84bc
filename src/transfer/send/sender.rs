//! What a sender keeps from one attempt for the next.

use std::{path::Path, time::Duration};

use super::compression::AdaptiveCompression;
use crate::{
    error::Result,
    limits::{choose_streams, raise_descriptor_limit},
    net::{
        dial::{Destination, Dialer},
        throttle::Throttle,
    },
    options::SendOptions,
    scratch_map::default_scratch_directory,
    source::JobWindow,
    transfer::{control::new_token, cut_over::CutOverSource, offered::OfferedSource},
};

pub(super) struct Sender<'a> {
    pub(super) options: &'a SendOptions,
    pub(super) streams: usize,
    /// The last handshake took some tens of milliseconds.
    pub(super) is_long_link: bool,
    pub(super) dialer: Dialer,
    pub(super) offered: OfferedSource,
    pub(super) cut_over: Option<CutOverSource>,
    /// The jobs that the rounds before this one had.
    earlier_jobs: u64,
    pub(super) stage: Stage,
    pub(super) throttle: Option<Throttle>,
    pub(super) compression: AdaptiveCompression,
}

pub(super) enum Stage {
    /// No receiver has taken up the offer.
    Unanswered,
    /// A receiver has asked about the source.
    Asked,
    /// A receiver has accepted, and this pass is under way or complete.
    Accepted(Box<JobWindow>),
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        path: &Path,
        destination: &Destination,
        options: &'a SendOptions,
        dry_run: bool,
    ) -> Result<Self> {
        raise_descriptor_limit();
        let streams = choose_streams(options.streams)?;
        let dialer = Dialer::new(destination)?;
        options.shared.monitor.reset();
        let (cut_over, first_pass) =
            CutOverSource::new(options, Some(default_scratch_directory()))?;
        let mut offered = OfferedSource::open(path, first_pass, &[])?;
        offered.offer.round = cut_over.as_ref().map(CutOverSource::first_round);
        offered.offer.session = new_token()?;
        offered.offer.dry_run = dry_run;
        Ok(Self {
            options,
            streams,
            is_long_link: false,
            dialer,
            offered,
            cut_over,
            earlier_jobs: 0,
            stage: Stage::Unanswered,
            throttle: options.bandwidth_limit.map(|limit| Throttle::new(limit, streams)),
            compression: AdaptiveCompression::new(options.compression),
        })
    }

    /// Opens the source anew, without what the receiver's patterns match.
    pub(super) fn exclude_too(&mut self, patterns: &[String]) -> Result<()> {
        self.offered.reopen(self.offered.options.live, patterns)?;
        self.stage = Stage::Asked;
        Ok(())
    }

    /// Follows a live round that the receiver has synced. See [`CutOverSource::advance`].
    pub(super) fn next_round(&mut self, wait: impl Fn(Duration) -> Result<()>) -> Result<()> {
        self.earlier_jobs = self.jobs_taken().unwrap_or(0);
        self.stage = Stage::Asked;
        self.cut_over.as_mut().map_or(Ok(()), |cut_over| cut_over.advance(&mut self.offered, wait))
    }

    /// How many jobs a receiver has taken. None until one has taken up the offer.
    pub(super) fn jobs_taken(&self) -> Option<u64> {
        match &self.stage {
            Stage::Unanswered => None,
            Stage::Asked => Some(self.earlier_jobs),
            Stage::Accepted(window) => Some(self.earlier_jobs + window.acknowledged_jobs()),
        }
    }
}
