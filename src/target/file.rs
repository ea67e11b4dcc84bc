//! An image file as the target. It goes by a partial name until it is finished.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::libc;
use rustix::{
    fs::{Access, AtFlags, RenameFlags, StatxFlags, XattrFlags, statx},
    io::Errno,
};

use super::{
    location::{check_still_named, parent_of, sync_parent},
    lock::lock_file,
};
use crate::{
    error::{Error, Result, bail, errno},
    text::quoted,
    volume::{
        device, disk::Call, filesystem::Filesystem, handle::Handle, marker, sink::Sink,
        storage::Storage,
    },
};

/// A checked target that nothing has been written to yet.
#[derive(Clone)]
pub(super) struct FilePlan {
    pub(super) path: PathBuf,
    /// An earlier attempt or an older copy, to be updated in place.
    pub(super) base: Option<PathBuf>,
    may_replace: bool,
}

/// The names of an image file that is being written.
pub(super) struct FileTarget {
    /// Where the content is until it is published.
    pub(super) working_path: PathBuf,
    path: PathBuf,
    /// Whatever has its final name may be replaced.
    may_replace: bool,
}

impl FilePlan {
    pub(super) fn new(path: &Path, overwrite: bool) -> Result<Self> {
        let name = quoted(path);
        let may_replace = overwrite || marker::has_xattr_marker(path);
        if let Ok(found) = path.symlink_metadata() {
            if found.is_dir() {
                bail!(
                    Refused,
                    "the target {name} is a directory where the image belongs; remove it"
                );
            }
            if !may_replace {
                bail!(Refused, "the target {name} exists; add --overwrite to update it in place");
            }
            device::refuse_mounted_target(path)?;
            if found.is_file() {
                open(path).map_err(|cause| unwritable(path, cause))?;
            }
        }
        // Writing in place through a link would change a file that is not the target.
        let is_own = |path: &PathBuf| {
            path.symlink_metadata().is_ok_and(|found| found.is_file() && found.nlink() == 1)
        };
        let base = [marker::partial_path(path), path.to_owned()].into_iter().find(is_own);
        Ok(Self { path: path.to_owned(), base, may_replace })
    }

    /// Leaves a finished image alone until the new one takes its name, if one can.
    pub(super) fn spare_old_image(&mut self) {
        let parent = parent_of(&self.path);
        let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
        if device(parent) == device(&self.path)
            && rustix::fs::access(parent, Access::WRITE_OK).is_ok()
        {
            self.base.take_if(|base| *base == self.path);
        }
    }

    /// The space that the base takes.
    pub(super) fn base_bytes(&self) -> u64 {
        let base = self.base.as_ref().and_then(|base| base.metadata().ok());
        base.map_or(0, |base| base.blocks().saturating_mul(512))
    }

    /// Opens the file and marks it as unfinished, durably. Its content is not touched.
    pub(super) fn open(self, mode: u32, storage: &Arc<Storage>) -> Result<(FileTarget, Handle)> {
        let Self { path, base, may_replace } = self;
        let (file, working_path) = storage.monitor.marking_target(|| match &base {
            Some(base) => adopt(base, &path, storage),
            None => create(&path, mode, storage),
        })?;
        let handle = Handle::new(file, path.clone(), storage)?;
        // The marker must be durable before the content changes, and so must what counts as copied.
        handle.sync()?;
        handle.drop_cache(0..0);
        sync_parent(&path, storage)?;
        Ok((FileTarget { working_path, path, may_replace }, handle))
    }
}

impl FileTarget {
    /// Removes a partial image that no later attempt could build on.
    pub(super) fn discard(&self, sink: &Sink) {
        if self.working_path != self.path
            && check_still_named(&sink.handle.file, &self.working_path).is_ok()
        {
            fs::remove_file(&self.working_path).ok();
        }
    }

    pub(super) fn check_unchanged(&self, sink: &Sink) -> Result<()> {
        check_still_named(&sink.handle.file, &self.working_path)?;
        let length = sink.handle.length()?;
        if length != sink.size() {
            bail!(
                Storage,
                "{} has {length} bytes, and {} were written; stop what resized it, and run again",
                quoted(&self.working_path),
                sink.size()
            );
        }
        Ok(())
    }

    /// Takes the marker off a synced image.
    pub(super) fn publish(&self, handle: &Handle) -> Result<()> {
        if marker::has_xattr_marker(&self.working_path) {
            let removed = rustix::fs::fremovexattr(&handle.file, marker::XATTR_MARKER);
            removed.map_err(|cause| handle.error("finish", cause))?;
            handle.sync()?;
        }
        if self.working_path != self.path {
            match self.rename(handle) {
                Err(cause) if errno(&cause) == Errno::EXIST && !self.may_replace => bail!(
                    Refused,
                    "the target {} appeared during the clone; move it away and run again, or add \
                     --overwrite to replace it",
                    quoted(&self.path)
                ),
                outcome => outcome.map_err(|cause| handle.error("finish", cause))?,
            }
            // SMB cannot sync a directory, but a server's sync of a file covers its new name.
            if handle.storage.disk.filesystem(&handle.file) == Filesystem::Remote {
                handle.sync()?;
            }
        }
        sync_parent(&self.path, &handle.storage)
    }

    fn rename(&self, handle: &Handle) -> io::Result<()> {
        let rename = |flags| {
            handle.call(Call::Rename { from: &self.working_path, to: &self.path, flags }).map(drop)
        };
        if self.may_replace {
            return rename(RenameFlags::empty());
        }
        match rename(RenameFlags::NOREPLACE) {
            // NFS and most FUSE daemons have no such flag, so looking first must do.
            Err(cause)
                if matches!(errno(&cause), Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) =>
            {
                match self.path.symlink_metadata() {
                    Ok(_) => Err(Errno::EXIST.into()),
                    Err(_) => rename(RenameFlags::empty()),
                }
            }
            outcome => outcome,
        }
    }
}

/// The unit in which a VM will read the image, where the filesystem tells.
pub(super) fn direct_alignment(file: &File) -> Option<usize> {
    let found = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok()?;
    Some(found.stx_dio_offset_align as usize).filter(|&bytes| bytes > 0)
}

fn adopt(base: &Path, path: &Path, storage: &Storage) -> Result<(File, PathBuf)> {
    let file = open(base).map_err(|cause| unwritable(base, cause))?;
    lock_file(&file, storage.disk.filesystem(&file), path)?;
    let partial = marker::partial_path(path);
    if base == partial || fs::rename(base, &partial).is_ok() {
        return Ok((file, partial));
    }
    // A bind-mounted file, or one in someone else's directory, keeps its name.
    mark_in_place(&file, path);
    Ok((file, path.to_owned()))
}

fn create(path: &Path, mode: u32, storage: &Storage) -> Result<(File, PathBuf)> {
    let new = |path: &Path| {
        OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path)
    };
    let partial = marker::partial_path(path);
    if partial.symlink_metadata().is_ok_and(|found| !found.is_file() || found.nlink() > 1) {
        fs::remove_file(&partial).map_err(|cause| unwritable(&partial, cause))?;
    }
    let (file, working_path) = match new(&partial) {
        Err(cause) if errno(&cause) == Errno::NAMETOOLONG => {
            (new(path).inspect(|file| mark_in_place(file, path)), path.to_owned())
        }
        outcome => (outcome, partial),
    };
    let file = file.map_err(|cause| unwritable(path, cause))?;
    lock_file(&file, storage.disk.filesystem(&file), path)?;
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
