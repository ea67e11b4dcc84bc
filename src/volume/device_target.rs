//! A block device as the target of an image.

use std::{path::Path, sync::Arc};

use super::{
    buffer,
    device::Device,
    handle::{Handle, Storage},
    pages::{PAGE_BYTES, Pages, within_block},
    piece::Piece,
    signature,
    sink::Sink,
};
use crate::{
    error::{Result, bail},
    options::ReceiveOptions,
    text::quoted,
};

/// Stands in a first page that would otherwise be zero while the clone is unfinished. A later
/// attempt then sees that the device is not blank, whatever `--target-is-zero` says.
const PLACEHOLDER: &[u8] = b"pvclone: this device holds an unfinished clone\n";
const BLANK_SAMPLES: u64 = 64;
const SAMPLE_BYTES: u64 = 64 << 10;

pub(crate) struct DeviceTarget {
    pub(crate) sink: Arc<Sink>,
    pub(crate) sector_bytes: usize,
    /// It was said to be zero, and is not.
    belied: bool,
    device_bytes: u64,
    zero_tail: bool,
}

impl DeviceTarget {
    /// Checks everything before the first write. `ours` if this process has written here before.
    pub(crate) fn open(
        path: &Path,
        size: u64,
        ours: bool,
        options: &ReceiveOptions,
        storage: &Arc<Storage>,
    ) -> Result<Self> {
        let name = quoted(path);
        let Device { file, size: device_bytes, sector_bytes } = Device::open_to_write(path)?;
        if device_bytes < size {
            bail!(
                NoSpace,
                "the target {name} is too small: the source needs {size} bytes and it has \
                 {device_bytes}; use a larger volume"
            );
        }
        let handle = Handle::new(file, path.to_owned(), storage)?;
        // Only what is on the storage may count as copied already.
        handle.sync()?;
        handle.drop_cache(0..0);
        refuse_signature(&handle, device_bytes, options.overwrite || ours)?;
        let blank = options.target_is_zero && !ours && looks_blank(&handle, size)?;
        let mut sink = Sink::new(handle, size, Some(sector_bytes), options.shared.preallocate);
        sink.clean = blank && !options.shared.preallocate;
        sink.held_bytes = size.min(PAGE_BYTES as u64);
        let sink = Arc::new(sink);
        let zero_tail = options.zero_tail;
        let target = Self {
            sink,
            sector_bytes,
            belied: options.target_is_zero && !blank,
            device_bytes,
            zero_tail,
        };
        target.hold_first_page()?;
        Ok(target)
    }

    /// Refuses a device that no clone could open.
    pub(crate) fn check_access(path: &Path) -> Result<()> {
        Device::open_to_write(path).map(drop)
    }

    /// The size of a device that [`Self::open`] would take. Writes nothing.
    pub(crate) fn usable_bytes(path: &Path, ours: bool, options: &ReceiveOptions) -> Result<u64> {
        let Device { file, size, .. } = Device::open_to_write(path)?;
        let handle = Handle::new(file, path.to_owned(), &Storage::of(&options.shared))?;
        refuse_signature(&handle, size, options.overwrite || ours).map(|()| size)
    }

    /// What the user should know about this clone.
    pub(crate) fn notes(&self) -> Vec<String> {
        let name = quoted(self.sink.handle.path());
        let tail = self.device_bytes - self.sink.size;
        let belied = self
            .belied
            .then(|| format!("{name} already holds data, so --target-is-zero was not applied"));
        let tail = (tail > 0 && !self.zero_tail).then(|| {
            format!(
                "the last {tail} bytes of {name} lie beyond the source and keep what they held; \
                 --zero-tail clears them"
            )
        });
        belied.into_iter().chain(tail).collect()
    }

    /// Does the last zeroing, and makes the copy durable.
    pub(crate) fn seal(&self, first_page_has_data: bool) -> Result<()> {
        if self.zero_tail {
            self.sink.zero(self.sink.size..self.device_bytes)?;
        }
        if !first_page_has_data {
            self.sink.handle.sync()?;
            self.write_first_page(&[])?;
        }
        self.sink.handle.sync()
    }

    fn hold_first_page(&self) -> Result<()> {
        if is_zero(&self.sink.handle, 0, self.sink.held_bytes)? {
            self.write_first_page(PLACEHOLDER)?;
            self.sink.handle.sync()?;
        }
        Ok(())
    }

    fn write_first_page(&self, text: &[u8]) -> Result<()> {
        let piece = Piece::at(0, self.sink.held_bytes);
        let mut page = buffer::aligned(PAGE_BYTES)?;
        page[..text.len()].copy_from_slice(text);
        self.sink.write_pages(&piece, piece.mapped, &page)
    }
}

fn refuse_signature(device: &Handle, size: u64, overwrite: bool) -> Result<()> {
    if !overwrite && let Some(found) = signature::recognise(device, size)? {
        bail!(
            Refused,
            "the target {} holds {found}; add --overwrite to replace it, or to resume an \
             interrupted clone",
            quoted(device.path())
        );
    }
    Ok(())
}

pub(super) fn looks_blank(device: &Handle, size: u64) -> Result<bool> {
    for sample in 0..BLANK_SAMPLES {
        let offset = size / BLANK_SAMPLES * sample;
        if !is_zero(device, offset, SAMPLE_BYTES.min(size - offset))? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) fn is_zero(device: &Handle, offset: u64, length: u64) -> Result<bool> {
    let mut bytes = vec![0; within_block(length)];
    device.read_unaligned(&mut bytes, offset)?;
    Ok(Pages::covering(0..bytes.len()).holding_data(&bytes).is_empty())
}
