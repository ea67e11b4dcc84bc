//! Limits on descriptors, threads and memory, and storage that does not answer.

use std::{fs, path::PathBuf};

use nix::sys::signal::Signal;
use pvclone_rig::{MIB, wait_until};

use crate::harness::{BINARY, Scratch};

#[test]
fn a_low_limit_on_descriptors_is_lived_with_or_named() {
    let here = Scratch::new();
    here.image("source", 16 * MIB, &[(0, 16 * MIB)]);
    let copy = |limit: u32| {
        let line = format!("{BINARY} copy source target-{limit} --retry-for 1s --streams 8");
        here.sh(&format!("prlimit --nofile={limit} {line} 2>&1 && echo copied || true"))
    };
    assert!(copy(40).ends_with("copied\n"));
    for limit in 8..20 {
        let log = copy(limit);
        assert!(log.ends_with("copied\n") || log.contains("ulimit -n"), "{limit}: {log}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_low_limit_on_threads_is_lived_with_or_named() {
    let here = Scratch::new();
    here.image("source", 4 * MIB, &[(0, 4 * MIB)]);
    fs::copy(BINARY, here.path("pvclone")).unwrap();
    // The limit counts all of a user's threads, so no other test may have this one.
    let user = "setpriv --reuid 54321 --regid 54321 --clear-groups";
    for limit in 1..16 {
        let line = format!("./pvclone copy source target-{limit} --retry-for 1s");
        let log =
            here.sh(&format!("{user} prlimit --nproc={limit} {line} 2>&1 && echo copied || true"));
        assert!(log.ends_with("copied\n") || log.contains("ulimit -u"), "{limit}: {log}");
    }
}

/// Makes a cgroup with a memory limit, in whichever version the machine has.
fn memory_cgroup(bytes: u64) -> PathBuf {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let (parent, limit) = match own.lines().find_map(|line| line.split_once(":memory:")) {
        Some((_, path)) => (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"),
        None => ("/sys/fs/cgroup".to_owned(), "memory.max"),
    };
    let cgroup = PathBuf::from(parent).join(format!("pvclone-test-{}", std::process::id()));
    fs::create_dir(&cgroup).unwrap();
    fs::write(cgroup.join(limit), bytes.to_string()).unwrap();
    cgroup
}

#[test]
#[ignore = "needs root and a memory cgroup"]
fn a_sender_fits_its_streams_into_a_small_memory_limit() {
    let here = Scratch::new();
    here.sh("head -c 24M /dev/urandom | base64 > source");
    let _server = here.serve("target");
    let cgroup = memory_cgroup(32 * MIB);
    let log = here.sh(&format!(
        "echo $$ > {}/cgroup.procs; {BINARY} send source --streams 12 --compress zstd:1 2>&1 || true",
        cgroup.display()
    ));
    fs::remove_dir(cgroup).unwrap();
    assert!(log.contains("using 3 streams"), "{log}");
    here.assert_same("source", "target");
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_signal_gives_a_result_even_while_the_target_is_frozen() {
    let here = Scratch::new();
    let (volume, _device) = &here.filesystem("volume", "ext4", 64 * MIB);
    here.image("source", 16 * MIB, &[(0, 16 * MIB)]);
    let line = "copy source volume/image --json --result-file result --bwlimit 8M --streams 1";
    let clone = here.start(line);
    let partial = here.path("volume/image.pvclone-partial");
    wait_until("data arrives", || partial.exists() && pvclone_rig::allocated(&partial) > MIB);
    volume.run("fsfreeze --freeze");
    // By then a write is stuck.
    std::thread::sleep(std::time::Duration::from_secs(2));
    clone.signal(Signal::SIGTERM);
    wait_until("there is a result", || here.path("result").exists());
    volume.run("fsfreeze --unfreeze");
    let outcome = clone.finish();
    assert_eq!(outcome.output.lines().count(), 1);
    assert!(outcome.output.contains("interrupted"), "{}", outcome.output);
    outcome.fails(75, &[]);
}

#[test]
#[ignore = "needs strace"]
fn the_calls_for_a_chain_of_directories_grow_with_its_depth_and_no_faster() {
    let calls = |depth: u32| {
        let here = Scratch::new();
        here.sh(&format!(
            "mkdir source; cd source; for i in $(seq {depth}); do : > f; mkdir d; cd d; done"
        ));
        here.sh(&format!("strace -f -o trace -e trace=%file {BINARY} copy source target"));
        fs::read_to_string(here.path("trace")).unwrap().matches('(').count()
    };
    let [shallow, deep] = [150, 600].map(calls);
    assert!(deep < shallow * 6, "{shallow} and {deep}");
}
