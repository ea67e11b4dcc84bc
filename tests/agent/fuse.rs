//! Real FUSE mounts, which stand for storage that another program keeps.

use pvclone_rig::{Device, MIB, Mount, random_tree};
use serde_json::json;

use crate::{
    harness::{Scratch, assert_notes},
    web::web_server,
};

/// NTFS that ignores case and refuses what Windows does, as an SMB share would.
fn ntfs(here: &Scratch) -> (Mount, Option<Device>) {
    here.sh("truncate -s 32M ntfs.img; mkntfs -F -Q ntfs.img");
    (here.mount("share", "lowntfs-3g -o ignore_case,windows_names ntfs.img"), None)
}

fn exfat(here: &Scratch) -> (Mount, Option<Device>) {
    let device = here.device("exfat", 32 * MIB, &[], "");
    device.run("mkfs.exfat");
    (here.mount("share", "mount.exfat-fuse exfat"), Some(device))
}

#[test]
#[ignore = "needs root, loop devices and bindfs"]
fn what_is_reported_as_copied_survives_a_power_cut() {
    let here = Scratch::new();
    random_tree(here.path("source"), 60, &mut fastrand::Rng::with_seed(3));
    here.sh("find source -type p -delete; tar --format=posix --xattrs -C source -cf source.tar .");
    here.image("image", 3 * MIB, &[(0, 3 * MIB)]);
    let _real = here.filesystem("real", "ext4", 200 * MIB);
    let _view = here.mount("view", "bindfs real/");
    let import = format!("import {}/source.tar", web_server(&here));
    for (command, name) in [("copy source", "tree"), (&import, "archive"), ("copy image", "image")]
    {
        // Strict, since taking the marker off must not change the root's time either.
        let summary = here.json(&format!("{command} view/{name} --metadata strict"));
        assert_eq!(summary["not_kept"], json!({}));
        here.sh("cp --sparse=always real.device.backing cut.backing");
        let cut = here.attach("cut", "");
        let _after = here.mount("after", &format!("mount {}", cut.path().display()));
        match name {
            "image" => here.assert_same("image", "after/image"),
            _ => here.assert_same_tree("source", &format!("after/{name}")),
        }
    }
}

#[test]
#[ignore = "needs root, loop devices, ntfs-3g, exfat-fuse and exfatprogs"]
fn names_that_the_target_folds_or_refuses_fail_by_name() {
    for filesystem in [ntfs, exfat] {
        let here = Scratch::new();
        let _share = filesystem(&here);
        let url = web_server(&here);
        for (number, script, name) in [
            (0, "echo one > NAME; echo two > name", "name"),
            (1, "mkdir DIR dir; echo one > DIR/a; echo two > dir/b", "dir"),
            (2, "echo one > 'what?'", "what?"),
        ] {
            here.sh(&format!("mkdir {number}; cd {number}; {script}; tar -cf ../{number}.tar ."));
            for command in [format!("copy {number}"), format!("import {url}/{number}.tar")] {
                let outcome = here.run(&format!("{command} share/target"));
                assert!(outcome.log.to_lowercase().contains(name), "{}", outcome.log);
                outcome.fails(1, &["--exclude"]);
                here.run("digest share/target").fails(1, &["unfinished"]);
                here.sh("rm -r share/target");
            }
        }
    }
}

#[test]
#[ignore = "needs root, loop devices, exfat-fuse and exfatprogs"]
fn an_update_never_takes_one_spelling_for_another() {
    let here = Scratch::new();
    let _share = exfat(&here);
    here.sh("mkdir source share/target; echo new > source/name; echo old > share/target/NAME");
    here.run("copy source share/target --overwrite").fails(1, &["NAME", "--delete"]);
    assert_eq!(here.sh("ls -A share/target; cat share/target/NAME"), "NAME\nold\n");
    here.json("copy source share/target --overwrite --delete --verify");
    assert_eq!(here.sh("ls -A share/target; cat share/target/name"), "name\nnew\n");
}

#[test]
#[ignore = "needs root and bindfs"]
fn a_view_of_the_target_is_refused_as_a_source_and_left_whole() {
    let here = Scratch::new();
    here.sh("mkdir -p target/data upper work; echo precious > target/data/file");
    let [lower, upper, work] = ["target/data", "upper", "work"].map(|name| here.path(name));
    let layers = format!(
        "lowerdir={},upperdir={},workdir={}",
        lower.display(),
        upper.display(),
        work.display()
    );
    for command in ["bindfs target/data".into(), format!("mount -t overlay overlay -o {layers}")] {
        let _view = here.mount("view", &command);
        here.run("copy view target --overwrite --delete").fails(1, &["through a mount"]);
        assert_eq!(here.sh("cat target/data/file"), "precious\n");
    }
    // The mount table now names a path that is gone. The harm cannot be foreseen, but is no success.
    let _view = here.mount("view", "bindfs target/data");
    here.sh("mv target/data target/moved");
    here.run("copy view target --overwrite --delete").fails(1, &["source changed"]);
}

#[test]
#[ignore = "needs root, loop devices and bindfs"]
fn only_entries_that_cannot_be_removed_are_taken_for_the_storages() {
    let here = Scratch::new();
    let _real = here.filesystem("real", "ext4", 32 * MIB);
    let _view = here.mount("view", "bindfs real/");
    here.sh("mkdir view/source view/target; cd view/source; mkdir .snapshot .snapshots .config");
    here.sh("cd view/source; touch .accesslog .snapshot/a .snapshots/b .config/c");
    for options in ["", "--overwrite"] {
        assert_eq!(
            here.json(&format!("copy view/source view/target {options}"))["notes"],
            json!([])
        );
        here.assert_same_tree("real/source", "real/target");
    }
    here.sh("mkdir -p plain real/new/.snapshot; touch plain/file; chattr +i real/new/.snapshot");
    assert_notes(&here.json("copy plain view/new"), ".snapshot");
}
