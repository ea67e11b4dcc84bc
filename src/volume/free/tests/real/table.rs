//! Real partition tables.

use super::super::*;
use super::rig::*;
use super::{ext, xfs};

/// A partition's number, its start and size in KiB, and its filesystem.
type Part = (u32, u64, u64, Option<&'static str>);

const PARTS: [Part; 4] = [
    (1, 1028, 60_000, Some("ext4")),
    (2, 62_464, 4096, None),
    (5, 69_632, 330_000, Some("xfs")),
    (6, 409_600, 40_000, Some("ext2")),
];

#[test]
#[ignore = "needs root, loop devices, sfdisk, e2fsprogs and xfsprogs"]
fn partitioned_disks_survive_zeroing() {
    for (label, sector) in [("gpt", 512), ("gpt", 4096), ("dos", 512), ("dos", 4096)] {
        eprintln!("{label} with {sector}-byte sectors");
        let image = Image::new(460 * MIB);
        // With small sectors, partitions start off the 4096-byte grid, as DOS left them.
        let bytes = |&(_, start, size, _): &Part| (start * 1024 - sector % 4096, size * 1024);
        let mut script = format!("label: {label}\n");
        for part in &PARTS {
            if label == "dos" && part.0 == 5 {
                let start = 66 * MIB / sector;
                let size = 390 * MIB / sector;
                script += &format!("p3: start={start}, size={size}, type=5\n");
            }
            let start = bytes(part).0 / sector;
            let size = bytes(part).1 / sector;
            script += &format!("p{}: start={start}, size={size}\n", part.0);
        }
        let disk = image.attach(&format!("--sector-size {sector}"));
        disk.run(&format!("echo '{script}' | sfdisk --no-reread --no-tell-kernel"));
        let table = disk.run("sfdisk --dump");

        let attach = |part| {
            let (start, size) = bytes(part);
            image.attach(&format!("--offset {start} --sizelimit {size}"))
        };
        let files = PARTS.each_ref().map(|part| {
            let device = attach(part);
            device.run(&format!("mkfs.{} -q", part.3?));
            Some(device.age("rw", 200))
        });
        // A volume is often larger than the image that was written to it.
        image.file().set_len(4096 * MIB).unwrap();
        let found = image.survey();
        assert_eq!(found.table, Some(if label == "dos" { "mbr" } else { "gpt" }));
        assert_eq!(found.regions.len(), PARTS.len());
        image.zero(&found.free);
        for ((part, region), files) in PARTS.iter().zip(&found.regions).zip(files) {
            assert_eq!((region.partition, region.filesystem), (Some(part.0), part.3));
            assert_eq!((region.offset_bytes, region.size_bytes), bytes(part));
            let Some(files) = files else { continue };
            assert!(region.free_bytes > region.size_bytes / 2, "{region:?}");
            let checker = if part.3 == Some("xfs") { xfs::CHECKER } else { ext::CHECKER };
            attach(part).assert_intact(checker, &files);
        }
        disk.run("blockdev --flushbufs");
        assert_eq!(disk.run("sfdisk --dump"), table);
    }
}

#[test]
#[ignore = "needs sgdisk"]
fn a_hybrid_mbr_is_copied_whole() {
    let image = Image::new(20 * MIB);
    sh(&format!("sgdisk --new 1:0:+8M --hybrid 1 {}", image.path()));
    assert_declined(&image.survey(), "protective MBR");
}
