//! Image files, and the directories that stand for them.

use pvclone_rig::{KIB, MIB, allocated};

use crate::harness::{Scratch, number};

#[test]
fn images_of_any_length_arrive_whole_however_they_are_read_and_packed() {
    let here = Scratch::over_tls();
    let options = [
        "--direct never",
        "--compress lz4",
        "--compress zstd:3",
        "--checksum sha256",
        "--streams 1",
    ];
    let sizes = [0, 1, 511, 4096, 4097, MIB - 1, MIB, MIB + 1, 3 * MIB + 700];
    for (size, options) in sizes.into_iter().zip(options.iter().cycle()) {
        here.sh(&format!("rm -f copy; seq 1000000 | head -c {size} > image"));
        let summary = here.json(&format!("copy image copy --verify {options}"));
        assert_eq!((number(&summary, "size_bytes"), number(&summary, "data_bytes")), (size, size));
        assert!(summary["verified"] == true && summary["seconds"].as_f64().unwrap() > 0.0);
        here.assert_same("image", "copy");
        here.run(&format!("digest copy --check {}", summary["digest"].as_str().unwrap()))
            .succeeds();
    }
    assert_eq!(here.sh("ls -A"), "copy\nimage\n");
}

#[test]
fn compression_shrinks_text_and_adds_nothing_to_noise() {
    let here = Scratch::over_tls();
    here.sh("yes some text | head -c 4194304 > text");
    here.image("noise", 4 * MIB, &[(0, 4 * MIB)]);
    for method in ["lz4", "zstd"] {
        let wire = |name: &str| {
            number(
                &here.json(&format!("copy {name} {name}.{method} --compress {method}")),
                "wire_bytes",
            )
        };
        assert!(wire("text") < MIB / 4 && wire("noise") < 4 * MIB + 100 * KIB);
    }
    assert!(number(&here.json("copy text plain --compress off"), "wire_bytes") > 4 * MIB);
}

#[test]
fn holes_and_zeros_neither_cross_the_wire_nor_take_space() {
    let here = Scratch::over_tls();
    here.image("huge", 4 << 40, &[(0, 4 * KIB), (3 << 40, MIB), ((4 << 40) - 1, 1)]);
    here.sh("dd if=/dev/zero of=huge bs=1M count=32 seek=100 conv=notrunc");
    let summary = here.json("copy huge copy");
    assert_eq!(number(&summary, "data_bytes"), MIB + 8 * KIB);
    assert!(number(&summary, "wire_bytes") < 2 * MIB && allocated(here.path("copy")) < 2 * MIB);
    assert_eq!(here.json("digest copy")["digest"], summary["digest"]);
    here.sh(&format!("cmp -i {} -n {} huge copy", 3_u64 << 40, 2 * MIB));
}

#[test]
fn an_image_has_one_digest_as_a_file_and_inside_a_directory() {
    let here = Scratch::over_tls();
    here.image("volume/disk.img", 32 * MIB, &[(MIB, MIB)]);
    let digest = &here.json("digest volume")["digest"];
    for (option, space) in [("", MIB..2 * MIB), ("--preallocate", 32 * MIB..34 * MIB)] {
        here.sh("rm -rf file into tree; mkdir into; : > file");
        for (line, copy) in [
            ("volume file --overwrite", "file"),
            ("volume/disk.img into/", "into/disk.img"),
            ("volume/ tree", "tree/disk.img"),
        ] {
            let summary = here.json(&format!("copy {line} {option}"));
            assert!(summary["digest"] == *digest && number(&summary, "wire_bytes") < 2 * MIB);
            assert!(space.contains(&allocated(here.path(copy))), "{line} {option}");
            here.assert_same("volume/disk.img", copy);
        }
    }
}

#[test]
fn a_directory_gives_an_image_only_by_its_exact_name() {
    let here = Scratch::new();
    here.image("volume/disk.img.bak", MIB, &[(0, MIB)]);
    here.sh("echo old > copy");
    here.run("copy volume copy --overwrite --image-only").fails(1, &["has no disk.img"]);
    for data in [&[(0, 2 * MIB)][..], &[(MIB, 5)], &[]] {
        here.image("volume/disk.img", 2 * MIB, data);
        here.run("copy volume copy --overwrite").fails(1, &["disk.img.bak", "--image-only"]);
        here.json("copy volume copy --overwrite --image-only");
        here.assert_same("volume/disk.img", "copy");
    }
}

#[test]
fn unusable_sources_and_targets_are_refused_and_left_as_they_were() {
    let here = Scratch::new();
    here.sh("echo source > image; echo mine > taken; ln image hard; ln -s image soft; mkfifo fifo");
    here.sh("ln -s nothing dangling; mkdir full; echo mine > full/file");
    let before = pvclone_rig::describe_tree(here.path(""));
    for (line, words) in [
        ("image taken", "--overwrite"),
        ("image full", "full/image"),
        ("image full --overwrite", "full/image"),
        ("image ./image --overwrite", "the source itself"),
        ("image hard --overwrite", "the source itself"),
        ("soft image --overwrite", "the source itself"),
        ("image /dev/pvclone-test-missing", "does not exist"),
        ("image fifo --overwrite", "not a block device"),
        ("fifo new", "not a block device"),
        ("image dangling", "a link to nothing"),
        ("missing new", "No such file"),
        ("image missing/new", "No such file"),
    ] {
        here.run(&format!("copy {line}")).fails(1, &[words]);
    }
    assert_eq!(pvclone_rig::describe_tree(here.path("")), before);
}

#[test]
fn overwriting_never_writes_through_another_name() {
    let here = Scratch::new();
    here.sh("echo new > image; echo old > copy; ln copy snapshot");
    here.json("copy image copy --overwrite");
    assert_eq!(here.sh("cat copy snapshot"), "new\nold\n");
}

#[test]
fn a_read_only_image_is_refused_as_a_target() {
    let here = Scratch::new();
    here.sh("echo new > image; echo old > copy; chmod 444 image copy");
    here.run_unprivileged("copy image copy --overwrite").fails(1, &["copy", "Permission denied"]);
    assert_eq!(here.sh("cat copy"), "old\n");
}

#[test]
fn inspect_tells_data_from_zeros_and_holes() {
    let here = Scratch::new();
    here.image("image", 64 * MIB, &[(0, 2 * MIB), (63 * MIB, 4 * KIB)]);
    here.sh("dd if=/dev/zero of=image bs=1M count=1 seek=10 conv=notrunc");
    let found = here.json("inspect image");
    assert_eq!(number(&found, "data_bytes"), 2 * MIB + 4 * KIB);
    assert_eq!(number(&found, "zero_bytes"), 62 * MIB - 4 * KIB);
    assert_eq!(found["map"], format!("##{}+", ".".repeat(61)));
    assert!(here.run("inspect image").succeeds().contains("##...."));
}
