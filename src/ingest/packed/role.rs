//! Tells an archive's disk from what vendors ship beside it.

use crate::{
    ingest::{
        SECTOR_BYTES,
        classify::{HEAD_BYTES, Kind},
        input::Input,
    },
    volume::tree::TreePath,
};

/// These make a disk of a member that has no signature, such as an empty or an encrypted one.
const DISK_EXTENSIONS: [&str; 12] =
    ["img", "raw", "iso", "dd", "bin", "hdd", "qcow2", "qcow", "vmdk", "vhd", "vhdx", "vdi"];
/// These make an archive within an archive worth opening.
const ARCHIVE_EXTENSIONS: [&str; 6] = ["ova", "box", "tar", "tgz", "txz", "zip"];
const COMPRESSED_EXTENSIONS: [&str; 8] = ["gz", "xz", "zst", "bz2", "lz4", "lz", "lzma", "7z"];
/// A VM's settings and firmware variables, signatures, and documents.
const COMPANION_EXTENSIONS: [&str; 12] =
    ["nvram", "fd", "vmcx", "vmgs", "vmrs", "sig", "cert", "der", "pdf", "png", "jpg", "ico"];

#[derive(PartialEq)]
pub(super) enum Role {
    Disk,
    /// It describes the disk or its VM, and nobody expects it on the target.
    Companion,
    /// It may be someone's data.
    Other,
}

pub(super) fn role_of(path: &TreePath, input: &Input<'_>) -> Role {
    let name = file_name(path);
    let (stem, extension) = name.rsplit_once('.').unwrap_or_default();
    let is_compressed = COMPRESSED_EXTENSIONS.contains(&extension);
    let inner = if is_compressed { stem.rsplit('.').next().unwrap_or_default() } else { extension };
    let is_named_disk = DISK_EXTENSIONS.contains(&inner);
    // macOS stores each file's attributes under the same name with this prefix.
    let is_of_desktop = name.starts_with("._") || [".ds_store", "thumbs.db"].contains(&&*name);
    if is_of_desktop || input.head.is_empty() || COMPANION_EXTENSIONS.contains(&extension) {
        return Role::Companion;
    }
    match &input.kind {
        Kind::Disk | Kind::Qcow2 | Kind::Converted(_) => Role::Disk,
        Kind::Foreign(foreign) if foreign.is_image => Role::Disk,
        _ if extent_count(input) > 0 => Role::Companion,
        Kind::Text(_) if input.head.len() < HEAD_BYTES => Role::Companion,
        Kind::Unknown if input.head.len() < SECTOR_BYTES => Role::Other,
        Kind::Compressed(_) | Kind::Tar | Kind::Zip if ARCHIVE_EXTENSIONS.contains(&inner) => {
            Role::Disk
        }
        _ if is_named_disk => Role::Disk,
        _ => Role::Other,
    }
}

/// How many files a VMDK's descriptor spreads its disk over. 0 if this is no descriptor.
pub(super) fn extent_count(input: &Input<'_>) -> usize {
    let lines = input.head.strip_prefix(b"# Disk DescriptorFile").unwrap_or_default();
    lines.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"RW ")).count()
}

/// In lower case.
pub(super) fn file_name(path: &TreePath) -> String {
    String::from_utf8_lossy(path.names().last().unwrap_or_default()).to_lowercase()
}
