//! Real LVM metadata. Volumes are never activated, so filesystems are copied into their extents.

use std::os::unix::fs::FileExt;

use super::super::*;
use super::rig::*;

/// Runs an LVM command that sees only this device, and keeps no backup.
fn lvm(device: &Device, command: &str) -> String {
    let path = device.kernel_name();
    sh(&format!(
        "lvm {} --driverloaded n --devices {path} --config 'backup {{ backup = 0 archive = 0 }}'",
        command.replace("DEVICE", path)
    ))
}

/// The bytes of the disk that `pvs` gives to a volume, in its order. The free ones have no name.
fn listed(device: &Device, name: &str) -> Vec<Range<u64>> {
    let fields = "seg_start_pe,pe_start,vg_extent_size,pvseg_start,pvseg_size,lv_name";
    let report = lvm(
        device,
        &format!("pvs --segments --noheadings --units b --nosuffix -o {fields} DEVICE"),
    );
    let mut rows: Vec<(u64, Range<u64>)> = Vec::new();
    for words in report.lines().map(|line| line.split_whitespace().collect::<Vec<&str>>()) {
        let [order, base, extent, first, count] =
            [0, 1, 2, 3, 4].map(|at| words[at].parse::<u64>().unwrap());
        if words.get(5).copied().unwrap_or_default() == name {
            rows.push((order, base + first * extent..base + (first + count) * extent));
        }
    }
    rows.sort_by_key(|(order, range)| (*order, range.start));
    rows.into_iter().map(|(_, range)| range).collect()
}

/// Copies a volume's bytes into its segments, or out of them.
fn carry(disk: &Image, segments: &[Range<u64>], volume: &Image, is_inward: bool) {
    let mut within = 0;
    for segment in segments {
        let mut ends = [(disk, segment.start), (volume, within)];
        ends.rotate_left(usize::from(is_inward));
        let mut bytes = vec![0; index(segment.end - segment.start)];
        FileExt::read_exact_at(ends[0].0.file(), &mut bytes, ends[0].1).unwrap();
        ends[1].0.file().write_all_at(&bytes, ends[1].1).unwrap();
        within += bytes.len() as u64;
    }
}

#[test]
#[ignore = "needs root, loop devices, lvm2, e2fsprogs, xfsprogs and btrfs-progs"]
fn aged_filesystems_in_scattered_volumes_survive_zeroing() {
    for (physical, extent_mib, make, checker) in [
        ("", 4, "mkfs.xfs -qfK", super::xfs::CHECKER),
        ("--pvmetadatacopies 2 --dataalignment 68k", 1, "mkfs.ext4 -qF -E nodiscard", "e2fsck -fn"),
        ("--bootloaderareasize 2m --metadatasize 64k", 8, "mkfs.btrfs -qfK", super::btrfs::CHECKER),
    ] {
        let disk = Image::of_noise(460 * MIB);
        let device = disk.attach("");
        let at = |mib: Range<u64>| {
            format!("DEVICE:{}-{}", mib.start / extent_mib, mib.end / extent_mib - 1)
        };
        lvm(&device, &format!("pvcreate -ffy {physical} DEVICE"));
        lvm(&device, &format!("vgcreate -s {extent_mib}m pvclonetest DEVICE"));
        let create = "lvcreate -an -Zn -Wn pvclonetest";
        lvm(&device, &format!("{create} -n root -L 120m {}", at(320..440)));
        for place in [8..120, 200..288] {
            lvm(
                &device,
                &format!(
                    "lvextend -L +{}m pvclonetest/root {}",
                    place.end - place.start,
                    at(place)
                ),
            );
        }
        lvm(&device, &format!("{create} -n swap -L 16m {}", at(128..144)));
        // Enough changes for the smallest ring of metadata to wrap.
        (0..40).for_each(|nth| {
            drop(lvm(&device, &format!("lvchange --addtag t{nth} pvclonetest/swap")))
        });

        let root = Image::of_noise(320 * MIB);
        root.attach("").run(make);
        let files = root.attach("").age("rw", 1000);
        let swap = Image::of_noise(16 * MIB);
        sh(&format!("mkswap -q {}", swap.path()));
        let [root_segments, swap_segments, unallocated] =
            ["root", "swap", ""].map(|name| listed(&device, name));
        carry(&disk, &root_segments, &root, true);
        carry(&disk, &swap_segments, &swap, true);

        let found = disk.survey();
        let saved: Vec<u64> =
            found.regions[0].volumes.iter().map(|volume| volume.free_bytes).collect();
        assert_eq!(saved, [total(&root.survey().free), 16 * MIB - 4096, total(&unallocated)]);
        assert!(saved[0] > 100 * MIB && is_subset(&unallocated, &found.free));
        drop(device);
        disk.zero(&found.free);
        let device = disk.attach("");
        lvm(&device, "pvck DEVICE");
        lvm(&device, "vgck pvclonetest");
        assert_eq!(listed(&device, "root"), root_segments);
        carry(&disk, &root_segments, &root, false);
        root.attach("").assert_intact(checker, &files);
    }
}
