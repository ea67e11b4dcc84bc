//! Opens what is to be read: a device, an image file, or a file within a tree.

use std::{fs::File, io, os::unix::fs::MetadataExt, path::Path, sync::Arc};

use rustix::fs::{FileType, OFlags, Stat, fcntl_setfl, fstat};

use super::extents::{Extents, FreeRanges};
use crate::{
    error::{Error, Result, bail, failure},
    text::quoted,
    volume::{
        device::Device,
        free::{self, ReadAt, Survey},
        handle::Handle,
        identity::mount_of,
        piece::Piece,
        storage::Storage,
        tree::{Time, has_vanished, modified, size_bytes},
    },
};

/// A device or a file, open for reading only.
pub(crate) struct SourceFile {
    pub(crate) handle: Arc<Handle>,
    pub(crate) size: u64,
    /// The logical sector size, if this is a device.
    pub(crate) sector_bytes: Option<usize>,
    /// The permission bits for a copy.
    pub(crate) mode: u32,
    /// What is left out, and counts as zero.
    pub(crate) free: FreeRanges,
    /// Takes the place of the first piece, which an unfinished target device does not hold yet.
    pub(crate) first_piece: Option<Vec<u8>>,
    /// A file's size and time of last write when it was opened. A device has neither.
    stamp: Option<(u64, Time)>,
}

impl SourceFile {
    /// Opens a device or an image file. Unless `live`, nothing may have it mounted read-write.
    pub(crate) fn open(path: &Path, live: bool, storage: &Arc<Storage>) -> Result<Self> {
        let name = quoted(path);
        let fail = |cause: io::Error| Error::storage(format_args!("read the source {name}"), cause);
        let stat = rustix::fs::stat(path).map_err(|cause| fail(cause.into()))?;
        let mounted = if live { None } else { mount_of(path) };
        if let Some(mount) = mounted.as_ref().filter(|mount| mount.writable) {
            let point = quoted(&mount.point);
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
                    size: device.size,
                    sector_bytes: Some(device.sector_bytes),
                    handle: Arc::new(device.into_handle(path, storage)?),
                    mode: 0o660,
                    free: FreeRanges::default(),
                    first_piece: None,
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
            size: size_bytes(stat),
            sector_bytes: None,
            mode: stat.st_mode & 0o666 | 0o600,
            free: FreeRanges::default(),
            first_piece: None,
            stamp: Some((size_bytes(stat), modified(stat))),
        }
    }

    pub(crate) fn extents(&self, ignore_holes: bool) -> Extents {
        let seek_holes = !ignore_holes && self.sector_bytes.is_none();
        Extents::new(Arc::clone(&self.handle), self.size, seek_holes, Arc::clone(&self.free))
    }

    /// Reads the mapped pages of a piece into the start of `block`, and finds those with data.
    /// With `live`, what the file has lost meanwhile reads as zero.
    pub(crate) fn read(&self, mut piece: Piece, block: &mut [u8], live: bool) -> Result<Piece> {
        let slot = &mut block[..piece.slot_bytes()];
        let read = match self.first_piece.as_ref().filter(|_| piece.offset == 0) {
            Some(bytes) => {
                slot[..piece.length].copy_from_slice(&bytes[..piece.length]);
                Ok(true)
            }
            None => self.handle.read_pages(&piece, piece.mapped, slot),
        };
        let is_whole = match read {
            // On NFS and FUSE, an open file that is removed can no longer be read.
            Err(error) if self.stamp.is_some() && error.errno().is_some_and(has_vanished) => {
                slot.fill(0);
                false
            }
            outcome => outcome?,
        };
        if !live && !is_whole {
            return Err(changed(self.handle.path()));
        }
        if !live {
            self.check_unchanged()?;
        }
        piece.data = piece.mapped.holding_data(&slot[..piece.length]);
        piece.clear_around_data(slot);
        Ok(piece)
    }

    /// Reads the partition table and the allocation maps of the filesystems inside.
    pub(crate) fn survey(&self) -> Result<Survey> {
        free::survey(&*self.handle, self.size).map_err(|cause| {
            cause.downcast().unwrap_or_else(|cause| self.handle.error("read", cause))
        })
    }

    /// About how much `--skip-free` would save, if that is much and costs little to find out.
    pub(crate) fn large_saving(&self) -> Option<u64> {
        let mapped_bytes = match self.sector_bytes {
            Some(_) => self.size,
            None => self.handle.file.metadata().ok()?.blocks().saturating_mul(512).min(self.size),
        };
        free::large_saving(&*self.handle, self.size, mapped_bytes)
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
        self.stamp == Some((size_bytes(stat), modified(stat)))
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
