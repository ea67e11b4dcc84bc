//! Keeps a copy's root directory from staying more open than its source's.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use nix::unistd::geteuid;
use pvclone_api::Permissions;

use crate::{
    error::{Result, bail},
    text::quoted,
};

/// For a root directory that has been given all of the source's metadata that it can take.
pub(super) fn check_root(target: &Path, source: Permissions) -> Result<()> {
    if let Some(found) = directory_permissions(target).filter(|it| it.is_more_open_than(source)) {
        bail!(
            Metadata,
            "the directory {} would keep its {found}, which is more open than the source's \
             {source}; run as its owner, or as root",
            quoted(target)
        );
    }
    Ok(())
}

/// Spares a whole copy, where both are at hand and this user can do nothing about the target's.
pub(crate) fn foresee_root(source: &Path, target: &Path) -> Result<()> {
    let user = geteuid();
    let is_foreign = |found: Permissions| !user.is_root() && found.user != user.as_raw();
    match directory_permissions(source) {
        Some(wanted) if directory_permissions(target).is_some_and(is_foreign) => {
            check_root(target, wanted)
        }
        _ => Ok(()),
    }
}

pub(crate) fn directory_permissions(path: &Path) -> Option<Permissions> {
    let found = fs::metadata(path).ok().filter(fs::Metadata::is_dir)?;
    Some(Permissions { user: found.uid(), group: found.gid(), mode: found.mode() & 0o7777 })
}
