//! Real loop devices as sources and targets.

use std::fs;

use pvclone_rig::{KIB, MIB, allocated};

use crate::harness::{BINARY, Scratch, assert_notes, number};

const SECTORS: [&str; 2] = ["--sector-size 512", "--sector-size 4096"];
const DIRTY: &[(u64, u64)] = &[(0, 8 * MIB)];
/// Zeros at the start, in the middle and at the end.
const ISLANDS: &[(u64, u64)] = &[(MIB, 2 * MIB + 5), (4 * MIB + 8 * KIB, 3 * MIB - 9 * KIB)];

#[test]
#[ignore = "needs root and loop devices"]
fn every_source_zero_reads_as_zero_on_a_dirty_device_of_either_sector_size() {
    for (from, to) in SECTORS.into_iter().flat_map(|from| SECTORS.map(|to| (from, to))) {
        for direct in ["always", "never"] {
            let here = Scratch::new();
            let _source = here.device("source", 8 * MIB, ISLANDS, from);
            let _target = here.device("target", 8 * MIB, DIRTY, to);
            let summary = here.json(&format!("copy source target --verify --direct {direct}"));
            here.assert_same("source.backing", "target.backing");
            let used = if direct == "always" { "direct" } else { "buffered" };
            assert!(summary["source_io"] == used && summary["target_io"] == used);
            assert_eq!(summary["notes"].to_string().contains("sectors of"), from != to);
        }
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn the_tail_of_a_larger_device_is_kept_to_the_byte_or_zeroed_on_request() {
    for (sector, size) in SECTORS.into_iter().flat_map(|s| [1, 1_000_000, 4 * MIB].map(|n| (s, n)))
    {
        let here = Scratch::new();
        let _target = here.device("target", 8 * MIB, DIRTY, sector);
        here.image("old", 8 * MIB, DIRTY);
        here.sh(&format!("seq 100000 | head -c {size} > image; truncate -s {size} image"));
        let summary = here.json("copy image target");
        assert_notes(&summary, "--zero-tail");
        assert_eq!(summary["notes"].to_string().contains("not a multiple"), size == 1_000_000);
        here.sh(&format!("cmp -n {size} image target.backing; cmp -i {size} old target.backing"));
        let check = format!("digest target --check {}", summary["digest"].as_str().unwrap());
        here.run(&check).succeeds();
        here.json("copy image target --zero-tail");
        here.sh("truncate -s 8M image; cmp image target.backing");
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn all_four_pairings_give_one_digest_and_stay_thin_unless_preallocated() {
    for (option, space) in [("", 4 * MIB..5 * MIB), ("--preallocate", 256 * MIB..257 * MIB)] {
        let here = Scratch::over_tls();
        let data = [(0, MIB), (100 * MIB, 3 * MIB)];
        let _source = here.device("device", 256 * MIB, &data, "--read-only");
        here.image("directory/disk.img", 256 * MIB, &data);
        let digest = &here.json("digest device")["digest"];
        for source in ["device", "directory"] {
            let _target = here.device("block", 256 * MIB, &[], "");
            here.sh("rm -rf files; mkdir files");
            for (target, file) in [("block", "block.backing"), ("files", "files/disk.img")] {
                let summary = here.json(&format!("copy {source} {target} {option}"));
                assert!(summary["digest"] == *digest && number(&summary, "wire_bytes") < 5 * MIB);
                assert!(space.contains(&allocated(here.path(file))), "{source} {target} {option}");
                here.assert_same("directory/disk.img", file);
            }
            here.sh("rm block.backing");
        }
    }
}

#[test]
#[ignore = "needs root, loop devices and e2fsprogs"]
fn a_real_ext4_disk_passes_cmp_and_e2fsck() {
    let here = Scratch::new();
    let repository = env!("CARGO_MANIFEST_DIR");
    here.sh(&format!("mkfs.ext4 -q -d {repository}/src source.backing 64M"));
    let _source = here.attach("source", "");
    let _target = here.device("target", 64 * MIB, &[(0, 64 * MIB)], "");
    let server = here.serve("target");
    assert_eq!(here.json("send source")["digest"], server.finish().json()["digest"]);
    here.sh("cmp source.backing target.backing; e2fsck -fn target");
}

#[test]
#[ignore = "needs root, loop devices, e2fsprogs, xfsprogs, btrfs-progs and fdisk"]
fn a_device_with_a_signature_needs_the_receivers_overwrite() {
    for (make, words) in [
        ("mkfs.ext4 -q", "ext4"),
        ("mkfs.xfs -q", "XFS"),
        ("mkfs.btrfs -q", "btrfs"),
        ("mkswap", "swap"),
        ("echo 'label: gpt' | sfdisk -q", "GPT"),
        ("echo ',' | sfdisk -q", "MBR"),
    ] {
        let here = Scratch::new();
        here.image("image", MIB, &[(0, MIB)]);
        here.sh(&format!(
            "truncate -s 300M target.backing; {make} target.backing; cp target.backing old"
        ));
        let _target = here.attach("target", "");
        let mut server = here.serve("target");
        here.run("PVCLONE_OVERWRITE=true send image").fails(1, &[words, "--overwrite"]);
        server.wait_for("--overwrite");
        here.assert_same("old", "target.backing");
        here.json("copy image target --overwrite");
    }
}

#[test]
#[ignore = "needs root, loop devices and e2fsprogs"]
fn a_device_that_is_small_read_only_mounted_or_the_source_is_refused() {
    let here = Scratch::new();
    here.image("image", 8 * MIB, DIRTY);
    let _short = here.device("short", 8 * MIB - 512, &[], "");
    here.run("copy image short").fails(1, &["too small", "8388608", "8388096"]);
    assert_eq!(allocated(here.path("short.backing")), 0);
    let _locked = here.device("locked", 8 * MIB, &[], "--read-only");
    here.run("copy image locked").fails(1, &["read-only"]);

    here.sh("mkfs.ext4 -q disk.backing 16M");
    let disk = here.attach("disk", "");
    here.sh("cp -aL disk twin");
    for line in ["disk twin", "disk disk.backing", "disk.backing disk"] {
        here.run(&format!("copy {line} --overwrite")).fails(1, &["the source itself"]);
    }
    let mount = disk.mount("rw");
    for target in ["disk", "disk.backing"] {
        here.run(&format!("copy image {target} --overwrite")).fails(1, &["is mounted"]);
    }
    here.run("copy disk early").fails(1, &["mounted read-write", "--live"]);
    assert_eq!(here.json("copy disk early --live")["consistent"], false);
    here.run(&format!("copy disk {} --live", mount.path().display()))
        .fails(1, &["the source itself"]);
    mount.run("mount -o remount,ro");
    assert_eq!(here.json("copy disk early --overwrite")["consistent"], true);
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_device_that_cannot_be_opened_shows_its_owner_our_ids_and_the_fix() {
    let here = Scratch::new();
    here.image("image", MIB, &[]);
    let _device = here.device("device", MIB, &[], "");
    here.sh("chown 0:6 device; chmod 660 device");
    for line in ["copy image device", "copy device new"] {
        let words = ["0:6", "0660", "uid 107", "device_ownership_from_security_context"];
        here.run_unprivileged(line).fails(1, &words);
    }
}

#[test]
#[ignore = "needs root, loop devices and e2fsprogs"]
fn space_is_judged_by_the_data_before_anything_is_sent() {
    let here = Scratch::new();
    let _volume = here.filesystem("volume", "ext4", 64 * MIB);
    let _dense = here.device("dense", 64 * MIB, &[(0, 64 * MIB)], "");
    here.run("copy dense volume").fails(1, &["too small", "needs 67108864 bytes", "free"]);
    assert_eq!(here.sh("ls -A volume/"), "lost+found\n");
    let _thin = here.device("thin", 256 * MIB, &[(0, 40 * MIB)], "");
    here.run("copy thin volume --preallocate").fails(1, &["too small"]);
    here.json("copy thin volume");
    // There is no room for a second copy.
    pvclone_rig::write_at(here.path("thin"), 7 * MIB, &[1; 4096]);
    assert!(number(&here.json("copy thin volume --overwrite"), "reused_bytes") > 39 * MIB);
    here.assert_same("thin", "volume/disk.img");
    let _exact = here.device("exact", 256 * MIB, &[], "");
    here.json("copy volume exact");
    here.assert_same("thin", "exact");
}

#[test]
#[ignore = "needs root, loop devices, e2fsprogs and fincore"]
fn buffered_io_leaves_nothing_in_the_page_cache() {
    let here = Scratch::new();
    let _volume = here.filesystem("volume", "ext4", 256 * MIB);
    here.image("volume/source/large", 64 * MIB + 1, &[(0, 64 * MIB + 1)]);
    here.image("volume/source/small", 100 * KIB, &[(0, 100 * KIB)]);
    let cached = |files: &str| -> u64 {
        here.sh(&format!("fincore -bnro RES {files}"))
            .lines()
            .map(|n| n.parse::<u64>().unwrap())
            .sum()
    };
    here.sh("sync -f volume/");
    assert!(cached("volume/source/*") > 0);
    here.json("copy volume/source volume/target --direct never");
    assert!(cached("volume/source/* volume/target/*") < 8 * MIB);
    assert_eq!(cached("volume/target/small"), 0);
}

#[test]
#[ignore = "needs strace"]
fn a_seccomp_profile_that_refuses_newer_calls_changes_nothing() {
    for errno in ["EPERM", "ENOSYS"] {
        let here = Scratch::new();
        pvclone_rig::random_tree(here.path("source"), 40, &mut fastrand::Rng::with_seed(1));
        let calls = "io_uring_setup,openat2";
        here.sh(&format!(
            "strace -f -o trace -e trace={calls} -e inject={calls}:error={errno} {BINARY} copy source target"
        ));
        here.assert_same_tree("source", "target");
        let trace = fs::read_to_string(here.path("trace")).unwrap();
        assert!(trace.contains("INJECTED") && !trace.contains("io_uring"));
    }
}
