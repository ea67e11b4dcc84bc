//! What a failure tells the operator: who owns the source, and whether the target was changed.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{POD_USER, Scratch};

fn report(here: &Scratch) -> Value {
    serde_json::from_str(&here.sh("cat result; rm result")).unwrap()
}

#[test]
fn a_failure_says_that_the_target_is_unchanged_only_if_it_is() {
    let here = Scratch::direct();
    here.sh("mkdir empty source target; echo a > source/a; echo b > target/b");
    here.run("copy empty target --overwrite --delete --result-file result").fails(1, &["is empty"]);
    assert_eq!(report(&here)["target"], "unchanged");

    let server = here.serve("empty --result-file result");
    server.signal(Signal::SIGTERM);
    server.finish().fails(75, &[]);
    assert_eq!(report(&here)["target"], "empty");

    here.image("image", 8 << 20, &[(0, 8 << 20)]);
    here.sh("cp image source/");
    for (source, target, partial) in
        [("source", "empty", "empty/.pvclone-incomplete"), ("image", "new", "new.pvclone-partial")]
    {
        let copy = here.start_until(
            &format!("copy {source} {target} --bwlimit 100K --result-file result"),
            partial,
        );
        copy.signal(Signal::SIGTERM);
        copy.finish().fails(75, &[]);
        assert_eq!(report(&here).get("target"), None);
    }
}

#[test]
#[ignore = "needs root"]
fn another_owner_and_a_root_that_would_stay_open_are_found_before_anything_is_written() {
    let here = Scratch::direct();
    here.sh("mkdir -m 777 target; mkdir -p source/db; touch source/db/a; chown -R 999:5 source/db");
    let line =
        "copy source target --metadata strict --check-owner --strict-root --result-file result";
    for (change, kind, is_readable) in
        [("true", "metadata", true), ("chmod 700 source/db", "denied", false)]
    {
        here.sh(change);
        here.run_unprivileged(line).fails(1, &["as root"]);
        let report = report(&here);
        let owners = &report["source_owners"];
        assert_eq!(json!([report["kind"], report["target"]]), json!([kind, "empty"]));
        assert_eq!(
            json!([owners["users"], owners["groups"], owners["is_readable"]]),
            json!([[999], [5], is_readable])
        );
    }
    here.sh(&format!("chown -R {POD_USER}:{POD_USER} source; chmod 700 source"));
    here.run_unprivileged(line).fails(1, &["0777", "0700"]);
    assert_eq!(report(&here)["target"], "empty");

    let mut serve = here.command("serve target --strict-root --listen 127.0.0.1:0");
    std::os::unix::process::CommandExt::uid(&mut serve, POD_USER);
    let mut server = crate::harness::Process::start(&mut serve);
    server.wait_for("wrote the ticket");
    here.run("send source --result-file result").fails(1, &["more open"]);
    assert_eq!(report(&here)["at_peer"], true);
    assert!(here.path("target/.pvclone-incomplete").exists());
}

#[test]
#[ignore = "needs root"]
fn a_read_only_ticket_for_another_target_is_called_that() {
    let here = Scratch::new();
    here.sh("mkdir -m 755 secret");
    here.run("ticket new /dev/volume --advertise host --ticket secret/ticket").succeeds();
    here.sh("chmod 644 secret/ticket");
    here.run_unprivileged("serve data --listen 127.0.0.1:0 --ticket secret/ticket")
        .fails(1, &["another target"]);
}
