//! Metadata is kept or counted, and never dropped in silence.

use std::fs;

use pvclone_rig::MIB;
use serde_json::json;

use crate::{
    harness::{POD_USER, Scratch, assert_notes},
    web::web_server,
};

#[test]
#[ignore = "needs root, loop devices, bsdtar and the mkfs programs"]
fn inode_flags_and_project_ids_are_kept_or_counted() {
    let here = Scratch::new();
    let _volume = here.filesystem("xfs", "xfs", 300 * MIB);
    here.sh("mkdir xfs/source; cd xfs/source; touch dump fixed log quota; chattr +d dump");
    here.sh("cd xfs/source; chattr +i fixed; chattr +a log; xfs_io -c 'chproj 42' quota");
    here.sh("bsdtar --format pax --fflags -C xfs/source -cf source.tar .");
    let import = format!("import {}/source.tar", web_server(&here));
    for (command, lost) in [
        ("copy xfs/source", json!({"inode_flags": 2, "project_id": 1})),
        (&import, json!({"inode_flags": 2})),
    ] {
        here.run(&format!("{command} xfs/target --metadata strict")).fails(1, &["chattr"]);
        assert_eq!(here.json(&format!("{command} xfs/target"))["not_kept"], lost);
        assert!(here.sh("lsattr -l xfs/target/dump; rm -r xfs/target").contains("No_Dump"));
    }
}

#[test]
#[ignore = "needs root, loop devices and mkfs.btrfs"]
fn tuning_is_kept_where_it_can_be_and_fails_no_strict_clone() {
    let here = Scratch::new();
    let _btrfs = here.filesystem("btrfs", "btrfs", 200 * MIB);
    let _tmpfs = here.filesystem("tmpfs", "tmpfs", MIB);
    here.sh("mkdir -p btrfs/source/db; cd btrfs/source; chattr +C db; touch packed");
    here.sh("btrfs property set btrfs/source/packed compression zstd");
    here.json("copy btrfs/source btrfs/target --metadata strict");
    assert!(here.sh("lsattr -ld btrfs/target/db").contains("No_COW"));
    let summary = here.json("copy btrfs/source tmpfs --metadata strict");
    assert_eq!(summary["not_kept"], json!({}));
    assert_notes(&summary, "tuning");
}

#[test]
#[ignore = "needs root, loop devices and mkfs.xfs"]
fn more_xattr_names_than_the_kernel_lists_are_named_as_the_cause() {
    let here = Scratch::new();
    let _source = here.filesystem("source", "xfs", 300 * MIB);
    fs::write(here.path("source/file"), "").unwrap();
    for number in 0..400 {
        let name = format!("user.{number:0200}");
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(here.path("source/file"), name, b"v", flags).unwrap();
    }
    here.run("copy source target").fails(1, &["source/file", "too many xattrs"]);
}

#[test]
#[ignore = "needs root"]
fn the_pods_user_links_to_a_file_behind_a_directory_that_shuts_it_out() {
    let here = Scratch::new();
    here.sh("mkdir -p source/a source/b; touch source/a/file; ln source/a/file source/b/link");
    here.sh(&format!("chmod 600 source/a; chown -R {POD_USER}:{POD_USER} source"));
    here.sh("tar --format=posix -C source -cf source.tar .");
    let mut serve = here.command("serve cloned --listen 127.0.0.1:0");
    std::os::unix::process::CommandExt::uid(&mut serve, POD_USER);
    std::os::unix::process::CommandExt::gid(&mut serve, POD_USER);
    let mut server = crate::harness::Process::start(&mut serve);
    server.wait_for("wrote the ticket");
    here.json("send source --metadata strict");
    server.finish().succeeds();
    here.assert_same_tree("source", "cloned");
    here.run_unprivileged(&format!("import {}/source.tar imported", web_server(&here))).succeeds();
    here.assert_same_tree("source", "imported");
}

#[test]
fn an_archive_may_replace_a_directory_and_make_it_again() {
    let here = Scratch::new();
    here.sh("mkdir -p one/d two; touch one/d/f two/d");
    here.sh("for i in $(seq 30); do tar -C two -rf all.tar d; tar -C one -rf all.tar d; done");
    here.json(&format!("import {}/all.tar target --verify", web_server(&here)));
    assert_eq!(here.sh("find target"), "target\ntarget/d\ntarget/d/f\n");
}
