//! Killed and stopped ends, re-syncs, and the cap on the rate.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use pvclone_rig::{MIB, Relay, Verdict, noise, wait_until, write_at};

use crate::harness::{Process, Scratch, number};

/// Starts both ends, and returns when the link has stalled after `bytes`.
fn stall_after(here: &Scratch, target: &str, bytes: u64) -> [Process; 2] {
    let mut server = here.serve(target);
    let relay = Relay::start(server.address(), move |passed| match passed < bytes {
        true => Verdict::Pass,
        false => Verdict::Stall(Duration::from_secs(20)),
    });
    let sender = here.start(&format!("send source --streams 4 --to {}", relay.address));
    wait_until("the link stalls", || relay.bytes() >= bytes);
    [server, sender]
}

/// Gives the bytes on the wire.
fn run_again(here: &Scratch, target: &str) -> u64 {
    let server = here.serve(target);
    let summary = here.json("send source");
    assert_eq!(server.finish().json()["digest"], summary["digest"]);
    number(&summary, "wire_bytes")
}

fn change_one_page_in_a_hundred(here: &Scratch, size: u64) {
    let file = std::fs::File::options().write(true).open(here.path("source")).unwrap();
    for offset in (0..size).step_by(100 * 4096) {
        std::os::unix::fs::FileExt::write_all_at(&file, &noise(!offset, 4096), offset).unwrap();
    }
    file.sync_all().unwrap();
}

fn kill_at_80_percent_and_then_change_1_percent(here: &Scratch, target: &str, size: u64) {
    here.image("source", size, &[(0, size)]);
    drop(stall_after(here, target, size / 10 * 8));
    let resumed = run_again(here, target);
    here.assert_same("source", "target");
    change_one_page_in_a_hundred(here, size);
    let resynced = run_again(here, "target --overwrite");
    here.assert_same("source", "target");
    println!("of {size} bytes, the resume sent {resumed} and the re-sync {resynced}");
    // The kill loses what was in the sockets' buffers and the receiver's, whatever the volume's size.
    let in_flight = 48 * MIB;
    assert!(resumed < size / 5 + in_flight && resynced < size / 100 * 3);
}

#[test]
fn a_file_resumes_after_both_ends_are_killed_and_resyncs_only_its_changes() {
    kill_at_80_percent_and_then_change_1_percent(&Scratch::new(), "target", 200 * MIB);
}

#[test]
#[ignore = "needs root, loop devices and 4 GiB of space"]
fn so_does_a_bare_device_of_two_gibibytes() {
    let here = Scratch::new();
    let _target = here.device("target", 2048 * MIB, &[], "");
    kill_at_80_percent_and_then_change_1_percent(&here, "target --overwrite", 2048 * MIB);
}

#[test]
fn an_unfinished_image_passes_for_nothing_and_takes_up_a_changed_source() {
    let here = Scratch::new();
    here.image("source", 40 * MIB, &[(0, 40 * MIB)]);
    drop(stall_after(&here, "target", 20 * MIB));
    assert!(!here.path("target").exists());
    for line in
        ["digest target", "digest target.pvclone-partial", "copy target.pvclone-partial other"]
    {
        here.run(line).fails(1, &["unfinished"]);
    }
    here.image("source", 30 * MIB + 1, &[(3 * MIB, 27 * MIB)]);
    write_at(here.path("source"), 4 * MIB, b"changed");
    assert!(run_again(&here, "target") < 25 * MIB);
    here.assert_same("source", "target");
    assert_eq!(here.sh("ls -A"), "pvclone.ticket\nsource\ntarget\n");
}

#[test]
fn a_tree_resumes_and_removes_its_own_leftovers_but_nobody_elses() {
    let here = Scratch::new();
    for n in 0..300 {
        here.image(&format!("source/{}/{n}", n / 10), MIB / 4, &[(n, MIB / 4 - n)]);
    }
    drop(stall_after(&here, "target", 60 * MIB));
    here.run("digest target").fails(1, &["unfinished"]);
    here.sh("rm -r source/0 source/1/10; echo mine > target/0/foreign");
    here.run("copy source target").fails(1, &["target/0/foreign", "--delete"]);
    here.sh("rm target/0/foreign");
    assert!(run_again(&here, "target") < 30 * MIB);
    here.assert_same_tree("source", "target");
}

#[test]
fn a_sender_carries_on_with_a_server_that_was_killed_and_restarted() {
    let here = Scratch::new();
    here.image("source", 64 * MIB, &[(0, 64 * MIB)]);
    let mut server = here.serve("target --metrics 127.0.0.1:0");
    let sender = here.start("send source --bwlimit 20M --streams 2 --json");
    wait_until("half is copied", || server.metric("pvclone_progress_ratio") > 0.5);
    drop(server);
    let server = here.serve("target");
    let summary = sender.finish().json();
    assert!(number(&summary, "retries") > 0 && number(&summary, "wire_bytes") < 80 * MIB);
    server.finish().succeeds();
    here.assert_same("source", "target");
}

#[test]
fn a_server_stays_up_for_a_sender_that_was_killed() {
    let here = Scratch::new();
    here.image("source", 64 * MIB, &[(0, 64 * MIB)]);
    let server = here.serve("target");
    let mut sender = here.start("send source --bwlimit 20M --metrics 127.0.0.1:0");
    wait_until("half is copied", || sender.metric("pvclone_done_bytes") > (32 * MIB) as f64);
    assert_eq!(sender.metric("pvclone_phase{phase=\"copying\"}"), 1.0);
    drop(sender);
    assert!(number(&here.json("send source"), "reused_bytes") >= 32 * MIB);
    server.finish().succeeds();
    here.assert_same("source", "target");
}

#[test]
fn a_signal_stops_either_end_and_leaves_a_target_that_resumes() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let here = Scratch::new();
        here.image("source", 40 * MIB, &[(0, 40 * MIB)]);
        for end in stall_after(&here, "target", 20 * MIB) {
            end.signal(signal);
            end.finish().fails(75, &["stopped on request", "resume"]);
        }
        assert!(run_again(&here, "target") < 30 * MIB);
        here.assert_same("source", "target");
    }
}

#[test]
fn the_cap_holds_over_all_streams() {
    for here in [Scratch::direct(), Scratch::over_tls()] {
        let start = Instant::now();
        here.image("source", 16 * MIB, &[(0, 16 * MIB)]);
        here.json("copy source target --bwlimit 64Mbit --streams 8");
        // A lower bound, which a slow machine cannot miss.
        assert!(start.elapsed() > Duration::from_millis(1800));
    }
}

#[test]
fn a_low_cap_is_spent_on_the_start_of_the_volume_first() {
    let here = Scratch::direct();
    // One page of data, and then whole blocks that would each take minutes.
    here.image("source", 32 * MIB, &[(0, MIB + 4096), (2 * MIB, 30 * MIB)]);
    write_at(here.path("source"), 0, &vec![0; usize::try_from(MIB).unwrap()]);
    for target in ["a", "b", "c", "d"] {
        let line = format!("copy source {target} --bwlimit 8K --streams 16 --metrics 127.0.0.1:0");
        let mut copy = here.start(&line);
        wait_until("the page is copied", || copy.metric("pvclone_done_bytes") > MIB as f64);
    }
}
