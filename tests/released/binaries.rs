//! Runs the released binary, which `PVCLONE_RELEASED` names, against the current one.

use std::{
    env, fs,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use fastrand::Rng;
use pvclone_rig::{MIB, Relay, Verdict, change_tree, random_image, random_tree, wait_until};
use serde_json::Value;

use crate::{
    fixtures::assert_copied,
    harness::{BINARY, Process, Scratch, number},
};

const DATA_BYTES: u64 = 24 * MIB;

#[test]
#[ignore = "needs PVCLONE_RELEASED"]
fn released_binary_clones_and_updates_an_image_both_ways() {
    for [sender, receiver] in both_orders() {
        for method in ["auto", "off", "lz4", "zstd"] {
            let here = Scratch::new();
            let mut random = Rng::with_seed(1);
            here.image("source", 9 * MIB + 1, &[(MIB, 2 * MIB)]);
            random_image(here.path("source"), 9 * MIB + 1, &mut random);
            clone(&here, &sender, &receiver, &format!("--compress {method}"), "");
            random_image(here.path("source"), 11 * MIB, &mut random);
            let sending = format!("--compress {method} --checksum sha256 --verify");
            let summary = clone(&here, &sender, &receiver, &sending, "--overwrite");
            assert!(number(&summary, "reused_bytes") > 0, "{summary}");
        }
    }
}

#[test]
#[ignore = "needs PVCLONE_RELEASED"]
fn released_binary_clones_and_updates_a_tree_both_ways() {
    for [sender, receiver] in both_orders() {
        let here = Scratch::new();
        let mut random = Rng::with_seed(2);
        random_tree(here.path("source"), 150, &mut random);
        clone(&here, &sender, &receiver, "", "");
        change_tree(here.path("source"), &mut random);
        let summary = clone(&here, &sender, &receiver, "--verify", "--overwrite --delete");
        assert!(number(&summary, "reused_bytes") > 0, "{summary}");
    }
}

#[test]
#[ignore = "needs PVCLONE_RELEASED"]
fn released_binary_resumes_what_the_other_version_left_both_ways() {
    for [first, second] in both_orders() {
        for file in ["source", "source/large"] {
            let here = Scratch::new();
            here.image(file, DATA_BYTES, &[(0, DATA_BYTES)]);
            if file != "source" {
                here.sh("echo lost > source/a-leftover");
            }
            interrupt(&here, &first);
            if file != "source" {
                here.sh("test -e target/a-leftover; rm source/a-leftover");
            }
            let refusal = second.start(&here, "copy target other --json").finish();
            assert_eq!(serde_json::from_str::<Value>(&refusal.output).unwrap()["kind"], "refused");
            let summary = clone(&here, &second, &second, "", "");
            assert!(number(&summary, "reused_bytes") > 0, "{summary}");
        }
    }
}

#[test]
#[ignore = "needs PVCLONE_RELEASED"]
fn released_binary_goes_on_after_a_lost_connection_both_ways() {
    for [sender, receiver] in both_orders() {
        let here = Scratch::new();
        here.image("source", DATA_BYTES, &[(0, DATA_BYTES)]);
        let mut server = receiver.serve(&here, "");
        let was_cut = AtomicBool::new(false);
        let relay = Relay::start(server.address(), move |bytes| {
            let cuts = bytes > DATA_BYTES / 2 && !was_cut.swap(true, SeqCst);
            if cuts { Verdict::Cut } else { Verdict::Pass }
        });
        let line = format!("send source --streams 1 --json --to {}", relay.address);
        let summary = sender.start(&here, &line).finish().json();
        assert!(number(&summary, "retries") > 0, "{summary}");
        server.finish().succeeds();
        here.assert_same("source", "target");
    }
}

#[test]
#[ignore = "needs PVCLONE_RELEASED"]
fn released_binary_serves_with_the_other_versions_ticket_both_ways() {
    for [writer, reader] in both_orders() {
        let here = Scratch::new();
        here.image("source", MIB, &[(0, MIB)]);
        drop(writer.serve(&here, ""));
        here.sh("cp pvclone.ticket first.ticket");
        // A server that did not honour the ticket would make new keys, and refuse these.
        let mut server = reader.serve(&here, "");
        let line = format!("send source --ticket first.ticket --to {}", server.address());
        reader.start(&here, &line).finish().succeeds();
        server.finish().succeeds();
        here.assert_same("source", "target");
    }
}

#[test]
#[ignore = "needs PVCLONE_RELEASED"]
fn released_binary_as_the_receiver_of_a_cut_over_is_named_before_the_command_runs() {
    let [_, [sender, receiver]] = both_orders();
    let here = Scratch::new();
    here.image("source", MIB, &[(0, MIB)]);
    let _server = receiver.serve(&here, "");
    let outcome = sender.start(&here, "send source --cut-over >ran").finish();
    outcome.fails(1, &["the receiver is too old", "upgrade it"]);
    assert!(!here.path("ran").exists() && !here.path("target").exists());
}

struct Binary(PathBuf);

impl Binary {
    fn start(&self, here: &Scratch, line: &str) -> Process {
        let mut command = Command::new(&self.0);
        Process::start(command.args(line.split_whitespace()).env_clear().current_dir(here.path("")))
    }

    fn serve(&self, here: &Scratch, options: &str) -> Process {
        let line = format!("serve target --listen 127.0.0.1:0 --json {options}");
        let mut server = self.start(here, &line);
        server.wait_for("wrote the ticket");
        server
    }
}

fn both_orders() -> [[Binary; 2]; 2] {
    let Some(released) = env::var_os("PVCLONE_RELEASED").filter(|path| !path.is_empty()) else {
        panic!("set PVCLONE_RELEASED to the path of the released pvclone binary");
    };
    let released = fs::canonicalize(released).unwrap();
    let current = fs::canonicalize(BINARY).unwrap();
    assert_ne!(released, current, "PVCLONE_RELEASED names the binary under test");
    [[released.clone(), current.clone()].map(Binary), [current, released].map(Binary)]
}

/// Clones `source` to `target` with the receiver's ticket, and gives the sender's summary.
#[track_caller]
fn clone(
    here: &Scratch,
    sender: &Binary,
    receiver: &Binary,
    sending: &str,
    receiving: &str,
) -> Value {
    let server = receiver.serve(here, receiving);
    let summary = sender.start(here, &format!("send source --json {sending}")).finish().json();
    assert_eq!(server.finish().json()["digest"], summary["digest"]);
    assert_copied(here, "source", "target");
    summary
}

/// Kills both ends of a clone that has written some data, and that cannot finish.
fn interrupt(here: &Scratch, binary: &Binary) {
    let mut server = binary.serve(here, "--metrics 127.0.0.1:0");
    let relay = Relay::start(server.address(), |bytes| {
        if bytes > DATA_BYTES / 2 { Verdict::Swallow } else { Verdict::Pass }
    });
    let _sender = binary.start(here, &format!("send source --streams 1 --to {}", relay.address));
    wait_until("some data is written", || server.metric("pvclone_done_bytes") > (2 * MIB) as f64);
}
