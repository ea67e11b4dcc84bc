//! Real XFS.

use std::fs::File;

use rustix::fs::{FallocateFlags, fallocate};

use super::super::*;
use super::rig::*;

pub const CHECKER: &str = "xfs_repair -n";

fn make(options: &str) -> Image {
    eprintln!("mkfs.xfs {options}");
    let image = Image::new(401 * MIB);
    image.attach("").run(&format!("mkfs.xfs -q {options}"));
    image
}

fn print(image: &Image, structure: &str, field: &str) -> u64 {
    let text = sh(&format!("xfs_db -r -c '{structure}' -c 'p {field}' {}", image.path()));
    text.split_whitespace().last().unwrap().parse().unwrap()
}

/// The free bytes according to `xfs_db`, which also lists the free lists' blocks, first.
fn listed(image: &Image) -> Vec<Range<u64>> {
    let [block, group_blocks, groups] =
        ["blocksize", "agblocks", "agcount"].map(|field| print(image, "sb 0", field));
    let mut free = Vec::new();
    for group in 0..groups {
        let dump = sh(&format!("xfs_db -r -c 'freesp -d -a {group}' {}", image.path()));
        let rows = dump.lines().filter_map(|line| {
            let numbers: Result<Vec<u64>, _> = line.split_whitespace().map(str::parse).collect();
            <[u64; 3]>::try_from(numbers.ok()?).ok()
        });
        let reserved = print(image, &format!("agf {group}"), "flcount");
        free.extend(rows.skip(index(reserved)).map(|[_, first, count]| {
            let start = (group * group_blocks + first) * block;
            start..start + count * block
        }));
    }
    free.sort_by_key(|range| range.start);
    free
}

/// Leaves thousands of free extents and shared ones, so that the trees grow inner nodes.
fn fragment(mount: &Mount) {
    let path = mount.path().join("comb");
    std::fs::write(&path, vec![0x5a; 12 << 20]).unwrap();
    mount.sync();
    let file = File::options().write(true).open(&path).unwrap();
    let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    for nth in 0..1500 {
        fallocate(&file, mode, nth * 8192, 4096).unwrap();
    }
    sh(&format!("cp --reflink=auto {0} {0}2", path.display()));
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn aged_filesystems_survive_zeroing() {
    for (options, mount_options) in [
        ("", "rw"),
        ("-m rmapbt=1 -i nrext64=1", "logbsize=256k"),
        ("-b size=1024 -m rmapbt=1", "rw"),
        ("-s size=4096 -d agcount=5", "rw"),
        ("-m finobt=0,reflink=0,inobtcount=0,bigtime=0 -i sparse=0", "rw"),
        ("-b size=2048 -i size=1024 -n size=8192", "logbsize=64k"),
        ("-d su=256k,sw=2,agcount=3 -l su=256k", "rw"),
    ] {
        let image = make(options);
        assert_free(&image.survey(), &rounded(&listed(&image), 0));
        let files = {
            let device = image.attach("");
            let mount = device.mount(mount_options);
            fragment(&mount);
            mount.age(800);
            mount.files()
        };
        prove(&image, &listed(&image), CHECKER, &files);
    }
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn large_blocks_survive_zeroing() {
    let image = make("-b size=65536 -s size=32768");
    prove(&image, &listed(&image), CHECKER, &Files::new());
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn grown_relabelled_and_repaired_filesystems_survive_zeroing() {
    let image = make("");
    let files = image.attach("").age("rw", 400);
    image.file().set_len(777 * MIB).unwrap();
    image.attach("").mount("rw").run("xfs_growfs");
    prove(&image, &listed(&image), CHECKER, &files);
    for tool in ["xfs_admin -U generate", "xfs_repair -L"] {
        image.attach("").run(tool);
        prove(&image, &listed(&image), CHECKER, &files);
        // The kernel now writes into a log that the tool left on a later lap.
        drop(image.attach("").mount("rw"));
        prove(&image, &listed(&image), CHECKER, &files);
    }
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn a_log_that_wraps_is_still_judged_rightly() {
    let image = make("-l su=256k");
    let device = image.attach("");
    // Every flush takes a whole stripe unit, so the head laps the 64 MiB log.
    for round in 0..6 {
        let mount = device.mount("rw");
        for nth in 0..50 {
            let path = mount.path().join(format!("{round}-{nth}"));
            File::create(path).unwrap().sync_all().unwrap();
        }
        assert_declined(&image.survey(), "log needs recovery");
        drop(mount);
        assert_eq!(image.survey().regions[0].copied_whole_because, None);
    }
    let lsn = sh(&format!("xfs_db -r -c 'sb 0' -c 'p lsn' {}", image.path()));
    assert!(lsn.contains("0x2000"), "{lsn}");
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn mounted_and_crashed_filesystems_are_copied_whole() {
    let image = make("");
    let device = image.attach("");
    let mount = device.mount("rw");
    mount.age(200);
    mount.sync();
    assert_declined(&image.survey(), "log needs recovery");
    // This is how a system that shuts down leaves its root.
    mount.run("mount -o remount,ro");
    assert_free(&image.survey(), &rounded(&listed(&image), 0));
    mount.run("mount -o remount,rw");
    fragment(&mount);
    mount.crash();
    assert_declined(&image.survey(), "log needs recovery");
    let files = device.mount("rw").files();
    prove(&image, &listed(&image), CHECKER, &files);
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn edited_metadata_is_copied_whole() {
    let move_extent = |tree| format!("-c 'agf 0' -c 'addr {tree}' -c 'write recs[1].startblock 2'");
    for (commands, reason) in [
        ("-c 'sb 0' -c 'write fdblocks 5'", "groups disagree"),
        ("-c 'agf 1' -c 'write longest 5'", "count of free blocks"),
        ("-c 'agi 1' -c 'write unlinked[3] 131'", "orphaned"),
        ("-c 'agfl 1' -c 'write bno[1] 9000'", "in use as free"),
        ("-c 'agf 3' -c 'write -c crc 1'", "checksum"),
        (&move_extent("cntroot"), "two free-space trees"),
        (&[move_extent("bnoroot"), move_extent("cntroot")].join(" "), "in use as free"),
    ] {
        let image = make("");
        sh(&format!("xfs_db -x {commands} {}", image.path()));
        assert_declined(&image.survey(), reason);
    }
    assert_declined(&make("-m crc=0").survey(), "version 4");
    let log = Image::new(64 * MIB);
    let external = make(&format!("-l logdev={},size=64m", log.path()));
    assert_declined(&external.survey(), "another device");
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn flipped_bits_never_free_a_used_block() {
    let image = make("");
    let files = image.attach("").age("rw", 300);
    let group_bytes = print(&image, "sb 0", "agblocks") * 4096;
    let structures: Vec<_> = (0..4)
        .flat_map(|group| {
            [2048, 6 * 4096].map(|len| group * group_bytes..group * group_bytes + len)
        })
        .collect();
    assert_flips_are_safe(&image, &structures, 300);
    prove(&image, &listed(&image), CHECKER, &files);
}
