//! Writes the disk in a qcow2 image to the target, from a file, from a stream or by ranges.

use super::{
    Request,
    download::Ranges,
    image::{Arrived, Destination, Unfinished},
    image_file::{Fallback, ImageFile, RangedFile, StreamedFile},
    input::{Input, RandomAccess},
    jobs::write_image,
    qcow2::{Header, Qcow2},
    scratch::Scratch,
    stream::Stream,
};
use crate::{
    error::Result,
    monitor::{Counter, Monitor},
    source::Image,
    target::{Checkpoints, StreamLength},
    volume::pages::BLOCK_BYTES,
};

/// All about one image but the way to its bytes.
struct Disk<'a> {
    header: Header,
    file_bytes: Option<u64>,
    destination: Destination,
    monitor: &'a Monitor,
}

pub(super) fn receive(
    request: &Request<'_>,
    destination: Destination,
    input: Input<'_>,
) -> Result<Arrived> {
    let header = Header::parse(&input.head, &input.name)?;
    destination.capacity.check(header.disk_bytes)?;
    if request.is_dry_run {
        return destination.forecast(header.disk_bytes);
    }
    let monitor = &request.options.shared.monitor;
    let disk = Disk { header, file_bytes: input.length(), destination, monitor };
    let written = match input.random_access.clone() {
        Some(RandomAccess::File(file)) => {
            monitor.set(Counter::Done, 0);
            disk.write(&file, None, || file.check_still_named())
        }
        Some(RandomAccess::Ranges(ranges)) => {
            disk.write_stream(request, input.into_stream(), Some(ranges))
        }
        None => disk.write_stream(request, input.into_stream(), None),
    };
    written.map(Arrived::Written)
}

impl Disk<'_> {
    fn size(&self) -> u64 {
        self.header.disk_bytes.max(self.destination.least_bytes)
    }

    fn write_stream(
        self,
        request: &Request<'_>,
        stream: Stream<'_>,
        ranges: Option<Ranges>,
    ) -> Result<Unfinished> {
        let scratch = Scratch::new(&self.destination, self.header.disk_bytes, request.options);
        let spill = |rest: Stream<'_>| -> Result<Box<dyn ImageFile + Send>> {
            scratch.check_allowed("a qcow2 image whose clusters are out of order")?;
            Ok(Box::new(scratch.fill(scratch.create()?, rest)?))
        };
        let fallback = Fallback {
            ranges: ranges.clone(),
            spill: &spill,
            may_spill: !request.options.no_scratch,
            max_bytes: scratch.max_bytes,
            too_long: scratch.too_long.clone(),
            monitor: self.monitor.clone(),
        };
        let mut file = StreamedFile::new(stream, fallback);
        let mut checkpoints = None;
        // A checksum covers the image's own bytes, which the target does not hold.
        if let Some(ranges) = ranges.filter(|ranges| ranges.checksum().is_none()) {
            let plan = &self.destination.plan;
            let mut found = plan.checkpoints(&ranges.identity(), "qcow2", self.size());
            if let Some(offset) = self.prove(&mut found, &ranges)? {
                file.skip_to(offset, &ranges);
            }
            checkpoints = Some(found);
        }
        self.write(&file, checkpoints, || file.finish())
    }

    /// If the target has the start of the disk, gives where in the file the rest of it starts.
    fn prove(&self, found: &mut Checkpoints, ranges: &Ranges) -> Result<Option<u64>> {
        if !found.is_resumable() || !ranges.work() {
            return Ok(None);
        }
        let file = RangedFile::whole(ranges, self.monitor);
        // A reader takes each part of the file only once, so each question needs its own.
        let open = || Qcow2::open(self.header, &file, self.file_bytes);
        let image = open()?;
        let mut first_piece = vec![0; BLOCK_BYTES];
        let first = image.extents_from(0).next().transpose()?;
        if let Some(extent) = first.filter(|extent| extent.piece.offset == 0) {
            image.read_extent(extent, &mut first_piece)?;
        }
        if !found.prove(first_piece)? {
            return Ok(None);
        }
        Ok(Some(open()?.file_offset_of(found.proven_bytes())?.unwrap_or(ranges.length())))
    }

    /// `check_file` is called once the disk has been read.
    fn write(
        self,
        file: &dyn ImageFile,
        checkpoints: Option<Checkpoints>,
        check_file: impl FnOnce() -> Result<()>,
    ) -> Result<Unfinished> {
        let image = Qcow2::open(self.header, file, self.file_bytes)?;
        let size = self.size();
        let wanted = checkpoints.as_ref().map_or(0, Checkpoints::proven_bytes)..image.size();
        let (target, _) = self.destination.plan.open(StreamLength::Exactly(size), checkpoints)?;
        Unfinished::new(target).fill(|target| {
            write_image(target, self.monitor, &image, wanted, size, |_| {})?;
            check_file()
        })
    }
}
