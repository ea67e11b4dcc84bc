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

#[derive(Debug, PartialEq)]
pub(super) struct Mount {
    pub(super) device: u64,
    /// The directory of the filesystem that is shown, which a bind mount changes.
    pub(super) root: PathBuf,
    pub(super) point: PathBuf,
    source: PathBuf,
    /// Of the filesystem itself, which may also be mounted elsewhere.
    pub(super) writable: bool,
}

impl Mount {
    /// The device under the mount. btrfs reports a made-up number, so the source path counts too.
    pub(super) fn block_device(&self) -> u64 {
        let node = self.source.starts_with("/dev").then(|| fs::metadata(&self.source).ok());
        let node = node.flatten().filter(|node| node.file_type().is_block_device());
        node.filter(|_| rustix::fs::major(self.device) == 0).map_or(self.device, |node| node.rdev())
    }
}

/// Empty where /proc is not mounted.
pub(super) fn mounts() -> Vec<Mount> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    table.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

/// The filesystem that holds a canonical path, and the path from that filesystem's own root.
pub(super) fn within_filesystem(path: &Path) -> Option<(u64, PathBuf)> {
    let above = mounts().into_iter().filter(|mount| path.starts_with(&mount.point));
    let mount = above.max_by_key(|mount| mount.point.as_os_str().len())?;
    Some((mount.device, mount.root.join(path.strip_prefix(&mount.point).ok()?)))
}

/// Parses "MAJOR:MINOR".
pub(super) fn device_number(text: &str) -> Option<u64> {
    let (major, minor) = text.trim().split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

fn parse(line: &[u8]) -> Option<Mount> {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let separator = fields.iter().position(|field| *field == b"-")?;
    Some(Mount {
        device: device_number(str::from_utf8(fields.get(2)?).ok()?)?,
        root: unescape(fields.get(3)?),
        point: unescape(fields.get(4)?),
        source: unescape(fields.get(separator + 2)?),
        writable: fields.get(separator + 3)?.starts_with(b"rw"),
    })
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
    fn damaged_lines_are_skipped_or_read_without_panic() {
        let read = mutations(LINE).filter(|line| parse(line).is_some()).count();
        assert!(read > 0 && read < mutations(LINE).count());
    }
}
