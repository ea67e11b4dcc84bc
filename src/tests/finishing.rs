//! The last steps of a clone, and whom its result answers.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    sync::atomic::AtomicBool,
};

use pvclone_rig::{Relay, Verdict, assert_same_tree};

use super::*;
use crate::volume::marker::{DIRECTORY_MARKER, partial_path};

fn with_small_tree() -> Case {
    let case = Case::new();
    fs::create_dir(&case.source).unwrap();
    fs::write(case.source.join("file"), "data").unwrap();
    case
}

fn removes_marker(call: &Call<'_>) -> bool {
    matches!(call, Call::Remove(name, _) if *name == DIRECTORY_MARKER.as_bytes())
}

#[test]
fn the_root_has_its_metadata_before_the_marker_goes() {
    for route in Route::BOTH {
        let mut case = with_small_tree();
        fs::set_permissions(&case.source, Permissions::from_mode(0o1775)).unwrap();
        let mode = Arc::new(AtomicU64::new(0));
        let seen = Arc::clone(&mode);
        hook(&mut case.receiving.shared, move |file, call| {
            if removes_marker(&call) {
                seen.store(file.metadata()?.mode().into(), SeqCst);
            }
            Kernel.perform(file, call)
        });
        case.copy(route).unwrap();
        assert_eq!(mode.load(SeqCst) & 0o7777, 0o1775);
    }
}

#[test]
fn an_image_that_was_replaced_or_resized_meanwhile_is_not_published() {
    for route in Route::BOTH {
        type Change = fn(&Path) -> io::Result<()>;
        let changes: [(Change, &str); 3] = [
            (|path| fs::remove_file(path).and_then(|()| fs::write(path, "another")), "replaced"),
            (|path| File::options().write(true).open(path)?.set_len(MIB), "truncated"),
            (|path| File::options().write(true).open(path)?.set_len(9 * MIB), "bytes"),
        ];
        for (change, words) in changes {
            let mut case = Case::dense(4 * MIB);
            case.sending.streams = Some(1);
            let partial = partial_path(&case.target);
            hook(&mut case.receiving.shared, move |file, call| {
                let is_third = matches!(call, Call::Write(_, offset) if offset == 2 * MIB);
                let written = Kernel.perform(file, call)?;
                if is_third { change(&partial).map(|()| written) } else { Ok(written) }
            });
            assert_fails(case.copy(route), ErrorKind::Storage, &["target", words]);
            assert!(!case.target.exists());
        }
    }
}

#[test]
fn a_restarted_sender_earns_its_own_result() {
    let mut case = with_small_tree();
    fs::write(case.source.join("junk"), "left out").unwrap();
    case.receiving.shared.exclude = vec!["junk".to_owned()];
    let is_published = Arc::new(AtomicBool::new(false));
    let publishing = Arc::clone(&is_published);
    hook(&mut case.receiving.shared, move |file, call| {
        publishing.fetch_or(removes_marker(&call), SeqCst);
        Kernel.perform(file, call)
    });
    let (server, ticket) = case.serve();
    let relay = Relay::start(server.address(), move |_| match is_published.load(SeqCst) {
        true => Verdict::Cut,
        false => Verdict::Pass,
    });
    case.sending.retry_for = Some(Duration::ZERO);
    assert_fails(case.send(&ticket, relay.address), ErrorKind::Connection, &[]);
    case.sending.retry_for = None;

    fs::write(case.source.join("file"), "other data").unwrap();
    assert_fails(case.send(&ticket, server.address()), ErrorKind::Mismatch, &["already finished"]);
    // The digest is the first clone's again, and the mode and the options are not.
    fs::write(case.source.join("file"), "data").unwrap();
    fs::set_permissions(case.source.join("file"), Permissions::from_mode(0o604)).unwrap();
    case.sending.shared.verify = true;
    assert!(case.send(&ticket, server.address()).unwrap().verified);
    let time = case.source.metadata().unwrap().modified().unwrap();
    fs::remove_file(case.source.join("junk")).unwrap();
    File::open(&case.source).unwrap().set_modified(time).unwrap();
    assert_same_tree(&case.source, &case.target);
}

#[test]
fn a_server_that_stops_at_any_step_gives_a_transient_failure() {
    for reads in (0..60).step_by(3) {
        let mut case = Case::dense(2 * MIB);
        fs::write(partial_path(&case.target), "an earlier attempt").unwrap();
        case.sending.retry_for = Some(Duration::ZERO);
        let (server, ticket) = case.serve();
        let monitor = case.receiving.shared.monitor.clone();
        let count = AtomicU64::new(0);
        let relay = Relay::start(server.address(), move |_| {
            if count.fetch_add(1, SeqCst) == reads {
                monitor.cancel();
            }
            Verdict::Pass
        });
        match case.send(&ticket, relay.address) {
            Ok(_) => case.assert_copied(),
            Err(error) => assert!(error.is_transient(), "after {reads} reads: {error}"),
        }
    }
}
