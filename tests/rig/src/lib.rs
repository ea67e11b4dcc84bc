//! What the unit tests, the tests of the binary and the benchmarks share. Any failure panics.

mod certificates;
mod devices;
mod images;
mod manual;
mod relay;
mod trees;
mod writer;

use std::{
    process::{Command, Output},
    thread,
    time::{Duration, Instant},
};

pub use crate::{
    certificates::Authority,
    devices::{Device, Mount},
    images::{KIB, MIB, allocated, assert_same, noise, random_image, sparse_image, write_at},
    manual::{assert_flag_page, assert_generated_page, table_cell},
    relay::{Relay, Verdict},
    trees::{assert_same_tree, change_tree, describe_tree, list_tree, random_tree},
    writer::{Mapping, Writer},
};

/// Runs a script that must succeed, and gives what it printed.
#[track_caller]
pub fn sh(script: &str) -> String {
    let output = try_sh(script);
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script}\n{text}\n{errors}");
    text
}

fn try_sh(script: &str) -> Output {
    Command::new("sh").args(["-ec", script]).output().unwrap()
}

/// The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !reached() {
        assert!(start.elapsed() < Duration::from_secs(300), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
