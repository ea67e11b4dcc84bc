//! Tells what some bytes are from their start: a download, an upload, a layer, or an archive's member.
//!
//! The first bytes of a disk belong to its boot loader or to nobody, and may resemble anything. So a
//! partition table outranks every other sign, and a filesystem outranks a bare magic number. It
//! does not outrank a header that checks out: an image or a tar archive stores a disk's blocks as
//! they are, and can put a superblock just where a raw disk would have it.

mod foreign;
#[cfg(test)]
mod tests;
mod text;

use std::fmt;

pub(super) use self::foreign::Foreign;
use super::{decoder::Compression, format::Format, qcow2, tar, zip};
use crate::volume::{free::has_partition_table, pages::BLOCK_BYTES, signature};

/// How much of the start is looked at.
pub(super) const HEAD_BYTES: usize = BLOCK_BYTES;
/// Signatures that prove no filesystem: they are too short, or are those of images.
const WEAK_SIGNATURES: [&str; 6] = ["mbr", "gpt", "atari", "qcow2", "vmdk", "vhdx"];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    /// A raw disk with a partition table, a filesystem or the like.
    Disk,
    /// Nothing known, which an empty or an encrypted disk is too.
    Unknown,
    Qcow2,
    /// An image that `qemu-img` converts.
    Converted(Format),
    Compressed(Compression),
    Tar,
    Zip,
    Text(&'static str),
    Foreign(Foreign),
}

impl Kind {
    pub(super) fn of(head: &[u8]) -> Self {
        if has_partition_table(head) {
            return Self::Disk;
        }
        let signatures = signature::names_in_head(head);
        if tar::looks_like_header(head) && !signatures.contains(&"iso9660") {
            return Self::Tar;
        }
        if qcow2::looks_like_header(head) {
            return Self::Qcow2;
        }
        match Format::of(head) {
            Some(Ok(format)) => return Self::Converted(format),
            Some(Err(foreign)) => return Self::Foreign(foreign),
            None => {}
        }
        if signatures.iter().any(|name| !WEAK_SIGNATURES.contains(name)) {
            return Self::Disk;
        }
        let unmarked = if signatures.contains(&"mbr") { Self::Disk } else { Self::Unknown };
        (Compression::of(head).map(Self::Compressed))
            .or_else(|| zip::looks_like_header(head).then_some(Self::Zip))
            .or_else(|| Foreign::by_own_magic(head).map(Self::Foreign))
            .or_else(|| text::describe(head).map(Self::Text))
            .or_else(|| Foreign::by_known_magic(head).map(Self::Foreign))
            .unwrap_or(unmarked)
    }

    /// None for a disk, and for what is unpacked.
    pub(super) fn foreign(&self) -> Option<Foreign> {
        match self {
            Self::Text(words) => Some(Foreign::text(words)),
            Self::Foreign(foreign) => Some(foreign.clone()),
            _ => None,
        }
    }
}

/// What the first page of a file shows it to be, if that is an image which an import would convert.
pub(crate) fn image_format(first_page: &[u8]) -> Option<String> {
    let kind = Kind::of(first_page);
    matches!(kind, Kind::Qcow2 | Kind::Converted(_)).then(|| kind.to_string())
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk => formatter.write_str("a raw disk"),
            Self::Unknown => formatter.write_str("of no known format"),
            Self::Qcow2 => formatter.write_str("a qcow2 image"),
            Self::Converted(format) => write!(formatter, "a {} image", format.words),
            Self::Compressed(compression) => write!(formatter, "compressed with {compression}"),
            Self::Tar => formatter.write_str("a tar archive"),
            Self::Zip => formatter.write_str("a zip archive"),
            Self::Text(words) => formatter.write_str(words),
            Self::Foreign(foreign) => formatter.write_str(&foreign.words),
        }
    }
}
