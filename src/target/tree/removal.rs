//! Removes entries from a target.

use std::{fs::File, sync::Arc, thread, time::Duration};

use rustix::{
    fs::{AtFlags, FileType, OFlags, fstat},
    io::Errno,
};

use crate::{
    error::Result,
    volume::{
        disk::Call,
        filesystem::Filesystem,
        tree::{Found, Inode, Root, TreePath, Walk, for_each_name},
    },
};

/// How often, and at what interval, a directory is listed again while it holds a hidden file.
const HIDDEN_FILE_TRIES: u32 = 50;
const HIDDEN_FILE_PAUSE: Duration = Duration::from_millis(20);

/// Removes an entry and what is in it. `may_remove` sees each path first, and can spare it or
/// fail. False if the entry stays, because it holds something that is spared or excluded.
pub(crate) fn remove(
    root: &Arc<Root>,
    path: &TreePath,
    mut may_remove: impl FnMut(&TreePath) -> Result<bool>,
) -> Result<bool> {
    let (parent, name) = path.split();
    let fail = |path: &TreePath, cause| root.error("remove", path, cause);
    let parent = root.open_directory(&parent).map_err(|cause| fail(path, cause))?;
    let stat = match root.stat_in(&parent, name) {
        Err(Errno::NOENT) => return Ok(true),
        stat => stat.map_err(|cause| fail(path, cause))?,
    };
    let is_directory = FileType::from_raw_mode(stat.st_mode).is_dir();
    if root.exclusions.matches(path, || is_directory) {
        return Ok(false);
    }
    let mut may_be_spared = !root.exclusions.patterns().is_empty();
    let mut remove_one = |parent: &File, path: &TreePath, is_directory: bool| {
        root.storage.monitor.check()?;
        if !may_remove(path)? {
            may_be_spared = true;
            return Ok(false);
        }
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match root.call(parent, Call::Remove(path.split().1, flags)) {
            Ok(()) | Err(Errno::NOENT) => Ok(true),
            Err(Errno::NOTEMPTY | Errno::EXIST) if may_be_spared => Ok(false),
            Err(cause) => Err(fail(path, cause)),
        }
    };
    if !is_directory {
        return remove_one(&parent, path, false);
    }
    unlock(root, &parent, name, 0o700);
    let mut walk = Walk::new(root, path.clone(), true)?;
    let enter = |found: &Found| {
        let (parent, name) = found.path.split();
        root.open_directory(&parent).map(|parent| unlock(root, &parent, name, 0o700)).ok();
        true
    };
    // The walk ends with the entry itself.
    let mut is_removed = true;
    while let Some(found) = walk.next_entering(enter)? {
        let parent = walk.parent_of(&found.path).map_err(|cause| fail(&found.path, cause))?;
        is_removed = remove_one(parent, &found.path, found.kind().is_dir())?;
        let old_mode = if found.path == *path { stat.st_mode } else { found.stat.st_mode };
        if !is_removed && found.kind().is_dir() && old_mode & 0o700 != 0o700 {
            let spared = root.open_in(parent, found.path.split().1, OFlags::PATH);
            spared.and_then(|spared| Inode::Special(&spared).set_mode(old_mode & 0o7777)).ok();
        }
    }
    Ok(is_removed)
}

/// Gives ourselves the `needed` permission bits that an earlier copy's mode took away.
/// If that fails, so does the call that needed them, with a better message.
pub(super) fn unlock(root: &Root, directory: &File, name: &[u8], needed: u32) {
    let opened = match name {
        // A directory that may not be searched cannot be opened through itself.
        b"." => directory.try_clone().ok(),
        _ => root.open_in(directory, name, OFlags::PATH).ok(),
    };
    if let Some(inode) = opened
        && let Ok(stat) = fstat(&inode)
        && stat.st_mode & needed != needed
        && !FileType::from_raw_mode(stat.st_mode).is_symlink()
    {
        Inode::Special(&inode).set_mode(stat.st_mode & 0o7777 | needed).ok();
    }
}

/// Whether this is a name under which NFS or FUSE keeps a removed file until it is closed.
pub(super) fn is_hidden_file(root: &Root, name: &[u8]) -> bool {
    root.filesystem == Filesystem::Remote
        && [&b".nfs"[..], b".fuse_hidden"].iter().any(|start| {
            name.strip_prefix(*start)
                .is_some_and(|rest| rest.len() >= 16 && rest.iter().all(u8::is_ascii_hexdigit))
        })
}

/// Waits up to a second for such files to go. The news that a file is closed reaches a FUSE
/// daemon only after `close` has returned.
pub(super) fn await_hidden_files(root: &Root, directory: &TreePath) {
    let has_hidden_file = || {
        let mut found = false;
        let look = |name: &[u8]| found |= is_hidden_file(root, name);
        root.open_directory(directory).and_then(|open| for_each_name(&open, look)).is_ok() && found
    };
    for _ in 0..HIDDEN_FILE_TRIES {
        if root.filesystem != Filesystem::Remote || !has_hidden_file() {
            return;
        }
        thread::sleep(HIDDEN_FILE_PAUSE);
    }
}
