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
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{mounts, sys};

const LOOP_MAJOR: u32 = 7;
/// Bounds the walk through stacked devices and up through directories.
const MAX_NAMES: usize = 512;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct VolumeIdentity {
    /// Numbers mean something only within one boot of one kernel.
    boot: String,
    /// The volume under each of its names.
    is: Vec<Name>,
    /// The directories and devices that hold it.
    within: Vec<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Name {
    Device(u64),
    Inode(u64, u64),
    /// A filesystem and a hashed path from its root, which sees through bind mounts.
    Path(u64, u64),
}

impl VolumeIdentity {
    /// The place of a path, which need not exist yet.
    pub(crate) fn of(path: &Path) -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let mut place = Self { boot: boot.trim().to_owned(), ..Self::default() };
        let path = resolve(path);
        match fs::metadata(&path) {
            Ok(found) if found.file_type().is_block_device() => {
                place.add_device(found.rdev(), true);
                place.add_loop_backing(&path, &found);
            }
            _ => place.add_path(&path, true),
        }
        place
    }

    /// Whether the two are one volume, or one holds the other.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        !self.boot.is_empty() && self.boot == other.boot && (self.holds(other) || other.holds(self))
    }

    /// The mount point of a filesystem on this volume; of a writable one if there is any.
    pub(super) fn mounted_at(&self) -> Option<(PathBuf, bool)> {
        let on_this = mounts::mounts().into_iter().filter(|mount| {
            let mut under = Self::default();
            under.add_device(mount.block_device(), true);
            self.holds(&under)
        });
        let mount = on_this.max_by_key(|mount| mount.writable)?;
        Some((mount.point, mount.writable))
    }

    fn holds(&self, other: &Self) -> bool {
        self.is.iter().any(|name| other.is.contains(name) || other.within.contains(name))
    }

    /// False if the name is known already, which ends any cycle.
    fn add(&mut self, name: Name, same: bool) -> bool {
        let names = if same { &mut self.is } else { &mut self.within };
        let new = !names.contains(&name) && names.len() < MAX_NAMES;
        if new {
            names.push(name);
        }
        new
    }

    fn add_path(&mut self, path: &Path, same: bool) {
        for (height, above) in path.ancestors().enumerate() {
            if let Ok(found) = fs::metadata(above) {
                self.add(Name::Inode(found.dev(), found.ino()), same && height == 0);
            }
        }
        let Some((device, inner)) = mounts::within_filesystem(path) else {
            return;
        };
        for (height, above) in inner.components().as_path().ancestors().enumerate() {
            let hash = XxHash3_64::oneshot(above.as_os_str().as_bytes());
            self.add(Name::Path(device, hash), same && height == 0);
        }
        self.add_device(device, false);
    }

    fn add_device(&mut self, device: u64, same: bool) {
        if major(device) == 0 || !self.add(Name::Device(device), same) {
            return;
        }
        let directory = sysfs_directory(device);
        let slaves = fs::read_dir(directory.join("slaves")).into_iter().flatten().flatten();
        let disk = directory.join("partition").exists().then(|| directory.join(".."));
        for lower in slaves.map(|slave| slave.path()).chain(disk) {
            let number = fs::read_to_string(lower.join("dev")).unwrap_or_default();
            if let Some(lower) = mounts::device_number(&number) {
                self.add_device(lower, false);
            }
        }
        let Ok(backing) = fs::read_to_string(directory.join("loop/backing_file")) else {
            return;
        };
        let backing = Path::new(backing.trim_end_matches('\n'));
        match fs::metadata(backing) {
            Ok(found) if found.file_type().is_block_device() => self.add_device(found.rdev(), same),
            Ok(_) => self.add_path(backing, same),
            Err(_) => {}
        }
    }

    /// In a pod the backing file's path means nothing, but the device can still be asked.
    fn add_loop_backing(&mut self, path: &Path, node: &Metadata) {
        if major(node.rdev()) != LOOP_MAJOR {
            return;
        }
        match File::open(path).and_then(|device| sys::loop_backing(&device)) {
            Ok([device, inode, 0]) => {
                self.add(Name::Inode(device, inode), true);
                self.add_device(device, false);
            }
            Ok([_, _, lower]) => self.add_device(lower, true),
            Err(_) => {}
        }
    }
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
