//! What a sender keeps from one attempt for the next.

use std::path::Path;

use super::compression::AdaptiveCompression;
use crate::{
    error::Result,
    limits::{choose_streams, raise_descriptor_limit},
    net::{
        dial::{Destination, Dialer},
        throttle::Throttle,
    },
    options::SendOptions,
    source::JobWindow,
    transfer::{control::new_token, offered::OfferedSource},
    wire::offer::Offer,
};

pub(super) struct Sender<'a> {
    pub(super) options: &'a SendOptions,
    pub(super) streams: usize,
    /// The last handshake took some tens of milliseconds.
    pub(super) is_long_link: bool,
    pub(super) dialer: Dialer,
    pub(super) offered: OfferedSource<'a>,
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
        let mut offered = OfferedSource::open(path, options, &[])?;
        offered.offer.session = new_token()?;
        offered.offer.dry_run = dry_run;
        Ok(Self {
            options,
            streams,
            is_long_link: false,
            dialer,
            offered,
            stage: Stage::Unanswered,
            throttle: options.bandwidth_limit.map(|limit| Throttle::new(limit, streams)),
            compression: AdaptiveCompression::new(options.compression),
        })
    }

    /// Opens the source anew, without what the receiver's patterns match.
    pub(super) fn exclude_too(&mut self, patterns: &[String]) -> Result<()> {
        let Offer { session, dry_run, committing, exclude, .. } = self.offered.offer.clone();
        let patterns = [&exclude.0, patterns].concat();
        self.offered = OfferedSource::open(&self.offered.source.path, self.options, &patterns)?;
        self.offered.offer = Offer { session, dry_run, committing, ..self.offered.offer.clone() };
        self.stage = Stage::Asked;
        Ok(())
    }

    /// How many jobs a receiver has taken. None until one has taken up the offer.
    pub(super) fn jobs_taken(&self) -> Option<u64> {
        match &self.stage {
            Stage::Unanswered => None,
            Stage::Asked => Some(0),
            Stage::Accepted(window) => Some(window.acknowledged_jobs()),
        }
    }
}
