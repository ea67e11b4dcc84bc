//! The targets that the release left when it was killed.

use std::fs;

use pvclone_rig::{MIB, write_at};
use serde_json::Value;

use crate::{
    fixtures::{restore, with_volumes},
    harness::{Scratch, number},
};

#[test]
fn a_partial_file_is_no_source_and_resumes() {
    let here = left_by_the_release("partial", "image");
    assert_refused(&here, "copy left/target other");
    assert_refused(&here, "copy left/target.pvclone-partial other");
    resume(&here, "copy image left/target");
    here.assert_same("image", "left/target");
    assert_eq!(here.sh("ls -A left"), "target\n");
}

#[test]
fn a_file_with_the_xattr_marker_is_no_source_and_resumes() {
    let here = left_by_the_release("xattr", "image");
    let target = format!("left/{}", "n".repeat(250));
    let is_marked =
        || rustix::fs::getxattr(here.path(&target), "user.pvclone.incomplete", &mut [0; 8]).is_ok();
    assert!(is_marked());
    assert_refused(&here, &format!("copy {target} other"));
    resume(&here, &format!("copy image {target}"));
    here.assert_same("image", &target);
    assert!(!is_marked());
}

#[test]
fn a_directory_with_a_partial_image_is_no_source_and_resumes() {
    let here = left_by_the_release("image-in-directory", "image");
    assert_refused(&here, "copy left other");
    resume(&here, "copy image left");
    here.assert_same("image", "left/disk.img");
    assert_eq!(here.sh("ls -A left"), "disk.img\n");
}

#[test]
fn a_directory_with_the_marker_is_no_source_and_resumes() {
    let here = left_by_the_release("tree", "tree");
    assert_refused(&here, "copy left/target other");
    resume(&here, "copy tree left/target");
    here.assert_same_tree("tree", "left/target");
}

#[test]
fn a_leftover_in_the_markers_records_is_removed_without_delete() {
    let here = left_by_the_release("tree", "tree");
    assert!(here.path("left/target/a/leftover").exists());
    fs::remove_file(here.path("tree/a/leftover")).unwrap();
    resume(&here, "copy tree left/target");
    here.assert_same_tree("tree", "left/target");
}

#[test]
fn a_file_that_the_markers_records_lack_is_kept() {
    let here = left_by_the_release("tree", "tree");
    fs::write(here.path("left/target/a/foreign"), "kept").unwrap();
    assert_refused(&here, "copy tree left/target");
    assert_eq!(here.sh("cat left/target/a/foreign"), "kept");
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_device_with_the_placeholder_is_not_taken_for_blank_and_resumes() {
    let here = with_volumes(&["headless-image"]);
    restore("unfinished/device.json", &here.path("target.backing"));
    let _device = here.attach("target", "");
    // The device has data here that no sample meets, so only the placeholder tells of it.
    write_at(here.path("headless-image"), MIB + 32 * 4096, &[0; 4096]);
    resume(&here, "copy headless-image target --target-is-zero");
    here.assert_same("headless-image", "target");
}

/// A scratch directory with the source, and with `left`, which holds the unfinished target.
fn left_by_the_release(fixture: &str, source: &str) -> Scratch {
    let here = with_volumes(&[source]);
    restore(&format!("unfinished/{fixture}.json"), &here.path("left"));
    here
}

#[track_caller]
fn resume(here: &Scratch, line: &str) {
    let summary = here.json(line);
    assert!(number(&summary, "reused_bytes") > 0, "it started again: {summary}");
}

#[track_caller]
fn assert_refused(here: &Scratch, line: &str) {
    let outcome = here.run(&format!("{line} --json"));
    assert_eq!(outcome.code, Some(1), "{}", outcome.log);
    assert_eq!(serde_json::from_str::<Value>(&outcome.output).unwrap()["kind"], "refused");
}
