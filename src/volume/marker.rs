//! The markers that keep an unfinished copy from passing for a finished one.

use std::{
    fs::File,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, FileTypeExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{Advice, fadvise};

use super::pages::PAGE_BYTES;
use crate::{
    error::{Result, bail},
    text::quoted,
};

/// The file that stands for a block volume inside a directory.
pub(crate) const IMAGE_NAME: &str = "disk.img";
pub(crate) const PARTIAL_IMAGE_NAME: &str = "disk.img.pvclone-partial";
/// In the root of an unfinished directory.
pub(crate) const DIRECTORY_MARKER: &str = ".pvclone-incomplete";
/// On an unfinished image that cannot be renamed, or a directory with no inode to spare.
pub(crate) const XATTR_MARKER: &str = "user.pvclone.incomplete";
/// At the start of an unfinished device. The rest of its first page is zero.
pub(crate) const DEVICE_MARKER: &[u8] = b"pvclone: this device holds an unfinished clone\n";
pub(crate) const PARTIAL_SUFFIX: &str = ".pvclone-partial";

/// The name that an image has until it is finished.
pub(crate) fn partial_path(image: &Path) -> PathBuf {
    let mut name = image.as_os_str().to_owned();
    name.push(PARTIAL_SUFFIX);
    name.into()
}

pub(crate) fn has_xattr_marker(path: &Path) -> bool {
    rustix::fs::getxattr(path, XATTR_MARKER, &mut [0; 8]).is_ok()
}

/// Whether the clone of a tree into this directory is unfinished.
pub(crate) fn has_directory_marker(path: &Path) -> bool {
    path.join(DIRECTORY_MARKER).symlink_metadata().is_ok() || has_xattr_marker(path)
}

/// The whole page must match, since a partitioning tool keeps the first bytes of a disk.
pub(crate) fn has_device_marker(first_bytes: &[u8]) -> bool {
    let page = &first_bytes[..first_bytes.len().min(PAGE_BYTES)];
    page.strip_prefix(DEVICE_MARKER).is_some_and(|rest| rest.iter().all(|&byte| byte == 0))
}

pub(crate) fn is_unfinished(path: &Path) -> bool {
    let is_partial = |path: &Path| path.as_os_str().as_bytes().ends_with(PARTIAL_SUFFIX.as_bytes());
    let has_suffix = is_partial(path) || path.canonicalize().is_ok_and(|real| is_partial(&real));
    match path.metadata().map(|found| found.file_type()) {
        Ok(kind) if kind.is_dir() => {
            has_directory_marker(path) || path.join(PARTIAL_IMAGE_NAME).symlink_metadata().is_ok()
        }
        Ok(kind) if kind.is_block_device() => {
            first_page(path).is_ok_and(|page| has_device_marker(&page))
        }
        Ok(_) => has_suffix || has_xattr_marker(path),
        Err(_) => has_suffix || partial_path(path).exists(),
    }
}

/// Refuses to read an unfinished copy as if it were a volume.
pub(crate) fn refuse_unfinished(path: &Path) -> Result<()> {
    if is_unfinished(path) {
        let name = quoted(path);
        bail!(Refused, "{name} is an unfinished clone; run that clone again to finish it");
    }
    Ok(())
}

fn first_page(device: &Path) -> std::io::Result<Vec<u8>> {
    let device = File::open(device)?;
    // Another node may have written to the device since this one cached the page.
    fadvise(&device, 0, (PAGE_BYTES as u64).try_into().ok(), Advice::DontNeed).ok();
    fadvise(&device, 0, None, Advice::Random).ok();
    let mut page = vec![0; PAGE_BYTES];
    let length = device.read_at(&mut page, 0)?;
    page.truncate(length);
    Ok(page)
}
