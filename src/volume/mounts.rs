//! What this process can see mounted.

use std::{
    ffi::OsString,
    fs,
    os::unix::{
        ffi::OsStringExt,
        fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::makedev;

/// Types whose mounts all show `/` as their root. Only the source says which directory it is.
const NETWORK_SHARES: [&[u8]; 5] = [b"nfs", b"nfs4", b"cifs", b"smb3", b"ceph"];

pub(crate) struct MountTable(Vec<Mount>);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Mount {
    pub(super) device: u64,
    /// The directory of the filesystem that is shown, which a bind mount changes.
    root: PathBuf,
    pub(crate) point: PathBuf,
    kind: Vec<u8>,
    source: PathBuf,
    /// The directories that an overlay or a FUSE daemon such as bindfs says it shows.
    backing: Vec<PathBuf>,
    /// Of the filesystem itself, which may also be mounted elsewhere.
    pub(crate) writable: bool,
    /// It was mounted with an option to compress what is written.
    pub(crate) compresses: bool,
}

impl MountTable {
    /// Empty where /proc is not mounted.
    pub(crate) fn read() -> Self {
        Self::parse(&fs::read("/proc/self/mountinfo").unwrap_or_default())
    }

    pub(super) fn parse(table: &[u8]) -> Self {
        Self(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Mount> {
        self.0.iter()
    }

    /// The mount that a canonical path lies on.
    pub(crate) fn holding(&self, path: &Path) -> Option<&Mount> {
        let above = self.all().filter(|mount| path.starts_with(&mount.point));
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }

    /// The paths that a path on `mount` stands for, if that only shows other directories.
    pub(super) fn behind(&self, mount: &Mount, path: &Path) -> Vec<PathBuf> {
        let inner = mount.path_in_filesystem(path);
        let inner = inner.strip_prefix("/").unwrap_or(&inner);
        // Such a directory may be in another mount namespace, or hidden under the mount itself.
        let is_seen = |directory: &&PathBuf| {
            directory.is_absolute() && self.holding(directory) != Some(mount) && directory.is_dir()
        };
        mount.backing.iter().filter(is_seen).map(|directory| directory.join(inner)).collect()
    }

    /// Another path to the same place, through the mount that shows the most above it.
    pub(crate) fn through_widest_mount(&self, path: &Path) -> Option<PathBuf> {
        let own = self.holding(path)?;
        let place = own.path_in_filesystem(path);
        let top = |mount: &Mount| mount.path_in_filesystem(&mount.point);
        let same = self.all().filter(|mount| mount.device == own.device);
        let widest = same
            .filter(|mount| place.starts_with(top(mount)))
            .min_by_key(|mount| top(mount).as_os_str().len())?;
        let other = widest.point.join(place.strip_prefix(top(widest)).ok()?);
        (top(widest) != top(own)).then_some(other)
    }

    /// What is mounted inside the directory at a canonical path.
    pub(crate) fn below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Mount> {
        self.all().filter(move |mount| mount.point.starts_with(path) && mount.point != path)
    }
}

impl Mount {
    /// The device under the mount. btrfs reports a made-up number, so the source path counts too.
    pub(super) fn block_device(&self) -> u64 {
        let node = self.source.starts_with("/dev").then(|| fs::metadata(&self.source).ok());
        let node = node.flatten().filter(|node| node.file_type().is_block_device());
        node.filter(|_| rustix::fs::major(self.device) == 0).map_or(self.device, |node| node.rdev())
    }

    pub(super) fn is_network_share(&self) -> bool {
        NETWORK_SHARES.contains(&&self.kind[..])
    }

    /// Turns a path on this mount into one that is the same through every mount of the filesystem.
    pub(super) fn path_in_filesystem(&self, path: &Path) -> PathBuf {
        let top = if self.is_network_share() { &self.source } else { Path::new("/") };
        let root = self.root.strip_prefix("/").unwrap_or(&self.root);
        let inner = path.strip_prefix(&self.point).unwrap_or(path);
        top.components().chain(root.components()).chain(inner.components()).collect()
    }
}

/// Parses "MAJOR:MINOR".
pub(super) fn device_number(text: &str) -> Option<u64> {
    let (major, minor) = text.trim().split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

fn parse(line: &[u8]) -> Option<Mount> {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let separator = fields.iter().position(|field| *field == b"-")?;
    let options = fields.get(separator + 3)?;
    let compresses = |option: &[u8]| option.starts_with(b"compress") && option != b"compress=no";
    let kind = *fields.get(separator + 1)?;
    let source = unescape(fields.get(separator + 2)?);
    let backing = match kind {
        b"overlay" => overlay_directories(options),
        _ if kind.starts_with(b"fuse") => vec![source.clone()],
        _ => Vec::new(),
    };
    Some(Mount {
        kind: kind.to_vec(),
        backing,
        compresses: options.split(|&byte| byte == b',').any(compresses),
        device: device_number(str::from_utf8(fields.get(2)?).ok()?)?,
        root: unescape(fields.get(3)?),
        point: unescape(fields.get(4)?),
        source,
        writable: options.starts_with(b"rw"),
    })
}

fn overlay_directories(options: &[u8]) -> Vec<PathBuf> {
    let lists = options.split(|&byte| byte == b',').filter_map(|option| {
        let names = [&b"lowerdir="[..], b"lowerdir+=", b"upperdir="];
        names.into_iter().find_map(|name| option.strip_prefix(name))
    });
    lists.flat_map(|list| list.split(|&byte| byte == b':')).map(unescape).collect()
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = field.split_first() {
        let digits = rest.get(..3).filter(|_| first == b'\\');
        let octal =
            digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(octal.unwrap_or(first));
        field = if octal.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    const LINE: &[u8] = br"36 35 7:3 /sub /mnt/a\040b ro,noatime master:1 - ext4 /dev/loop3 rw,x";

    #[test]
    fn a_read_only_view_of_a_writable_filesystem_counts_as_writable() {
        let mount = parse(LINE).unwrap();
        assert_eq!((mount.device, mount.writable), (makedev(7, 3), true));
        assert_eq!(mount.point, Path::new("/mnt/a b"));
    }

    #[test]
    fn a_path_in_the_filesystem_is_absolute_whatever_the_line_says() {
        let mounts: Vec<Mount> = mutations(LINE).filter_map(|line| parse(&line)).collect();
        assert!(mounts.len() > 1000);
        for mount in mounts {
            let inner = mount.path_in_filesystem(&mount.point.join("inner"));
            assert!(inner.is_absolute() && inner.ends_with("inner"), "{mount:?}");
        }
    }
}
