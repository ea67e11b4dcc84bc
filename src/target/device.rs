//! A block device as the target of an image.
//!
//! Until the copy is finished, the first MiB of the device holds only a marker. Without its
//! partition table and its first superblock, a half-written disk neither boots nor mounts. The real
//! first MiB waits in memory, and is written last.

use std::{
    io::{Seek, SeekFrom},
    sync::Arc,
};

use super::{
    checkpoint::Place,
    location::{Location, check_still_named},
};
use crate::{
    error::{Result, bail},
    text::quoted,
    volume::{
        buffer,
        device::{Device, looks_blank},
        free::table_sector_bytes,
        handle::Handle,
        marker::{DEVICE_MARKER, has_device_marker},
        pages::{BLOCK_BYTES, PAGE_BYTES, within_block},
        signature,
        sink::{Sink, Withheld},
    },
};

/// A device that is held and checked, and has not been written to.
pub(super) struct DevicePlan {
    handle: Handle,
    pub(super) device_bytes: u64,
    sector_bytes: usize,
    /// What its first block holds.
    head: Vec<u8>,
}

pub(super) struct DeviceTarget {
    pub(super) sink: Arc<Sink>,
    pub(super) sector_bytes: usize,
    device_bytes: u64,
    /// `--target-is-zero` was given, and the device is not.
    was_not_zero: bool,
}

impl DevicePlan {
    pub(super) fn new(location: &Location) -> Result<Self> {
        let device = Device::open_to_write(&location.path)?;
        let device_bytes = device.size;
        let sector_bytes = device.sector_bytes;
        let handle = device.into_handle(&location.path, &location.storage)?;
        // Only what is on the storage may count as copied already.
        handle.sync()?;
        handle.drop_cache(0..0);
        let mut head = vec![0; within_block(device_bytes)];
        handle.read_unaligned(&mut head, 0)?;
        let found = match location.policy.overwrite {
            true => None,
            // Signatures further in are those of the disk that was being copied.
            false if has_device_marker(&head) => signature::recognise_in_head(&head),
            false => signature::recognise(&handle, device_bytes)?,
        };
        if let Some(found) = found {
            let name = quoted(&location.path);
            bail!(Refused, "the target {name} holds {found}; add --overwrite to replace it");
        }
        Ok(Self { handle, device_bytes, sector_bytes, head })
    }

    /// The sector after the marker's, which is as unused as the rest of the first MiB.
    pub(super) fn checkpoint_place(&self) -> Place {
        Place {
            unfinished: has_device_marker(&self.head).then(|| self.handle.path().to_owned()),
            offset: self.sector_bytes.max(PAGE_BYTES) as u64,
            is_device: true,
        }
    }

    pub(super) fn check_fits(&self, size: u64) -> Result<()> {
        if self.device_bytes < size {
            bail!(
                NoSpace,
                "the target {} is too small: the source needs {size} bytes and it has {}; use a \
                 larger volume",
                quoted(self.handle.path()),
                self.device_bytes
            );
        }
        Ok(())
    }

    /// Writes the marker, durably.
    pub(super) fn open(self, size: u64, location: &Location) -> Result<DeviceTarget> {
        self.check_fits(size)?;
        let Self { handle, device_bytes, sector_bytes, mut head } = self;
        let policy = &location.policy;
        let is_unfinished = has_device_marker(&head);
        let is_zero = policy.target_is_zero && !is_unfinished && looks_blank(&handle, size)?;
        if is_unfinished {
            head[..DEVICE_MARKER.len()].fill(0);
        }
        let unit = sector_bytes.max(PAGE_BYTES);
        let length = within_block(size).max(1).next_multiple_of(unit).min(head.len());
        let mut bytes = buffer::aligned(BLOCK_BYTES)?;
        bytes[..length].copy_from_slice(&head[..length]);
        let mut sink = Sink::new(handle, size, Some(sector_bytes), policy.preallocate);
        sink.clean = is_zero && !policy.preallocate;
        sink.withheld = Some(Withheld { length, bytes: bytes.into() });

        let mut marker = buffer::aligned(length)?;
        marker[..DEVICE_MARKER.len()].copy_from_slice(DEVICE_MARKER);
        location.storage.monitor.marking_target(|| sink.write(&marker, length, 0))?;
        sink.handle.sync()?;
        let was_not_zero = policy.target_is_zero && !is_zero;
        Ok(DeviceTarget { sink: Arc::new(sink), sector_bytes, device_bytes, was_not_zero })
    }
}

impl DeviceTarget {
    /// What the user should know about this clone.
    pub(super) fn notes(&self, location: &Location) -> Vec<String> {
        let name = quoted(&location.path);
        let size = self.sink.size();
        let tail = self.device_bytes - size;
        let not_zero = self
            .was_not_zero
            .then(|| format!("{name} already holds data, so --target-is-zero was not applied"));
        let tail = (tail > 0 && !location.policy.zero_tail).then(|| {
            // The copy is good, so a read that fails here is no failure of it.
            let stale = signature::recognise_beyond(&self.sink.handle, self.device_bytes, size);
            let stale = stale.ok().flatten().map_or(String::new(), |found| {
                format!(", including the signature of {found}, which tools may take for current")
            });
            format!(
                "the last {tail} bytes of {name} lie beyond the source and keep what they \
                 held{stale}; --zero-tail clears them"
            )
        });
        not_zero.into_iter().chain(tail).collect()
    }

    /// Says so if the disk was made for other sectors. `source` is known if it is a device.
    pub(super) fn sector_note(&self, source: Option<usize>) -> Option<String> {
        let ours = self.sector_bytes;
        if let Some(theirs) = source {
            return (theirs != ours).then(|| {
                format!(
                    "the source has sectors of {theirs} bytes and the target of {ours}; a \
                     partition table or filesystem made for one may not work on the other"
                )
            });
        }
        let Withheld { length, bytes } = self.sink.withheld.as_ref()?;
        let theirs =
            table_sector_bytes(&self.sink.handle, self.sink.size(), &bytes.lock()[..*length])?;
        (theirs != ours as u64).then(|| {
            format!(
                "the disk's partition table was made for sectors of {theirs} bytes, and the target \
                 has sectors of {ours}; its partitions are found only by a VM that is given \
                 {theirs}-byte sectors"
            )
        })
    }

    pub(super) fn zero_tail(&self) -> Result<()> {
        self.sink.zero(self.sink.size()..self.device_bytes)
    }

    /// The kernel cuts zeroing off at a device's end without a word, so a device that has shrunk
    /// may not have failed any call.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        let handle = &self.sink.handle;
        let now = (&handle.file).seek(SeekFrom::End(0));
        let now = now.map_err(|cause| handle.error("measure", cause))?;
        if now < self.device_bytes {
            bail!(
                Storage,
                "the target {} shrank from {} to {now} bytes during the clone; stop what did it, \
                 and run again",
                quoted(handle.path()),
                self.device_bytes
            );
        }
        check_still_named(&handle.file, handle.path())
    }

    /// Replaces the marker. Its page goes last, so that a crash leaves it or a whole disk.
    pub(super) fn publish(&self, verify: bool) -> Result<()> {
        let handle = &self.sink.handle;
        let Some(Withheld { length, bytes }) = &self.sink.withheld else {
            return Ok(());
        };
        let bytes = bytes.lock();
        let first = self.sector_bytes.max(PAGE_BYTES).min(*length);
        for range in [first..*length, 0..first].into_iter().filter(|range| !range.is_empty()) {
            self.sink.write(&bytes[range.start..], range.len(), range.start as u64)?;
            handle.sync()?;
        }
        if !verify {
            return Ok(());
        }
        let mut stored = vec![0; *length];
        handle.drop_cache(0..*length as u64);
        handle.read_unaligned(&mut stored, 0)?;
        if stored != bytes[..*length] {
            bail!(
                Mismatch,
                "the start of the target {} does not read back as it was written; check its \
                 storage, and that nothing else writes to it",
                quoted(handle.path())
            );
        }
        Ok(())
    }
}
