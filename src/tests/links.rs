//! Links that break, go silent or lose the last answer.

use std::{fs, sync::atomic::AtomicBool, thread};

use parking_lot::Mutex;
use pvclone_rig::{Authority, Relay, Verdict, assert_same_tree, wait_until, write_at};

use super::*;
use crate::{Identity, Phase};

/// Gives `verdict` once, after so many bytes.
fn once_after(bytes: u64, verdict: Verdict) -> impl Fn(u64) -> Verdict {
    let given = AtomicBool::new(false);
    move |passed| if passed > bytes && !given.swap(true, SeqCst) { verdict } else { Verdict::Pass }
}

#[test]
fn a_cut_or_silent_link_goes_on_from_what_was_acknowledged() {
    for verdict in [Verdict::Cut, Verdict::Swallow] {
        let mut case = Case::dense(64 * MIB);
        case.set_silence(Duration::from_secs(2));
        case.sending.streams = Some(2);
        let (server, ticket) = case.serve();
        let relay = Relay::start(server.address(), once_after(32 * MIB, verdict));
        assert!(case.send(&ticket, relay.address).unwrap().retries > 0);
        assert!(relay.bytes() < 80 * MIB, "{}", relay.bytes());
        case.assert_copied();
    }
}

#[test]
fn a_dead_link_is_given_up_as_a_transient_failure() {
    let mut case = Case::dense(8 * MIB);
    case.sending.retry_for = Some(Duration::from_millis(300));
    let (server, ticket) = case.serve();
    let relay = Relay::start(server.address(), |passed| match passed > 2 * MIB {
        true => Verdict::Cut,
        false => Verdict::Pass,
    });
    let address = relay.address.to_string();
    assert_fails(case.send(&ticket, relay.address), ErrorKind::Connection, &[&address]);
}

#[test]
fn keepalives_outlast_a_proxy_while_either_disk_stalls() {
    let mut case = Case::new();
    fs::create_dir(&case.source).unwrap();
    (0..200).for_each(|name| fs::write(case.source.join(name.to_string()), "data").unwrap());
    for end in [&mut case.sending.shared, &mut case.receiving.shared] {
        let stalled = Mutex::new(Vec::new());
        hook(end, move |file, call| {
            let kind = std::mem::discriminant(&call);
            let stalls = matches!(call, Call::Read(..) | Call::Write(..) | Call::SyncFilesystem);
            let name = format!("{kind:?}");
            if stalls && !stalled.lock().contains(&name) {
                stalled.lock().push(name);
                thread::sleep(Duration::from_secs(3));
            }
            Kernel.perform(file, call)
        });
    }
    let (server, ticket) = case.serve();
    let limit = Some(Duration::from_secs(2));
    let relay = Relay::with_idle_limit(server.address(), limit, |_| Verdict::Pass);
    assert_eq!(case.send(&ticket, relay.address).unwrap().retries, 0);
    assert_same_tree(&case.source, &case.target);
}

#[test]
fn a_lost_final_answer_is_repeated_even_by_a_restarted_server() {
    for restart in [false, true] {
        let case = Case::dense(4 * MIB);
        let ticket_path = case.directory.path().join("ticket");
        let serve = || {
            let listen = Some((Ipv4Addr::LOCALHOST, 0).into());
            Server::with_ticket(&case.target, listen, None, &ticket_path, &case.receiving).unwrap()
        };
        let mut server = serve();
        let ticket = Ticket::read(&ticket_path).unwrap();
        let target = case.target.clone();
        let mended = Arc::new(AtomicBool::new(false));
        let is_mended = Arc::clone(&mended);
        let relay = Relay::start(server.address(), move |_| {
            if target.exists() && !is_mended.load(SeqCst) { Verdict::Cut } else { Verdict::Pass }
        });
        thread::scope(|scope| {
            let sender = scope.spawn(|| case.send(&ticket, relay.address).unwrap());
            wait_until("the answer is lost", || {
                case.sending.shared.monitor.progress().failures > 0
            });
            if restart {
                drop(server);
                server = serve();
            }
            mended.store(true, SeqCst);
            assert_eq!(sender.join().unwrap().digest, server.wait().unwrap().digest);
        });
        assert!(relay.bytes() < 5 * MIB);
        case.assert_copied();
    }
}

#[test]
fn a_finished_server_does_not_take_another_source_for_its_own() {
    let case = Case::dense(MIB);
    let (server, ticket) = case.serve();
    case.send(&ticket, server.address()).unwrap();
    sparse_image(&case.source, MIB, &[]);
    assert_fails(case.send(&ticket, server.address()), ErrorKind::Mismatch, &["already finished"]);
}

#[test]
fn a_second_sender_is_turned_away_and_the_first_goes_on() {
    let case = Case::dense(8 * MIB);
    let mut second = Case::dense(MIB);
    second.sending.retry_for = Some(Duration::ZERO);
    let (server, ticket) = case.serve();
    let go_on = Arc::new(AtomicBool::new(false));
    let held = Arc::clone(&go_on);
    let relay = Relay::start(server.address(), move |passed| {
        wait_until("the second has tried", || passed < 2 * MIB || held.load(SeqCst));
        Verdict::Pass
    });
    thread::scope(|scope| {
        scope.spawn(|| case.send(&ticket, relay.address).unwrap());
        wait_until("it copies", || case.sending.shared.monitor.progress().phase == Phase::Copying);
        let outcome = second.send(&ticket, server.address());
        go_on.store(true, SeqCst);
        assert_fails(outcome, ErrorKind::Busy, &["another sender"]);
    });
    case.assert_copied();
}

#[test]
fn a_reconnection_uses_renewed_certificates_or_names_the_expired_one() {
    for renew in [true, false] {
        let mut case = Case::dense(8 * MIB);
        case.sending.streams = Some(1);
        let directory = case.directory.path().to_owned();
        let authority = Authority::new(directory.join("ca.crt"));
        let identity = |end: &str| {
            let stem = directory.join(end);
            authority.issue(&stem, end, -10..4);
            Identity::from_files(
                stem.with_extension("crt"),
                stem.with_extension("key"),
                directory.join("ca.crt"),
            )
        };
        let ours = identity("mover");
        let theirs = identity("server");
        let listen = Some((Ipv4Addr::LOCALHOST, 0).into());
        let server =
            Server::with_identity(&case.target, listen, &theirs, "mover", &case.receiving).unwrap();
        let first = once_after(2 * MIB, Verdict::Cut);
        let relay = Relay::start(server.address(), move |passed| {
            let verdict = first(passed);
            if matches!(verdict, Verdict::Cut) {
                thread::sleep(Duration::from_secs(6));
                // Issued by a clock that is two minutes ahead of ours.
                for end in &["server", "mover"][..if renew { 2 } else { 1 }] {
                    authority.issue(directory.join(end), end, 120..600);
                }
            }
            verdict
        });
        let destination = Destination::new(relay.address.to_string().parse().unwrap(), ours);
        let outcome = crate::send(&case.source, &destination, &case.sending);
        match renew {
            true => assert!(outcome.unwrap().retries > 0),
            false => assert_fails(
                outcome,
                ErrorKind::Identity,
                &["\"mover\"", "mover.crt", "expired at"],
            ),
        }
    }
}

#[test]
fn an_update_costs_one_hash_for_each_equal_block_and_sends_only_changed_pages() {
    let mut case = Case::dense(64 * MIB);
    case.copy(Route::Tls).unwrap();
    case.receiving.overwrite = true;
    // A hash of each page would come to 256 KiB.
    assert!(case.copy(Route::Tls).unwrap().wire_bytes < 128 * KIB);
    for step in [16, 1] {
        let changed = (0..64).step_by(step).map(|block| block * MIB + 5000);
        changed.clone().for_each(|at| write_at(&case.source, at, &step.to_le_bytes()));
        let summary = case.copy(Route::Tls).unwrap();
        assert_eq!(summary.reused_bytes, 64 * MIB - changed.count() as u64 * 4 * KIB);
        case.assert_copied();
    }
}

#[test]
fn a_job_that_is_handed_back_before_many_long_paths_does_not_stall_the_clone() {
    let mut case = Case::new();
    let deep = case.source.join(vec!["d".repeat(250); 15].join("/"));
    fs::create_dir_all(&deep).unwrap();
    fs::write(case.source.join("0"), "before").unwrap();
    (0..5000).for_each(|name| fs::write(deep.join(name.to_string()), "").unwrap());
    case.copy(Route::Direct).unwrap();
    fs::write(case.source.join("0"), "after!").unwrap();
    case.receiving.overwrite = true;
    case.copy(Route::Tls).unwrap();
    assert_same_tree(&case.source, &case.target);
}

#[test]
fn a_restarted_server_whose_first_answer_is_lost_is_compared_with_from_the_start() {
    let mut case = Case::new();
    fs::create_dir(&case.source).unwrap();
    sparse_image(case.source.join("file"), 16 * MIB, &[(0, 16 * MIB)]);
    case.sending.streams = Some(1);
    case.sending.bandwidth_limit = Some(16 * MIB);
    // Only a target that holds something is synced as it is opened.
    let is_opening = Arc::new(AtomicBool::new(false));
    let opening = Arc::clone(&is_opening);
    let has_synced = AtomicBool::new(false);
    hook(&mut case.receiving.shared, move |file, call| {
        if matches!(call, Call::SyncFilesystem) && !has_synced.swap(true, SeqCst) {
            opening.store(true, SeqCst);
        }
        Kernel.perform(file, call)
    });
    let ticket_path = case.directory.path().join("ticket");
    let serve = |listen| {
        let mut options = case.receiving.clone();
        options.shared.monitor = Default::default();
        Server::with_ticket(&case.target, Some(listen), None, &ticket_path, &options).unwrap()
    };
    let first = serve((Ipv4Addr::LOCALHOST, 0).into());
    let address = first.address();
    let relay = Relay::start(address, move |_| {
        if is_opening.swap(false, SeqCst) { Verdict::Cut } else { Verdict::Pass }
    });
    let ticket = Ticket::read(&ticket_path).unwrap();
    thread::scope(|scope| {
        let sender = scope.spawn(|| case.send(&ticket, relay.address));
        wait_until("jobs are acknowledged", || {
            case.sending.shared.monitor.progress().done_bytes > 0
        });
        drop(first);
        let _second = serve(address);
        sender.join().unwrap().unwrap();
    });
    assert_same_tree(&case.source, &case.target);
}
