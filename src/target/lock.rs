//! Keeps two clones from writing to one target, or to one target inside another.
//! Storage without locks is let through.

use std::{
    fs::{File, TryLockError},
    os::unix::fs::MetadataExt,
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
};
use rustix::fs::{Mode, OFlags};

use crate::{
    error::{Error, Result, bail, failure},
    text::quoted,
    volume::{filesystem::Filesystem, marker, mounts::MountTable},
};

/// Shared locks on the directories above a target. They keep out a clone to any of those.
pub(super) struct AncestorLocks {
    directories: Vec<File>,
}

impl AncestorLocks {
    /// Fails if a clone to one of those directories is running.
    pub(super) fn take(target: &Path) -> Result<Self> {
        let mut locks = Self { directories: Vec::new() };
        locks.add_above(target)?;
        // A bind mount hides the directories above what it shows.
        if let Some(other) = MountTable::read().through_widest_mount(target) {
            locks.add_above(&other)?;
        }
        Ok(locks)
    }

    fn add_above(&mut self, target: &Path) -> Result<()> {
        let mut filesystem = target.metadata().ok().map(|found| found.dev());
        for above in target.ancestors().skip(1).filter(|above| above.is_dir()) {
            let Ok(directory) = File::open(above) else { continue };
            let device = directory.metadata().ok().map(|found| found.dev());
            // A target ends where another filesystem begins.
            if filesystem.is_some_and(|ours| Some(ours) != device) {
                break;
            }
            filesystem = device;
            // Other programs lock directories too. A clone also locks a byte, or has left a marker.
            let is_locked = matches!(directory.try_lock_shared(), Err(TryLockError::WouldBlock));
            let is_clone = || has_locked_byte(&directory) || marker::is_unfinished(above);
            if (is_locked && is_clone()) || has_locked_marker(&directory) {
                // Not transient: a retry would change that copy the moment it was reported good.
                bail!(
                    Refused,
                    "the target {} lies inside {}, which another clone is writing to; choose \
                     another target, or stop that clone",
                    quoted(target),
                    quoted(above)
                );
            }
            self.directories.push(directory);
        }
        Ok(())
    }
}

/// The lock lasts as long as the descriptor.
pub(super) fn lock_directory(directory: &File, target: &Path) -> Result<()> {
    if let Err(TryLockError::WouldBlock) = directory.try_lock() {
        return Err(busy(target));
    }
    fcntl(directory, FcntlArg::F_OFD_SETLK(&byte_beyond_the_end(libc::F_RDLCK))).ok();
    Ok(())
}

pub(super) fn lock_file(file: &File, filesystem: Filesystem, target: &Path) -> Result<()> {
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Err(busy(target));
    }
    if filesystem != Filesystem::Remote {
        return Ok(());
    }
    // On SMB a lock forbids I/O through any other descriptor, which `--verify` and qemu-img need.
    // So the lock on the whole file gives way to one on a byte that no image has.
    file.unlock().ok();
    match fcntl(file, FcntlArg::F_OFD_SETLK(&byte_beyond_the_end(libc::F_WRLCK))) {
        Err(Errno::EAGAIN | Errno::EACCES) => Err(busy(target)),
        _ => Ok(()),
    }
}

/// Linux's SMB client puts the `close` of a file off for seconds, unless it has been asked about
/// a lock on it. A handle that lingers can take the new mtime of the next update, and the server
/// then stamps the file with the time at which the other handle closes.
pub(super) fn prevent_deferred_close(file: &File) {
    has_locked_byte(file);
}

/// A network filesystem shows the lock on a directory to no other client, but that on its marker.
fn has_locked_marker(directory: &File) -> bool {
    let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(directory, marker::DIRECTORY_MARKER, flags, Mode::empty())
        .is_ok_and(|marker| has_locked_byte(&marker.into()))
}

fn has_locked_byte(file: &File) -> bool {
    let mut lock = byte_beyond_the_end(libc::F_WRLCK);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) != libc::F_UNLCK
}

fn byte_beyond_the_end(kind: i32) -> libc::flock {
    let l_type = kind.try_into().unwrap_or_default();
    libc::flock { l_type, l_whence: 0, l_start: 1 << 62, l_len: 1, l_pid: 0 }
}

fn busy(target: &Path) -> Error {
    let name = quoted(target);
    failure!(Busy, "another program is writing to the target {name}; wait for it, or stop it")
}
