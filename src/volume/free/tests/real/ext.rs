//! Real ext2, ext3 and ext4.

use std::os::unix::fs::FileExt;

use super::super::*;
use super::rig::*;

pub const CHECKER: &str = "e2fsck -fn";

fn make(size_mib: u64, options: &str) -> Image {
    eprintln!("mke2fs {options}");
    let image = Image::new(size_mib * MIB);
    sh(&format!("mke2fs -qF {options} {}", image.path()));
    image
}

/// The free bytes according to `dumpe2fs`.
fn listed(image: &Image) -> Vec<Range<u64>> {
    let dump = sh(&format!("dumpe2fs {}", image.path()));
    let number = |text: &str| text.trim().parse::<u64>().unwrap();
    let size = |name| dump.lines().find_map(|line| line.strip_prefix(name)).map(number);
    let block = size("Block size:").unwrap();
    let cluster = size("Cluster size:").unwrap_or(block);
    (dump.lines().filter_map(|line| line.strip_prefix("  Free blocks: ")))
        .flat_map(|line| line.split_terminator(", "))
        .map(|run| run.split_once('-').unwrap_or((run, run)))
        .map(|(first, last)| number(first) * block..number(last) * block + cluster)
        .collect()
}

#[test]
#[ignore = "needs root, loop devices and e2fsprogs"]
fn aged_filesystems_survive_zeroing() {
    for (size_mib, options) in [
        (100, "-t ext2"),
        (100, "-t ext2 -b 2048 -O ^sparse_super,^resize_inode"),
        (300, "-t ext3 -b 4096"),
        (100, "-t ext3 -b 1024 -E stride=7"),
        (1100, "-t ext4 -b 4096"),
        (201, "-t ext4 -b 1024 -O metadata_csum_seed,orphan_file,fast_commit"),
        (200, "-t ext4 -b 4096 -g 2048 -O ^flex_bg,^64bit"),
        (200, "-t ext4 -b 1024 -O ^metadata_csum,uninit_bg"),
        (200, "-t ext4 -b 1024 -O ^metadata_csum,uninit_bg,^64bit,^flex_bg"),
        (200, "-t ext4 -b 2048 -O ^metadata_csum,^has_journal"),
        (200, "-t ext4 -b 1024 -g 1024 -O meta_bg,^resize_inode"),
        (200, "-t ext4 -b 1024 -g 1024 -O meta_bg,^resize_inode,^flex_bg,^64bit"),
        (200, "-t ext4 -b 1024 -O sparse_super2"),
        (200, "-t ext4 -b 1024 -O sparse_super2 -E num_backup_sb=0,packed_meta_blocks=1"),
        (200, "-t ext4 -b 1024 -g 1024 -G 128 -i 2048"),
        (5000, "-t ext4 -b 4096 -O bigalloc -C 16384 -J size=8"),
        (300, "-t ext4 -b 1024 -O bigalloc -C 4096"),
        (900, "-t ext4 -b 1024 -O bigalloc,meta_bg,^resize_inode -C 2048"),
        (200, "-t ext4 -O inline_data,ea_inode,large_dir,encrypt,verity -E desc_size=128"),
    ] {
        let image = make(size_mib, options);
        let files = image.attach("").age("noinit_itable", 400);
        prove(&image, &listed(&image), CHECKER, &files);
    }
}

#[test]
#[ignore = "needs root, loop devices and e2fsprogs"]
fn filesystems_that_a_kernel_may_not_mount_survive_zeroing() {
    for (size_mib, options) in [
        (9000, "-t ext4 -b 65536 -J size=64"),
        (100, "-t ext4 -O quota,project,casefold"),
        (100, "-t ext4 -I 128"),
        (100, "-r 0"),
        // The journal is long enough for its extents to need a block of their own.
        (600, "-t ext4 -b 1024 -J size=200 -E lazy_journal_init=1"),
        (200_000, "-t ext4 -T largefile4 -J size=8 -O ^resize_inode"),
    ] {
        let image = make(size_mib, options);
        prove(&image, &listed(&image), CHECKER, &Files::new());
    }
}

#[test]
#[ignore = "needs root, loop devices and e2fsprogs"]
fn resized_and_relabelled_filesystems_survive_zeroing() {
    let image = make(100, "-t ext4 -b 1024 -O metadata_csum_seed");
    let files = image.attach("").age("rw", 400);
    for step in ["tune2fs -U random $0", "resize2fs -f $0 700M", "resize2fs -f $0 60M"] {
        sh(&step.replace("$0", &image.path()));
        prove(&image, &listed(&image), CHECKER, &files);
    }
}

#[test]
#[ignore = "needs root, loop devices, e2fsprogs and xfs_io"]
fn mounted_and_crashed_filesystems_are_copied_whole() {
    for options in ["-t ext4", "-t ext4 -O orphan_file", "-t ext4 -O ^has_journal", "-t ext3"] {
        let image = make(100, options);
        let device = image.attach("");
        let mount = device.mount("rw");
        mount.age(100);
        mount.sync();
        assert_declined(&image.survey(), "is mounted");
        mount.crash();
        assert_declined(&image.survey(), "");
        if !options.contains("^has_journal") {
            let files = device.mount("rw").files();
            prove(&image, &listed(&image), CHECKER, &files);
        }
    }
}

#[test]
#[ignore = "needs root, loop devices, e2fsprogs and xfs_io"]
fn a_full_journal_is_noticed_without_the_recovery_flag() {
    for options in ["-t ext4", "-t ext3"] {
        let image = make(100, options);
        let device = image.attach("");
        let mount = device.mount("rw");
        mount.age(100);
        mount.crash();
        let commands = "feature -needs_recovery\nssv last_orphan 0";
        sh(&format!("echo '{commands}' | debugfs -w -f - {}", image.path()));
        assert_declined(&image.survey(), "holds transactions");
    }
}

#[test]
#[ignore = "needs e2fsprogs"]
fn edited_metadata_is_copied_whole() {
    for (commands, reason) in [
        ("ssv state 3", "recorded errors"),
        ("ssv last_orphan 12", "orphaned"),
        ("feature replica", "unknown features"),
        ("ssv journal_inum 0", "another device"),
        ("ssv free_blocks_count 5", "groups disagree"),
        ("freeb 2", "marks metadata as free"),
        ("setb 8000", "group 0 disagree"),
        ("set_bg 3 checksum 1", "bad checksum"),
        ("set_bg 0 flags 2\nset_bg 0 checksum calc", "is invalid"),
    ] {
        let image = make(100, "-t ext4 -b 1024 -N 1000");
        assert!(!image.survey().free.is_empty());
        sh(&format!("echo '{commands}' | debugfs -w -f - {}", image.path()));
        assert_declined(&image.survey(), reason);
    }
}

#[test]
#[ignore = "needs e2fsprogs"]
fn a_filesystem_that_another_host_holds_is_copied_whole() {
    let image = make(100, "-t ext4 -b 1024 -O mmp");
    assert_free(&image.survey(), &rounded(&listed(&image), 0));
    let dump = sh(&format!("dumpe2fs -h {}", image.path()));
    let block = dump.lines().find_map(|line| line.strip_prefix("MMP block number:"));
    let block: u64 = block.unwrap().trim().parse().unwrap();
    image.file().write_all_at(&[1, 0, 0, 0], block * 1024 + 4).unwrap();
    assert_declined(&image.survey(), "multi-mount");
}

#[test]
#[ignore = "needs root, loop devices and e2fsprogs"]
fn flipped_bits_never_free_a_used_block() {
    for options in ["-t ext4", "-t ext4 -O ^metadata_csum,uninit_bg", "-t ext3"] {
        let image = make(40, &format!("-b 1024 {options}"));
        let files = image.attach("").age("rw", 300);
        let dump = sh(&format!("dumpe2fs {}", image.path()));
        let mut structures = vec![1024..1024 + 0x68, 1024..2048, 2048..2048 + 160];
        for rest in dump.split("Block bitmap at ").skip(1) {
            let block: u64 = rest.split(' ').next().unwrap().parse().unwrap();
            structures.push(block * 1024..block * 1024 + 1024);
        }
        assert_flips_are_safe(&image, &structures, 400);
        prove(&image, &listed(&image), CHECKER, &files);
    }
}
