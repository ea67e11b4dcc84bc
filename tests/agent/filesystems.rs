//! Real filesystems, as root and as the pods' user, judged by rsync.

use fastrand::Rng;
use pvclone_rig::{MIB, Mount, change_tree, random_tree};
use serde_json::json;

use crate::harness::{POD_USER, Scratch};

const KINDS: [&str; 4] = ["ext4", "xfs", "btrfs", "tmpfs"];

#[track_caller]
fn assert_rsync_finds_nothing(here: &Scratch, source: &str, target: &str) {
    // XFS shows root each ACL under a second name.
    let ignored = "--exclude /lost+found -f '-x system.*' -f '-x trusted.SGI_ACL_*'";
    let line = format!("rsync -naHAXci --delete {ignored} {source}/ {target}/");
    assert_eq!(here.sh(&line), "");
}

#[test]
#[ignore = "needs root, loop devices, rsync, acl, attr and the mkfs programs"]
fn root_keeps_everything_on_each_filesystem() {
    for (seed, from) in (0..).zip(KINDS) {
        let here = Scratch::new();
        let mut random = Rng::with_seed(seed);
        let _source = here.filesystem("source", from, 400 * MIB);
        random_tree(here.path("source/changing"), 150, &mut random);
        here.sh("cd source; mknod char c 1 3; mknod block b 240 9; ln char twin; mkdir shared; touch tool
            setfacl -m u:107:rwx,g:6:r tool char; setfacl -d -m u:107:rx shared; touch shared/inherits
            setfattr -n trusted.tag -v 1 tool; ln -s tool link; setfattr -h -n trusted.tag -v 2 link
            setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 tool");
        for to in KINDS {
            let _target = here.filesystem(to, to, 400 * MIB);
            for options in ["", "--overwrite --delete"] {
                let summary = here.json(&format!("copy source {to} --metadata strict {options}"));
                assert_eq!(summary["not_kept"], json!({}));
                here.assert_same_tree("source", to);
                assert_rsync_finds_nothing(&here, "source", to);
                let names = here.sh(&format!("getfattr -m - {to}/tool"));
                assert!(to == "xfs" || !names.contains("SGI_ACL"), "{names}");
                change_tree(here.path("source/changing"), &mut random);
            }
        }
    }
}

#[test]
#[ignore = "needs root, loop devices, rsync, acl and the mkfs programs"]
fn the_pods_user_keeps_what_it_can_and_counts_the_rest() {
    for kind in KINDS {
        let here = Scratch::new();
        let _volume = here.filesystem("target", kind, 400 * MIB);
        random_tree(here.path("source/own"), 100, &mut Rng::with_seed(5));
        here.sh(&format!(
            "setfacl -m u:5:r source/own/anchor; chown -hR {POD_USER}:{POD_USER} source"
        ));
        // As fsGroup leaves a volume: root's, and writable for the group.
        here.sh(&format!("chown 0:{POD_USER} target/; chmod 2775 target/"));
        here.sh("mknod source/null c 1 3; install -m 4755 /dev/null source/roots");
        let strict = here.run_unprivileged("copy source target --metadata strict");
        strict.fails(1, &["cannot keep", "--metadata best-effort"]);
        let summary = here.run_unprivileged("copy source target --verify --json").json();
        // The root directory is among them.
        assert_eq!(
            summary["not_kept"],
            json!({"device_node": 1, "mode": 2, "owner": 2, "time": 1}),
            "{kind}"
        );
        assert_eq!(here.sh("stat -c %a target/roots"), "755\n");
        assert_eq!(here.json("digest target")["digest"], summary["digest"]);
        here.assert_same_tree("source/own", "target/own");
        assert_rsync_finds_nothing(&here, "source/own", "target/own");
    }
}

#[test]
#[ignore = "needs root, rsync, and memory for a copy of /usr/bin and /usr/share"]
fn a_copy_of_the_systems_own_files_shows_no_difference() {
    let here = Scratch::new();
    // On a disk, removing the copy takes longer than all else.
    let _target = here.filesystem("usr", "tmpfs", 1 << 40);
    // One has setuid files and hard links, and the other has many small files.
    for tree in ["usr/bin", "usr/share"] {
        here.json(&format!("copy /{tree} {tree} --metadata strict"));
        assert_rsync_finds_nothing(&here, &format!("/{tree}"), tree);
    }
}

#[test]
#[ignore = "needs root"]
fn delete_stops_at_a_mount_inside_the_target() {
    let here = Scratch::new();
    let volume = Mount::new("-t tmpfs tmpfs");
    let target = volume.path().display();
    here.sh(&format!(
        "mkdir source {target}/inner; touch source/a; mount -t tmpfs tmpfs {target}/inner"
    ));
    here.sh(&format!("echo mine > {target}/inner/file"));
    let outcome = here.run(&format!("copy source {target} --overwrite --delete"));
    let kept = here.sh(&format!("cat {target}/inner/file || true; umount {target}/inner"));
    outcome.fails(1, &["inner", "unmount"]);
    assert_eq!(kept, "mine\n");
}
