//! What is recognisably no raw disk, and is not unpacked either.
//!
//! The `file-format` crate knows archives, compressors and documents. What it lacks is listed here.

use std::io::Read;

use file_format::FileFormat;
use flate2::bufread::ZlibDecoder;

use crate::{
    error::{Error, failure},
    volume::{marker::has_device_marker, signature::fields::Fields},
};

const CONVERT: &str = "convert it with `qemu-img convert -O qcow2`";
const FLATTEN: &str = "make it self-contained with `qemu-img convert -O qcow2`";
const RESTORE: &str = "restore it to a raw image with the program that made it";
const REPACK: &str = "unpack it, or pack it again with zstd, xz, gzip or tar";
const CHECK: &str = "check the URL or the file, and any login that it needs";
const DECODE: &str = "send the image itself, as `curl -T FILE` does";

/// Each magic number is at the very start.
const MAGICS: &[(&[u8], &str, &str)] = &[
    (b"QFI\xfb\0\0\0\x01", "a qcow image of version 1", CONVERT),
    (b"QFI\xfb", "a qcow image of an unknown version or cluster size", CONVERT),
    (b"QED\0", "a QED image", CONVERT),
    (b"COWD", "a VMDK image of the old COWD kind", CONVERT),
    (b"KDMV", "a VMDK image of an unknown version", CONVERT),
    (b"\xbe\xba\xfe\xca\0\0\0\0", "a VMDK snapshot of the seSparse kind", FLATTEN),
    (b"conectix", "a VHD image with a wrong header checksum", CONVERT),
    (b"WithoutFreeSpace", "a Parallels image", CONVERT),
    (b"WithouFreSpacExt", "a Parallels image", CONVERT),
    (b"Bochs Virtual HD Image", "a Bochs image", CONVERT),
    (b"#!/bin/sh\n#V2.0 Format\n", "a cloop image", CONVERT),
    (b"sprs\0\0\0\x03", "an Apple sparse image", CONVERT),
    (b"shdw\0\0\0\x01", "an Apple ASIF image", RESTORE),
    (b"encrcdsa", "an encrypted Apple disk image", RESTORE),
    (b"VMA\0", "a Proxmox VMA backup", "extract it with `vma extract`"),
    (b"\x3a\xff\x26\xed", "an Android sparse image", "expand it with `simg2img`"),
    (b"EVF\t\r\n\xff\0", "an EWF (E01) forensic image", "export it with `ewfexport`"),
    (b"EVF2\r\n\x81", "an EWF (Ex01) forensic image", "export it with `ewfexport`"),
    (b"LVF\t\r\n\xff\0", "an EWF (L01) logical evidence file", RESTORE),
    (b"AFF10\r\n\0", "an AFF forensic image", "export it with `affconvert -r`"),
    (b"ADSEGMENTEDFILE", "an AD1 forensic image", RESTORE),
    (b"partclone-image", "a Partclone image", RESTORE),
    (b"\0ntfsclone-image", "an ntfsclone image", RESTORE),
    (b"PaRtImAgE-VoLuMe", "a Partimage image", RESTORE),
    (b"btrfs-stream\0", "a Btrfs send stream", RESTORE),
    (b"rbd image v", "a Ceph RBD export", RESTORE),
    (b"rbd diff v", "a Ceph RBD diff", RESTORE),
    (b"QEVM\0\0\0", "the saved state of a QEMU machine", RESTORE),
    (b"age-encryption.org/", "encrypted with age", "decrypt it"),
    (b"Salted__", "encrypted with OpenSSL", "decrypt it"),
    (b"\x02\x21\x4c\x18", "compressed with lz4 in its legacy format", REPACK),
    (b"PK\x07\x08PK\x03\x04", "one piece of a split zip archive", REPACK),
    (b"HTTP/1.", "an HTTP response with its headers", DECODE),
];
/// Random bytes, such as those of an encrypted disk, match a shorter magic number too often.
const MIN_ARCHIVE_MAGIC_BYTES: usize = 3;
const MIN_OTHER_MAGIC_BYTES: usize = 4;
const MAGIC_LIES_WITHIN_BYTES: usize = 32;
/// Random bytes that start like zlib prove to be none long before they expand to this.
const ZLIB_PROOF_BYTES: u64 = 16 << 10;

#[derive(Debug, Clone, PartialEq)]
pub(in crate::ingest) struct Foreign {
    /// Follows "it is".
    pub(in crate::ingest) words: String,
    pub(in crate::ingest) remedy: &'static str,
    /// It holds a disk, or part of one, in a form that we do not read.
    pub(in crate::ingest) is_image: bool,
}

impl Foreign {
    /// Merely opening such an image would make `qemu-img` open what it names.
    pub(in crate::ingest) fn referring_to(what: &str) -> Self {
        Self::new(&format!("an image that refers to another file ({what})"), FLATTEN)
    }

    pub(in crate::ingest) fn piece_of_split_vmdk() -> Self {
        let remedy = "run `qemu-img convert -O qcow2` on the VMDK's descriptor, beside all extents";
        Self::new("one extent of a split VMDK", remedy)
    }

    pub(super) fn text(words: &str) -> Self {
        Self::new(words, CHECK)
    }

    /// `name` is what messages call it.
    pub(in crate::ingest) fn refusal(&self, name: &str) -> Error {
        let Self { words, remedy, .. } = self;
        failure!(Refused, "{name} is {words}, and is not written as a disk; {remedy}")
    }

    pub(super) fn by_own_magic(head: &[u8]) -> Option<Self> {
        if head.starts_with(b"# Disk DescriptorFile") {
            return Some(Self { is_image: false, ..Self::referring_to("extents") });
        }
        let listed = MAGICS.iter().find(|(magic, ..)| head.starts_with(magic));
        let (words, remedy) = match listed {
            Some(&(_, words, remedy)) => (words, remedy),
            None if has_device_marker(head) => ("an unfinished clone", "finish that clone first"),
            None if is_lzma(head) => ("compressed with lzma", REPACK),
            None if is_compress(head) => ("compressed with compress (.Z)", REPACK),
            None if is_binary_cpio(head) => ("a cpio archive", REPACK),
            None if is_zlib(head) => ("compressed with zlib, or an Apple disk image (DMG)", REPACK),
            None if is_chunked(head) => ("a body still in HTTP's chunked encoding", DECODE),
            None if is_form(head) => ("a multipart form", "send it to /v1beta1/upload-form"),
            None => return None,
        };
        Some(Self::new(words, remedy))
    }

    pub(super) fn by_known_magic(head: &[u8]) -> Option<Self> {
        use file_format::Kind::{Archive, Compressed, Disk, Other, Package, Rom};
        let start = &head[..head.len().min(512)];
        let format = FileFormat::from_bytes(start);
        let (least, remedy) = match format.kind() {
            Archive | Compressed | Package => (MIN_ARCHIVE_MAGIC_BYTES, REPACK),
            // Floppies and ROMs are raw images, and other images have been dealt with.
            Disk | Rom | Other => return None,
            _ => (MIN_OTHER_MAGIC_BYTES, CHECK),
        };
        let extension = format.extension();
        let words = format!("in the format {} (.{extension})", format.name());
        (magic_bytes(start, format) >= least).then_some(Self { words, remedy, is_image: false })
    }

    fn new(words: &str, remedy: &'static str) -> Self {
        Self {
            words: words.to_owned(),
            remedy,
            is_image: ![REPACK, DECODE, CHECK].contains(&remedy),
        }
    }
}

/// How many bytes make it that format. Zeros do not count, since a disk is full of them.
fn magic_bytes(start: &[u8], format: FileFormat) -> usize {
    let matters = |at: &usize| {
        let mut changed = start.to_vec();
        changed[*at] ^= 0xff;
        start[*at] != 0 && FileFormat::from_bytes(changed) != format
    };
    (0..start.len().min(MAGIC_LIES_WITHIN_BYTES)).filter(matters).count()
}

/// The usual properties, a dictionary of 2^n or 3 × 2^n bytes, and a sane or unknown length.
fn is_lzma(head: &[u8]) -> bool {
    let dictionary = head.le32(1);
    let length = head.le64(5);
    head.starts_with(b"\x5d")
        && dictionary >= 4096
        && matches!(dictionary >> dictionary.trailing_zeros(), 1 | 3)
        && (length == u64::MAX || (1..1 << 44).contains(&length))
}

fn is_compress(head: &[u8]) -> bool {
    matches!(head, [0x1f, 0x9d, 0x89..=0x90, ..])
}

/// The first member's name has the stated length.
fn is_binary_cpio(head: &[u8]) -> bool {
    let name_bytes = match head {
        [0xc7, 0x71, ..] => head.le16(20),
        [0x71, 0xc7, ..] => head.be16(20),
        _ => return false,
    };
    let name = head.tail(26).iter().take_while(|&&byte| byte != 0);
    name_bytes > 1 && name.count() as u64 + 1 == name_bytes
}

fn is_zlib(head: &[u8]) -> bool {
    let mut plain = ZlibDecoder::new(head).take(ZLIB_PROOF_BYTES);
    head.starts_with(b"\x78") && std::io::copy(&mut plain, &mut std::io::sink()).is_ok()
}

/// A length in hexadecimal on a line of its own, and a line end just that far on.
fn is_chunked(head: &[u8]) -> bool {
    let Some((line, rest)) = first_line(head) else {
        return false;
    };
    let digits = line.split(';').next().unwrap_or_default();
    usize::from_str_radix(digits, 16)
        .is_ok_and(|length| length > 0 && (length >= rest.len() || rest.holds(length, b"\r\n")))
}

fn is_form(head: &[u8]) -> bool {
    first_line(head).is_some_and(|(line, rest)| {
        line.starts_with("--") && rest.field(0, 8).eq_ignore_ascii_case(b"content-")
    })
}

fn first_line(head: &[u8]) -> Option<(&str, &[u8])> {
    const MAX_LINE_BYTES: usize = 256;
    let end = memchr::memmem::find(&head[..head.len().min(MAX_LINE_BYTES)], b"\r\n")?;
    Some((str::from_utf8(&head[..end]).ok()?, &head[end + 2..]))
}
