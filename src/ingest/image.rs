//! Writes a disk image that comes as a stream to a device or a file.

use std::{io::Read, ops::Range};

use super::{
    capacity::Capacity,
    format::Format,
    jobs::{Pieces, write_image},
    qemu::ScratchImage,
    scratch,
    stream::Stream,
    tar::{Archive, Member},
};
use crate::{
    dry_run::DryRun,
    error::{Result, bail},
    options::ReceiveOptions,
    summary::Summary,
    target::{StreamImagePlan, StreamLength, Target, WrittenBy},
    text::quoted,
    volume::{
        marker::IMAGE_NAME,
        tree::{Exclusions, LOST_AND_FOUND, Node},
    },
};

const MIB: u64 = 1 << 20;
/// An image in scratch space may be this much larger, for its format's tables and its snapshots.
const FORMAT_OVERHEAD_BYTES: u64 = 256 << 20;

pub(super) struct ImageIngest<'a> {
    pub(super) plan: StreamImagePlan,
    pub(super) capacity: Capacity,
    pub(super) options: &'a ReceiveOptions,
}

impl ImageIngest<'_> {
    /// Takes an image in any format. `length` is that of the stream, if it is known. `checked` is
    /// called when only a conversion remains.
    pub(super) fn disk_image(
        mut self,
        stream: Stream<'_>,
        format: Option<Format>,
        length: Option<u64>,
        checked: &dyn Fn(),
    ) -> Result<Summary> {
        let least = self.fit_requested_size();
        match format {
            Some(format) => self.convert(stream, format, least, checked),
            None => self.raw(stream, length, least),
        }
    }

    /// Takes every byte as it is. Its zeros take no space in a file, so only a device limits it.
    pub(super) fn raw_bytes(mut self, stream: Stream<'_>) -> Result<Summary> {
        if !self.plan.is_device() {
            self.capacity.bytes = i64::MAX.cast_unsigned();
        }
        self.raw(stream, None, 0)
    }

    /// Takes exactly `disk.img`, and reads on to the archive's end.
    pub(super) fn archived_image(self, mut archive: Archive<'_>) -> Result<Summary> {
        let mut notes = Vec::new();
        let (size, runs) = self.first_image_in(&mut archive, &mut notes)?;
        let options = self.options;
        let (target, _) = self.plan.open(StreamLength::Exactly(size))?;
        discarding_on_failure(&target, || {
            write_image(&target, &options.shared.monitor, &mut archive, Pieces::known(runs, size))?;
            if next_image_in(&mut archive, options, &mut notes)?.is_some() {
                bail!(Damaged, "the archive has two files named {IMAGE_NAME}; keep one");
            }
            let mut summary = target.finish(WrittenBy::Jobs, || Ok(()))?;
            summary.notes.append(&mut notes);
            Ok(summary)
        })
    }

    /// Reads no more of the stream than its start. `size` is 0 if that does not tell it.
    pub(super) fn dry_run(&self, size: u64) -> Result<DryRun> {
        self.capacity.check(size)?;
        self.plan.dry_run(size)
    }

    pub(super) fn dry_run_archived(&self, mut archive: Archive<'_>) -> Result<DryRun> {
        self.dry_run(self.first_image_in(&mut archive, &mut Vec::new())?.0)
    }

    /// Holds an image file to the size that its PVC asked for, and gives the size to which a
    /// smaller image is grown.
    fn fit_requested_size(&mut self) -> u64 {
        let requested = self.options.stream_policy.requested_size;
        let Some(requested) = requested.filter(|_| !self.plan.is_device()) else {
            return 0;
        };
        let most = self.capacity.bytes.min(requested.bytes);
        self.capacity.bytes = most;
        #[expect(clippy::cast_possible_truncation, reason = "no more than the capacity")]
        let usable = (most as f64 / (1.0 + requested.overhead)).ceil() as u64;
        usable.min(most) / MIB * MIB
    }

    fn raw(self, mut stream: impl Read + Send, length: Option<u64>, least: u64) -> Result<Summary> {
        let Self { plan, capacity, options } = self;
        capacity.check(length.unwrap_or(0))?;
        let pieces = Pieces::to_end(least, capacity.bytes, capacity.overflow(capacity.bytes));
        let (target, _) = plan.open(StreamLength::AtMost(capacity.bytes))?;
        discarding_on_failure(&target, || {
            write_image(&target, &options.shared.monitor, &mut stream, pieces)?;
            target.finish(WrittenBy::Jobs, || Ok(()))
        })
    }

    fn convert(
        self,
        mut stream: Stream<'_>,
        format: Format,
        least: u64,
        checked: &dyn Fn(),
    ) -> Result<Summary> {
        let Self { plan, capacity, options } = self;
        let stated_bytes = format.disk_bytes.unwrap_or(0);
        capacity.check(stated_bytes)?;
        let (file, _name) = scratch::create(&plan, format, options)?;
        let most =
            capacity.bytes.saturating_add(stated_bytes).saturating_add(FORMAT_OVERHEAD_BYTES);
        let (scratch, stored) = plan.scratch(file, most)?;
        let pieces = Pieces::to_end(0, most, capacity.overflow(most));
        write_image(&scratch, &options.shared.monitor, &mut stream, pieces)?;

        let image = ScratchImage::new(stored, format);
        let (disk_bytes, data_bytes) = image.check(|size| capacity.check(size))?;
        let (target, sink) = plan.open(StreamLength::Exactly(disk_bytes.max(least)))?;
        discarding_on_failure(&target, || {
            checked();
            image.convert(disk_bytes, &sink, options.shared.preallocate)?;
            let compare = || image.compare(disk_bytes, &sink);
            target.finish(WrittenBy::Program { data_bytes, compare: &compare }, || Ok(()))
        })
    }

    fn first_image_in(
        &self,
        archive: &mut Archive<'_>,
        notes: &mut Vec<String>,
    ) -> Result<ArchivedImage> {
        let Some((size, runs)) = next_image_in(archive, self.options, notes)? else {
            bail!(
                Damaged,
                "no disk image found in tar: it has no file named exactly {IMAGE_NAME}; use a \
                 directory as the target"
            );
        };
        self.capacity.check(size)?;
        Ok((size, runs))
    }
}

/// Its size, and where its stored bytes belong.
type ArchivedImage = (u64, Vec<Range<u64>>);

fn next_image_in(
    archive: &mut Archive<'_>,
    options: &ReceiveOptions,
    notes: &mut Vec<String>,
) -> Result<Option<ArchivedImage>> {
    let exclusions = Exclusions::new(&options.shared.exclude)?;
    while let Some(Member { entry, runs, .. }) = archive.next()? {
        let path = &entry.path;
        match entry.node {
            _ if exclusions.cover(path, entry.node == Node::Directory) => {}
            Node::File { size } if path.as_bytes() == IMAGE_NAME.as_bytes() => {
                return Ok(Some((size, runs)));
            }
            _ if options.shared.image_only
                || path.is_root()
                || path.as_bytes() == LOST_AND_FOUND => {}
            _ if path.names().next() == Some(LOST_AND_FOUND) => {
                *notes = vec!["what the archive has in \"lost+found\" was skipped".to_owned()];
            }
            _ => bail!(
                Refused,
                "the target can take only the archive's {IMAGE_NAME}, so {} would be left behind; \
                 use a directory as the target, or add --image-only",
                quoted(path)
            ),
        }
    }
    Ok(None)
}

fn discarding_on_failure(
    target: &Target,
    write: impl FnOnce() -> Result<Summary>,
) -> Result<Summary> {
    write().inspect_err(|_| target.discard())
}
