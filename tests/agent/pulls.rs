//! A receiver that dials its sender.

use std::{io::Write, net::TcpStream};

use pvclone_rig::{MIB, random_tree};

use crate::harness::{Process, Scratch, number};

/// Gives a sender that listens, and its address. The ticket is that of the receiver for `target`.
fn listen(here: &Scratch, options: &str) -> (Process, String) {
    here.run("ticket new target --advertise nowhere.invalid").succeeds();
    let mut sender = here.start(&format!("send source --json --listen 127.0.0.1:0 {options}"));
    let address = sender.address().to_string();
    (sender, address)
}

#[test]
fn a_tree_is_pulled_past_strangers_on_the_senders_port() {
    let here = Scratch::new();
    here.sh("mkdir source");
    random_tree(here.path("source"), 200, &mut fastrand::Rng::with_seed(1));
    let (sender, address) = listen(&here, "");
    let _silent = TcpStream::connect(&address).unwrap();
    let mut babbling = TcpStream::connect(&address).unwrap();
    babbling.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    drop(TcpStream::connect(&address).unwrap());

    let received = here.json(&format!("serve target --from {address}"));
    assert_eq!(sender.finish().json()["digest"], received["digest"]);
    here.assert_same_tree("source", "target");
}

#[test]
fn a_receiver_that_is_killed_pulls_the_rest() {
    let here = Scratch::new();
    here.image("source", 24 * MIB, &[(0, 24 * MIB)]);
    let (mut sender, address) = listen(&here, "--bwlimit 8Mi --metrics 127.0.0.1:0");
    let line = format!("serve target --from {address}");
    let first = here.start(&line);
    pvclone_rig::wait_until("a part has arrived", || sender.metric("pvclone_done_bytes") > 4e6);
    drop(first);

    here.run(&line).succeeds();
    assert!(number(&sender.finish().json(), "reused_bytes") > 0);
    here.assert_same("source", "target");
}

#[test]
fn a_receiver_with_another_ticket_gets_nothing() {
    let here = Scratch::new();
    here.image("source", MIB, &[(0, MIB)]);
    let (sender, address) = listen(&here, "--retry-for 1s");
    let _stranger = here.start(&format!("serve other --ticket other.ticket --from {address}"));
    sender.finish().fails(75, &["no receiver that can be trusted", "same ticket"]);
    assert!(!here.path("other").exists());
}
