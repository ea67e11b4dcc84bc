//! Tells an image's format from its first sector, and refuses one that needs another file.
//!
//! This comes before `qemu-img` sees the image, since merely opening it can open what it names.

use crate::error::{Error, Result, bail, failure};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Format {
    /// As `qemu-img` calls it.
    pub(super) name: &'static str,
    /// The size of the disk, where the first sector tells.
    pub(super) disk_bytes: Option<u64>,
}

impl Format {
    /// None for a raw image.
    pub(super) fn of(head: &[u8]) -> Result<Option<Self>> {
        let field = |at: usize, bytes: usize| head.iter().skip(at).take(bytes);
        let big =
            |at, bytes| field(at, bytes).fold(0, |sum: u64, &byte| sum << 8 | u64::from(byte));
        let little = |at, bytes| {
            field(at, bytes).rev().fold(0, |sum: u64, &byte| sum << 8 | u64::from(byte))
        };
        let (name, disk_bytes, reference) = match head {
            [b'Q', b'F', b'I', 0xfb, ..] => {
                let has_data_file = big(4, 4) >= 3 && big(72, 8) & 4 != 0;
                let backing = (big(8, 8) != 0).then_some("a backing file");
                ("qcow2", Some(big(24, 8)), backing.or(has_data_file.then_some("a data file")))
            }
            // With no capacity, it is a descriptor in disguise.
            [b'K', b'D', b'M', b'V', ..] => (
                "vmdk",
                Some(little(12, 8).saturating_mul(512)),
                (little(12, 8) == 0).then_some("extents"),
            ),
            _ if head.starts_with(b"# Disk DescriptorFile") => ("vmdk", None, Some("extents")),
            _ if head.starts_with(b"conectix") => {
                ("vpc", Some(big(48, 8)), (big(60, 4) == 4).then_some("a parent disk"))
            }
            _ if head.starts_with(b"vhdxfile") => ("vhdx", None, None),
            _ if little(0x40, 4) == 0xbeda_107f => {
                ("vdi", Some(little(0x170, 8)), (little(0x4c, 4) > 2).then_some("a parent disk"))
            }
            _ if [&b"QED\0"[..], b"COWD", b"WithoutFreeSpace", b"WithouFreSpacExt"]
                .iter()
                .any(|magic| head.starts_with(magic)) =>
            {
                bail!(
                    Refused,
                    "the image is in a format that is not supported; convert it to qcow2 or raw"
                )
            }
            _ => return Ok(None),
        };
        match reference {
            Some(what) => Err(refers_to(what)),
            None => Ok(Some(Self { name, disk_bytes })),
        }
    }
}

pub(super) fn refers_to(what: &str) -> Error {
    failure!(
        Refused,
        "the image refers to another file ({what}); make it self-contained with `qemu-img convert`"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn no_accepted_qcow2_header_names_a_backing_or_data_file() {
        let mut valid = [b"QFI\xfb\0\0\0\x03", &[0; 96][..]].concat();
        valid[29] = 0x10;
        assert_eq!(
            Format::of(&valid).unwrap(),
            Some(Format { name: "qcow2", disk_bytes: Some(1 << 20) })
        );
        for mut head in mutations(&valid) {
            Format::of(&head).ok();
            head.resize(512, 0);
            if Format::of(&head).is_ok_and(|found| found.is_some()) {
                assert!(
                    head[8..16] == [0; 8] && (head[79] & 4 == 0 || head[4..8] < [0, 0, 0, 3][..])
                );
            }
        }
    }
}
