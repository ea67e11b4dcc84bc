//! Directories as sources and targets.

use std::fs::File;

use fastrand::Rng;
use pvclone_rig::{KIB, MIB, allocated, change_tree, describe_tree, random_tree};
use rustix::fs::{Mode, OFlags, mkdirat, openat};

use crate::harness::{Scratch, number};

#[test]
fn generated_trees_are_cloned_and_then_brought_up_to_date() {
    for seed in 0..20 {
        println!("seed {seed}");
        let here = Scratch::new();
        let mut random = Rng::with_seed(seed);
        random_tree(here.path("source"), 60, &mut random);
        for options in ["", "--overwrite --delete --verify", "--overwrite --delete"] {
            let before = describe_tree(here.path("source"));
            let summary = here.json(&format!("copy source target --metadata strict {options}"));
            assert_eq!(describe_tree(here.path("source")), before);
            here.assert_same_tree("source", "target");
            assert_eq!(here.json("digest target")["digest"], summary["digest"]);
            change_tree(here.path("source"), &mut random);
        }
    }
}

#[test]
fn holes_in_small_and_large_files_stay_holes() {
    let here = Scratch::new();
    here.image("source/small", 900 * KIB, &[(500 * KIB, 4 * KIB)]);
    here.image("source/large", 100 * MIB, &[(50 * MIB, 4 * KIB), (50 * MIB + 8 * KIB, 4 * KIB)]);
    here.json("copy source target");
    for name in ["small", "large"] {
        assert!(allocated(here.path("target").join(name)) < 64 * KIB);
    }
    here.assert_same_tree("source", "target");
}

#[test]
fn paths_longer_than_path_max_are_cloned() {
    let here = Scratch::new();
    let name = "n".repeat(250);
    here.sh("mkdir source");
    let descend = |root: &str, create: bool| {
        let deepest = (0..40).fold(File::open(here.path(root)).unwrap(), |directory, _| {
            if create {
                mkdirat(&directory, &name, Mode::RWXU).unwrap();
            }
            openat(&directory, &name, OFlags::DIRECTORY, Mode::empty()).unwrap().into()
        });
        let flags = if create { OFlags::CREATE | OFlags::RDWR } else { OFlags::RDONLY };
        File::from(openat(&deepest, "file", flags, Mode::RWXU).unwrap())
    };
    std::io::Write::write_all(&mut descend("source", true), b"deep").unwrap();
    here.json("copy source target --verify");
    assert_eq!(std::io::read_to_string(descend("target", false)).unwrap(), "deep");
    here.sh("rm -r source/*; touch source/other");
    here.json("copy source target --overwrite --delete");
    here.assert_same_tree("source", "target");
}

#[test]
fn only_the_top_lost_and_found_is_skipped() {
    let here = Scratch::new();
    here.sh("mkdir -p source/lost+found source/sub/lost+found target/lost+found; chmod 777 target");
    here.sh("touch source/lost+found/theirs source/sub/lost+found/mine target/lost+found/ours");
    here.sh("chmod 0 source/lost+found target/lost+found");
    let outcome = here.run_unprivileged("copy source target --delete");
    here.sh("chmod 700 source/lost+found target/lost+found");
    outcome.succeeds();
    let files = here.sh("find target -type f | sort");
    assert_eq!(files, "target/lost+found/ours\ntarget/sub/lost+found/mine\n");
}

#[test]
fn an_unreadable_file_or_directory_fails_the_clone_and_is_named() {
    for make in ["echo secret >", "mkdir"] {
        let here = Scratch::new();
        here.sh(&format!(
            "mkdir source; touch source/a source/c; {make} source/b; chmod 0 source/b"
        ));
        here.run_unprivileged("copy source target").fails(1, &["source/b", "Permission denied"]);
        // Where space may be short, the source is measured first, and the target never made.
        let words = if here.path("target").exists() { "unfinished" } else { "No such file" };
        here.run("digest target").fails(1, &[words]);
        here.sh("chmod 755 source/b");
        here.run_unprivileged("copy source target").succeeds();
        assert_eq!(here.sh("ls -A target"), "a\nb\nc\n");
    }
}

#[test]
fn read_only_files_and_directories_are_updated_without_privileges() {
    let here = Scratch::new();
    here.sh("mkdir -p source/a/gone; echo 1 > source/a/file; touch source/a/gone/x; chmod -R a=rX source");
    here.run_unprivileged("copy source target").succeeds();
    here.sh(
        "chmod -R u+w source; rm -r source/a/gone; echo 2 > source/a/file; chmod -R a=rX source",
    );
    here.run_unprivileged("copy source target --overwrite --delete").succeeds();
    assert_eq!(
        here.sh("cat target/a/*; stat -c %a target target/a target/a/*"),
        "2\n555\n555\n444\n"
    );
    here.sh("chmod -R u+w source target");
}

#[test]
fn two_versions_never_blend_unnoticed() {
    let here = Scratch::new();
    here.sh("mkdir -p source target/sub empty; echo new > source/a; echo old > target/sub/extra");
    here.run("copy source target").fails(1, &["not empty", "--overwrite"]);
    here.run("copy empty target --overwrite --delete").fails(1, &["the source is empty"]);
    here.sh("mkdir blank");
    here.run("copy empty blank --overwrite --delete").succeeds();
    let before = describe_tree(here.path("target"));
    here.run("copy source target --overwrite").fails(1, &["target/sub", "--delete"]);
    assert_eq!(describe_tree(here.path("target")), before);
    here.json("copy source target --overwrite --delete");
    here.assert_same_tree("source", "target");
}

#[test]
fn a_source_and_target_inside_each_other_are_refused() {
    let here = Scratch::new();
    here.sh("mkdir -p outer/inner; touch outer/inner/file; ln -s outer/inner alias");
    for line in ["outer outer/inner", "outer/inner outer", "outer alias/new", "outer outer/"] {
        here.run(&format!("copy {line} --overwrite --delete")).fails(1, &["inside it"]);
    }
    assert_eq!(here.sh("find outer"), "outer\nouter/inner\nouter/inner/file\n");
}

#[test]
fn links_in_the_target_never_lead_a_write_or_a_removal_outside() {
    let here = Scratch::new();
    here.sh("mkdir -p source/directory outside target; for f in hard soft directory/file; do echo new > source/$f; done");
    here.sh(
        "echo mine > outside/file; ln outside/file target/hard; ln -s ../outside/file target/soft",
    );
    here.sh("ln -s ../outside target/directory; ln -s ../outside target/extra");
    let before = describe_tree(here.path("outside"));
    here.json("copy source target --overwrite --delete");
    assert_eq!(describe_tree(here.path("outside")), before);
    here.assert_same_tree("source", "target");
}

#[test]
fn a_change_that_keeps_size_and_time_is_still_sent_and_little_else() {
    let here = Scratch::new();
    (0..20).for_each(|n| here.image(&format!("source/{n}"), n * 100 * KIB, &[(0, n * 100 * KIB)]));
    here.json("copy source target");
    here.sh("for n in 1 19; do printf x | dd of=source/$n conv=notrunc; touch -r target/$n source/$n; done");
    let summary = here.json("copy source target --overwrite");
    assert_eq!(number(&summary, "data_bytes") - number(&summary, "reused_bytes"), 8 * KIB);
    here.assert_same_tree("source", "target");
}
