//! Listing and wiping whole disks.

use pvclone_rig::MIB;

use crate::harness::Scratch;

#[test]
#[ignore = "needs root and loop devices"]
fn a_listing_tells_blank_from_written_from_formatted_from_mounted() {
    let here = Scratch::new();
    let _blank = here.device("blank", 8 * MIB, &[], "--sector-size 4096");
    let _written = here.device("written", 8 * MIB, &[(8 * MIB - 9, 9)], "");
    let formatted = here.device("formatted", 8 * MIB, &[], "");
    formatted.run("mkfs.ext4 -q");
    let _mount = formatted.mount("rw");

    let listing = here.json("devices blank written formatted");
    let [blank, written, formatted] = [0, 1, 2].map(|index| &listing["devices"][index]);
    assert!(blank["holds"].is_null() && blank["in_use"].is_null());
    assert!(blank["size_bytes"] == 8 * MIB && blank["sector_bytes"] == 4096);
    assert!(written["holds"] == "unknown data" && written["identity"] != blank["identity"]);
    assert!(formatted["holds"].to_string().contains("ext4"));
    assert!(formatted["in_use"].to_string().contains("mounted at"));
    assert!(here.run("devices written").succeeds().contains("unknown data"));

    let manifests = here.json("devices blank formatted --manifests node-1");
    assert_eq!(manifests["items"].as_array().unwrap().len(), 1);
    assert_eq!(manifests["items"][0]["spec"]["identity"], blank["identity"]);
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_disk_is_wiped_whole_and_only_if_it_is_the_expected_one() {
    let here = Scratch::new();
    let size = 8 * MIB;
    let _disk = here.device("disk", size, &[(0, size)], "");
    here.sh("cp disk.backing before");
    let listing = here.json("devices disk");
    let identity = listing["devices"][0]["identity"].as_str().unwrap();
    let wipe = |identity: &str, size: u64| {
        here.run(&format!("wipe disk --expect-identity {identity} --expect-size {size}"))
    };
    wipe("another", size).fails(1, &["was not wiped", identity]);
    wipe(identity, size / 2).fails(1, &["was not wiped"]);
    here.assert_same("disk.backing", "before");
    wipe(identity, size).succeeds();
    here.sh(&format!("cmp -n {size} disk.backing /dev/zero"));
}

#[test]
fn only_a_block_device_is_listed_or_wiped() {
    let here = Scratch::new();
    here.sh("echo kept > file");
    here.run("devices file").fails(1, &["not a block device"]);
    here.run("wipe file --expect-identity x --expect-size 5 --result-file result").fails(1, &[]);
    assert!(
        here.sh("cat file result").starts_with("kept\n{\"error\":\"\\\"file\\\" is not a block")
    );
}
