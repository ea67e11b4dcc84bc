//! Real Btrfs.

use super::super::*;
use super::rig::*;

pub const CHECKER: &str = "btrfs check --check-data-csum";

fn make(options: &str) -> (Image, Device) {
    eprintln!("mkfs.btrfs {options}");
    let image = Image::of_noise(300 * MIB);
    let device = image.attach("");
    device.run(&format!("mkfs.btrfs -qfK {options}"));
    (image, device)
}

/// What `btrfs inspect-internal dump-tree` shows no extent to hold, less the reserved places.
fn listed(image: &Image, node_bytes: u64) -> Vec<Range<u64>> {
    let dump =
        |tree: &str| sh(&format!("btrfs inspect-internal dump-tree -t {tree} {}", image.path()));
    let words = |line: &str| {
        line.split([' ', '\t', '(', ')']).filter(|it| !it.is_empty()).map(String::from).collect()
    };
    let lines = |text: String| text.lines().map(words).collect::<Vec<Vec<String>>>();
    let number = |word: &String| word.parse::<u64>().unwrap();
    // Each stripe with the logical address of its chunk.
    let mut stripes: Vec<(u64, u64)> = Vec::new();
    let mut logical = 0;
    for line in lines(dump("chunk")) {
        match &line[..] {
            [_, _, _, _, kind, address, ..] if kind == "CHUNK_ITEM" => logical = number(address),
            [stripe, _, _, _, _, place] if stripe == "stripe" => {
                stripes.push((logical, number(place)))
            }
            _ => {}
        }
    }
    let mut used = vec![false; index(300 * MIB / 4096)];
    used[..256].fill(true);
    used[index(64 * MIB / 4096)..][..16].fill(true);
    for line in lines(dump("extent")).iter().filter(|line| line.len() > 5 && line[0] == "item") {
        let length = match line[4].as_str() {
            "EXTENT_ITEM" => number(&line[5]),
            "METADATA_ITEM" => node_bytes,
            _ => continue,
        };
        let start = number(&line[3]);
        let chunk = stripes.iter().map(|stripe| stripe.0).filter(|&chunk| chunk <= start).max();
        for (logical, place) in stripes.iter().filter(|stripe| Some(stripe.0) == chunk) {
            used[index((place + start - logical) / 4096)..][..index(length / 4096)].fill(true);
        }
    }
    unused_runs(&used).iter().map(|run| run.start * 4096..run.end * 4096).collect()
}

#[test]
#[ignore = "needs root, loop devices and btrfs-progs"]
fn aged_filesystems_with_snapshots_survive_zeroing() {
    for (options, node_bytes, mount_options) in [
        ("", 16_384, "rw"),
        ("-n 4k -m single --csum xxhash", 4096, "compress=zstd"),
        ("-n 64k -d dup --csum sha256", 65_536, "rw"),
        ("--mixed --csum blake2", 4096, "rw"),
        ("-O ^skinny-metadata,^no-holes -R ^free-space-tree,quota", 16_384, "rw"),
    ] {
        let (image, device) = make(options);
        let mount = device.mount(&format!("{mount_options},nodiscard"));
        mount.age(1500);
        let root = mount.path().display();
        sh(&format!("cd {root}; btrfs subvolume snapshot . old; rm -r d3"));
        let files = mount.files();
        drop((mount, device));
        prove(&image, &listed(&image, node_bytes), CHECKER, &files);
    }
}

#[test]
#[ignore = "needs root, loop devices and btrfs-progs"]
fn a_log_tree_or_a_second_device_is_declined() {
    let (image, device) = make("");
    let mount = device.mount("commit=300");
    sh(&format!("cd {}; sync -f .; echo x > file; sync file", mount.path().display()));
    assert_declined(&image.survey(), "log tree");
    let second = Image::new(300 * MIB);
    let second = second.attach("");
    mount.run(&format!("btrfs device add {}", second.path().display()));
    drop(mount);
    assert_declined(&image.survey(), "several devices");
}
