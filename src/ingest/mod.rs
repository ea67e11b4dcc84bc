//! Brings a sequential stream into a target: an upload, an import, or a clone in CDI's format.

mod download;
mod expand;
mod extract;
mod format;
mod image;
mod import;
pub(crate) mod multipart;
mod pour;
mod qcow2;
mod qemu;
pub(crate) mod snappy;
mod stream;
mod tar;
mod wave;

use std::{path::Path, sync::Arc, time::Instant};

pub use self::import::{ImportContent, ImportOptions, import};
pub(crate) use self::stream::Stream;
use self::{
    expand::Allowance,
    format::Format,
    stream::{Counted, peek},
    tar::Archive,
};
use crate::{
    error::{Error, Result, bail, failure},
    monitor::{Counter, Phase},
    options::ReceiveOptions,
    summary::Summary,
    text::quoted,
    transfer::receive::Plan,
    volume::handle::Storage,
};

/// The header by which CDI's cloner marks its stream, and its two values.
pub(crate) const CLONE_HEADER: &str = "x-cdi-content-type";
pub(crate) const DEVICE_CLONE: &str = "blockdevice-clone";
pub(crate) const DIRECTORY_CLONE: &str = "filesystem-clone";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    /// A disk image in any format, perhaps compressed.
    Image,
    /// A tar archive, perhaps compressed.
    Archive,
    /// An archive if it looks like one.
    Either,
    /// Every byte of a device, in framed Snappy.
    ClonedDevice,
    /// A tar archive in framed Snappy.
    ClonedDirectory,
}

impl Content {
    pub(crate) fn is_clone(self) -> bool {
        matches!(self, Self::ClonedDevice | Self::ClonedDirectory)
    }
}

pub(crate) struct Arrival<'a> {
    pub(crate) stream: Stream<'a>,
    pub(crate) length: Option<u64>,
    pub(crate) content: Content,
    /// Called when an image has arrived and passed its checks, and only its conversion remains.
    pub(crate) checked: &'a dyn Fn(),
}

/// A checked target, and what one stream needs to fill it.
struct Landing<'a> {
    plan: Plan,
    /// The most bytes that the target can take.
    capacity: u64,
    options: &'a ReceiveOptions,
    storage: Arc<Storage>,
    began: Instant,
    /// What the target holds is the work of this process.
    ours: &'a mut bool,
}

/// Returns once the stream has been read to its end, and the target is durable.
pub(crate) fn land(
    arrival: Arrival<'_>,
    target: &Path,
    options: &ReceiveOptions,
    ours: &mut bool,
) -> Result<Summary> {
    let Arrival { stream, length, content, checked } = arrival;
    let began = Instant::now();
    let monitor = &options.shared.monitor;
    monitor.set(Counter::Total, length.unwrap_or(0));
    monitor.set(Counter::Done, 0);
    monitor.enter(Phase::Copying);
    let mut stream: Stream<'_> = Box::new(Counted(stream, monitor.clone()));
    let is_clone = content.is_clone();
    let allowance = Allowance::new(monitor);
    let layers = match is_clone {
        true => snappy::unframe(&mut stream),
        false => expand::unpack(&mut stream, &allowance)?,
    };
    let head = peek(&mut stream)?;
    let is_archive = match content {
        Content::Archive | Content::ClonedDirectory => true,
        Content::Either => tar::looks_like_header(&head),
        Content::Image | Content::ClonedDevice => false,
    };
    if head.len() < if is_clone { 1 } else { stream::HEAD_BYTES } {
        bail!(
            Damaged,
            "the stream has only {} bytes, too few for a volume; check what was sent",
            head.len()
        );
    }
    let plan = Plan::for_stream(target, is_archive, options)?;
    let capacity = plan.capacity(*ours, options)?;
    let storage = Storage::of(&options.shared);
    allowance.fit(capacity);
    let mut landing = Landing { plan, capacity, options, storage, began, ours };
    let summary = if is_archive && landing.plan.is_tree() {
        landing.extract(Archive::new(stream))
    } else if is_archive {
        landing.image_from(Archive::new(stream))
    } else if is_clone {
        landing.cloned_device(stream)
    } else {
        let size = landing.fit_claim();
        match Format::of(&head)? {
            None => landing.raw_image(stream, length.filter(|_| layers == 0), size),
            Some(format) => landing.convert(stream, format, size, checked),
        }
    }?;
    monitor.enter(Phase::Done);
    Ok(summary)
}

impl Landing<'_> {
    fn check_fits(&self, size: u64) -> Result<()> {
        if size > self.capacity { Err(self.too_small(&size)) } else { Ok(()) }
    }

    fn too_small(&self, needed: &dyn std::fmt::Display) -> Error {
        failure!(
            NoSpace,
            "the target {} is too small: the source needs {needed} bytes and it can take {}; use a larger volume",
            quoted(&self.plan.path),
            self.capacity
        )
    }
}
