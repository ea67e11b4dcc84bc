//! The sender: offers a source, streams it, and tries again after transient failures.

mod attempt;
mod compression;
mod retry;
mod stream;

use std::{path::Path, sync::OnceLock, time::Instant};

use self::{compression::AdaptiveCompression, retry::Retry};
use super::{
    control::new_token,
    read::{Reading, Source},
};
use crate::{
    error::{Result, bail},
    monitor::{Counter, Phase},
    net::{
        dial::{Destination, Dialer},
        throttle::Throttle,
    },
    options::{MAX_STREAMS, MetadataPolicy, SendOptions, default_streams},
    summary::Summary,
    text::quoted,
    threads::raise_descriptor_limit,
    volume::{
        handle::Storage,
        identity::VolumeIdentity,
        marker::{self, IMAGE_NAME},
        source::Content,
        tree,
    },
    wire::control::{DirectoryOffer, ImageOffer, Offer},
};

/// Clones a device, an image file or a directory to a server. The source is only read.
///
/// Returns once the copy is durable and its digest matches.
pub fn send(
    source: impl AsRef<Path>,
    destination: &Destination,
    options: &SendOptions,
) -> Result<Summary> {
    let start = Instant::now();
    let monitor = &options.shared.monitor;
    let mut sender = Sender::new(source.as_ref(), destination, options)?;
    let mut retry = Retry::new(options.retry_for);
    let mut summary = loop {
        let began = Instant::now();
        let error = match sender.attempt() {
            Ok(summary) => break summary,
            Err(error) => error,
        };
        monitor.check()?;
        monitor.add(Counter::Failures, 1);
        monitor.enter(Phase::Waiting);
        let reached = sender.reading.as_ref().map(Reading::settled_jobs);
        let Some(pause) = retry.after(&error, reached, began.elapsed()) else {
            return Err(error);
        };
        tracing::warn!("trying again in {pause:?}: {error}");
        monitor.pause(pause)?;
        monitor.add(Counter::Retries, 1);
    };
    summary.seconds = start.elapsed().as_secs_f64();
    summary.wire_bytes = monitor.get(Counter::Wire);
    summary.retries = monitor.get(Counter::Retries);
    monitor.enter(Phase::Done);
    Ok(summary)
}

/// What lasts from one attempt to the next.
struct Sender<'a> {
    options: &'a SendOptions,
    streams: usize,
    dialer: Dialer,
    source: Source,
    offer: Offer,
    notes: Vec<String>,
    /// Present once a receiver has accepted.
    reading: Option<Reading>,
    /// The bytes that a tree has allocated, once they are counted.
    tree_bytes: OnceLock<u64>,
    throttle: Option<Throttle>,
    compression: AdaptiveCompression,
}

impl<'a> Sender<'a> {
    fn new(path: &Path, destination: &Destination, options: &'a SendOptions) -> Result<Self> {
        let streams = options.streams.unwrap_or_else(default_streams);
        if !(1..=MAX_STREAMS).contains(&streams) {
            bail!(Usage, "--streams is {streams}; use 1 to {MAX_STREAMS}");
        }
        raise_descriptor_limit();
        let shared = &options.shared;
        let dialer = Dialer::new(destination)?;
        shared.monitor.reset();
        shared.monitor.enter(Phase::Preparing);
        let (source, notes) = open_source(path, options)?;
        Ok(Self {
            options,
            streams,
            dialer,
            offer: offer(&source, options)?,
            source,
            notes,
            reading: None,
            tree_bytes: OnceLock::new(),
            throttle: options.bandwidth_limit.map(|limit| Throttle::new(limit, streams)),
            compression: AdaptiveCompression::new(options.compression),
        })
    }
}

/// Gives the source, and what the user should know about it.
pub(crate) fn open_source(path: &Path, options: &SendOptions) -> Result<(Source, Vec<String>)> {
    marker::refuse_unfinished(path)?;
    let mut notes = Vec::new();
    let source = Source::open(path, options.live, &Storage::of(&options.shared), |image| {
        if options.skip_free {
            notes = leave_out_free_blocks(image)?;
        }
        Ok(())
    })?;
    if options.skip_free && source.image.is_none() {
        notes.push(format!("--skip-free had no effect: the source has no {IMAGE_NAME}"));
    }
    Ok((source, notes))
}

/// Gives a note for each region that must be copied whole, as far as a summary has room.
fn leave_out_free_blocks(image: &mut Content) -> Result<Vec<String>> {
    const MAX_NOTES: usize = 32;
    let survey = image.survey()?;
    image.free = survey.free.into();
    let notes = survey.regions.iter().filter_map(|region| {
        let reason = region.copied_whole_because.as_ref()?;
        let name =
            region.partition.map_or("the disk".into(), |number| format!("partition {number}"));
        Some(format!("{name} was copied whole: {reason}"))
    });
    Ok(notes.take(MAX_NOTES).collect())
}

fn offer(source: &Source, options: &SendOptions) -> Result<Offer> {
    let directory = source.root.as_ref().map(|root| -> Result<_> {
        let except: &[&[u8]] = if source.image.is_some() { &[IMAGE_NAME.as_bytes()] } else { &[] };
        Ok(DirectoryOffer { other_name: tree::other_than(root, except)?.map(quoted) })
    });
    let image = source.image.as_ref().map(|image| -> Result<_> {
        Ok(ImageOffer {
            size: image.size,
            mapped_bytes: image.extents(options.ignore_holes).mapped_bytes()?,
            sector_bytes: image.sector_bytes,
            mode: image.mode,
        })
    });
    let shared = &options.shared;
    Ok(Offer {
        session: new_token()?,
        place: VolumeIdentity::of(&source.path),
        directory: directory.transpose()?,
        image: image.transpose()?,
        checksum: shared.checksum,
        verify: shared.verify,
        preallocate: shared.preallocate,
        image_only: shared.image_only,
        strict_metadata: shared.metadata == MetadataPolicy::Strict,
        committing: None,
    })
}
