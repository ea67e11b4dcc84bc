//! The names in a volume's root that are no part of its content.

use std::fs::File;

use rustix::{
    fs::{
        Access, AtFlags, FileType, Mode, Statx, StatxAttributes, StatxFlags, accessat, chmodat,
        statx,
    },
    io::Errno,
};

use super::{listing::for_each_name, root::Mounts};
use crate::volume::{filesystem::Filesystem, marker::DIRECTORY_MARKER};

pub(crate) const LOST_AND_FOUND: &[u8] = b"lost+found";
/// Where NetApp and Isilon, ZFS, GPFS and NetApp's SMB shares show their snapshots.
const SNAPSHOT_NAMES: [&str; 4] = [".snapshot", ".zfs", ".snapshots", "~snapshot"];
const JUICEFS_NAMES: [&str; 5] = [".accesslog", ".config", ".control", ".stats", ".trash"];
/// The upper half of the inode numbers that JuiceFS gives its own entries.
const JUICEFS_INODES: u64 = 0x7fff_ffff;

/// The names that the digest never covers, on any storage.
pub(crate) fn is_reserved(name: &[u8]) -> bool {
    name == LOST_AND_FOUND || name == DIRECTORY_MARKER.as_bytes()
}

/// The entries that the storage has put in this root, and that nobody can remove. The name alone
/// is no proof: `.config` is also in every home directory.
pub(super) fn storage_entries(root: &File, filesystem: Filesystem, mounts: Mounts) -> Vec<Vec<u8>> {
    let has_server = matches!(filesystem, Filesystem::Remote | Filesystem::Compressing);
    let is_target = mounts == Mounts::Stop;
    let is_immutable = |found: &Statx| found.stx_attributes.contains(StatxAttributes::IMMUTABLE);
    let is_snapshots = |name: &str, found: &Statx| {
        is_immutable(found)
            || found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
            || (has_server && looks_like_snapshots(root, name, found))
            || (has_server && is_target && refuses_changes(root, name, found))
    };
    let is_juicefs = |found: Statx| {
        is_immutable(&found) || (has_server && found.stx_ino >> 32 == JUICEFS_INODES)
    };
    // Newer versions of JuiceFS can put `.jfs` before each name.
    let juicefs = JUICEFS_NAMES.into_iter().flat_map(|name| [name.into(), format!(".jfs{name}")]);
    let juicefs = juicefs.filter(|name| examine(root, name).is_some_and(is_juicefs));
    let snapshots = SNAPSHOT_NAMES.into_iter().map(String::from);
    let snapshots = snapshots
        .filter(|name| examine(root, name).is_some_and(|found| is_snapshots(name, &found)));
    snapshots.chain(juicefs).map(String::into_bytes).collect()
}

fn examine(root: &File, name: &str) -> Option<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    statx(root, name, flags, StatxFlags::BASIC_STATS).ok()
}

/// A server's directory of snapshots is read-only or hidden, or else it is root's with a mode that
/// `mkdir` does not give: 0555 on GPFS, and 0777 on the others.
fn looks_like_snapshots(root: &File, name: &str, found: &Statx) -> bool {
    let mode = u32::from(found.stx_mode);
    let has_odd_mode = mode & 0o7777 == 0o555 || (mode & 0o7777 == 0o777 && name != ".snapshots");
    let is_read_only =
        |name: &str| accessat(root, name, Access::WRITE_OK, AtFlags::empty()) == Err(Errno::ROFS);
    let is_hidden = || {
        let mut is_listed = false;
        let look = |listed: &[u8]| is_listed |= listed.eq_ignore_ascii_case(name.as_bytes());
        let again = rustix::fs::openat(root, ".", rustix::fs::OFlags::CLOEXEC, Mode::empty());
        again.and_then(|again| for_each_name(&again.into(), look)).is_ok() && !is_listed
    };
    FileType::from_raw_mode(mode).is_dir()
        && ((found.stx_uid == 0 && has_odd_mode)
            || (is_read_only(name) && !is_read_only("."))
            || is_hidden())
}

/// Sets the mode that the entry has already, which only its owner and root may. It changes the
/// ctime, so a source is never asked.
fn refuses_changes(root: &File, name: &str, found: &Statx) -> bool {
    let mode = u32::from(found.stx_mode);
    let user = nix::unistd::geteuid();
    // For someone outside the file's group, that call would clear the set-group-id bit.
    let may_try = (user.is_root() || user.as_raw() == found.stx_uid) && mode & 0o2000 == 0;
    may_try
        && !FileType::from_raw_mode(mode).is_symlink()
        && matches!(
            chmodat(root, name, Mode::from_raw_mode(mode), AtFlags::empty()),
            Err(Errno::PERM | Errno::ROFS)
        )
}
