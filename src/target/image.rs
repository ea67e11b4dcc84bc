//! An image as the target: on a device, in a file, or as the `disk.img` of a directory.

use std::{fs::Permissions, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::SystemTime};

use parking_lot::Mutex;

use super::{
    checkpoint::{Checkpoints, Place, Proven},
    device::{DevicePlan, DeviceTarget},
    file::{FilePlan, FileTarget, direct_alignment},
    history::TargetHistory,
    image_directory::ImageDirectory,
    location::{Location, PathKind},
    parts::{Due, HolePuncher, WrittenParts, out_of_order},
    policy::Replace,
    shape::{ImageShape, SourceQuestions, Usage},
    space::{Fit, Space, usage_of},
};
use crate::{
    digest::Fold,
    error::{ErrorKind, Result},
    volume::{
        buffer,
        handle::Handle,
        job::Item,
        marker,
        pages::{BLOCK_BYTES, PAGE_BYTES},
        piece::Piece,
        sink::Sink,
    },
};

/// Writes that extend a file take its lock in turn, so its length runs this far ahead of them.
const LEAD_BYTES: u64 = 256 << 20;
/// For an image that comes as a stream, before the umask.
const STREAM_MODE: u32 = 0o660;

/// A checked place for an image, which nothing has been written to yet.
pub(super) enum ImagePlan {
    Device(DevicePlan),
    File(FilePlan, Option<ImageDirectory>),
}

/// What is known about the length of a streamed image.
#[derive(Clone, Copy)]
pub(crate) enum StreamLength {
    Exactly(u64),
    /// Each part says how long the image is so far.
    AtMost(u64),
}

pub(super) struct ImageTarget {
    pub(super) sink: Arc<Sink>,
    home: Home,
    length: Length,
    parts: Mutex<WrittenParts>,
    /// For an import that can be resumed.
    pub(super) checkpoints: Option<Mutex<Checkpoints>>,
}

enum Home {
    Device(DeviceTarget),
    File {
        file: FileTarget,
        directory: Option<ImageDirectory>,
        has_base: bool,
    },
    /// A file without a name, which is never published.
    Scratch,
}

enum Length {
    Known,
    Growing { most: u64, file_length: Mutex<u64> },
}

impl ImagePlan {
    /// `source_name` is for messages.
    pub(super) fn new(location: &Location, source_name: Option<&str>) -> Result<Self> {
        Ok(match location.kind {
            PathKind::Device => Self::Device(DevicePlan::new(location)?),
            PathKind::Directory => {
                let directory = ImageDirectory::open(location, source_name)?;
                let file = FilePlan::new(&directory.image_path(), directory.may_update)?;
                Self::File(file, Some(directory))
            }
            PathKind::File | PathKind::Missing => {
                Self::File(FilePlan::new(&location.path, location.policy.overwrite)?, None)
            }
        })
    }

    pub(super) fn for_stream(location: &Location) -> Result<Self> {
        let mut plan = Self::new(location, None)?;
        if let (Self::File(file, _), Replace::Atomically) =
            (&mut plan, location.policy.stream.replace)
        {
            // A stream cannot build on the old image, and may yet prove bad.
            file.spare_old_image();
        }
        Ok(plan)
    }

    /// The most bytes that the image can take.
    pub(super) fn capacity(&self) -> Result<u64> {
        match self {
            Self::Device(device) => Ok(device.device_bytes),
            Self::File(file, directory) => {
                let replaced = replaced(file, directory.as_ref())?;
                Ok(space_for(file)?.free.bytes.saturating_add(replaced.bytes))
            }
        }
    }

    /// Where the checkpoints of an image of at most `size` bytes are kept.
    pub(super) fn checkpoint_place(&self, size: u64) -> Place {
        match self {
            Self::Device(device) => device.checkpoint_place(),
            Self::File(file, _) => Place {
                unfinished: file.base.clone().filter(|base| marker::is_unfinished(base)),
                offset: size.next_multiple_of(BLOCK_BYTES as u64),
                is_device: false,
            },
        }
    }

    /// Refuses an image that does not fit.
    pub(super) fn fit(
        &self,
        location: &Location,
        image: &ImageShape,
        source: &dyn SourceQuestions,
    ) -> Result<Fit> {
        match self {
            Self::Device(device) => device.check_fits(image.size).map(|()| Fit::AMPLE),
            Self::File(file, directory) => {
                let replaced = || replaced(file, directory.as_ref());
                space_for(file)?.fit_image(location, image, replaced, source)
            }
        }
    }

    pub(super) fn open_for_clone(
        self,
        location: &Location,
        image: &ImageShape,
        source: &dyn SourceQuestions,
    ) -> Result<ImageTarget> {
        let fit = self.fit(location, image, source)?;
        let mode = image.mode & 0o666 | 0o600;
        let target = self.open(location, image.size, mode, Length::Known, |file| file.length())?;
        let may_punch = target.has_base() && !location.policy.preallocate && source.can_outline();
        if let Some(detail) = fit.free_first.filter(|_| may_punch) {
            let file = &target.sink.handle;
            let mut puncher = HolePuncher::default();
            source.outline(false, detail, &mut |outlined| match outlined.item {
                Item::Part { piece, .. } => puncher.add(file, &piece),
                Item::Entry { .. } => Err(out_of_order()),
            })?;
            puncher.finish(file, image.size)?;
        }
        Ok(target)
    }

    /// The first `kept_bytes` are those of the image already.
    pub(super) fn open_for_stream(
        self,
        location: &Location,
        length: StreamLength,
        kept_bytes: u64,
    ) -> Result<ImageTarget> {
        let (size, length) = match (length, &self) {
            (StreamLength::Exactly(size), _) => (size, Length::Known),
            (StreamLength::AtMost(most), Self::Device(_)) => (most, Length::growing(most, 0)),
            (StreamLength::AtMost(most), Self::File(..)) => {
                (kept_bytes, Length::growing(most, kept_bytes))
            }
        };
        // Nothing else that the file holds can be used, so its space is freed first.
        let keep = |file: &Handle| file.set_length(kept_bytes).map(|()| kept_bytes);
        let target = self.open(location, size, STREAM_MODE, length, keep)?;
        if let (Some(mode), Home::File { .. }) = (location.policy.stream.image_mode, &target.home) {
            let file = &target.sink.handle;
            if let Err(cause) = file.file.set_permissions(Permissions::from_mode(mode)) {
                tracing::warn!("{}", file.error("set the mode of", cause));
            }
        }
        Ok(target)
    }

    /// `keep` gives how many of a file's bytes stay.
    fn open(
        self,
        location: &Location,
        size: u64,
        mode: u32,
        length: Length,
        keep: impl FnOnce(&Handle) -> Result<u64>,
    ) -> Result<ImageTarget> {
        match self {
            Self::Device(plan) => {
                let device = plan.open(size, location)?;
                Ok(ImageTarget::new(Arc::clone(&device.sink), Home::Device(device), length))
            }
            Self::File(plan, directory) => {
                let (file, handle) = match (plan.clone().open(mode, &location.storage), &directory)
                {
                    (Err(error), Some(directory))
                        if error.kind() == ErrorKind::NoSpace && directory.make_room()? =>
                    {
                        plan.open(mode, &location.storage)?
                    }
                    (opened, _) => opened?,
                };
                // Only now does the directory show that it is unfinished.
                directory.iter().try_for_each(ImageDirectory::remove_extras)?;
                let old_size = keep(&handle)?;
                let sink = Sink::file(handle, old_size, size, location.policy.preallocate)?;
                let home = Home::File { file, directory, has_base: old_size > 0 };
                Ok(ImageTarget::new(Arc::new(sink), home, length))
            }
        }
    }
}

impl Length {
    fn growing(most: u64, file_length: u64) -> Self {
        Self::Growing { most, file_length: Mutex::new(file_length) }
    }
}

impl ImageTarget {
    /// For an empty file without a name.
    pub(super) fn scratch(file: Handle, most: u64) -> Result<Self> {
        Ok(Self::new(
            Arc::new(Sink::file(file, 0, 0, false)?),
            Home::Scratch,
            Length::growing(most, 0),
        ))
    }

    fn new(sink: Arc<Sink>, home: Home, length: Length) -> Self {
        Self { parts: Mutex::new(WrittenParts::new(&sink)), sink, home, length, checkpoints: None }
    }

    /// Goes on after a start that an earlier import wrote.
    pub(super) fn resume(&self, Proven { fold, first_piece, .. }: &Proven) -> Result<()> {
        let mut block = buffer::aligned(BLOCK_BYTES)?;
        block.copy_from_slice(first_piece);
        let mut piece = Piece::at(0, fold.file_bytes);
        piece.data = piece.mapped.holding_data(&block);
        self.sink.zero(piece.range())?;
        self.sink.write_pages(&piece, self.sink.covered(&piece), &block)?;
        self.parts.lock().skip_to(fold.file_bytes);
        // Opening the target has erased its checkpoint.
        self.save_checkpoint(fold.file_bytes, fold)
    }

    pub(super) fn has_checkpoint(&self) -> bool {
        self.checkpoints.as_ref().is_some_and(|checkpoints| checkpoints.lock().has_saved())
    }

    fn save_checkpoint(&self, bytes: u64, fold: &Fold) -> Result<()> {
        let Some(checkpoints) = &self.checkpoints else {
            return Ok(());
        };
        self.parts.lock().zero_up_to(bytes)?;
        // No writer may set the file's length meanwhile, or to less afterwards.
        let length = match &self.length {
            Length::Growing { file_length, .. } if !self.sink.is_device() => {
                Some(file_length.lock())
            }
            _ => None,
        };
        if let (Some(end), Some(mut length)) =
            (checkpoints.lock().save(&self.sink, bytes, fold), length)
        {
            *length = end.max(*length);
        }
        Ok(())
    }

    /// Whether a file may already hold some of the source.
    pub(super) fn has_base(&self) -> bool {
        matches!(self.home, Home::File { has_base: true, .. })
    }

    /// Where the content is until it is published.
    pub(super) fn working_path(&self) -> &Path {
        match &self.home {
            Home::File { file, .. } => &file.working_path,
            Home::Device(_) | Home::Scratch => self.sink.handle.path(),
        }
    }

    /// Makes sure that a piece of an image of `size` bytes can be written.
    pub(super) fn prepare(&self, size: u64, piece: &Piece) -> Result<()> {
        match &self.length {
            Length::Known if size != self.sink.size() => Err(out_of_order()),
            Length::Known => self.sink.check_not_truncated(size),
            Length::Growing { .. } if self.sink.is_device() => Ok(()),
            Length::Growing { most, file_length } => {
                let mut length = file_length.lock();
                self.sink.check_not_truncated(*length)?;
                let end = piece.range().end;
                if end > *length {
                    let resize = |length| self.sink.handle.set_length(length).map(|()| length);
                    // The lead may pass the largest file that the filesystem allows.
                    let lead = end.saturating_add(LEAD_BYTES).min(*most).max(end);
                    *length = resize(lead).or_else(|_| resize(end))?;
                }
                Ok(())
            }
        }
    }

    /// Takes the next piece, once it is written and in `fold`.
    pub(super) fn commit(&self, piece: &Piece, due: &Due<'_>, fold: &Fold) -> Result<()> {
        self.parts.lock().add(piece, due)?;
        if self.checkpoints.as_ref().is_some_and(|it| it.lock().is_due(piece, fold)) {
            self.save_checkpoint(piece.range().end, fold)?;
        }
        Ok(())
    }

    /// Completes the content after the last piece.
    pub(super) fn complete(&self, size: u64, history: Option<&TargetHistory>) -> Result<()> {
        match &self.length {
            Length::Known => self.sink.check_not_truncated(size)?,
            Length::Growing { file_length, .. } => {
                self.sink.check_not_truncated(*file_length.lock())?;
                self.sink.end_at(size);
                self.sink.trim()?;
            }
        }
        self.checkpoints.iter().for_each(|checkpoints| checkpoints.lock().close());
        let stale = history.map(TargetHistory::end_image).transpose()?.flatten();
        self.parts.lock().finish(stale.as_slice())
    }

    /// The time of the last write to a file. A device has none.
    pub(super) fn modified(&self) -> Option<SystemTime> {
        let found = self.sink.handle.file.metadata().ok().filter(|found| found.is_file())?;
        found.modified().ok()
    }

    /// Prepares for another round of a cut-over. False if it cannot take this size as it is.
    pub(super) fn next_round(&self, size: u64, location: &Location) -> Result<bool> {
        if size != self.sink.size() {
            if self.sink.is_device() || location.policy.preallocate {
                return Ok(false);
            }
            self.sink.resize(size)?;
        }
        *self.parts.lock() = WrittenParts::again(&self.sink);
        Ok(true)
    }

    /// What the user should know about an image from a source with such sectors.
    pub(super) fn notes(
        &self,
        location: &Location,
        source_sector_bytes: Option<usize>,
    ) -> Vec<String> {
        let (sector_bytes, mut notes) = match &self.home {
            Home::Device(device) => (Some(device.sector_bytes), device.notes(location)),
            Home::File { directory, .. } => (
                direct_alignment(&self.sink.handle.file),
                directory.iter().flat_map(ImageDirectory::notes).collect(),
            ),
            Home::Scratch => (None, Vec::new()),
        };
        if let Home::Device(device) = &self.home {
            notes.extend(device.sector_note(source_sector_bytes));
        }
        notes.extend(sector_bytes.and_then(|sector| unaligned_note(self.sink.size(), sector)));
        notes
    }

    pub(super) fn sync(&self, location: &Location) -> Result<()> {
        let was_zeroed = location.history.as_ref().is_some_and(|history| history.is_incremental());
        if let Home::Device(device) = &self.home
            && location.policy.zero_tail
            && !was_zeroed
        {
            device.zero_tail()?;
        }
        self.sink.handle.check_close()?;
        self.sink.handle.sync()
    }

    /// Fails unless the target is still the one, and of the size, that was opened.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        match &self.home {
            Home::Device(device) => device.check_unchanged(),
            Home::File { file, directory, .. } => {
                directory.iter().try_for_each(ImageDirectory::check_unchanged)?;
                file.check_unchanged(&self.sink)
            }
            Home::Scratch => Ok(()),
        }
    }

    pub(super) fn publish(&self, location: &Location) -> Result<()> {
        match &self.home {
            Home::Device(device) => device.publish(location.policy.verify),
            Home::File { file, directory, .. } => {
                file.publish(&self.sink.handle)?;
                directory.iter().try_for_each(ImageDirectory::publish)
            }
            Home::Scratch => Ok(()),
        }
    }

    pub(super) fn discard(&self) {
        self.checkpoints.iter().for_each(|checkpoints| checkpoints.lock().erase(&self.sink));
        // Without the partial image, a directory that has lost its other entries would look finished.
        if let Home::File { file, directory, .. } = &self.home
            && directory.as_ref().is_none_or(|directory| !directory.removes_extras)
        {
            file.discard(&self.sink);
        }
    }
}

/// A bind-mounted file lies on another filesystem than its directory.
fn space_for(file: &FilePlan) -> Result<Space> {
    Space::at(file.base.as_deref().or(file.path.parent()).unwrap_or(&file.path))
}

/// The space that the target gives up for the new image.
fn replaced(file: &FilePlan, directory: Option<&ImageDirectory>) -> Result<Usage> {
    match directory.filter(|directory| directory.removes_extras) {
        Some(directory) => usage_of(&directory.root),
        None => Ok(Usage { bytes: file.base_bytes(), inodes: 0 }),
    }
}

/// A file shorter than a page is no disk, and gets no advice about VMs.
fn unaligned_note(size: u64, sector_bytes: usize) -> Option<String> {
    (size > PAGE_BYTES as u64 && !size.is_multiple_of(sector_bytes as u64)).then(|| {
        format!(
            "the size, {size} bytes, was kept, but is not a multiple of the target's \
             {sector_bytes}-byte sectors; a VM may refuse the disk until it is grown to one"
        )
    })
}
