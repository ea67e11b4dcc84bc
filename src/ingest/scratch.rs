//! Finds a file in which an image can wait to be converted.

use std::{fs::File, os::fd::AsRawFd, path::Path};

use tempfile::{NamedTempFile, TempPath};

use super::{format::Format, qemu};
use crate::{
    error::{Result, bail, failure},
    options::ReceiveOptions,
    scratch_map::default_scratch_directory,
    target::StreamImagePlan,
    text::quoted,
    volume::handle::Handle,
};

/// The file has no name, so that a crash leaves nothing behind. Where it must have one, that is
/// given too, and dropping it removes the file.
pub(super) fn create(
    plan: &StreamImagePlan,
    format: Format,
    options: &ReceiveOptions,
) -> Result<(Handle, Option<TempPath>)> {
    if options.no_scratch {
        bail!(
            NeedsScratch,
            "a {} image needs scratch space; name a directory with --scratch in place of --no-scratch",
            format.name
        );
    }
    // Before a long transfer, and not after it.
    qemu::check_installed()?;
    let elsewhere = options.scratch.clone().unwrap_or_else(default_scratch_directory);
    let beside = plan.path().ancestors().find(|above| above.is_dir());
    let directory =
        beside.filter(|_| !plan.is_device() && options.scratch.is_none()).unwrap_or(&elsewhere);
    let fail = |directory: &Path, cause| {
        failure!(
            Storage,
            "cannot keep the image in {}: {cause}; name another directory with --scratch",
            quoted(directory)
        )
    };
    let storage = options.shared.storage();
    let unnamed = tempfile::tempfile_in(directory).map_err(|cause| fail(directory, cause))?;
    // qemu-img opens the file anew, which SMB allows only while it has a name.
    if File::open(format!("/proc/self/fd/{}", unnamed.as_raw_fd())).is_ok() {
        return Ok((Handle::new(unnamed, directory.to_owned(), &storage)?, None));
    }
    let named = NamedTempFile::with_prefix_in("pvclone-scratch-", &elsewhere);
    let (file, name) = named.map_err(|cause| fail(&elsewhere, cause))?.into_parts();
    Ok((Handle::new(file, elsewhere.clone(), &storage)?, Some(name)))
}
