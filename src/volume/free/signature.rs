//! Says which formats claim a region, from its first bytes.
//!
//! Formats that are never decoded are listed too. Some leave the first sectors alone, so a
//! filesystem's superblock can outlive the filesystem and describe their data as free.

use super::doubt::Checked;
use super::fields::Fields;
use super::window::Window;
use super::{ext, xfs};

/// Reaches the end of the first ZFS label, the farthest signature.
const HEAD_BYTES: u64 = 256 << 10;

const OTHERS: &[(&str, &[usize], &[u8])] = &[
    ("luks", &[0], b"LUKS\xba\xbe"),
    ("lvm", &[0, 512, 1024, 1536], b"LABELONE"),
    ("mdraid", &[0, 4096], b"\xfc\x4e\x2b\xa9"),
    ("bcache", &[4120], b"\xc6\x85\x73\xf6\x4e\x1a\x45\xca"),
    ("bluestore", &[0], b"bluestore block device"),
    ("asm", &[32], b"ORCLDISK"),
    ("btrfs", &[0x1_0040], b"_BHRfS_M"),
    ("swap", &[4086, 16374, 65526], b"SWAPSPACE2"),
    ("iso9660", &[0x8001], b"CD001"),
    ("ntfs", &[3], b"NTFS    "),
    ("exfat", &[3], b"EXFAT   "),
    ("vfat", &[54], b"FAT12   "),
    ("vfat", &[54], b"FAT16   "),
    ("vfat", &[82], b"FAT32   "),
    ("qcow2", &[0], b"QFI\xfb"),
];
const ZFS_UBERBLOCK_MAGIC: u64 = 0x00ba_b10c;

#[derive(Clone, Copy)]
pub(super) enum Content {
    Ext(&'static str),
    Xfs,
    Other(&'static str),
}

impl Content {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ext(name) | Self::Other(name) => name,
            Self::Xfs => "xfs",
        }
    }
}

/// The first bytes of a region.
pub(super) struct Head(Vec<u8>);

impl Head {
    pub fn read(window: &Window) -> Checked<Self> {
        (window.read(0, HEAD_BYTES.min(window.size_bytes()))).map(Self)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Every format whose signature is present.
    pub fn contents(&self) -> Vec<Content> {
        let head = self.bytes();
        let mut found = Vec::from_iter(ext::detect(head).map(Content::Ext));
        if xfs::detect(head) {
            found.push(Content::Xfs);
        }
        for &(name, offsets, magic) in OTHERS {
            if offsets.iter().any(|&at| head.holds(at, magic)) {
                found.push(Content::Other(name));
            }
        }
        let mut uberblocks = head.tail(128 << 10).chunks_exact(1024);
        if uberblocks.any(|block| [block.le64(0), block.be64(0)].contains(&ZFS_UBERBLOCK_MAGIC)) {
            found.push(Content::Other("zfs"));
        }
        found
    }
}
