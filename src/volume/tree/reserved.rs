//! The names in a volume's root that are no part of its content.

use std::fs::File;

use rustix::fs::{AtFlags, Statx, StatxAttributes, StatxFlags, statx};

use crate::volume::{filesystem::Filesystem, marker::DIRECTORY_MARKER};

pub(crate) const LOST_AND_FOUND: &[u8] = b"lost+found";
/// Where NetApp and Isilon, ZFS, GPFS and NetApp's SMB shares show their snapshots.
const SNAPSHOT_NAMES: [&str; 4] = [".snapshot", ".zfs", ".snapshots", "~snapshot"];
const JUICEFS_LOG: &str = ".accesslog";
const JUICEFS_NAMES: [&str; 5] = [JUICEFS_LOG, ".config", ".control", ".stats", ".trash"];
/// JuiceFS gives its own entries inode numbers from here on.
const JUICEFS_FIRST_INODE: u64 = 0x7fff_ffff_0000_0000;

/// The names that the digest never covers, on any storage.
pub(crate) fn is_reserved(name: &[u8]) -> bool {
    name == LOST_AND_FOUND || name == DIRECTORY_MARKER.as_bytes()
}

/// The entries that the storage has put in this root, and that nobody can remove. The name alone
/// is no proof: `.config` is also in every home directory.
pub(super) fn storage_entries(root: &File, filesystem: Filesystem) -> Vec<Vec<u8>> {
    let examine = |name: &str| {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        statx(root, name, flags, StatxFlags::INO).ok()
    };
    let is_immutable = |found: &Statx| found.stx_attributes.contains(StatxAttributes::IMMUTABLE);
    let is_snapshots = |found: Statx| {
        is_immutable(&found)
            || found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
            || matches!(filesystem, Filesystem::Remote | Filesystem::Compressing)
    };
    let is_juicefs = |found: Statx| {
        let has_signs = || found.stx_ino >= JUICEFS_FIRST_INODE || examine(JUICEFS_LOG).is_some();
        is_immutable(&found) || (filesystem == Filesystem::Remote && has_signs())
    };
    let snapshots =
        SNAPSHOT_NAMES.into_iter().filter(|name| examine(name).is_some_and(is_snapshots));
    let juicefs = JUICEFS_NAMES.into_iter().filter(|name| examine(name).is_some_and(is_juicefs));
    // Newer versions of JuiceFS can put `.jfs` before each name.
    let prefixed = JUICEFS_NAMES.map(|name| format!(".jfs{name}")).into_iter();
    let prefixed =
        prefixed.filter(|name| filesystem == Filesystem::Remote && examine(name).is_some());
    snapshots.chain(juicefs).map(String::from).chain(prefixed).map(String::into_bytes).collect()
}
