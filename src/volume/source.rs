//! Opens what is to be read: a device, an image file, or a file within a tree.

use std::{fs::File, io, path::Path, sync::Arc};

use rustix::fs::{FileType, OFlags, Stat, fcntl_setfl, fstat};

use super::{
    device::Device,
    extents::{Extents, FreeRanges},
    free::{self, ReadAt, Survey},
    handle::{Handle, Storage},
    identity::VolumeIdentity,
    tree::{Time, modified, size_of},
};
use crate::{
    error::{Error, Result, bail, failure},
    text::quoted,
};

/// A device or a file, open for reading only.
pub(crate) struct Content {
    pub(crate) handle: Arc<Handle>,
    pub(crate) size: u64,
    /// The logical sector size, if this is a device.
    pub(crate) sector_bytes: Option<usize>,
    /// The permission bits for a copy.
    pub(crate) mode: u32,
    /// What is left out, and counts as zero.
    pub(crate) free: FreeRanges,
    /// A file's size and time of last write when it was opened. A device has neither.
    stamp: Option<(u64, Time)>,
}

impl Content {
    /// Opens a device or an image file. Unless `live`, nothing may have it mounted read-write.
    pub(crate) fn open(path: &Path, live: bool, storage: &Arc<Storage>) -> Result<Self> {
        let name = quoted(path);
        let fail = |cause: io::Error| Error::storage(format_args!("read the source {name}"), cause);
        let stat = rustix::fs::stat(path).map_err(|cause| fail(cause.into()))?;
        let mounted = if live { None } else { VolumeIdentity::of(path).mounted_at() };
        if let Some((point, true)) = &mounted {
            let point = quoted(point);
            bail!(
                Refused,
                "the source {name} is mounted read-write at {point}; unmount it, or use --live for \
                 an early pass"
            );
        }
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => {
                let file = File::open(path).map_err(fail)?;
                fcntl_setfl(&file, OFlags::NOATIME).ok();
                let stat = fstat(&file).map_err(|cause| fail(cause.into()))?;
                Ok(Self::of_file(Handle::new(file, path.to_owned(), storage)?, &stat))
            }
            FileType::BlockDevice => {
                let device = Device::open_to_read(path)?;
                if !live && mounted.is_none() && device.is_claimed_elsewhere(path) {
                    bail!(
                        Refused,
                        "the source {name} is mounted or in use by another program; release it, or \
                         use --live for an early pass"
                    );
                }
                Ok(Self {
                    handle: Arc::new(Handle::new(device.file, path.to_owned(), storage)?),
                    size: device.size,
                    sector_bytes: Some(device.sector_bytes),
                    mode: 0o660,
                    free: FreeRanges::default(),
                    stamp: None,
                })
            }
            _ => bail!(
                Refused,
                "{name} is not a block device, a file or a directory; name one of those"
            ),
        }
    }

    pub(crate) fn of_file(handle: Handle, stat: &Stat) -> Self {
        Self {
            handle: Arc::new(handle),
            size: size_of(stat),
            sector_bytes: None,
            mode: stat.st_mode & 0o666 | 0o600,
            free: FreeRanges::default(),
            stamp: Some((size_of(stat), modified(stat))),
        }
    }

    pub(crate) fn extents(&self, ignore_holes: bool) -> Extents {
        let seek_holes = !ignore_holes && self.sector_bytes.is_none();
        Extents::new(Arc::clone(&self.handle), self.size, seek_holes, Arc::clone(&self.free))
    }

    /// Reads the partition table and the allocation maps of the filesystems inside.
    pub(crate) fn survey(&self) -> Result<Survey> {
        free::survey(&*self.handle, self.size).map_err(|cause| {
            cause.downcast().unwrap_or_else(|cause| self.handle.error("read", cause))
        })
    }

    /// Fails if a file was written to since it was opened. A new mode or owner is no change.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        if self.stamp.is_none() {
            return Ok(());
        }
        let now = fstat(&self.handle.file).map_err(|cause| self.handle.error("read", cause))?;
        if self.is(&now) { Ok(()) } else { Err(changed(self.handle.path())) }
    }

    /// The same, and also fails if its name has gone to another version of the file.
    pub(crate) fn check_still_named(&self) -> Result<()> {
        if self.stamp.is_some()
            && !rustix::fs::stat(self.handle.path()).is_ok_and(|now| self.is(&now))
        {
            return Err(changed(self.handle.path()));
        }
        self.check_unchanged()
    }

    /// Whether `stat` shows this file as it was when opened.
    pub(crate) fn is(&self, stat: &Stat) -> bool {
        self.stamp == Some((size_of(stat), modified(stat)))
    }
}

impl ReadAt for Handle {
    fn read_exact_at(&self, into: &mut [u8], offset: u64) -> io::Result<()> {
        let read = self.storage.monitor.check().and_then(|()| self.read_unaligned(into, offset));
        read.map_err(io::Error::other)
    }
}

pub(crate) fn changed(path: &Path) -> Error {
    failure!(
        SourceChanged,
        "the source changed: {} was written to while it was being read; stop its writer, or use \
         --live for an early pass",
        quoted(path)
    )
}
