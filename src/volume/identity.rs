//! Where a volume lies, so that two ends on one machine can tell when they overlap.

use std::{
    fs::{self, File, Metadata},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{major, minor};
use twox_hash::XxHash3_64;

use super::marker::partial_path;
use super::{
    mounts::{self, Mount, MountTable},
    sys,
};
use crate::{
    error::{Result, bail},
    text::quoted,
};

const LOOP_MAJOR: u32 = 7;
/// For each list of names. Both must fit in one control message.
const MAX_NAMES: usize = 1536;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct VolumeIdentity {
    /// The kernel's boot id. Numbers mean something only within one boot of one kernel.
    pub(crate) boot: String,
    /// The volume under each of its names, and what is mounted inside it.
    pub(crate) is: Vec<Name>,
    /// The directories and devices that hold those.
    pub(crate) within: Vec<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Name {
    Device(u64),
    Inode {
        device: u64,
        inode: u64,
    },
    /// A hashed path from a filesystem's own root, which sees through bind mounts.
    Path {
        device: u64,
        hash: u64,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Relation {
    Is,
    Within,
}

impl VolumeIdentity {
    /// The identity of a path, which need not exist yet.
    pub(crate) fn of(path: &Path) -> Result<Self> {
        let identity = Self::among(&resolve(path), &MountTable::read());
        if identity.is.len().max(identity.within.len()) >= MAX_NAMES {
            bail!(
                Refused,
                "too many filesystems are mounted inside {} to rule out that the source and the \
                 target overlap; clone them one by one",
                quoted(path)
            );
        }
        Ok(identity)
    }

    /// Whether the two are one volume, or one holds the other or a part of it.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        !self.boot.is_empty() && self.boot == other.boot && (self.holds(other) || other.holds(self))
    }

    /// Whether writing to `target` could change this, under that name or that of its partial file.
    pub(crate) fn overlaps_target(&self, target: &Path) -> Result<bool> {
        let partial = partial_path(target);
        Ok(Self::of(target)?.overlaps(self)
            || (partial.is_file() && Self::of(&partial)?.overlaps(self)))
    }

    fn among(path: &Path, table: &MountTable) -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let mut identity = Self { boot: boot.trim().to_owned(), ..Self::default() };
        match fs::metadata(path) {
            Ok(found) if found.file_type().is_block_device() => {
                identity.add_device(found.rdev(), Relation::Is, table);
                identity.add_loop_backing(path, &found, table);
            }
            _ => identity.add_path(path, Relation::Is, table),
        }
        for mount in table.below(path) {
            identity.add_within_filesystem(mount, &mount.point, Relation::Is, table);
        }
        identity
    }

    fn holds(&self, other: &Self) -> bool {
        self.is.iter().any(|name| other.is.contains(name) || other.within.contains(name))
    }

    /// False if the name is known already, which ends any cycle.
    fn add(&mut self, name: Name, relation: Relation) -> bool {
        let names = if relation == Relation::Is { &mut self.is } else { &mut self.within };
        let new = !names.contains(&name) && names.len() < MAX_NAMES;
        if new {
            names.push(name);
        }
        new
    }

    fn add_path(&mut self, path: &Path, relation: Relation, table: &MountTable) {
        for (above, relation) in upwards(path, relation) {
            // The btrfs subvolumes of one export all have the same device and root inode.
            let is_exported = || table.holding(above).is_some_and(Mount::is_network_share);
            if let Ok(found) = fs::metadata(above)
                && !(found.is_dir() && is_exported())
            {
                self.add(Name::Inode { device: found.dev(), inode: found.ino() }, relation);
            }
        }
        if let Some(mount) = table.holding(path) {
            self.add_within_filesystem(mount, path, relation, table);
        }
    }

    fn add_within_filesystem(
        &mut self,
        mount: &Mount,
        path: &Path,
        relation: Relation,
        table: &MountTable,
    ) {
        // Two mounts of one share can have different device numbers, and its path names the server.
        let device = if mount.is_network_share() { 0 } else { mount.device };
        let mut is_new = false;
        for (above, relation) in upwards(&mount.path_in_filesystem(path), relation) {
            let hash = XxHash3_64::oneshot(above.as_os_str().as_bytes());
            is_new |= self.add(Name::Path { device, hash }, relation);
        }
        for shown in table.behind(mount, path).iter().filter(|_| is_new) {
            self.add_path(&resolve(shown), relation, table);
        }
        self.add_device(mount.block_device(), Relation::Within, table);
    }

    fn add_device(&mut self, device: u64, relation: Relation, table: &MountTable) {
        if major(device) == 0 || !self.add(Name::Device(device), relation) {
            return;
        }
        let directory = sysfs_directory(device);
        let slaves = fs::read_dir(directory.join("slaves")).into_iter().flatten().flatten();
        let disk = directory.join("partition").exists().then(|| directory.join(".."));
        for lower in slaves.map(|slave| slave.path()).chain(disk) {
            let number = fs::read_to_string(lower.join("dev")).unwrap_or_default();
            if let Some(lower) = mounts::device_number(&number) {
                self.add_device(lower, Relation::Within, table);
            }
        }
        let Ok(backing) = fs::read_to_string(directory.join("loop/backing_file")) else {
            return;
        };
        let backing = Path::new(backing.trim_end_matches('\n'));
        match fs::metadata(backing) {
            Ok(found) if found.file_type().is_block_device() => {
                self.add_device(found.rdev(), relation, table);
            }
            Ok(_) => self.add_path(backing, relation, table),
            Err(_) => {}
        }
    }

    /// In a pod the backing file's path means nothing, but the device can still be asked.
    fn add_loop_backing(&mut self, path: &Path, node: &Metadata, table: &MountTable) {
        if major(node.rdev()) != LOOP_MAJOR {
            return;
        }
        match File::open(path).and_then(|device| sys::loop_backing(&device)) {
            Ok([device, inode, 0]) => {
                self.add(Name::Inode { device, inode }, Relation::Is);
                self.add_device(device, Relation::Within, table);
            }
            Ok([_, _, lower]) => self.add_device(lower, Relation::Is, table),
            Err(_) => {}
        }
    }
}

/// A filesystem on this device or image; a writable one if there is any.
pub(crate) fn mount_of(path: &Path) -> Option<Mount> {
    let table = MountTable::read();
    let volume = VolumeIdentity::among(&resolve(path), &table);
    let on_volume = table.all().filter(|mount| {
        let mut under = VolumeIdentity::default();
        under.add_device(mount.block_device(), Relation::Is, &table);
        volume.holds(&under)
    });
    on_volume.max_by_key(|mount| mount.writable).cloned()
}

pub(super) fn sysfs_directory(device: u64) -> PathBuf {
    format!("/sys/dev/block/{}:{}", major(device), minor(device)).into()
}

/// The canonical form of a path whose last components may not exist.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let path: PathBuf = std::path::absolute(path).as_deref().unwrap_or(path).components().collect();
    for above in path.ancestors() {
        if let (Ok(real), Ok(rest)) = (above.canonicalize(), path.strip_prefix(above)) {
            return real.components().chain(rest.components()).collect();
        }
    }
    path
}

/// The path itself with the given relation, and then the directories that it lies within.
fn upwards(path: &Path, relation: Relation) -> impl Iterator<Item = (&Path, Relation)> {
    let relations = std::iter::once(relation).chain(std::iter::repeat(Relation::Within));
    path.ancestors().filter(|above| !above.as_os_str().is_empty()).zip(relations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_count_by_what_they_show_wherever_they_are() {
        let table = MountTable::parse(
            b"1 0 0:90 / /none/a rw - nfs4 server:/export/a rw\n\
              2 0 0:90 / /none/b rw - nfs4 server:/export/b rw\n\
              3 0 0:92 / /none/a-again rw - nfs4 server:/export/a/ rw\n\
              4 0 0:90 / /none/export rw - nfs4 server:/export rw\n\
              5 0 0:91 /one /none/one rw - tmpfs tmpfs rw\n\
              6 0 0:91 /two /none/two rw - tmpfs tmpfs rw\n\
              7 0 0:91 /three /none/three rw - tmpfs tmpfs rw\n\
              8 5 0:91 /two/data /none/one/shared rw - tmpfs tmpfs rw\n",
        );
        let identity = |name: &str| VolumeIdentity::among(&Path::new("/none").join(name), &table);
        for (left, right, overlap) in [
            ("a", "b", false),
            ("a", "export/b", false),
            ("a", "a-again", true),
            ("a", "export", true),
            ("a/inner", "export/a", true),
            ("one", "two", true),
            ("one", "two/data/inner", true),
            ("one", "two/other", false),
            ("one", "three", false),
        ] {
            assert_eq!(identity(left).overlaps(&identity(right)), overlap, "{left}, {right}");
        }
    }
}
