//! An import that is killed, and run again.

use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::Signal;
use pvclone_rig::{KIB, MIB, wait_until, write_at};

use crate::{
    harness::{Scratch, number},
    web::WebServer,
};

const PARTIAL: &str = "target.pvclone-partial";
/// Too short for parallel parts, which would get round the server's stall.
const SIZE: u64 = 36 * MIB + 512;
const DISK: &[(u64, u64)] = &[(8 * KIB, 14 * MIB), (16 * MIB + 4 * KIB, 19 * MIB), (36 * MIB, 512)];

/// Runs `import` until `stored` has a checkpoint, and ends it with `signal`.
fn interrupt(here: &Scratch, server: &WebServer, import: &str, stored: &str, signal: Signal) {
    server.stall_at.store(28 << 20, SeqCst);
    let process = here.start(import);
    let look = format!("grep -sac '\"download\"' {stored} || true");
    wait_until("a checkpoint", || here.sh(&look).trim() == "1");
    process.signal(signal);
    assert_ne!(process.finish().code, Some(0));
    server.stall_at.store(usize::MAX, SeqCst);
}

/// Gives whether it fetched only the rest.
fn finish(here: &Scratch, import: &str, stored: &str) -> bool {
    let summary = here.json(import);
    here.assert_same("disk", stored);
    assert_eq!(summary["digest"], here.json("digest disk")["digest"]);
    let has_resumed = number(&summary, "reused_bytes") > 0;
    assert_eq!(number(&summary, "wire_bytes") < 24 * MIB, has_resumed);
    has_resumed
}

#[test]
fn only_the_rest_is_fetched_unless_the_target_or_the_object_has_changed() {
    let here = Scratch::new();
    here.image("disk", SIZE, DISK);
    let server = WebServer::start(&here);
    let sum = format!("--expect-checksum sha256:{}", &here.sh("sha256sum < disk")[..64]);
    for (options, signal, meanwhile, resumes) in [
        ("--verify", Signal::SIGKILL, "true", true),
        (&sum, Signal::SIGTERM, "true", true),
        ("--preallocate", Signal::SIGKILL, "true", true),
        ("", Signal::SIGKILL, "echo x | dd of=$(ls target*) conv=notrunc", true),
        ("", Signal::SIGKILL, "echo x | dd of=$(ls target*) bs=1M seek=15 conv=notrunc", false),
        ("", Signal::SIGKILL, "echo x | dd of=disk conv=notrunc", false),
    ] {
        let import = format!("import {}/disk target {options}", server.url);
        interrupt(&here, &server, import.trim(), PARTIAL, signal);
        here.sh(meanwhile);
        assert_eq!(finish(&here, import.trim(), "target"), resumes, "{options} {meanwhile}");
        here.sh("rm target");
    }
}

#[test]
#[ignore = "needs root, loop devices and qemu-img"]
fn a_raw_disk_and_a_qcow2_resume_on_a_dirty_device() {
    for (format, options) in [("raw", ""), ("qcow2 -c", ""), ("qcow2", "--sector-size 4096")] {
        let here = Scratch::new();
        here.image("disk", SIZE, DISK);
        write_at(here.path("disk"), SIZE, &[1; 3584]);
        here.sh(&format!("qemu-img convert -O {format} disk image"));
        let _device = here.device("target", SIZE + 3584, &[(0, SIZE)], options);
        let server = WebServer::start(&here);
        let import = format!("import {}/image target --verify", server.url);
        interrupt(&here, &server, &import, "target.backing", Signal::SIGKILL);
        here.run("digest target").fails(1, &["unfinished"]);
        assert!(finish(&here, &import, "target.backing"), "{format}");
    }
}

#[test]
fn another_query_is_another_object_unless_it_is_a_signature() {
    let here = Scratch::new();
    here.image("disk", SIZE, DISK);
    let server = WebServer::start(&here);
    for (name, resumes) in [("id", false), ("X-Amz-Signature", true)] {
        let import = |value: u8| format!("import {}/disk?{name}={value} target", server.url);
        interrupt(&here, &server, &import(1), PARTIAL, Signal::SIGKILL);
        assert_eq!(finish(&here, &import(2), "target"), resumes);
        here.sh("rm target");
    }
}
