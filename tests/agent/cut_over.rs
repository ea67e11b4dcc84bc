//! `--cut-over` and `--follow`, with real commands, signals and a real database.

use std::fs;

use nix::sys::signal::Signal;
use pvclone_rig::{MIB, Writer, random_tree};
use serde_json::Value;

use crate::harness::{Process, Scratch, number};

fn with_tree(here: &Scratch) {
    random_tree(here.path("source"), 40, &mut fastrand::Rng::with_seed(5));
}

fn start(here: &Scratch, line: &str, script: &str) -> Process {
    Process::start(here.command(line).args(["--json", "--cut-over", script]))
}

#[track_caller]
fn assert_cut_over(here: &Scratch, summary: &Value) {
    assert!(summary["consistent"] == true && number(summary, "rounds") > 0, "{summary}");
    assert!(summary["cut_over_seconds"].as_f64() <= summary["seconds"].as_f64());
    assert_eq!(summary["digest"], here.json("digest target")["digest"]);
    here.assert_same_tree("source", "target");
}

#[test]
fn the_command_runs_once_while_the_target_is_unfinished_and_its_changes_arrive() {
    let script =
        "test -e target/.pvclone-incomplete && echo ran | tee -a source/new && rm source/anchor";
    for line in ["copy source target --verify", "send source"] {
        let here = Scratch::new();
        with_tree(&here);
        let server = line.starts_with("send").then(|| here.serve("target"));
        let summary = start(&here, line, script).finish().json();
        assert_cut_over(&here, &summary);
        assert_eq!(here.sh("cat target/new"), "ran\n");
        if let Some(server) = server {
            assert_eq!(server.finish().json()["rounds"], summary["rounds"]);
        }
    }
}

#[test]
fn a_command_that_fails_finishes_nothing_and_the_clone_resumes() {
    let here = Scratch::new();
    with_tree(&here);
    // The second would go on if the command inherited the signals that pvclone blocks.
    for (script, status) in
        [("echo why >&2; exit 3", "exit status: 3"), ("kill $$; true", "SIGTERM")]
    {
        start(&here, "copy source target", script).finish().fails(1, &["--cut-over", status]);
        here.run("digest target").fails(1, &["unfinished"]);
    }
    assert_cut_over(&here, &start(&here, "copy source target", "rm source/anchor").finish().json());
    here.run("copy source other --live --follow").fails(2, &["--live"]);
}

#[test]
fn a_follower_outlasts_kills_of_either_end_and_finishes_when_it_is_told() {
    for by_signal in [true, false] {
        let here = Scratch::new();
        with_tree(&here);
        let mut writer = Writer::new(here.path("source"), 1);
        let line = "send source --json --follow-until stopped --metrics 127.0.0.1:0";
        let mut server = here.serve("target");
        let mut sender = here.start(line);
        sender.wait_for("round=1");
        (0..30).for_each(|_| writer.step());
        drop(server);
        server = here.serve("target");
        sender.wait_for("round=2");
        assert!(sender.metric("pvclone_cut_over_estimate_seconds") > 0.0);
        (0..30).for_each(|_| writer.step());
        drop(sender);
        sender = here.start(line);
        sender.wait_for("round=1");
        (0..30).for_each(|_| writer.step());
        match by_signal {
            true => sender.signal(Signal::SIGUSR1),
            false => fs::write(here.path("stopped"), "").unwrap(),
        }
        assert_cut_over(&here, &sender.finish().json());
        server.finish().succeeds();
    }
}

#[test]
fn a_follower_says_when_it_has_caught_up_and_an_empty_file_does_not_end_it() {
    let here = Scratch::new();
    with_tree(&here);
    here.sh("touch signal");
    let mut follower =
        here.start("copy source target --json --follow-until-filled signal --metrics 127.0.0.1:0");
    pvclone_rig::wait_until("it has caught up", || follower.get("/caught-up").contains("200 OK"));
    assert!(follower.metric("pvclone_round") >= 2.0);
    here.sh("echo late > source/late; echo stopped > signal");
    assert_cut_over(&here, &follower.finish().json());
}

#[test]
#[ignore = "needs root, loop devices and bindfs"]
fn a_change_that_a_caching_filesystem_hides_still_arrives() {
    let here = Scratch::direct();
    here.sh(
        "mkdir real; head -c 100000 /dev/urandom > real/file; cp real/file real/other; sleep 1",
    );
    let _source =
        here.mount("source", "bindfs -o attr_timeout=600,entry_timeout=600,direct_io real");
    let script =
        "touch -r real/file time; echo new | dd of=real/file conv=notrunc; touch -r time real/file
 echo more >> real/other; chmod 604 real/other; chmod 750 real";
    let summary = start(&here, "copy source target", script).finish().json();
    // The first 64 KiB of one file, and what follows those in the other.
    assert_eq!(number(&summary, "data_bytes") - number(&summary, "reused_bytes"), 100_005);
    here.assert_same_tree("real", "target");
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_round_that_has_no_room_for_both_files_frees_it_first() {
    let here = Scratch::direct();
    let _target = here.filesystem("target", "ext4", 16 * MIB);
    here.image("source/z", 7 * MIB, &[(0, 7 * MIB)]);
    let script = "head -c 7M /dev/urandom > source/a; rm source/z";
    assert_cut_over(&here, &start(&here, "copy source target", script).finish().json());
}

#[test]
#[ignore = "needs root"]
fn a_filesystem_that_the_command_unmounts_is_not_removed_from_the_copy() {
    let here = Scratch::direct();
    here.sh("mkdir -p source/log; mount -t tmpfs log source/log; echo kept > source/log/file");
    start(&here, "copy source target", "umount source/log")
        .finish()
        .fails(1, &["source/log", "unmount"]);
    assert_eq!(here.sh("cat target/log/file"), "kept\n");
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn postgresql_starts_on_the_copy_with_every_committed_row() {
    let here = Scratch::direct();
    let run = |command: &str| {
        let sockets = here.path("").display().to_string();
        let path = "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):/usr/bin";
        format!("/usr/sbin/runuser -u postgres -- env {path} PGHOST={sockets} {command}")
    };
    let control = |directory: &str, action: &str| {
        let options = format!("-k {} -c listen_addresses=", here.path("").display());
        run(&format!("pg_ctl -w -D {directory} -l log -o '{options}' {action}"))
    };
    here.sh(&[run("initdb --data-checksums -D source"), control("source", "start")].join("\n"));
    here.sh(&run("pgbench -q -i -s 2"));
    // It reports each transaction that the server has confirmed.
    here.sh(&format!("{} > bench 2>&1 &", run("pgbench -n -c 2 -T 200")));
    let outcome = start(&here, "copy source target", &control("source", "-m fast stop")).finish();
    here.sh(&format!("{} || true", control("source", "-m immediate stop")));
    assert_cut_over(&here, &outcome.json());
    let processed = || here.sh("sed -n 's/.*actually processed: //p' bench").trim().parse::<u64>();
    pvclone_rig::wait_until("pgbench reports", || processed().is_ok());
    here.sh(&[run("pg_checksums --check -D target"), control("target", "start")].join("\n"));
    let query = "select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts) from pgbench_history";
    let answer = here.sh(&format!(
        "{} || true; {}",
        run(&format!("psql -Atc '{query}'")),
        control("target", "-s stop")
    ));
    let (rows, balances) = answer.trim().split_once('|').unwrap();
    // Each client may have committed once more without hearing so.
    let confirmed = processed().unwrap();
    assert!(
        confirmed > 0 && (confirmed..=confirmed + 2).contains(&rows.parse().unwrap()),
        "{answer}"
    );
    assert_eq!(balances, "t");
}
