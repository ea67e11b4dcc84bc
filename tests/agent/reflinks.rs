//! A local copy shares extents where the filesystems can, and is as true as one that writes them.

use pvclone_rig::{KIB, MIB, write_at};

use crate::harness::{Scratch, number};

/// The least that mkfs.xfs accepts.
const VOLUME_BYTES: u64 = 300 * MIB;

fn used_bytes(here: &Scratch, volume: &str) -> u64 {
    let script = format!("sync -f {volume}/; df --output=used -B1 {volume}/ | tail -1");
    here.sh(&script).trim().parse().unwrap()
}

#[test]
#[ignore = "needs root, loop devices, mkfs.xfs and mkfs.btrfs"]
fn a_copy_within_one_filesystem_takes_no_space_and_has_the_digest() {
    for kind in ["xfs", "btrfs"] {
        let here = Scratch::direct();
        let _volume = here.filesystem("volume", kind, VOLUME_BYTES);
        let data = [(0, 20 * MIB), (30 * MIB, 4 * MIB + 5)];
        here.image("volume/tree/large", 34 * MIB + 5, &data);
        here.image("volume/tree/small", 9 * KIB, &[(0, 9 * KIB)]);
        for (name, bytes) in [("tree", 24 * MIB + 5 + 9 * KIB), ("tree/large", 24 * MIB + 5)] {
            let digest = &here.json(&format!("digest volume/{name}"))["digest"];
            for (options, expected) in
                [("", bytes), ("--live", bytes), ("--reflink never", 0), ("--preallocate", 0)]
            {
                here.sh("rm -rf volume/copy");
                let summary = here.json(&format!("copy volume/{name} volume/copy {options}"));
                assert_eq!(number(&summary, "reflinked_bytes"), expected, "{kind} {options}");
                assert_eq!(summary["digest"], *digest);
                here.sh(&format!("diff -r volume/{name} volume/copy"));
            }
        }
        let before = used_bytes(&here, "volume");
        here.json("copy volume/tree/large volume/shared");
        assert!(used_bytes(&here, "volume") < before + 2 * MIB);
        let digest = here.json("digest volume/tree");
        write_at(here.path("volume/shared"), MIB, b"only the copy changes");
        assert_eq!(here.json("digest volume/tree"), digest);
    }
}

#[test]
#[ignore = "needs root, loop devices and mkfs.xfs"]
fn an_update_by_sharing_replaces_what_differs_and_keeps_the_rest() {
    let here = Scratch::direct();
    let _volume = here.filesystem("volume", "xfs", VOLUME_BYTES);
    here.image("volume/source", 8 * MIB, &[(0, 8 * MIB)]);
    here.json("copy volume/source volume/copy --reflink never");
    write_at(here.path("volume/source"), MIB, &[7; 8192]);
    here.sh("fallocate -p -o 4M -l 1M volume/source");
    let summary = here.json("copy volume/source volume/copy --overwrite --verify");
    assert_eq!(number(&summary, "reflinked_bytes"), 8 * KIB);
    assert_eq!(number(&summary, "reused_bytes"), 7 * MIB - 8 * KIB);
    here.assert_same("volume/source", "volume/copy");
}

#[test]
#[ignore = "needs root, loop devices, mkfs.xfs and mkfs.btrfs"]
fn files_that_share_extents_do_so_on_another_filesystem_and_so_fit() {
    for kind in ["xfs", "btrfs"] {
        let here = Scratch::direct();
        let _source = here.filesystem("source", kind, VOLUME_BYTES);
        let _target = here.filesystem("target", "xfs", VOLUME_BYTES);
        here.image("source/base", 40 * MIB, &[(0, 40 * MIB)]);
        here.sh("cd source; for i in $(seq 8); do cp --reflink=always base vm$i; done");
        write_at(here.path("source/vm3"), 5 * MIB + 100, b"this guest's own");
        here.sh("sync -f source/");
        here.run("copy source target --reflink never").fails(1, &["shared extents"]);
        let before = used_bytes(&here, "target");
        let summary = here.json("copy source target");
        assert!(number(&summary, "reflinked_bytes") > 318 * MIB, "{summary}");
        assert!(used_bytes(&here, "target") < before + 50 * MIB);
        here.assert_same_tree("source", "target");
    }
}
