//! The JSON results, the exit codes and the digests that the release gave.

use nix::sys::signal::Signal;
use pvclone::Summary;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    fixtures::{self, assert_keeps, with_volumes},
    harness::{Outcome, Scratch},
};

#[derive(Deserialize)]
struct Recorded {
    #[serde(default)]
    command: String,
    code: i32,
    result: Value,
}

impl Recorded {
    #[track_caller]
    fn assert_repeated_by(&self, outcome: &Outcome) {
        assert_eq!(outcome.code, Some(self.code), "{}: {}", self.command, outcome.log);
        assert_keeps(&self.result, &serde_json::from_str(&outcome.output).unwrap(), &self.command);
    }
}

#[test]
fn each_command_gives_the_released_exit_code_and_fields() {
    let here = with_volumes(&["image", "old-image", "partitioned-image", "tree", "old-tree"]);
    // Later commands use what earlier ones wrote.
    for recorded in fixtures::json::<Vec<Recorded>>("results.json") {
        let outcome = here.run(&format!("{} --json --result-file result", recorded.command));
        recorded.assert_repeated_by(&outcome);
        let written = serde_json::from_str(&here.sh("cat result; rm result")).unwrap();
        assert_keeps(&recorded.result, &written, &recorded.command);
    }
}

#[test]
fn a_signal_gives_the_released_exit_code_and_fields() {
    let here = Scratch::new();
    let server = here.serve("target");
    server.signal(Signal::SIGTERM);
    fixtures::json::<Recorded>("interrupted.json").assert_repeated_by(&server.finish());
}

#[test]
fn released_summaries_deserialize_and_lose_nothing() {
    let summaries = successes_of("copy");
    assert_eq!(summaries.len(), 6);
    for recorded in summaries {
        let summary = Summary::deserialize(&recorded.result).unwrap();
        let again = serde_json::to_value(summary).unwrap();
        for (name, value) in recorded.result.as_object().unwrap() {
            assert_eq!(again.get(name), Some(value), "{}: {name}", recorded.command);
        }
    }
}

#[test]
fn released_digests_still_check() {
    let here = with_volumes(&["image", "old-image", "tree"]);
    let digests = successes_of("digest");
    assert_eq!(digests.len(), 5);
    for recorded in digests {
        let volume = recorded.command.split(' ').nth(1).unwrap();
        let digest = recorded.result["digest"].as_str().unwrap();
        here.run(&format!("digest {volume} --check {digest}")).succeeds();
        if !recorded.command.contains("--check ") {
            // Scripts take the plain output as the digest.
            assert_eq!(here.run(&recorded.command).succeeds(), format!("{digest}\n"));
        }
    }
}

fn successes_of(command: &str) -> Vec<Recorded> {
    let mut recorded: Vec<Recorded> = fixtures::json("results.json");
    recorded.retain(|recorded| recorded.command.starts_with(command) && recorded.code == 0);
    recorded
}
