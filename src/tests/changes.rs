//! Sources that change while they are read.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    sync::{Once, atomic::AtomicBool},
};

use pvclone_rig::{Relay, Verdict, assert_same_tree, noise, write_at};

use super::*;
use crate::DigestOptions;

/// Runs `action` once, when the sender first reads.
fn on_first_read(case: &mut Case, action: impl Fn(&Path) + Send + Sync + 'static) {
    let once = Once::new();
    let source = case.source.clone();
    hook(&mut case.sending.shared, move |file, call| {
        let reading = matches!(call, Call::Read(..));
        let outcome = Kernel.perform(file, call);
        if reading {
            once.call_once(|| action(&source));
        }
        outcome
    });
}

#[test]
fn new_data_in_the_source_fails_the_clone_and_a_new_mode_does_not() {
    for route in Route::BOTH {
        for in_tree in [false, true] {
            let mut case = Case::new();
            let file = if in_tree { case.source.join("file") } else { case.source.clone() };
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            sparse_image(&file, 4 * MIB, &[(0, 4 * MIB)]);
            let changed = file.clone();
            on_first_read(&mut case, move |_| write_at(&changed, 0, &[1; 4096]));
            assert_fails(case.copy(route), ErrorKind::SourceChanged, &["source changed", "--live"]);
            on_first_read(&mut case, move |_| {
                fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap()
            });
            let digest = case.copy(route).unwrap().digest.unwrap();
            crate::check(&case.source, &digest, &DigestOptions::default()).unwrap();
        }
    }
}

#[test]
fn a_file_that_comes_goes_or_changes_during_the_walk_fails_all_but_a_live_clone() {
    for route in Route::BOTH {
        let changes: [fn(&Path); 4] = [
            |root| fs::remove_file(root.join("10")).unwrap(),
            |root| fs::remove_file(root.join("0")).unwrap(),
            |root| fs::write(root.join("0"), "now this").unwrap(),
            |root| fs::write(root.join("+"), "").unwrap(),
        ];
        for (change, live) in
            changes.into_iter().flat_map(|change| [(change, false), (change, true)])
        {
            let mut case = Case::new();
            fs::create_dir(&case.source).unwrap();
            (0..100)
                .for_each(|name| fs::write(case.source.join(name.to_string()), "data").unwrap());
            case.sending.live = live;
            case.sending.streams = Some(1);
            on_first_read(&mut case, change);
            match live {
                true => assert!(!case.copy(route).unwrap().consistent),
                false => assert_fails(case.copy(route), ErrorKind::SourceChanged, &["source"]),
            }
        }
    }
}

/// Two names of one file, with so many others between them that they are in different jobs.
fn with_distant_links() -> Case {
    let mut case = Case::new();
    fs::create_dir(&case.source).unwrap();
    fs::write(case.source.join("0"), "read first").unwrap();
    fs::write(case.source.join("a"), noise(1, 5000)).unwrap();
    fs::hard_link(case.source.join("a"), case.source.join("z")).unwrap();
    (0..100).for_each(|name| fs::write(case.source.join(format!("m{name}")), "data").unwrap());
    case.sending.streams = Some(1);
    case
}

#[test]
fn a_new_ctime_or_link_count_does_not_split_a_hard_link() {
    for route in Route::BOTH {
        let mut case = with_distant_links();
        on_first_read(&mut case, |root| {
            fs::hard_link(root.join("a"), root.with_file_name("outside")).unwrap();
        });
        case.copy(route).unwrap();
        assert_same_tree(&case.source, &case.target);
    }
}

#[test]
fn a_live_clone_keeps_the_content_of_a_file_whose_first_name_goes() {
    for route in Route::BOTH {
        let mut case = with_distant_links();
        case.sending.live = true;
        on_first_read(&mut case, |root| fs::remove_file(root.join("a")).unwrap());
        case.copy(route).unwrap();
        assert_same(case.source.join("z"), case.target.join("z"));
    }
}

#[test]
fn a_live_clone_survives_any_change_of_type_and_reports_the_targets_digest() {
    for route in Route::BOTH {
        let makers: [fn(&Path); 4] = [
            |path| fs::write(path, "data").unwrap(),
            |path| fs::create_dir_all(path.join("inner")).unwrap(),
            |path| symlink("elsewhere", path).unwrap(),
            |path| nix::unistd::mkfifo(path, nix::sys::stat::Mode::S_IRWXU).unwrap(),
        ];
        for (before, after) in
            makers.into_iter().flat_map(|before| makers.map(|then| (before, then)))
        {
            let mut case = with_distant_links();
            // One is planned before the first read, and the other after it.
            let names = ["1", "y"];
            names.iter().for_each(|name| before(&case.source.join(name)));
            case.sending.live = true;
            case.sending.shared.verify = true;
            on_first_read(&mut case, move |root| {
                for path in names.map(|name| root.join(name)) {
                    fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
                    after(&path);
                }
            });
            let reported = case.copy(route).unwrap().digest;
            assert_eq!(reported, crate::digest(&case.target, &DigestOptions::default()).ok());
        }
    }
}

#[test]
fn a_live_clone_that_repeats_jobs_reports_the_digest_of_what_the_target_holds() {
    let mut case = Case::new();
    fs::create_dir(&case.source).unwrap();
    let paths: Vec<_> = (0..400).map(|name| case.source.join(format!("{name:03}"))).collect();
    paths.iter().for_each(|path| fs::write(path, noise(1, 8000)).unwrap());
    case.sending.live = true;
    case.sending.compression = crate::Compression::Off;
    let (server, ticket) = case.serve();
    let is_cut = AtomicBool::new(false);
    let relay = Relay::start(server.address(), move |passed| {
        if passed < 2 * MIB || is_cut.swap(true, SeqCst) {
            return Verdict::Pass;
        }
        paths.iter().step_by(7).for_each(|path| fs::remove_file(path).unwrap());
        Verdict::Cut
    });
    let summary = case.send(&ticket, relay.address).unwrap();
    assert!(summary.retries > 0);
    assert_eq!(summary.digest, crate::digest(&case.target, &DigestOptions::default()).ok());
}

#[test]
fn a_live_update_survives_a_new_file_that_vanishes_between_two_readings() {
    let mut case = with_distant_links();
    case.copy(Route::Direct).unwrap();
    fs::write(case.source.join("+new"), "read first").unwrap();
    case.sending.live = true;
    case.receiving.overwrite = true;
    on_first_read(&mut case, |root| fs::remove_file(root.join("+new")).unwrap());
    case.copy(Route::Tls).unwrap();
    assert!(!case.target.join("+new").exists());
}
