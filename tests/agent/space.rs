//! What fits is copied, and what cannot fit is refused before anything is written.

use pvclone_rig::MIB;

use crate::{harness::Scratch, web::web_server};

/// Scripts that use up a volume's blocks, in large or small files, or its inodes.
const FILLERS: [&str; 3] = [
    "i=0; while head -c 3M /dev/urandom > $i; do i=$((i + 1)); done",
    "i=0; while head -c 90K /dev/urandom > $i; do i=$((i + 1)); done",
    "i=0; while true > $i; do i=$((i + 1)); done",
];

#[test]
#[ignore = "needs root and loop devices"]
fn a_full_volume_goes_onto_an_equal_one() {
    for filler in FILLERS {
        let here = Scratch::new();
        let _volumes = ["source", "target"].map(|name| here.filesystem(name, "ext4", 16 * MIB));
        here.sh(&format!("cd source; {filler}; sync -f ."));
        for options in ["", "--overwrite --delete"] {
            here.json(&format!("copy source target {options}"));
            here.assert_same_tree("source", "target");
        }
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_full_target_makes_room_when_it_may_delete() {
    let here = Scratch::new();
    here.sh("mkdir source; echo data > source/file; tar -C source -cf source.tar .");
    let import = format!("import {}/source.tar", web_server(&here));
    for filler in [FILLERS[0], FILLERS[2]] {
        for command in ["copy source", "copy source/file", &import] {
            let _target = here.filesystem("target", "ext4", 8 * MIB);
            here.sh(&format!("cd target; {filler}; head -c 1M /dev/urandom >> 1 || sync -f ."));
            here.json(&format!("{command} target --overwrite --delete"));
            assert_eq!(here.sh("cd target; rmdir lost+found; cat *"), "data\n");
            here.json("digest target");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn an_update_frees_space_before_it_needs_it() {
    let move_data =
        "fallocate -p -o 20M -l 8M z; dd if=/dev/urandom of=z bs=1M count=8 conv=notrunc";
    for (setup, change) in [
        ("", "mv z a"),
        ("", "cp z a; truncate -s 1K z"),
        ("", move_data),
        ("ln z link", move_data),
    ] {
        let here = Scratch::new();
        let _target = here.filesystem("target", "tmpfs", 12 * MIB);
        here.image("source/z", 32 * MIB, &[(20 * MIB, 8 * MIB)]);
        here.sh(&format!("cd source; {setup}"));
        here.json("copy source target");
        here.sh(&format!("cd source; {change}"));
        here.json("copy source target --overwrite --delete");
        here.assert_same_tree("source", "target");
    }
}

#[test]
#[ignore = "needs root, loop devices and mkfs.xfs"]
fn a_tree_that_cannot_fit_is_refused_with_both_figures_and_its_shared_extents() {
    let here = Scratch::new();
    let _source = here.filesystem("source", "xfs", 300 * MIB);
    let _target = here.filesystem("target", "tmpfs", 12 * MIB);
    here.image("source/0", 4 * MIB, &[(0, 4 * MIB)]);
    here.sh("cd source; for i in 1 2 3; do cp --reflink=always 0 $i; done");
    let figures = [16 * MIB, 12 * MIB].map(|bytes| bytes.to_string());
    here.run("copy source target").fails(1, &[&figures[0], &figures[1], "shared extents"]);
    assert_eq!(here.sh("ls -A target/"), "");
    here.sh("tar -C source/ -cf source.tar .");
    let import = format!("import {}/source.tar target --exclude [12]", web_server(&here));
    for options in ["--dry-run", ""] {
        here.json(&format!("{import} {options}"));
    }
}
