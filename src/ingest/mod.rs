//! Brings a sequential stream, such as an upload or a download, into a target.

mod archive;
mod capacity;
pub(crate) mod download;
mod expand;
mod format;
mod image;
mod jobs;
pub(crate) mod multipart;
mod qcow2;
mod qemu;
mod scratch;
pub(crate) mod stream;
mod tar;

use std::path::Path;

use self::{
    capacity::Capacity,
    expand::Allowance,
    format::Format,
    image::ImageIngest,
    stream::{Counted, Stream, peek},
    tar::Archive,
};
use crate::{
    dry_run::DryRun,
    error::{Result, bail},
    monitor::{Counter, Phase},
    options::ReceiveOptions,
    summary::Summary,
    target::{ArchivePlan, StreamPlan},
};

/// What a stream is said to hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    /// A disk image in any format.
    Image,
    /// A tar archive.
    Archive,
    /// An archive if it looks like one, and otherwise an image.
    Either,
    /// Every byte of a disk, whatever its first bytes look like.
    RawBytes,
}

/// How a stream is compressed.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    /// As its first bytes show, or not at all.
    Detected,
    /// In a way that this function undoes.
    Known(fn(&mut Stream<'_>)),
}

pub(crate) struct Incoming<'a> {
    pub(crate) stream: Stream<'a>,
    pub(crate) length: Option<u64>,
    pub(crate) content: Content,
    pub(crate) encoding: Encoding,
}

/// A stream whose start has been read, and the checked target for it.
enum Opened<'a> {
    Tree(Box<ArchivePlan>, Capacity, Archive<'a>),
    ArchivedImage(ImageIngest<'a>, Archive<'a>),
    /// With its format unless it is raw, and with the length of the stream if that is known.
    Image(ImageIngest<'a>, Stream<'a>, Option<Format>, Option<u64>),
    RawBytes(ImageIngest<'a>, Stream<'a>),
}

/// Returns once the stream has been read to its end, and the target is durable.
///
/// `checked` is called when an image has arrived and passed its checks, and only its conversion
/// remains.
pub(crate) fn write_stream(
    incoming: Incoming<'_>,
    target: &Path,
    options: &ReceiveOptions,
    checked: &dyn Fn(),
) -> Result<Summary> {
    let monitor = &options.shared.monitor;
    let summary = match open(incoming, target, options)? {
        Opened::Tree(plan, capacity, archive) => {
            archive::extract(*plan, &capacity, archive, monitor)
        }
        Opened::ArchivedImage(ingest, archive) => ingest.archived_image(archive),
        Opened::Image(ingest, stream, format, length) => {
            ingest.disk_image(stream, format, length, checked)
        }
        Opened::RawBytes(ingest, stream) => ingest.raw_bytes(stream),
    }?;
    monitor.enter(Phase::Done);
    Ok(summary)
}

/// Says what [`write_stream`] would write and delete, and changes nothing.
pub(crate) fn dry_run(
    incoming: Incoming<'_>,
    target: &Path,
    options: &ReceiveOptions,
) -> Result<DryRun> {
    match open(incoming, target, options)? {
        Opened::Tree(plan, capacity, archive) => archive::dry_run(&plan, &capacity, archive),
        Opened::ArchivedImage(ingest, archive) => ingest.dry_run_archived(archive),
        Opened::Image(ingest, _, format, length) => {
            ingest.dry_run(format.map_or(length, |format| format.disk_bytes).unwrap_or(0))
        }
        Opened::RawBytes(ingest, _) => ingest.dry_run(0),
    }
}

fn open<'a>(
    incoming: Incoming<'a>,
    target: &Path,
    options: &'a ReceiveOptions,
) -> Result<Opened<'a>> {
    let Incoming { stream, length, content, encoding } = incoming;
    let monitor = &options.shared.monitor;
    monitor.set(Counter::Total, length.unwrap_or(0));
    monitor.set(Counter::Done, 0);
    monitor.enter(Phase::Copying);
    let mut stream: Stream<'a> = Box::new(Counted(stream, monitor.clone()));
    let allowance = Allowance::new(monitor);
    let (is_compressed, least_bytes) = match encoding {
        Encoding::Detected => (expand::unpack(&mut stream, &allowance)? > 0, stream::HEAD_BYTES),
        Encoding::Known(decode) => {
            decode(&mut stream);
            (true, 1)
        }
    };
    let head = peek(&mut stream)?;
    if head.len() < least_bytes {
        let count = head.len();
        bail!(
            Damaged,
            "the stream has only {count} bytes, too few for a volume; check what was sent"
        );
    }
    let is_archive = content == Content::Archive
        || (content == Content::Either && tar::looks_like_header(&head));
    let plan =
        match StreamPlan::new(target, is_archive, options.policy()?, options.shared.storage())? {
            StreamPlan::Archive(plan) => {
                let capacity = Capacity::new(plan.path(), plan.capacity()?);
                allowance.fit(capacity.bytes);
                return Ok(Opened::Tree(plan, capacity, Archive::new(stream)));
            }
            StreamPlan::Image(plan) => *plan,
        };
    let capacity = Capacity::new(plan.path(), plan.capacity()?);
    allowance.fit(capacity.bytes);
    let ingest = ImageIngest { plan, capacity, options };
    Ok(match content {
        _ if is_archive => Opened::ArchivedImage(ingest, Archive::new(stream)),
        Content::RawBytes => Opened::RawBytes(ingest, stream),
        _ => Opened::Image(ingest, stream, Format::of(&head)?, length.filter(|_| !is_compressed)),
    })
}
