//! The headers of the images that `qemu-img` converts, and the footer of a fixed VHD.
//!
//! An image that needs another file is found out here, before `qemu-img` can open what it names.

use memchr::memmem;

use super::classify::Foreign;
use crate::volume::signature::fields::{Fields, index};

pub(super) const VHD_FOOTER_BYTES: usize = 512;
const VHD_FIXED: u64 = 2;
const VHD_DIFFERENCING: u64 = 4;
const SECTOR_BYTES: u64 = 512;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Format {
    /// As `qemu-img` calls it.
    pub(super) driver: &'static str,
    /// As people call it.
    pub(super) words: &'static str,
    /// For the driver, as `NAME=VALUE`.
    pub(super) option: Option<&'static str>,
    /// The size of the disk, where the header tells.
    pub(super) disk_bytes: Option<u64>,
}

impl Format {
    /// None unless a header checks out beyond its magic number.
    pub(super) fn of(head: &[u8]) -> Option<Result<Self, Foreign>> {
        let grain_sectors = head.le64(20);
        if head.starts_with(b"KDMV") && head.le32(4) <= 3 && grain_sectors.is_power_of_two() {
            Some(Self::vmdk(head))
        } else if is_vhd_footer(head.field(0, VHD_FOOTER_BYTES)) && head.be32(60) != VHD_FIXED {
            Some(Self::vhd(head))
        } else if head.starts_with(b"vhdxfile") {
            Some(Ok(Self::new("vhdx", "VHDX", None)))
        } else if head.le32(0x40) == 0xbeda_107f {
            Some(match head.le32(0x4c) {
                ..=2 => Ok(Self::new("vdi", "VDI", Some(head.le64(0x170)))),
                _ => Err(Foreign::referring_to("a parent disk")),
            })
        } else {
            None
        }
    }

    fn new(driver: &'static str, words: &'static str, disk_bytes: Option<u64>) -> Self {
        Self { driver, words, option: None, disk_bytes }
    }

    fn vmdk(head: &[u8]) -> Result<Self, Foreign> {
        let in_bytes = |at: usize| head.le64(at).saturating_mul(SECTOR_BYTES);
        let disk_bytes = in_bytes(12);
        let descriptor = head.tail(index(in_bytes(28)));
        let descriptor = &descriptor[..descriptor.len().min(index(in_bytes(36)))];
        let says = |words: &[u8]| memmem::find(descriptor, words).is_some();
        if disk_bytes == 0 {
            // It is a descriptor in disguise.
            Err(Foreign::referring_to("extents"))
        } else if says(b"parentFileNameHint") {
            Err(Foreign::referring_to("a parent disk"))
        } else if !says(b"createType") {
            Err(Foreign::piece_of_split_vmdk())
        } else {
            Ok(Self::new("vmdk", "VMDK", Some(disk_bytes)))
        }
    }

    fn vhd(head: &[u8]) -> Result<Self, Foreign> {
        if head.be32(60) == VHD_DIFFERENCING {
            return Err(Foreign::referring_to("a parent disk"));
        }
        // Only these two size a disk by its geometry, which rounds down. Before version 10,
        // qemu-img assumed that of VirtualBox and Azure too, and so cut the end off their disks.
        let option = match head.field(28, 4) {
            b"vpc " | b"qemu" => "force_size_calc=chs",
            _ => "force_size_calc=current_size",
        };
        Ok(Self { option: Some(option), ..Self::new("vpc", "VHD", Some(head.be64(48))) })
    }
}

/// Whether these bytes are the footer that makes a fixed VHD of the `disk_bytes` before them.
pub(super) fn is_fixed_vhd_footer(footer: &[u8], disk_bytes: u64) -> bool {
    is_vhd_footer(footer) && footer.be32(60) == VHD_FIXED && footer.be64(48) == disk_bytes
}

fn is_vhd_footer(footer: &[u8]) -> bool {
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>();
    footer.len() == VHD_FOOTER_BYTES
        && footer.starts_with(b"conectix")
        && u64::from(!(sum(&footer[..64]) + sum(&footer[68..]))) == footer.be32(64)
}
