//! The markers that keep an unfinished copy from passing for a finished one.

use std::{
    fs::{File, TryLockError},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::{
    error::{Result, bail},
    text::quoted,
};

/// The file that stands for a block volume inside a directory.
pub(crate) const IMAGE_NAME: &str = "disk.img";
pub(super) const PARTIAL_IMAGE_NAME: &str = "disk.img.pvclone-partial";
/// In the root of an unfinished directory.
pub(crate) const DIRECTORY_MARKER: &str = ".pvclone-incomplete";
/// On an unfinished image that cannot be renamed.
pub(super) const XATTR_MARKER: &str = "user.pvclone.incomplete";
const PARTIAL_SUFFIX: &str = ".pvclone-partial";

/// The name that an image has until it is finished.
pub(super) fn partial_path(image: &Path) -> PathBuf {
    let mut name = image.as_os_str().to_owned();
    name.push(PARTIAL_SUFFIX);
    name.into()
}

pub(super) fn has_xattr_marker(image: &Path) -> bool {
    rustix::fs::getxattr(image, XATTR_MARKER, &mut [0; 8]).is_ok()
}

/// Refuses to read an unfinished copy as if it were a volume.
pub(crate) fn refuse_unfinished(path: &Path) -> Result<()> {
    let marked = if path.is_dir() {
        let markers = [path.join(DIRECTORY_MARKER), path.join(PARTIAL_IMAGE_NAME)];
        markers.iter().any(|marker| marker.symlink_metadata().is_ok())
    } else {
        path.as_os_str().as_bytes().ends_with(PARTIAL_SUFFIX.as_bytes()) || has_xattr_marker(path)
    };
    if marked || (!path.exists() && partial_path(path).exists()) {
        let name = quoted(path);
        bail!(Refused, "{name} is an unfinished clone; run that clone again to finish it");
    }
    Ok(())
}

/// Keeps a second receiver out. Storage without locks is let through.
pub(super) fn lock(file: &File, target: &Path) -> Result<()> {
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        let name = quoted(target);
        bail!(Busy, "another program is writing to the target {name}; wait for it, or stop it");
    }
    Ok(())
}
