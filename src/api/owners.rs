//! Finds who owns a source directory's entries, and whether this user could copy them.

use std::{collections::BTreeSet, fs, path::Path, sync::Arc};

use nix::unistd::{Gid, getegid, geteuid, getgroups};
use pvclone_api::Owners;
use rustix::fs::{Access, AtFlags, FileType, access, accessat};

use crate::{
    error::{ErrorKind, Result, bail},
    options::SharedOptions,
    target::directory_permissions,
    text::quoted,
    volume::{
        filesystem::Filesystem,
        tree::{Exclusions, MetadataPolicy, Mounts, Root, TreePath, Walk},
    },
};

/// Reads metadata only. None for a device or a file.
pub(super) fn find_owners(path: &Path, options: &SharedOptions) -> Result<Option<Owners>> {
    let Some(root) = directory_permissions(path) else { return Ok(None) };
    let mut owners = Owners { root, is_readable: true, ..Owners::default() };
    if access(path, Access::READ_OK | Access::EXEC_OK).is_err() {
        owners.is_readable = false;
        owners.users.extend(Some(root.user).filter(|&user| user != 0));
        return Ok(Some(owners));
    }
    match add_entries(&mut owners, path, options) {
        Err(error) if error.kind() == ErrorKind::Denied => owners.is_readable = false,
        outcome => outcome?,
    }
    Ok(Some(owners))
}

/// Fails unless this user can read every entry and, under a strict policy, owns them all.
pub fn check_owner(path: &Path, options: &SharedOptions) -> Result<()> {
    let Some(owners) = find_owners(path, options)? else { return Ok(()) };
    let user = geteuid().as_raw();
    let name = quoted(path);
    if !owners.is_readable {
        bail!(Denied, "user {user} cannot read all of {name}; run as its owner, or as root");
    }
    let groups = getgroups().unwrap_or_default().into_iter().chain([getegid()]);
    let groups: BTreeSet<u32> = groups.map(Gid::as_raw).collect();
    let is_own = owners.users.iter().all(|&it| it == user) && owners.groups.is_subset(&groups);
    // SMB and FUSE may show one made-up owner, which the target then shows too.
    let has_real_owners =
        fs::File::open(path).is_ok_and(|root| Filesystem::of(&root) != Filesystem::Remote);
    if options.metadata == MetadataPolicy::Strict && has_real_owners && !is_own {
        bail!(Metadata, "user {user} is not the owner of all of {name}; run as that, or as root");
    }
    Ok(())
}

fn add_entries(owners: &mut Owners, path: &Path, options: &SharedOptions) -> Result<()> {
    let exclusions = Exclusions::new(&options.exclude)?;
    let root = Arc::new(Root::open(path, Mounts::Enter, &exclusions, &options.storage())?);
    let mut walk = Walk::new(&root, TreePath::default(), true)?;
    let is_open = |path: &TreePath| root.open_directory(path).is_ok();
    while let Some(found) = walk.next_entering(|directory| is_open(&directory.path))? {
        options.monitor.check()?;
        if found.path.is_root() {
            continue;
        }
        add_bounded(&mut owners.users, found.stat.st_uid);
        add_bounded(&mut owners.groups, found.stat.st_gid);
        let needed = match found.kind() {
            FileType::Directory => Access::READ_OK | Access::EXEC_OK,
            FileType::RegularFile => Access::READ_OK,
            _ => continue,
        };
        let name = found.path.split().1;
        let parent = walk.parent_of(&found.path);
        let allowed = parent.and_then(|parent| accessat(parent, name, needed, AtFlags::empty()));
        owners.is_readable &= allowed != Err(rustix::io::Errno::ACCESS);
    }
    Ok(())
}

fn add_bounded(ids: &mut BTreeSet<u32>, id: u32) {
    if ids.len() < Owners::MAX_LISTED {
        ids.insert(id);
    }
}
