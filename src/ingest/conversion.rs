//! Keeps an image in scratch space, and has `qemu-img` convert it from there.

use tempfile::TempPath;

use super::{
    Request,
    format::Format,
    image::{Arrived, Destination, Unfinished},
    input::Input,
    qemu::{self, ScratchImage},
    scratch::Scratch,
};
use crate::{
    error::Result,
    options::ReceiveOptions,
    summary::Summary,
    target::{StreamLength, WrittenBy},
};

pub(super) struct Conversion {
    destination: Destination,
    image: ScratchImage,
    _name: Option<TempPath>,
}

impl Conversion {
    pub(super) fn receive(
        request: &Request<'_>,
        destination: Destination,
        input: Input<'_>,
        format: Format,
    ) -> Result<Arrived> {
        let stated_bytes = format.disk_bytes.unwrap_or(0);
        destination.capacity.check(stated_bytes)?;
        if request.is_dry_run {
            return destination.forecast(stated_bytes);
        }
        let scratch = Scratch::new(&destination, stated_bytes, request.options);
        scratch.check_allowed(&format!("a {} image", format.words))?;
        // Before a long transfer, and not after it.
        qemu::check_installed()?;
        let (file, _name) = scratch.create_for_qemu()?;
        let image = ScratchImage::new(scratch.fill(file, input.into_stream())?, format);
        Ok(Arrived::InScratch(Box::new(Self { destination, image, _name })))
    }

    /// `checked` is called once the image has passed its checks.
    pub(super) fn finish(self, options: &ReceiveOptions, checked: &dyn Fn()) -> Result<Summary> {
        let Self { destination: Destination { plan, capacity, least_bytes }, image, _name } = self;
        let (disk_bytes, data_bytes) = image.check(|size| capacity.check(size))?;
        let (target, sink) = plan.open(StreamLength::Exactly(disk_bytes.max(least_bytes)), None)?;
        let target = Unfinished::new(target);
        checked();
        image.convert(disk_bytes, &sink, options.shared.preallocate)?;
        let compare = || image.compare(disk_bytes, &sink);
        target.finish(WrittenBy::Program { data_bytes, compare: &compare })
    }
}
