//! Options, variables, exit codes and what a person sees.

use pvclone_rig::MIB;
use serde_json::Value;

use crate::harness::{BINARY, Scratch};

#[test]
fn wrong_usage_exits_with_2_and_names_the_option() {
    let here = Scratch::new();
    for (line, words) in [
        ("copy a", "TARGET"),
        ("copy a b --bwlimit fast", "--bwlimit"),
        ("copy a b --streams 65", "--streams"),
        ("copy a b --compress zstd:99", "zstd:LEVEL"),
        ("PVCLONE_DIRECT=maybe copy a b", "--direct"),
        ("send a --overwrite", "--overwrite"),
        ("send a --zero-tail", "--zero-tail"),
        ("send a --target-is-zero", "--target-is-zero"),
        ("send a --delete", "--delete"),
        ("send a --cert c --key k --ca a", "--to"),
        ("serve a --cert c --key k --ca a", "--client-name"),
        ("digest a --check abc", "pv1:"),
    ] {
        here.run(line).fails(2, &[words]);
    }
}

#[test]
fn variables_stand_in_for_options_and_options_win() {
    let here = Scratch::new();
    here.sh("echo new > source; echo old > target");
    for unset in ["", "false", "0"] {
        here.run(&format!("PVCLONE_OVERWRITE={unset} copy source target"))
            .fails(1, &["--overwrite"]);
    }
    let line = "PVCLONE_OVERWRITE=true PVCLONE_JSON=1 PVCLONE_CHECKSUM=sha256 copy source target";
    let digest = |line: &str| here.run(line).json()["digest"].to_string();
    assert!(digest(line).contains(":sha256:"));
    assert!(digest(&format!("{line} --checksum xxh3")).contains(":xxh3:"));
}

#[test]
fn logs_and_failures_are_json_on_request_and_names_stay_on_their_line() {
    let here = Scratch::new();
    let mut command = here.command("copy --json --log-format json");
    let outcome = crate::harness::Process::start(command.args(["a\nb\x1b[2J", "c"])).finish();
    let failure: Value = serde_json::from_str(&outcome.output).unwrap();
    assert_eq!((outcome.code, &failure["kind"]), (Some(1), &"storage".into()));
    assert!(!failure["error"].as_str().unwrap().contains(char::is_control));
    let last: Value = serde_json::from_str(outcome.log.lines().last().unwrap()).unwrap();
    assert_eq!((&last["level"], &last["message"]), (&"ERROR".into(), &failure["error"]));
}

#[test]
fn off_a_terminal_progress_is_plain_log_lines() {
    let here = Scratch::new();
    here.image("source", 4 * MIB, &[(0, 4 * MIB)]);
    let outcome = here.run("copy source target --bwlimit 4M");
    assert!(outcome.log.contains("copying") && !outcome.log.contains(['\r', '\x1b']));
    assert!(outcome.succeeds().starts_with("Cloned 4.00 MiB in"));
}

#[test]
#[ignore = "needs script, from util-linux"]
fn on_a_terminal_a_bar_shows_rate_and_eta_and_is_full_only_when_done() {
    let here = Scratch::new();
    here.image("source", 8 * MIB, &[(0, 8 * MIB)]);
    let copy =
        format!("stty cols 120 rows 20; {BINARY} copy source target --bwlimit 4M --streams 1");
    let screen = here.sh(&format!("TERM=xterm script -qec '{copy}' /dev/null"));
    let frames: Vec<_> = screen.split('\r').collect();
    assert!(
        frames.iter().any(|frame| frame.contains("copying") && frame.contains("/s, ETA")),
        "{screen}"
    );
    let full: Vec<_> = frames.iter().filter(|frame| frame.contains("100%")).collect();
    assert!(!full.is_empty() && full.iter().all(|frame| frame.contains("done")));
}

#[test]
fn help_has_examples_and_completions_know_the_options() {
    let here = Scratch::new();
    for command in ["", "copy", "serve", "send"] {
        assert!(here.run(&format!("{command} --help")).succeeds().contains("Examples:"));
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(here.run(&format!("completions {shell}")).succeeds().contains("skip-free"));
    }
}
