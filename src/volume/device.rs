//! Opens block devices, and refuses those that are in use or out of reach.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Seek, SeekFrom},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use nix::{libc, unistd};
use rustix::io::Errno;

use super::{
    handle::Handle,
    identity::mount_of,
    pages::{LEAF_BYTES, Pages, within_block},
    storage::Storage,
    sys,
};
use crate::{
    error::{Error, Result, bail, errno, failure},
    text::quoted,
};

/// udev and other readers claim a device for a moment, which is not use.
const CLAIM_TRIES: u32 = 10;
const CLAIM_PAUSE: Duration = Duration::from_millis(30);

/// How many places, of how many bytes, are read to tell whether a device is blank.
const BLANK_SAMPLES: u64 = 64;
const SAMPLE_BYTES: u64 = 64 << 10;

pub(crate) struct Device {
    pub(crate) file: File,
    pub(crate) size: u64,
    pub(crate) sector_bytes: usize,
}

impl Device {
    pub(crate) fn open_to_read(path: &Path) -> Result<Self> {
        Self::measure(File::open(path).map_err(|cause| open_error(path, &cause))?, path)
    }

    /// Holds the device exclusively, so that nothing can mount it during the clone.
    pub(crate) fn open_to_write(path: &Path) -> Result<Self> {
        let name = quoted(path);
        refuse_mounted_target(path)?;
        let read_only =
            || failure!(Refused, "the target {name} is read-only; attach it read-write");
        let file = claim(path, true).map_err(|cause| match errno(&cause) {
            Errno::BUSY => failure!(
                Refused,
                "the target {name} is mounted or in use by another program; release it first"
            ),
            Errno::ROFS => read_only(),
            _ => open_error(path, &cause),
        })?;
        if sys::device_is_read_only(&file).unwrap_or(false) {
            return Err(read_only());
        }
        Self::measure(file, path)
    }

    /// A mount in another pod is not in our table, but it makes an exclusive open fail.
    pub(crate) fn is_claimed_elsewhere(&self, path: &Path) -> bool {
        !sys::device_is_read_only(&self.file).unwrap_or(false)
            && claim(path, false).is_err_and(|cause| errno(&cause) == Errno::BUSY)
    }

    fn measure(mut file: File, path: &Path) -> Result<Self> {
        let fail =
            |cause: io::Error| Error::storage(format_args!("measure {}", quoted(path)), cause);
        let size = file.seek(SeekFrom::End(0)).map_err(fail)?;
        let sector = rustix::fs::ioctl_blksszget(&file).map_err(|cause| fail(cause.into()))?;
        if size == 0 {
            bail!(Refused, "the device {} has no medium or a size of 0; attach it", quoted(path));
        }
        let sector_bytes = (sector as usize).max(512);
        if sector_bytes > LEAF_BYTES {
            bail!(
                Refused,
                "the device {} has sectors of {sector_bytes} bytes; use one with at most {LEAF_BYTES}",
                quoted(path)
            );
        }
        Ok(Self { file, size, sector_bytes })
    }

    pub(crate) fn into_handle(self, path: &Path, storage: &Arc<Storage>) -> Result<Handle> {
        Ok(Handle::new(self.file, path.to_owned(), storage)?.with_sectors(self.sector_bytes))
    }
}

/// Applies to image files too, which a loop device can mount.
pub(crate) fn refuse_mounted_target(path: &Path) -> Result<()> {
    if let Some(mount) = mount_of(path) {
        let name = quoted(path);
        let point = quoted(mount.point);
        bail!(Refused, "the target {name} is mounted at {point}; unmount it first");
    }
    Ok(())
}

/// Whether samples from all over the first `size` bytes are zero.
pub(crate) fn looks_blank(device: &Handle, size: u64) -> Result<bool> {
    for sample in 0..BLANK_SAMPLES {
        let offset = size / BLANK_SAMPLES * sample;
        if !is_zero(device, offset, SAMPLE_BYTES.min(size - offset))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads at most one block.
pub(super) fn is_zero(device: &Handle, offset: u64, length: u64) -> Result<bool> {
    let mut bytes = vec![0; within_block(length)];
    device.read_unaligned(&mut bytes, offset)?;
    Ok(Pages::covering(0..bytes.len()).holding_data(&bytes).is_empty())
}

fn claim(path: &Path, write: bool) -> io::Result<File> {
    let open = || OpenOptions::new().read(true).write(write).custom_flags(libc::O_EXCL).open(path);
    for _ in 1..CLAIM_TRIES {
        match open() {
            Err(cause) if errno(&cause) == Errno::BUSY => thread::sleep(CLAIM_PAUSE),
            outcome => return outcome,
        }
    }
    open()
}

fn open_error(path: &Path, cause: &io::Error) -> Error {
    let name = quoted(path);
    let denied = matches!(errno(cause), Errno::ACCESS | Errno::PERM);
    let Some(node) = fs::metadata(path).ok().filter(|_| denied) else {
        return failure!(
            Refused,
            "cannot open the device {name}: {cause}; check that it is attached"
        );
    };
    let groups: Vec<u32> = unistd::getgroups().into_iter().flatten().map(u32::from).collect();
    failure!(
        Denied,
        "cannot open the device {name}: {cause}. Its owner is {}:{} and its mode {:04o}; we run as \
         uid {} and gid {} with groups {groups:?}. Run as its owner or in its group; in a pod, turn \
         on device_ownership_from_security_context in the node's container runtime",
        node.uid(),
        node.gid(),
        node.mode() & 0o7777,
        unistd::geteuid(),
        unistd::getegid(),
    )
}
