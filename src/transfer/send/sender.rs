//! What a sender keeps from one attempt for the next.

use std::{path::Path, sync::OnceLock};

use super::{
    compression::AdaptiveCompression,
    offer::{describe, open_source},
};
use crate::{
    digest::Checksum,
    error::{Result, bail},
    limits::{MAX_STREAMS, default_streams, raise_descriptor_limit, streams_within_memory},
    monitor::Phase,
    net::{
        dial::{Destination, Dialer},
        throttle::Throttle,
    },
    options::SendOptions,
    source::{JobWindow, ReadSettings, Source, TreeFingerprint},
    transfer::control::new_token,
    volume::tree::Exclusions,
    wire::offer::Offer,
};

pub(super) struct Sender<'a> {
    pub(super) options: &'a SendOptions,
    pub(super) streams: usize,
    pub(super) dialer: Dialer,
    pub(super) source: Source,
    pub(super) offer: Offer,
    pub(super) notes: Vec<String>,
    pub(super) stage: Stage,
    /// The bytes that a tree has allocated, once they are counted.
    pub(super) tree_bytes: OnceLock<u64>,
    /// The tree as its first outline showed it.
    pub(super) outlined: OnceLock<TreeFingerprint>,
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
        let wanted = options.streams.unwrap_or_else(default_streams);
        if !(1..=MAX_STREAMS).contains(&wanted) {
            bail!(Usage, "--streams is {wanted}; use 1 to {MAX_STREAMS}");
        }
        let streams = wanted.min(streams_within_memory(1));
        if streams < wanted {
            tracing::warn!(
                "using {streams} streams, since the memory limit has no room for {wanted}"
            );
        }
        let dialer = Dialer::new(destination)?;
        options.shared.monitor.reset();
        options.shared.monitor.enter(Phase::Preparing);
        let exclusions = Exclusions::new(&options.shared.exclude)?;
        let (source, notes) = open_source(path, &exclusions, options)?;
        let offer = describe(&source, &exclusions, options)?;
        Ok(Self {
            options,
            streams,
            dialer,
            offer: Offer { session: new_token()?, dry_run, ..offer },
            source,
            notes,
            stage: Stage::Unanswered,
            tree_bytes: OnceLock::new(),
            outlined: OnceLock::new(),
            throttle: options.bandwidth_limit.map(|limit| Throttle::new(limit, streams)),
            compression: AdaptiveCompression::new(options.compression),
        })
    }

    /// Opens the source anew, without what the receiver's patterns match.
    pub(super) fn exclude_too(&mut self, patterns: &[String]) -> Result<()> {
        let exclusions = Exclusions::new(&self.offer.exclude.0)?.and(patterns)?;
        (self.source, self.notes) = open_source(&self.source.path, &exclusions, self.options)?;
        let Offer { session, dry_run, committing, .. } = self.offer.clone();
        self.offer = Offer {
            session,
            dry_run,
            committing,
            ..describe(&self.source, &exclusions, self.options)?
        };
        self.tree_bytes = OnceLock::new();
        self.outlined = OnceLock::new();
        self.stage = Stage::Asked;
        Ok(())
    }

    pub(super) fn settings(&self, as_tree: bool, checksum: Checksum) -> ReadSettings {
        self.options.read_settings(as_tree, checksum)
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
