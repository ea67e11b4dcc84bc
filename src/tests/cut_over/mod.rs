//! Clones in rounds: what the last one reads and sends, and what it does when its memory fails it.

mod seeded;

use std::{
    fs,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::Path,
    thread,
};

use parking_lot::Mutex;
use pvclone_rig::{Mapping, Relay, Verdict, assert_same_tree, noise, sh, wait_until, write_at};

use super::*;
use crate::{
    CutOver, DigestOptions,
    volume::marker::{DIRECTORY_MARKER, is_unfinished, partial_path},
};

/// The names of the files that one end has read from.
type Reads = Arc<Mutex<Vec<String>>>;

fn watch_reads(end: &mut SharedOptions) -> Reads {
    let reads = Reads::default();
    let seen = Arc::clone(&reads);
    hook(end, move |file, call| {
        if matches!(call, Call::Read(..)) {
            let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
            seen.lock().push(path.file_name().unwrap().to_string_lossy().into());
        }
        Kernel.perform(file, call)
    });
    reads
}

/// In the build directory, since `/tmp` may be a tmpfs, whose timestamps prove nothing.
fn with_tree() -> Case {
    let case = Case::in_directory(&build_directory());
    fs::create_dir_all(case.source.join("d/inner")).unwrap();
    for name in ["a", "d/inner/b", "z"] {
        fs::write(case.source.join(name), noise(name.len() as u64, 9000)).unwrap();
    }
    sparse_image(case.source.join("d/large"), 9 * MIB, &[(0, 3 * MIB), (6 * MIB, 2 * MIB)]);
    case
}

fn build_directory() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().into()
}

/// Runs `change` after the live rounds, in the place of the command that stops a writer.
fn cut_over_after(
    case: &mut Case,
    route: Route,
    change: impl FnOnce(&Path) + Send,
) -> Result<Summary> {
    cut_over_with(case, |case| case.copy(route), change)
}

fn cut_over_with(
    case: &mut Case,
    clone: impl FnOnce(&Case) -> Result<Summary> + Send,
    change: impl FnOnce(&Path) + Send,
) -> Result<Summary> {
    let [asked, done] = ["asked", "done"].map(|name| case.directory.path().join(name));
    let script =
        format!("touch {}; until [ -e {} ]; do sleep 0.01; done", asked.display(), done.display());
    case.sending.cut_over = Some(CutOver::Command(script));
    thread::scope(|scope| {
        let clone = scope.spawn(|| clone(case));
        wait_until("the command runs", || clone.is_finished() || asked.exists());
        assert!(is_unfinished(&case.target));
        change(&case.source);
        fs::write(done, "").unwrap();
        clone.join().unwrap()
    })
}

#[track_caller]
fn assert_finished(case: &Case, summary: &Summary) {
    assert!(summary.consistent && summary.rounds >= 3 && !is_unfinished(&case.target), "{summary}");
    assert_eq!(summary.digest, crate::digest(&case.target, &DigestOptions::default()).ok());
    match case.source.is_dir() {
        true => assert_same_tree(&case.source, &case.target),
        false => case.assert_copied(),
    }
}

/// Of a direct copy. Its other retries are for the lock, which a child of another test can hold
/// between fork and exec.
fn rounds_made_again(case: &Case) -> u64 {
    let progress = case.sending.shared.monitor.progress();
    progress.retries.saturating_sub(progress.failures)
}

fn inode(path: PathBuf) -> u64 {
    path.metadata().unwrap().ino()
}

#[test]
fn the_last_round_reads_only_changed_files_and_nothing_of_the_target() {
    for route in Route::BOTH {
        let mut case = with_tree();
        let source_reads = watch_reads(&mut case.sending.shared);
        let target_reads = watch_reads(&mut case.receiving.shared);
        let summary = cut_over_after(&mut case, route, |source| {
            source_reads.lock().clear();
            sh(&format!("cd {}; touch -r d/large ../time; rm z", source.display()));
            write_at(source.join("d/large"), 2 * MIB + 5, b"changed in place");
            sh(&format!(
                "cd {}; fallocate -p -o 6M -l 1M d/large; touch -r ../time d/large",
                source.display()
            ));
        });
        let summary = summary.unwrap();
        assert_eq!(*source_reads.lock(), ["large"; 4]);
        assert!(target_reads.lock().is_empty());
        assert_eq!(summary.data_bytes - summary.reused_bytes, 64 * KIB);
        assert_finished(&case, &summary);
    }
}

#[test]
fn renamed_files_and_directories_are_not_sent_again() {
    let scripts = [
        "mv d e",
        "mv d 0",
        "mv a t; mv z a; mv t z",
        "mv a d/inner/c; mv d/large a",
        "mv d t; mv a d",
    ];
    for (script, route) in
        scripts.into_iter().flat_map(|script| Route::BOTH.map(|route| (script, route)))
    {
        let mut case = with_tree();
        let change = |source: &Path| drop(sh(&format!("cd {}; {script}", source.display())));
        let summary = cut_over_after(&mut case, route, change).unwrap();
        assert_eq!(summary.reused_bytes, summary.data_bytes, "{script}");
        assert_finished(&case, &summary);
    }
}

#[test]
fn a_store_to_a_page_that_is_dirty_already_is_not_missed() {
    // With buffered reads nothing else would clean the page. tmpfs never does.
    for directory in [build_directory(), "/dev/shm".into()] {
        let mut case = Case::in_directory(&directory);
        fs::create_dir(&case.source).unwrap();
        fs::write(case.source.join("mapped"), [1; 8192]).unwrap();
        let mapping = Mapping::new(case.source.join("mapped")).unwrap();
        mapping.store(0, b"first").unwrap();
        case.sending.shared.direct = crate::Direct::Never;
        let summary =
            cut_over_after(&mut case, Route::Direct, |_| mapping.store(0, b"second").unwrap());
        assert_finished(&case, &summary.unwrap());
    }
}

#[test]
fn an_image_is_read_once_at_the_source_and_may_change_its_size() {
    for (size, route) in
        [(8 * MIB, Route::Tls), (9 * MIB + 5, Route::Direct), (5 * MIB + 5, Route::Tls)]
    {
        let mut case = Case::dense(8 * MIB);
        let source_reads = watch_reads(&mut case.sending.shared);
        let target_reads = watch_reads(&mut case.receiving.shared);
        let summary = cut_over_after(&mut case, route, |source| {
            source_reads.lock().clear();
            write_at(source, 100, &[0; 10_000]);
            File::options().write(true).open(source).unwrap().set_len(size).unwrap();
        });
        let summary = summary.unwrap();
        // Eight blocks, and the first page for its format.
        assert!(source_reads.lock().len() <= 9 && target_reads.lock().is_empty());
        assert!(summary.data_bytes - summary.reused_bytes <= 64 * KIB);
        assert_finished(&case, &summary);
    }
}

#[test]
fn a_target_that_something_else_has_changed_is_compared_in_full() {
    for (script, route) in
        [("rm a", Route::Direct), ("echo more >> a", Route::Tls), ("touch d/large", Route::Tls)]
    {
        let mut case = with_tree();
        let target = case.target.clone();
        let mut kept = 0;
        let summary = cut_over_after(&mut case, route, |source| {
            kept = inode(target.join("d/inner/b"));
            sh(&format!(
                "cd {}; echo more >> d/large; rm z; cd {}; {script}",
                source.display(),
                target.display()
            ));
        });
        assert_finished(&case, &summary.unwrap());
        assert_eq!(inode(target.join("d/inner/b")), kept);
    }
}

#[test]
fn rounds_remove_only_what_they_wrote() {
    for route in Route::BOTH {
        let mut case = with_tree();
        let theirs = case.target.join("d/theirs");
        let outcome = cut_over_after(&mut case, route, |_| fs::write(&theirs, "keep me").unwrap());
        assert_fails(outcome, ErrorKind::Refused, &["d/theirs", "--delete"]);
        assert!(theirs.exists() && is_unfinished(&case.target));
    }
}

#[test]
fn without_scratch_space_each_round_compares_in_full() {
    for route in Route::BOTH {
        let mut case = with_tree();
        (0..50).for_each(|name| fs::write(case.source.join(name.to_string()), "data").unwrap());
        case.receiving.no_scratch = true;
        let target = case.target.clone();
        let summary = cut_over_after(&mut case, route, |source| {
            let marker = target.join(DIRECTORY_MARKER).metadata().unwrap();
            // Each path once, and each directory once more.
            assert!(marker.len() <= 32 + 8 * 60, "{}", marker.len());
            fs::remove_file(source.join("7")).unwrap();
        });
        assert_finished(&case, &summary.unwrap());
    }
}

#[test]
fn a_source_that_is_no_longer_the_same_directory_empties_nothing() {
    for route in Route::BOTH {
        let mut case = with_tree();
        let outcome = cut_over_after(&mut case, route, |source| {
            fs::rename(source, source.with_file_name("unmounted")).unwrap();
            fs::create_dir(source).unwrap();
        });
        assert_fails(outcome, ErrorKind::SourceChanged, &["unmount"]);
        assert_fails(case.copy(route), ErrorKind::Refused, &["source is empty"]);
        assert!(case.target.join("d/large").exists() && is_unfinished(&case.target));
    }
}

#[test]
fn a_page_that_has_become_zero_is_written_wherever_the_last_round_is_cut() {
    for cut_at in 0..16 {
        let mut case = Case::dense(MIB);
        case.sending.streams = Some(1);
        let (server, ticket) = case.serve();
        let reads_left = Arc::new(AtomicU64::new(u64::MAX));
        let counted = Arc::clone(&reads_left);
        let relay = Relay::start(server.address(), move |_| match counted.fetch_sub(1, SeqCst) {
            0 => Verdict::Cut,
            _ => Verdict::Pass,
        });
        let summary = cut_over_with(
            &mut case,
            |case| case.send(&ticket, relay.address),
            |source| {
                write_at(source, 8 * KIB, &[0; 8192]);
                reads_left.store(cut_at, SeqCst);
            },
        );
        assert_finished(&case, &summary.unwrap());
    }
}

#[test]
fn an_image_that_something_else_has_written_to_is_compared_in_full() {
    let mut case = Case::dense(MIB);
    let partial = partial_path(&case.target);
    let summary = cut_over_after(&mut case, Route::Direct, |_| {
        // Its time moves in ticks.
        thread::sleep(Duration::from_millis(20));
        write_at(partial, 5000, b"another writer");
    });
    assert_finished(&case, &summary.unwrap());
}

#[test]
fn a_changed_file_is_not_written_through_a_link_outside_the_target() {
    for (is_linked_outside, retries) in [(false, 0), (true, 1)] {
        let mut case = with_tree();
        fs::hard_link(case.source.join("a"), case.source.join("link")).unwrap();
        let inside = case.target.join("a");
        let outside = case.directory.path().join("snapshot");
        let summary = cut_over_after(&mut case, Route::Direct, |source| {
            if is_linked_outside {
                fs::hard_link(&inside, &outside).unwrap();
            }
            write_at(source.join("a"), 0, b"changed");
        });
        let summary = summary.unwrap();
        assert_eq!(rounds_made_again(&case), retries);
        assert!(!fs::read(outside).unwrap_or_default().starts_with(b"changed"));
        assert_finished(&case, &summary);
    }
}
