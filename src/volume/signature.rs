//! Recognises a device that someone may still want: a filesystem, a partition table and the like.

use super::{handle::Handle, pages::within_block};
use crate::error::Result;

const WINDOW_BYTES: u64 = 256 << 10;
const RAID_MAGIC: &[u8] = b"\xfc\x4e\x2b\xa9";

/// The more telling ones come first: many formats also end their first sector like an MBR.
const AT_START: &[(usize, &[u8], &str)] = &[
    (0, b"XFSB", "an XFS filesystem"),
    (0x1_0040, b"_BHRfS_M", "a btrfs filesystem"),
    (512, b"EFI PART", "a GPT partition table"),
    (4096, b"EFI PART", "a GPT partition table"),
    (0, b"LUKS\xba\xbe", "a LUKS volume"),
    (0x4000, b"SKUL\xba\xbe", "a LUKS volume"),
    (0, b"LABELONE", "an LVM physical volume"),
    (512, b"LABELONE", "an LVM physical volume"),
    (1024, b"LABELONE", "an LVM physical volume"),
    (1536, b"LABELONE", "an LVM physical volume"),
    (0, RAID_MAGIC, "a RAID member"),
    (4096, RAID_MAGIC, "a RAID member"),
    (4086, b"SWAPSPACE2", "a swap area"),
    (65526, b"SWAPSPACE2", "a swap area"),
    (0, b"bluestore block device", "a Ceph OSD"),
    (4120, b"\xc6\x85\x73\xf6\x4e\x1a", "a bcache or bcachefs volume"),
    (0x8001, b"CD001", "an ISO 9660 filesystem"),
    (0x8001, b"BEA01", "a UDF filesystem"),
    (3, b"NTFS    ", "an NTFS filesystem"),
    (3, b"EXFAT   ", "an exFAT filesystem"),
    (3, b"-FVE-FS-", "a BitLocker volume"),
    (54, b"FAT1", "a FAT filesystem"),
    (82, b"FAT32", "a FAT filesystem"),
    (1024, b"\x10\x20\xf5\xf2", "an F2FS filesystem"),
    (1024, b"\xe2\xe1\xf5\xe0", "an EROFS filesystem"),
    (0, b"hsqs", "a SquashFS filesystem"),
    (0x2000, b"OCFSV2", "an OCFS2 filesystem"),
    (0x1_0000, b"\x01\x16\x19\x70", "a GFS2 filesystem"),
    (0x8000, b"JFS1", "a JFS filesystem"),
    (32, b"ORCLDISK", "an Oracle ASM disk"),
    (0, b"QFI\xfb", "a qcow2 image"),
    (0, b"KDMV", "a VMDK image"),
    (0, b"vhdxfile", "a VHDX image"),
    (1080, b"\x53\xef", "an ext2, ext3 or ext4 filesystem"),
    (510, b"\x55\xaa", "an MBR partition table or a boot sector"),
];

/// What a device of `size` bytes holds, in words, if it is something known.
pub(super) fn recognise(device: &Handle, size: u64) -> Result<Option<&'static str>> {
    let mut window = vec![0; within_block(size.min(WINDOW_BYTES))];
    device.read_unaligned(&mut window, 0)?;
    if let Some(found) = at_start(&window) {
        return Ok(Some(found));
    }
    let start = size - window.len() as u64;
    device.read_unaligned(&mut window, start)?;
    Ok(at_end(&window))
}

fn at_start(head: &[u8]) -> Option<&'static str> {
    let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
    let known = AT_START.iter().find(|(at, magic, _)| has(*at, magic));
    let mut uberblocks = (128 << 10..256 << 10).step_by(1024);
    let zfs = uberblocks.any(|at| has(at, b"\x0c\xb1\xba\0\0\0\0\0"));
    known.map(|(_, _, name)| *name).or(zfs.then_some("a ZFS pool member"))
}

fn at_end(tail: &[u8]) -> Option<&'static str> {
    tail.rchunks(512).find_map(|sector| match sector {
        _ if sector.starts_with(b"EFI PART") => Some("a backup GPT partition table"),
        _ if sector.starts_with(RAID_MAGIC) => Some("a RAID member"),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_signature_is_found_only_when_whole() {
        for (at, magic, name) in AT_START {
            let mut head = vec![0xaa; at + magic.len()];
            head[*at..].copy_from_slice(magic);
            assert_eq!(at_start(&head), Some(*name));
            assert_eq!(at_start(&head[..head.len() - 1]), None);
        }
    }
}
