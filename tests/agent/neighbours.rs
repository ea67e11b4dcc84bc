//! Other programs, clones and mounts in and around a target.

use pvclone_rig::{MIB, Mount};

use crate::harness::{BINARY, Scratch};

/// A tree whose clone has `a/file` early, and then takes seconds.
fn slow_tree(here: &Scratch) {
    here.image("source/z", 5 * MIB, &[(0, 5 * MIB)]);
    here.sh("mkdir source/a other; echo one > source/a/file; echo last > source/zz; touch other/b");
}

#[test]
fn a_file_that_appears_meanwhile_is_kept() {
    let here = Scratch::new();
    slow_tree(&here);
    for (line, started, appears) in [
        ("copy source/z image", "image.pvclone-partial", "image"),
        ("copy source tree", "tree/a/file", "tree/zz"),
    ] {
        let clone = here.start_until(line, started);
        here.sh(&format!("echo mine > {appears}"));
        clone.finish().fails(1, &[appears, "appeared"]);
        assert_eq!(here.sh(&format!("cat {appears}")), "mine\n");
    }
}

#[test]
fn a_target_or_a_large_file_that_is_replaced_meanwhile_fails_the_clone() {
    for script in ["mv target moved; mkdir target", "echo small > new; mv new target/z"] {
        let here = Scratch::new();
        slow_tree(&here);
        let clone = here.start_until("copy source target", "target/z");
        here.sh(script);
        clone.finish().fails(1, &["replaced, moved or removed"]);
    }
}

#[test]
fn a_target_inside_a_running_clones_target_is_refused() {
    let here = Scratch::new();
    slow_tree(&here);
    let outer = here.start_until("copy source target", "target/a/file");
    for line in ["other target/a --overwrite --delete", "other/b target/a/file --overwrite"] {
        here.run(&format!("copy {line}")).fails(1, &["another clone"]);
    }
    outer.finish().succeeds();
    here.assert_same_tree("source", "target");
}

#[test]
#[ignore = "needs root"]
fn so_is_one_that_a_bind_mount_shows_elsewhere() {
    let here = Scratch::new();
    slow_tree(&here);
    let outer = here.start_until("copy source target", "target/a/file");
    let view = here.mount("view", "mount --bind target/a");
    here.run("copy other view --overwrite --delete").fails(1, &["another clone"]);
    drop(view);
    outer.finish().succeeds();
    here.assert_same_tree("source", "target");
}

#[test]
fn a_stray_partial_image_does_not_open_a_directory_to_a_clone() {
    let here = Scratch::new();
    here.sh("mkdir source target; echo new > source/file; echo mine > target/file");
    here.sh("touch target/disk.img.pvclone-partial");
    here.run("copy source target").fails(1, &["--overwrite"]);
    let outcome = here.run("copy source/file target --delete");
    assert!(outcome.code != Some(0), "{}", outcome.log);
    assert_eq!(here.sh("cat target/file"), "mine\n");
}

#[test]
#[ignore = "needs root"]
fn a_source_that_has_part_of_the_target_mounted_in_it_is_refused() {
    let here = Scratch::new();
    let source = Mount::new("-t tmpfs tmpfs");
    let shared = source.path().join("shared").display().to_string();
    here.sh(&format!("mkdir -p {shared} target/data; echo precious > target/data/file"));
    here.sh(&format!("mount --bind target/data {shared}"));
    let outcome =
        here.run(&format!("copy {} target --overwrite --delete", source.path().display()));
    here.sh(&format!("umount {shared}"));
    outcome.fails(1, &["through a mount"]);
    assert_eq!(here.sh("cat target/data/file"), "precious\n");
}

#[test]
#[ignore = "needs root and strace"]
fn delete_stops_at_a_bind_mount_on_a_kernel_without_openat2() {
    let here = Scratch::new();
    here.sh("mkdir -p source target/inner outside; touch source/a; echo mine > outside/file");
    let old_kernel = "strace -f -o trace -e trace=openat2 -e inject=openat2:error=ENOSYS";
    let log = here.sh(&format!(
        "mount --bind outside target/inner
         {old_kernel} {BINARY} copy source target --overwrite --delete 2>&1 || true
         umount target/inner"
    ));
    assert!(log.contains("unmount"), "{log}");
    assert_eq!(here.sh("cat outside/file"), "mine\n");
}
