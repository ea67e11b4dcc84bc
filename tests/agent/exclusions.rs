//! `--exclude`, and the entries that storage puts in a volume's root.

use pvclone_rig::MIB;

use crate::{
    harness::{Scratch, assert_notes},
    web::web_server,
};

const FILES: &str = "find . -mindepth 1 | LC_ALL=C sort | xargs";

#[test]
fn either_end_or_an_import_leaves_out_what_matches() {
    let here = Scratch::new();
    here.sh("mkdir -p source/cache source/data/cache; cd source; touch a.log b cache/c data/d.log");
    here.sh("tar -C source -cf source.tar .");
    let patterns = "--exclude *.log --exclude /cache";
    let digest = here.json(&format!("digest source {patterns}"))["digest"].clone();
    let server = here.serve("served --exclude *.log");
    let import = format!("import {}/source.tar imported {patterns}", web_server(&here));
    for (line, target) in [
        ("send source --exclude /cache".into(), "served"),
        (format!("copy source copied {patterns}"), "copied"),
        (import, "imported"),
    ] {
        let summary = here.json(&format!("{line} --verify"));
        assert_notes(&summary, "--exclude");
        assert_eq!(summary["digest"], digest);
        assert_eq!(here.sh(&format!("cd {target}; {FILES}")), "./b ./data ./data/cache\n");
    }
    server.finish().succeeds();
    here.run("copy source other --exclude a[").fails(2, &["a[", "'*.log'"]);
}

#[test]
fn delete_spares_what_matches_and_the_directories_that_hold_it() {
    let here = Scratch::new();
    here.sh("mkdir -p source target/old/inner; touch source/a; cd target");
    here.sh("cd target; touch extra old/extra old/inner/x.log; chmod 555 old/inner");
    let line = "copy source target --overwrite --delete --exclude *.log --exclude cache/";
    assert_eq!(here.json(&format!("{line} --dry-run"))["deleted"], 2);
    here.json(&format!("{line} --verify"));
    assert_eq!(
        here.sh(&format!("cd target; {FILES}")),
        "./a ./old ./old/inner ./old/inner/x.log\n"
    );
    assert_eq!(here.sh("stat -c %a target/old/inner; chmod 755 target/old/inner"), "555\n");

    here.sh("touch source/cache; mkdir target/cache; touch target/cache/precious");
    for options in ["--dry-run", ""] {
        here.run(&format!("{line} {options}")).fails(1, &["target/cache", "--exclude protects"]);
    }
    assert!(here.path("target/cache/precious").exists());
}

#[test]
fn a_lost_and_found_with_content_gets_a_note() {
    let here = Scratch::new();
    here.sh("mkdir -p source/lost+found; touch source/file");
    assert_eq!(here.json("copy source one")["notes"].to_string(), "[]");
    here.sh("touch source/lost+found/12");
    assert_notes(&here.json("copy source two"), "lost+found");
}

#[test]
#[ignore = "needs root and loop devices"]
fn entries_that_storage_puts_in_a_root_are_skipped_at_both_ends_with_a_note() {
    for name in [".snapshot", ".zfs", ".stats"] {
        let here = Scratch::new();
        let _volume = here.filesystem("volume", "ext4", 32 * MIB);
        here.sh(&format!(
            "cd volume; for root in source tree image archive; do mkdir -p $root/{name}/$root; done
             chattr +i */{name}; echo data > source/file"
        ));
        here.sh("tar -C volume/source -cf source.tar file");
        let import = format!("import {}/source.tar volume/archive", web_server(&here));
        for line in [
            "copy volume/source plain",
            "copy volume/source volume/tree --overwrite --delete --verify",
            "copy volume/source/file volume/image",
            &import,
        ] {
            assert_notes(&here.json(line), name);
        }
        assert_eq!(here.sh(&format!("ls -A plain; ls -A volume/tree/{name}")), "file\ntree\n");
    }
}
