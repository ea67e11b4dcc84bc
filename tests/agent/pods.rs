//! The pod entry points, configured by CDI's variables alone.

use std::{fs, net::SocketAddr, os::unix::process::CommandExt};

use pvclone_rig::{Authority, MIB, allocated};

use crate::harness::{Outcome, Process, Scratch, assert_notes};

const SERVER: &str = "TLS_CERT_FILE=server.crt TLS_KEY_FILE=server.key CLIENT_CERT_FILE=ca.crt \
    CLIENT_NAME=cloner LISTEN_ADDRESS=127.0.0.1 LISTEN_PORT=0 PVCLONE_TERMINATION_LOG=server.end";

pub fn with_certificates() -> Scratch {
    let here = Scratch::new();
    let authority = Authority::new(here.path("ca.crt"));
    for end in ["server", "cloner"] {
        authority.issue(here.path(end), end, -60..600);
    }
    here.sh("mkdir data");
    here
}

pub fn server(here: &Scratch, variables: &str) -> Process {
    here.start(&format!(
        "{SERVER} DESTINATION=data/disk.img {variables} cdi-uploadserver -v=1 -alsologtostderr"
    ))
}

/// Runs under CDI's name for it.
pub fn cloner(here: &Scratch, server: SocketAddr, variables: &str) -> Outcome {
    let mut cloner = here.command(&format!(
        "UPLOAD_URL=https://{server}/v1beta1/upload MOUNT_POINT=source PVCLONE_METRICS=127.0.0.1:0 \
         PVCLONE_TERMINATION_LOG=cloner.end PVCLONE_JSON=true {variables}"
    ));
    for (name, file) in
        [("CLIENT_CERT", "cloner.crt"), ("CLIENT_KEY", "cloner.key"), ("SERVER_CA_CERT", "ca.crt")]
    {
        cloner.env(name, fs::read_to_string(here.path(file)).unwrap());
    }
    Process::start(cloner.arg0("/usr/bin/cdi-cloner")).finish()
}

/// Gives the server, which a failed clone leaves running, and how the cloner ended.
fn clone(here: &Scratch, variables: &str) -> (Process, Outcome) {
    let mut server = server(here, variables);
    let outcome = cloner(here, server.address(), variables);
    assert!(outcome.log.contains("pvclone's own protocol"));
    (server, outcome)
}

#[test]
fn an_image_replaces_what_was_there_and_both_pods_leave_their_message() {
    let here = with_certificates();
    here.image("source", 8 * MIB, &[(MIB, MIB)]);
    here.sh("echo old > data/disk.img");
    let (server, cloner) = clone(&here, "VOLUME_MODE=block PREALLOCATION=true PVCLONE_VERIFY=true");
    assert_eq!(cloner.json()["verified"], true);
    server.finish().succeeds();
    here.assert_same("source", "data/disk.img");
    assert!(allocated(here.path("data/disk.img")) >= 8 * MIB);
    assert_eq!(here.sh("cat cloner.end"), "Clone Complete, Preallocation applied");
    assert_eq!(
        here.sh("cat server.end"),
        r#"{"preallocationApplied":true,"message":"Clone Complete"}"#
    );
}

#[test]
fn a_tree_goes_into_the_volume_and_extra_entries_are_kept_and_logged() {
    let here = with_certificates();
    here.sh("mkdir -p source/db; echo rows > source/db/table; touch data/extra");
    let (server, cloner) = clone(&here, "VOLUME_MODE=filesystem");
    assert_notes(&cloner.json(), "were kept");
    assert!(server.finish().log.contains("data/extra"));
    assert_eq!(here.sh("ls -A data"), "db\nextra\n");
    here.assert_same_tree("source/db", "data/db");
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_device_takes_only_the_image_and_a_short_one_fails_in_the_controllers_words() {
    let here = with_certificates();
    here.image("source/disk.img", 2 * MIB, &[(0, MIB)]);
    here.sh("touch source/other");
    let _devices = [("short", MIB), ("exact", 2 * MIB)]
        .map(|(name, size)| here.device(name, size, &[(0, size)], ""));
    clone(&here, "VOLUME_MODE=filesystem DESTINATION=short").1.fails(1, &["too small"]);
    assert!(here.sh("cat cloner.end").starts_with("no space left on device: "));
    clone(&here, "VOLUME_MODE=filesystem DESTINATION=exact").1.succeeds();
    here.assert_same("source/disk.img", "exact");
}

#[test]
fn a_passed_deadline_ends_the_server_and_wrong_variables_are_named() {
    let here = with_certificates();
    let server = |variables: &str| server(&here, variables).finish();
    server("DEADLINE=2001-01-01T00:00:00Z").succeeds();
    assert!(here.sh("cat server.end").contains(r#""deadlinePassed":true"#));
    server("DEADLINE=tomorrow").fails(2, &["DEADLINE", "tomorrow"]);
    server("CLIENT_NAME=").fails(2, &["CLIENT_NAME"]);
    here.run("PVCLONE_TERMINATION_LOG=end cdi-cloner").fails(2, &["MOUNT_POINT"]);
    assert!(here.sh("cat end").contains("MOUNT_POINT"));
}
