//! An image file as the target. It goes by a partial name until it is finished.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{errno::Errno, libc};
use rustix::fs::{Access, AtFlags, StatVfs, StatxFlags, XattrFlags, statx};

use super::{
    device,
    disk::Call,
    handle::{Handle, Storage},
    marker,
    sink::Sink,
};
use crate::{
    error::{Error, Result, bail, errno},
    text::quoted,
};

/// A checked target that nothing has been written to yet.
pub(crate) struct FilePlan {
    path: PathBuf,
    /// An earlier attempt or an older copy, to be updated in place.
    base: Option<PathBuf>,
}

pub(crate) struct FileTarget {
    pub(crate) sink: Arc<Sink>,
    /// Whether it may already hold some of the source.
    pub(crate) has_base: bool,
    /// Where the content is until it is published.
    pub(crate) working_path: PathBuf,
    path: PathBuf,
}

impl FilePlan {
    pub(crate) fn new(path: &Path, overwrite: bool) -> Result<Self> {
        let name = quoted(path);
        if let Ok(found) = path.symlink_metadata() {
            if found.is_dir() {
                bail!(
                    Refused,
                    "the target {name} is a directory where the image belongs; remove it"
                );
            }
            if !overwrite && !marker::has_xattr_marker(path) {
                bail!(Refused, "the target {name} exists; add --overwrite to update it in place");
            }
            device::refuse_mounted_target(path)?;
            if found.is_file() {
                open(path).map_err(|cause| unwritable(path, cause))?;
            }
        }
        Ok(Self { path: path.to_owned(), base: base_of(path) })
    }

    /// Leaves a finished image alone until the new one takes its name, if one can.
    pub(crate) fn spare_old_image(&mut self) {
        let directory = directory_of(&self.path);
        let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
        if device(directory) == device(&self.path)
            && rustix::fs::access(directory, Access::WRITE_OK).is_ok()
        {
            self.base.take_if(|base| *base == self.path);
        }
    }

    pub(crate) fn room_bytes(&self) -> Result<u64> {
        room_beside(&self.path, self.base.as_deref())
    }

    pub(crate) fn open(
        self,
        size: u64,
        mode: u32,
        preallocate: bool,
        storage: &Arc<Storage>,
    ) -> Result<FileTarget> {
        let Self { path, base, .. } = self;
        let (file, working_path) = match &base {
            Some(base) => adopt(base, &path),
            None => create(&path, mode),
        }?;
        let handle = Handle::new(file, path.clone(), storage)?;
        let old_size =
            handle.file.metadata().map_err(|cause| handle.error("measure", cause))?.len();
        // The marker must be durable before the content changes, and so must what counts as copied.
        handle.sync()?;
        handle.drop_cache(0..0);
        sync_directory(directory_of(&path), storage)?;
        let sink = Arc::new(Sink::file(handle, old_size, size, preallocate)?);
        Ok(FileTarget { sink, has_base: old_size > 0, working_path, path })
    }
}

impl FileTarget {
    /// The unit in which a VM will read the image, where the filesystem tells.
    pub(crate) fn direct_alignment(&self) -> Option<usize> {
        let found =
            statx(&self.sink.handle.file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok()?;
        Some(found.stx_dio_offset_align as usize).filter(|&bytes| bytes > 0)
    }

    /// Removes a partial image that no later attempt could build on.
    pub(crate) fn discard(&self) {
        if self.working_path != self.path {
            fs::remove_file(&self.working_path).ok();
        }
    }

    /// Takes the marker off a synced image.
    pub(crate) fn publish(&self) -> Result<()> {
        let handle = &self.sink.handle;
        let fail = |cause: io::Error| handle.error("finish", cause);
        let ours = handle.file.metadata().map_err(fail)?;
        let named = self.working_path.symlink_metadata().map_err(fail)?;
        if (ours.dev(), ours.ino()) != (named.dev(), named.ino()) {
            let name = quoted(&self.working_path);
            bail!(Storage, "{name} was replaced during the clone; stop what did it, and run again");
        }
        if marker::has_xattr_marker(&self.working_path) {
            rustix::fs::fremovexattr(&handle.file, marker::XATTR_MARKER)
                .map_err(|e| fail(e.into()))?;
            handle.sync()?;
        }
        if self.working_path != self.path {
            fs::rename(&self.working_path, &self.path).map_err(fail)?;
        }
        sync_directory(directory_of(&self.path), &handle.storage)
    }
}

/// The space that an image at `path` may take: what is free, and what its base has.
pub(crate) fn room_bytes(path: &Path) -> Result<u64> {
    room_beside(path, base_of(path).as_deref())
}

fn room_beside(path: &Path, base: Option<&Path>) -> Result<u64> {
    let held = base.and_then(|base| base.metadata().ok());
    let free = free_bytes(base.unwrap_or(directory_of(path)))?;
    Ok(free.saturating_add(held.map_or(0, |held| held.blocks() * 512)))
}

/// Writing in place through a link would change a file that is not the target.
fn base_of(path: &Path) -> Option<PathBuf> {
    let own = |path: &PathBuf| path.symlink_metadata().is_ok_and(|f| f.is_file() && f.nlink() == 1);
    [marker::partial_path(path), path.to_owned()].into_iter().find(own)
}

/// Makes a volume durable that another process wrote, its name included.
pub(crate) fn sync_filesystem(path: &Path, storage: &Storage) -> Result<()> {
    let synced = File::open(path).and_then(|file| {
        storage.disk.perform(&file, Call::Sync)?;
        storage.disk.perform(&file, Call::SyncFilesystem)
    });
    synced.map(drop).map_err(|cause| Error::storage(format_args!("sync {}", quoted(path)), cause))
}

/// Makes the names in a directory durable.
pub(super) fn sync_directory(path: &Path, storage: &Storage) -> Result<()> {
    match File::open(path).and_then(|directory| storage.disk.perform(&directory, Call::Sync)) {
        // Some network filesystems cannot sync a directory, and a drop box cannot be opened.
        Err(cause) if !matches!(errno(&cause), Errno::EINVAL | Errno::EACCES) => {
            Err(Error::storage(format_args!("sync {}", quoted(path)), cause))
        }
        _ => Ok(()),
    }
}

pub(super) fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}

/// The size of the filesystem that holds `path`, or would.
pub(crate) fn filesystem_bytes(path: &Path) -> Result<u64> {
    let space = space_at(path)?;
    Ok(if space.f_blocks == 0 { u64::MAX } else { space.f_blocks.saturating_mul(space.f_frsize) })
}

fn space_at(path: &Path) -> Result<StatVfs> {
    let existing = path.ancestors().find(|above| above.exists()).unwrap_or(path);
    rustix::fs::statvfs(existing)
        .map_err(|cause| Error::storage(format_args!("measure {}", quoted(existing)), cause))
}

fn free_bytes(path: &Path) -> Result<u64> {
    let space = space_at(path)?;
    // Some FUSE filesystems report no size at all. Root may use the reserved blocks.
    Ok(match (space.f_blocks, nix::unistd::geteuid().is_root()) {
        (0, _) => u64::MAX,
        (_, true) => space.f_bfree.saturating_mul(space.f_frsize),
        (_, false) => space.f_bavail.saturating_mul(space.f_frsize),
    })
}

fn adopt(base: &Path, path: &Path) -> Result<(File, PathBuf)> {
    let file = open(base).map_err(|cause| unwritable(base, cause))?;
    marker::lock(&file, path)?;
    let partial = marker::partial_path(path);
    if base == partial || fs::rename(base, &partial).is_ok() {
        return Ok((file, partial));
    }
    // A bind-mounted file, or one in someone else's directory, keeps its name.
    mark_in_place(&file, path);
    Ok((file, path.to_owned()))
}

fn create(path: &Path, mode: u32) -> Result<(File, PathBuf)> {
    let new = |path: &Path| {
        OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path)
    };
    let partial = marker::partial_path(path);
    if partial.symlink_metadata().is_ok_and(|found| !found.is_file() || found.nlink() > 1) {
        fs::remove_file(&partial).map_err(|cause| unwritable(&partial, cause))?;
    }
    let (file, working_path) = match new(&partial) {
        Err(cause) if errno(&cause) == Errno::ENAMETOOLONG => {
            (new(path).inspect(|file| mark_in_place(file, path)), path.to_owned())
        }
        outcome => (outcome, partial),
    };
    let file = file.map_err(|cause| unwritable(path, cause))?;
    marker::lock(&file, path)?;
    Ok((file, working_path))
}

fn mark_in_place(file: &File, path: &Path) {
    if let Err(cause) = rustix::fs::fsetxattr(file, marker::XATTR_MARKER, b"1", XattrFlags::empty())
    {
        let name = quoted(path);
        tracing::warn!("{name} cannot be marked as unfinished ({cause}); trust it only on success");
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(path)
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    Error::storage(format_args!("write to the target {}", quoted(path)), cause)
}
