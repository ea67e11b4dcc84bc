//! `--skip-free` from end to end. The readers of each format have tests of their own.

use fastrand::Rng;
use pvclone_rig::{Device, MIB, describe_tree, random_tree, sparse_image};

use crate::harness::{Scratch, assert_notes, number};

#[test]
#[ignore = "needs root, loop devices, e2fsprogs, xfsprogs and fdisk"]
fn a_partitioned_disk_arrives_without_its_deleted_data() {
    for label in ["gpt", "dos"] {
        let here = Scratch::new();
        here.sh(&format!("truncate -s 500M source; printf 'label: {label}\\n1M,100M\\n101M,350M\\n' | sfdisk -q source"));
        let partitions = [
            ("-o 1M --sizelimit 100M", "mkfs.ext4 -q", "e2fsck -fn"),
            ("-o 101M --sizelimit 350M", "mkfs.xfs -q", "xfs_repair -n"),
        ];
        let files = partitions.map(|(place, make, _)| {
            let partition = Device::attach(here.path("source"), place);
            partition.run(make);
            let mount = partition.mount("rw");
            random_tree(mount.path().join("kept"), 80, &mut Rng::with_seed(3));
            sparse_image(mount.path().join("deleted"), 50 * MIB, &[(0, 50 * MIB)]);
            mount.run("sync -f");
            std::fs::remove_file(mount.path().join("deleted")).unwrap();
            describe_tree(mount.path())
        });
        let found = here.json("inspect source");
        assert!(number(&found, "deleted_bytes") >= 99 * MIB && found["partitions"][1].is_object());
        assert!(number(&found["partitions"][1], "deleted_bytes") >= 49 * MIB);
        let _target = here.device("target", 500 * MIB, &[(0, 500 * MIB)], "");
        let summary = here.json("copy source target --skip-free --verify");
        assert_eq!(number(&summary, "free_bytes"), number(&found, "free_bytes"));
        assert_eq!(
            number(&summary, "data_bytes"),
            number(&found, "data_bytes") - number(&found, "deleted_bytes")
        );
        assert_eq!(here.json("digest target")["digest"], summary["digest"]);
        for ((place, _, check), files) in partitions.into_iter().zip(files) {
            let partition = Device::attach(here.path("target.backing"), place);
            partition.run(check);
            assert_eq!(describe_tree(partition.mount("ro").path()), files);
        }
        assert!(
            here.run("copy source file --skip-free")
                .succeeds()
                .contains("equal in files, not in bytes")
        );
    }
}

#[test]
#[ignore = "needs mkfs.ext4"]
fn a_clone_without_the_option_points_to_a_large_saving_only() {
    let here = Scratch::new();
    here.image("source", 400 * MIB, &[(0, 400 * MIB)]);
    here.sh("mkfs.ext4 -qF -E nodiscard source");
    assert_notes(&here.json("copy source plain"), "--skip-free would leave out");
    here.assert_same("source", "plain");
    here.json("copy source lean --skip-free --preallocate");
    assert_eq!(here.json("copy lean plain --overwrite")["notes"].to_string(), "[]");
}

#[test]
fn a_disk_that_is_not_understood_is_copied_whole_with_the_reason() {
    let here = Scratch::new();
    here.image("source", 4 * MIB, &[(0, 4 * MIB)]);
    assert_notes(&here.json("copy source target --skip-free"), "the disk was copied whole: ");
    here.assert_same("source", "target");
}
