//! Whole disks: what tells one from another, what is on one, and wiping one.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use pvclone_api::Drive;

use super::{
    device::{Device, is_zero, looks_blank},
    identity::{mount_of, sysfs_directory},
    marker,
    pages::BLOCK_BYTES,
    signature,
    sink::Sink,
    storage::{Direct, Storage},
    sys,
};
use crate::{
    error::{Error, Result, bail},
    monitor::Monitor,
    text::{printable, quoted},
};

/// Where drivers show a disk's own number, the most dependable first.
const IDENTITY_FILES: [&str; 5] = ["wwid", "device/wwid", "dm/uuid", "serial", "device/serial"];
/// Names that outlast a reboot, the most dependable first.
const LINK_DIRECTORIES: [&str; 2] = ["/dev/disk/by-id", "/dev/disk/by-path"];

/// Every whole disk that has a medium.
pub fn list_drives() -> Result<Vec<Drive>> {
    let nodes = whole_disks(Path::new("/sys/block"))?;
    nodes.iter().map(|node| describe_drive(node)).collect()
}

/// Reads a few MiB of the disk, and writes nothing.
pub fn describe_drive(path: &Path) -> Result<Drive> {
    let number = device_number(path)?;
    let device = Device::open_to_read(path)?;
    let in_use = match mount_of(path) {
        Some(mount) => Some(format!("mounted at {}", quoted(mount.point))),
        None => device.is_claimed_elsewhere(path).then(|| "held by the kernel or a program".into()),
    };
    let identity = identity(&device, number);
    let size = device.size;
    let sector_bytes = device.sector_bytes;
    let handle =
        device.into_handle(path, &Storage::of_kernel(Direct::Auto, &Monitor::default()))?;
    let edge = size.min(BLOCK_BYTES as u64);
    let is_blank = is_zero(&handle, 0, edge)?
        && is_zero(&handle, size - edge, edge)?
        && looks_blank(&handle, size)?;
    let holds = match marker::is_unfinished(path) {
        true => Some("an unfinished clone"),
        false => signature::recognise(&handle, size)?.or((!is_blank).then_some("unknown data")),
    };
    Ok(Drive {
        path: printable(&stable_name(number).as_deref().unwrap_or(path).to_string_lossy()),
        size_bytes: size,
        sector_bytes,
        identity,
        in_use,
        holds: holds.map(String::from),
    })
}

/// Zeroes all of a disk that nothing uses. It is checked and written through one descriptor.
pub fn wipe_drive(path: &Path, expected: &str, size: u64, monitor: &Monitor) -> Result<()> {
    device_number(path)?;
    let device = Device::open_to_write(path)?;
    let opened = device.file.metadata().map_err(|cause| unusable(path, cause))?;
    let found = identity(&device, opened.rdev());
    if found.as_deref() != Some(expected) || device.size != size {
        bail!(
            Mismatch,
            "{} was not wiped: it is {} with {} bytes, and not {} with {size}; check which disk is there",
            quoted(path),
            found.as_deref().unwrap_or("a disk without an identity"),
            device.size,
            printable(expected)
        );
    }
    let sector_bytes = device.sector_bytes;
    let handle = device.into_handle(path, &Storage::of_kernel(Direct::Auto, monitor))?;
    let sink = Sink::new(handle, size, Some(sector_bytes), false);
    sink.zero(0..size)?;
    sink.handle.sync()
}

fn whole_disks(sys_block: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(sys_block).map_err(|cause| unusable(sys_block, cause))?;
    // NVMe multipath lists each path too, hidden and without a node.
    let is_disk = |directory: &Path| {
        attribute(directory, "size").is_some_and(|sectors| sectors != "0")
            && attribute(directory, "hidden").is_none_or(|hidden| hidden == "0")
    };
    let disks = entries.flatten().filter(|entry| is_disk(&entry.path()));
    let node = |name: &str| Path::new("/dev").join(name.replace('!', "/"));
    let mut nodes: Vec<_> = disks.map(|entry| node(&entry.file_name().to_string_lossy())).collect();
    nodes.sort();
    Ok(nodes)
}

fn identity(device: &Device, number: u64) -> Option<String> {
    let directory = sysfs_directory(number);
    if let Some(file) = attribute(&directory, "loop/backing_file") {
        // The rest of the path depends on the reader's mounts.
        let [filesystem, inode, _] = sys::loop_backing(&device.file).ok()?;
        return Some(format!("loop.{filesystem}.{inode}.{}", file.rsplit('/').next()?));
    }
    IDENTITY_FILES.iter().find_map(|name| attribute(&directory, name))
}

fn attribute(directory: &Path, name: &str) -> Option<String> {
    let text = fs::read_to_string(directory.join(name)).ok()?;
    let words: Vec<_> = text.split_whitespace().collect();
    (!words.is_empty()).then(|| printable(&words.join("_")))
}

fn stable_name(number: u64) -> Option<PathBuf> {
    LINK_DIRECTORIES.iter().find_map(|directory| {
        let links = fs::read_dir(directory).ok()?.flatten().map(|link| link.path());
        links.filter(|link| device_number(link).is_ok_and(|found| found == number)).min()
    })
}

fn device_number(path: &Path) -> Result<u64> {
    let found = fs::metadata(path).map_err(|cause| unusable(path, cause))?;
    if !found.file_type().is_block_device() {
        bail!(Refused, "{} is not a block device; name one", quoted(path));
    }
    Ok(found.rdev())
}

fn unusable(path: &Path, cause: std::io::Error) -> Error {
    Error::storage(format_args!("use {}", quoted(path)), cause)
}

#[cfg(test)]
mod tests {
    use pvclone_rig::sh;

    use super::*;

    #[test]
    fn disks_without_a_medium_or_a_node_are_not_listed() {
        let sys = tempfile::tempdir().unwrap();
        sh(&format!(
            "cd {}; mkdir sda loop0 nvme0c0n1 nvme0n1 cciss!c0d0
             for disk in *; do echo 8 > $disk/size; done
             echo 0 > loop0/size; echo 1 > nvme0c0n1/hidden; echo 0 > nvme0n1/hidden",
            sys.path().display()
        ));
        let expected = ["/dev/cciss/c0d0", "/dev/nvme0n1", "/dev/sda"].map(PathBuf::from);
        assert_eq!(whole_disks(sys.path()).unwrap(), expected);
    }
}
