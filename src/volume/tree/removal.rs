//! Removes entries from a target, as far as the receiver's options allow.

use std::{fs::File, sync::Arc};

use rustix::{
    fs::{AtFlags, FileType, OFlags, fstat, statat, unlinkat},
    io::Errno,
};

use super::{Inode, Root, TreePath, Walk, listing::Listing};
use crate::error::Result;

/// Removes an entry and all that is in it. `permit` sees each path first, and may object.
pub(crate) fn remove(
    root: &Arc<Root>,
    path: &TreePath,
    permit: impl Fn(&TreePath) -> Result<()>,
) -> Result<()> {
    let (parent, name) = path.split();
    let fail = |path: &TreePath, cause| root.error("remove", path, cause);
    let parent = root.open_directory(&parent).map_err(|cause| fail(path, cause))?;
    let stat = match statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(()),
        stat => stat.map_err(|cause| fail(path, cause))?,
    };
    if !FileType::from_raw_mode(stat.st_mode).is_dir() {
        permit(path)?;
        return unlinkat(&parent, name, AtFlags::empty()).map_err(|cause| fail(path, cause));
    }
    unlock(root, &parent, name, 0o700);
    let mut walk = Walk::new(root, path.clone(), true)?;
    let enter = |found: &super::Found| {
        let (parent, name) = found.path.split();
        root.open_directory(&parent).map(|parent| unlock(root, &parent, name, 0o700)).ok();
        Ok(())
    };
    while let Some(found) = walk.next_entering(enter)? {
        permit(&found.path)?;
        let flags = if found.kind().is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        walk.parent_of(&found.path)
            .and_then(|parent| unlinkat(parent, found.path.split().1, flags))
            .map_err(|cause| fail(&found.path, cause))?;
    }
    Ok(())
}

/// Gives ourselves the `needed` permission bits that an earlier copy's mode took away.
/// If that fails, so does the call that needed them, with a better message.
pub(super) fn unlock(root: &Root, directory: &File, name: &[u8], needed: u32) {
    if let Ok(inode) = root.open_in(directory, name, OFlags::PATH)
        && let Ok(stat) = fstat(&inode)
        && stat.st_mode & needed != needed
        && !FileType::from_raw_mode(stat.st_mode).is_symlink()
    {
        Inode::Special(&inode).set_mode(stat.st_mode & 0o7777 | needed).ok();
    }
}

/// Visits each name in a directory that counts as content and is not `except`.
pub(crate) fn for_others_than(
    root: &Root,
    except: &[&[u8]],
    visit: impl Fn(&TreePath) -> Result<()>,
) -> Result<()> {
    let mut listing = Listing::default();
    while let Some(path) = next_other(&mut listing, root, except)? {
        visit(&path)?;
    }
    Ok(())
}

/// The first name in a directory that counts as content and is not `except`.
pub(crate) fn other_than(root: &Root, except: &[&[u8]]) -> Result<Option<TreePath>> {
    next_other(&mut Listing::default(), root, except)
}

fn next_other(listing: &mut Listing, root: &Root, except: &[&[u8]]) -> Result<Option<TreePath>> {
    let top = TreePath::default();
    while let Some(name) =
        listing.next(root, &top).map_err(|cause| root.error("list", &top, cause))?
    {
        if !except.contains(&&*name) {
            return Ok(top.join(&name));
        }
    }
    Ok(None)
}
