//! `--dry-run`.

use fastrand::Rng;
use pvclone_rig::{MIB, change_tree, describe_tree, random_tree};
use serde_json::Value;

use crate::{harness::Scratch, web::web_server};

/// Each change as "ACTION PATH", with the path inside the scratch directory.
fn changes(here: &Scratch, line: &str) -> Vec<String> {
    let before = describe_tree(here.path(""));
    let result = here.json(&format!("{line} --dry-run"));
    assert_eq!(describe_tree(here.path("")), before);
    let top = here.path("").display().to_string();
    let text = |change: &Value, field: &str| change[field].as_str().unwrap().replace(&top, "");
    let listed = result["changes"].as_array().unwrap().iter();
    let mut all: Vec<_> = listed
        .map(|change| format!("{} {}", text(change, "action"), text(change, "path")))
        .collect();
    all.sort();
    all
}

#[test]
fn it_lists_what_would_be_written_and_deleted_and_changes_nothing() {
    let here = Scratch::new();
    here.sh("mkdir source; cd source; for name in same edited mode; do echo one > $name; done");
    here.sh("cp -a source target; mkdir target/old; touch target/old/file source/new");
    here.sh(
        "echo two > source/edited; touch -r target/edited source/edited; chmod 600 source/mode",
    );
    let deleted = ["delete target/old", "delete target/old/file"];
    let written = ["create target/new", "metadata target/mode", "update target/edited"];
    let mut expected = [&deleted[..], &written].concat();
    expected.sort();
    assert_eq!(changes(&here, "copy source target --overwrite --delete"), expected);
    assert_eq!(changes(&here, "copy source missing").len(), 4);
    assert_eq!(changes(&here, "copy source/same image"), ["create image"]);
    here.sh("tar -C source -cf source.tar new");
    let import = format!("import {}/source.tar target --overwrite --delete", web_server(&here));
    let listed = changes(&here, &import);
    assert!(listed.len() == 6 && listed.contains(&"delete target/same".into()), "{listed:?}");
    let text = here.run("copy source target --overwrite --delete --dry-run").succeeds();
    assert!(text.contains("3 to write") && text.contains("2 to delete"), "{text}");
}

#[test]
fn it_refuses_what_a_real_run_would_and_leaves_a_server_waiting() {
    let here = Scratch::new();
    here.sh("mkdir source target; touch source/a target/extra");
    here.run("copy source target --dry-run").fails(1, &["--overwrite"]);
    here.run("copy source target --overwrite --dry-run").fails(1, &["extra", "--delete"]);
    here.image("image", MIB, &[(0, MIB)]);
    let server = here.serve("copy");
    assert_eq!(changes(&here, "send image"), ["create copy"]);
    here.json("send image");
    server.finish().succeeds();
    here.assert_same("image", "copy");
}

#[test]
fn it_counts_what_an_update_then_deletes_and_finds_nothing_afterwards() {
    for seed in 0..8 {
        let here = Scratch::new();
        let mut random = Rng::with_seed(seed);
        random_tree(here.path("source"), 40, &mut random);
        here.json("copy source target");
        change_tree(here.path("source"), &mut random);
        let line = "copy source target --overwrite --delete";
        let foreseen = here.json(&format!("{line} --dry-run"));
        let before = describe_tree(here.path("target"));
        here.json(line);
        let after = describe_tree(here.path("target"));
        assert_eq!(
            foreseen["deleted"],
            before.keys().filter(|name| !after.contains_key(*name)).count()
        );
        assert_eq!(changes(&here, line), [""; 0]);
    }
}
