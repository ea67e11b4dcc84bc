//! Lands a disk image on a device or in a file.

use std::{collections::HashSet, fs::Permissions, os::unix::fs::PermissionsExt};

use super::{
    Landing, Stream,
    format::Format,
    pour::{Pieces, pour},
    qemu::ScratchImage,
    tar::{Archive, Member},
};
use crate::{
    digest::Digest,
    error::{Result, bail, failure},
    monitor::Phase,
    summary::Summary,
    text::quoted,
    transfer::{
        read::{ReadSettings, read_own},
        receive::Target,
    },
    volume::{handle::Storage, marker::IMAGE_NAME, sink::Sink, tree::Node},
};

const MIB: u64 = 1 << 20;

/// What was written to an image.
struct Filled<'a> {
    /// For `--verify`, since the digest of a conversion comes from the target itself.
    converted_from: Option<&'a ScratchImage>,
    digest: Option<Digest>,
    data_bytes: u64,
    first_page_has_data: bool,
}

impl Landing<'_> {
    /// Holds an upload to its claim, and gives the size to which a smaller image is grown.
    pub(super) fn fit_claim(&mut self) -> u64 {
        let Some(claim) = self.options.claim.filter(|_| !self.plan.is_device()) else {
            return 0;
        };
        self.capacity = self.capacity.min(claim.bytes);
        #[expect(clippy::cast_possible_truncation, reason = "no more than the capacity")]
        let usable = (self.capacity as f64 / (1.0 + claim.overhead)).ceil() as u64;
        usable.min(self.capacity) / MIB * MIB
    }

    pub(super) fn raw_image(
        self,
        mut stream: Stream<'_>,
        length: Option<u64>,
        least: u64,
    ) -> Result<Summary> {
        self.check_fits(length.unwrap_or(0))?;
        let most = self.capacity;
        let overflow = self.too_small(&format_args!("over {}", self.capacity));
        let checksum = self.options.shared.checksum;
        self.fill(None, |target| {
            poured(&mut Pieces::to_end(&mut stream, least, most, overflow), target, checksum)
        })
    }

    /// Its zeros take no space in a file, so only a device limits its length.
    pub(super) fn cloned_device(mut self, stream: Stream<'_>) -> Result<Summary> {
        if !self.plan.is_device() {
            self.capacity = i64::MAX.cast_unsigned();
        }
        self.raw_image(stream, None, 0)
    }

    /// Takes exactly `disk.img`, and reads on to the archive's end.
    pub(super) fn image_from(self, mut archive: Archive<'_>) -> Result<Summary> {
        let image_only = self.options.shared.image_only;
        let checksum = self.options.shared.checksum;
        let next_image = |archive: &mut Archive<'_>| {
            while let Some(Member { entry, runs, .. }) = archive.next()? {
                match entry.node {
                    Node::File { size } if entry.path.as_bytes() == IMAGE_NAME.as_bytes() => {
                        return Ok(Some((size, runs)));
                    }
                    _ if image_only
                        || entry.path.is_root()
                        || entry.path.as_bytes() == b"lost+found" => {}
                    _ => bail!(
                        Refused,
                        "the target can take only the archive's {IMAGE_NAME}, so {} would be left behind; \
                         use a directory as the target, or add --image-only",
                        quoted(&entry.path)
                    ),
                }
            }
            Ok(None)
        };
        let Some((size, runs)) = next_image(&mut archive)? else {
            bail!(
                Damaged,
                "no disk image found in tar: it has no file named exactly {IMAGE_NAME}; use a directory as the target"
            );
        };
        self.check_fits(size)?;
        self.fill(Some(size), |target| {
            let filled = poured(&mut Pieces::known(&mut archive, runs, size), target, checksum)?;
            match next_image(&mut archive)? {
                Some(_) => bail!(Damaged, "the archive has two files named {IMAGE_NAME}; keep one"),
                None => Ok(filled),
            }
        })
    }

    pub(super) fn convert(
        self,
        stream: Stream<'_>,
        format: Format,
        least: u64,
        checked: &dyn Fn(),
    ) -> Result<Summary> {
        self.check_fits(format.disk_bytes.unwrap_or(0))?;
        let image = ScratchImage::store(stream, format, &self)?;
        let (disk_bytes, data_bytes) = image.check(|size| self.check_fits(size))?;
        let options = self.options;
        let size = disk_bytes.max(least);
        self.fill(Some(size), |target| {
            checked();
            let sink = sink_of(target)?;
            image.convert(disk_bytes, sink, options.shared.preallocate)?;
            let settings =
                ReadSettings { checksum: options.shared.checksum, ..ReadSettings::OWN_TARGET };
            let read_back = || {
                read_own(
                    target.working_path(),
                    Some(size),
                    &Storage::of(&options.shared),
                    settings,
                    HashSet::new(),
                )
            };
            let digest =
                (!options.in_pod).then(read_back).transpose()?.map(|fold| fold.digests().0);
            // qemu-img has written all of a device, its first page too.
            Ok(Filled {
                converted_from: Some(&image),
                digest,
                data_bytes,
                first_page_has_data: true,
            })
        })
    }

    /// Opens the target, has `write` fill it, and makes it durable.
    fn fill<'a>(
        self,
        size: Option<u64>,
        write: impl FnOnce(&mut Target) -> Result<Filled<'a>>,
    ) -> Result<Summary> {
        let Self { plan, capacity, options, storage, began, ours } = self;
        let size = size.unwrap_or(if plan.is_device() { capacity } else { 0 });
        let mut target = plan.with_size(size).open(*ours, options, &storage)?;
        *ours = true;
        let finish = || {
            let Filled { converted_from, digest, data_bytes, first_page_has_data } =
                write(&mut target)?;
            let sink = sink_of(&target)?;
            if options.in_pod && matches!(target, Target::File(..)) {
                // The VM's pod reaches it through the group.
                let shared = sink.handle.file.set_permissions(Permissions::from_mode(0o660));
                shared.unwrap_or_else(|cause| {
                    tracing::warn!("{}", sink.handle.error("set the mode of", cause))
                });
            }
            options.shared.monitor.enter(Phase::Flushing);
            target.sync(first_page_has_data)?;
            if options.shared.verify {
                options.shared.monitor.enter(Phase::Verifying);
                match (converted_from, &digest) {
                    (Some(image), _) => image.verify(sink)?,
                    (None, Some(written)) => {
                        target.verify(written, HashSet::new(), &Storage::of(&options.shared))?
                    }
                    (None, None) => {
                        bail!(Storage, "there is nothing to verify against, which is a bug")
                    }
                }
            }
            target.publish(None)?;
            Ok(Summary {
                digest,
                size_bytes: sink.size,
                data_bytes,
                target_io: storage.mode_used().to_owned(),
                verified: options.shared.verify,
                notes: target.notes(None),
                ..Summary::blank(&options.shared, began)
            })
        };
        let outcome = finish();
        if let (Err(_), Target::File(file, _)) = (&outcome, &target) {
            file.discard();
        }
        outcome
    }
}

fn poured(
    pieces: &mut Pieces<'_>,
    target: &mut Target,
    checksum: crate::Checksum,
) -> Result<Filled<'static>> {
    let mut poured = pour(pieces, sink_of(target)?, checksum)?;
    target.end_at(pieces.size)?;
    poured.gaps.finish(sink_of(target)?)?;
    let digest = Some(poured.content.finish(pieces.size));
    Ok(Filled {
        converted_from: None,
        digest,
        data_bytes: poured.data_bytes,
        first_page_has_data: poured.first_page_has_data,
    })
}

fn sink_of(target: &Target) -> Result<&Sink> {
    target
        .image()
        .map(AsRef::as_ref)
        .ok_or_else(|| failure!(Storage, "the target is no image, which is a bug"))
}
