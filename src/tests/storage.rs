//! Storage that fails, lies, stalls or refuses what is asked of it.

use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::atomic::AtomicBool, thread};

use pvclone_rig::{allocated, noise, wait_until, write_at};
use rustix::fs::XattrFlags;

use super::*;
use crate::{Direct, MetadataPolicy, Phase};

fn is_read(call: &Call<'_>) -> bool {
    matches!(call, Call::Read(..))
}

fn is_write(call: &Call<'_>) -> bool {
    matches!(call, Call::Write(..))
}

#[test]
fn a_failed_read_write_or_sync_fails_the_clone_and_names_the_file() {
    for route in Route::BOTH {
        for nth in 0..4 {
            let mut case = Case::dense(4 * MIB);
            refuse(&mut case.sending.shared, nth, Errno::IO, is_read);
            assert_fails(
                case.copy(route),
                ErrorKind::Storage,
                &["read", "source", "Input/output error"],
            );
            let mut case = Case::dense(4 * MIB);
            refuse(&mut case.receiving.shared, nth, Errno::IO, is_write);
            assert_fails(
                case.copy(route),
                ErrorKind::Storage,
                &["write", "target", "Input/output error"],
            );
            assert!(!case.target.exists());
            let mut case = Case::dense(MIB);
            refuse(&mut case.receiving.shared, nth, Errno::IO, |call| matches!(call, Call::Sync));
            assert_fails(case.copy(route), ErrorKind::Storage, &["sync", "Input/output error"]);
        }
    }
}

#[test]
fn a_full_target_is_a_permanent_failure_that_a_later_run_resumes() {
    for (route, who) in [(Route::Direct, "cannot write"), (Route::Tls, "the receiver says")] {
        let mut case = Case::dense(32 * MIB);
        refuse(&mut case.receiving.shared, 31, Errno::NOSPC, is_write);
        let words = [who, "No space left on device", "grow the volume"];
        assert_fails(case.copy(route), ErrorKind::NoSpace, &words);
        assert_eq!(case.sending.shared.monitor.progress().retries, 0);
        case.receiving = ReceiveOptions::default();
        assert_eq!(case.copy(route).unwrap().reused_bytes, 31 * MIB);
        case.assert_copied();
    }
}

#[test]
fn verify_catches_a_byte_that_changed_after_it_was_written() {
    for route in Route::BOTH {
        let mut case = Case::dense(3 * MIB);
        hook(&mut case.receiving.shared, |file, call| {
            if matches!(call, Call::Sync) && file.metadata()?.len() == 3 * MIB {
                let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
                write_at(path, MIB, &[!noise(MIB, 8)[0]]);
            }
            Kernel.perform(file, call)
        });
        case.sending.shared.verify = true;
        assert_fails(case.copy(route), ErrorKind::Mismatch, &["reads back as"]);
        assert!(!case.target.exists());
    }
}

#[test]
fn a_map_that_calls_data_a_hole_is_caught_by_verify_and_bypassed_by_ignore_holes() {
    for route in Route::BOTH {
        let mut case = Case::dense(3 * MIB);
        hook(&mut case.sending.shared, |file, call| match call {
            Call::SeekData(from) => Ok(from.max(MIB)),
            call => Kernel.perform(file, call),
        });
        case.sending.shared.verify = true;
        assert_fails(case.copy(route), ErrorKind::Mismatch, &["--ignore-holes"]);
        case.sending.ignore_holes = true;
        assert!(case.copy(route).unwrap().verified);
        case.assert_copied();
    }
}

#[test]
fn without_a_map_of_holes_one_pass_finds_the_zeros() {
    for route in Route::BOTH {
        for answer in [Err(Errno::INVAL), Ok(64 * MIB)] {
            let mut case = Case::new();
            let read = Arc::new(AtomicU64::new(0));
            sparse_image(&case.source, 64 * MIB, &[(9 * MIB, 8 * KIB)]);
            let counted = Arc::clone(&read);
            hook(&mut case.sending.shared, move |file, call| match call {
                Call::SeekData(from) => Ok(answer.map(|_| from)?),
                Call::SeekHole(_) => Ok(answer?),
                Call::Read(..) => {
                    Kernel.perform(file, call).inspect(|&n| _ = counted.fetch_add(n, SeqCst))
                }
                Call::SetDirect(_) => Kernel.perform(file, call),
                other => panic!("the source was asked to {other:?}"),
            });
            let summary = case.copy(route).unwrap();
            // One more page is read, to see whether the disk is a qcow2 or has a partition table.
            assert_eq!((read.load(SeqCst), summary.data_bytes), (64 * MIB + 4 * KIB, 8 * KIB));
            assert!(summary.wire_bytes < MIB && allocated(&case.target) < MIB);
            case.assert_copied();
        }
    }
}

#[test]
fn refused_direct_io_falls_back_and_says_so_unless_it_is_required() {
    for route in Route::BOTH {
        for at_open in [true, false] {
            let mut case = Case::dense(2 * MIB + 5);
            for end in [&mut case.sending.shared, &mut case.receiving.shared] {
                let direct = AtomicBool::new(false);
                hook(end, move |file, call| match call {
                    Call::SetDirect(true) if at_open => Err(Errno::INVAL.into()),
                    Call::SetDirect(on) => Ok(direct.swap(on, SeqCst).into()),
                    Call::Read(..) | Call::Write(..) if direct.load(SeqCst) => {
                        Err(Errno::INVAL.into())
                    }
                    call => Kernel.perform(file, call),
                });
            }
            case.receiving.shared.direct = Direct::Always;
            assert_fails(case.copy(route), ErrorKind::Refused, &["target", "--direct auto"]);
            case.receiving.shared.direct = Direct::Auto;
            let summary = case.copy(route).unwrap();
            assert_eq!((&*summary.source_io, &*summary.target_io), ("buffered", "buffered"));
            case.assert_copied();
        }
    }
}

#[test]
fn a_stalled_target_stops_the_sender_and_dirty_pages_stay_bounded() {
    for route in Route::BOTH {
        let mut case = Case::dense(160 * MIB);
        let reads = refuse(&mut case.sending.shared, u64::MAX, Errno::IO, is_read);
        let open = Arc::new(AtomicBool::new(false));
        let opened = Arc::clone(&open);
        let dirty = AtomicU64::new(0);
        hook(&mut case.receiving.shared, move |file, call| {
            match &call {
                Call::SetDirect(_) => return Err(Errno::INVAL.into()),
                Call::Write(bytes, _) => {
                    wait_until("the target goes on", || opened.load(SeqCst));
                    assert!(dirty.fetch_add(bytes.len() as u64, SeqCst) < 4 * MIB);
                }
                Call::AwaitWriteBack(range) => {
                    dirty.fetch_sub(range.end - range.start, SeqCst);
                }
                _ => {}
            }
            Kernel.perform(file, call)
        });
        case.sending.streams = Some(4);
        let read_meanwhile = thread::scope(|scope| {
            scope.spawn(|| case.copy(route).unwrap());
            wait_until("the sender reads", || reads.load(SeqCst) >= 4);
            thread::sleep(Duration::from_secs(2));
            let read = reads.load(SeqCst);
            open.store(true, SeqCst);
            read
        });
        // The kernel's socket buffers take a few blocks for each stream.
        assert!(read_meanwhile < 64, "{read_meanwhile} MiB");
        case.assert_copied();
    }
}

#[test]
fn progress_shows_a_flush_and_is_complete_only_after_it() {
    for route in Route::BOTH {
        let mut case = Case::new();
        sparse_image(&case.source, 8 * MIB, &[(2 * MIB, 4 * MIB)]);
        let monitor = case.sending.shared.monitor.clone();
        let flushed = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&flushed);
        hook(&mut case.receiving.shared, move |file, call| {
            if matches!(call, Call::Sync) && file.metadata()?.len() == 8 * MIB {
                wait_until("the sender shows the flush", || {
                    monitor.progress().phase == Phase::Flushing
                });
                let progress = monitor.progress();
                assert_eq!((progress.done_bytes, progress.total_bytes), (4 * MIB, 4 * MIB));
                seen.store(progress.percent() == 99.0, SeqCst);
            }
            Kernel.perform(file, call)
        });
        case.copy(route).unwrap();
        assert!(flushed.load(SeqCst) && case.sending.shared.monitor.progress().percent() == 100.0);
    }
}

#[test]
fn preallocation_writes_zeros_where_the_filesystem_cannot_allocate() {
    for route in Route::BOTH {
        let mut case = Case::new();
        sparse_image(&case.source, 4 * MIB + 1, &[(MIB, KIB)]);
        case.sending.shared.preallocate = true;
        refuse(&mut case.receiving.shared, 0, Errno::OPNOTSUPP, |call| {
            matches!(call, Call::Allocate(_))
        });
        assert!(case.copy(route).unwrap().wire_bytes < MIB && allocated(&case.target) > 4 * MIB);
        case.assert_copied();
    }
}

#[test]
fn metadata_that_cannot_be_kept_is_counted_or_is_a_failure() {
    for route in Route::BOTH {
        let mut case = Case::new();
        fs::create_dir(&case.source).unwrap();
        for name in ["a", "b"] {
            let path = case.source.join(name);
            fs::write(&path, name).unwrap();
            rustix::fs::setxattr(&path, "user.tag", b"1", XattrFlags::empty()).unwrap();
            std::os::unix::fs::chown(&path, Some(107), None).ok();
        }
        hook(&mut case.receiving.shared, |file, call| match call {
            Call::SetOwner(..) => Err(Errno::PERM.into()),
            Call::SetXattr(..) => Err(Errno::OPNOTSUPP.into()),
            call => Kernel.perform(file, call),
        });
        let mut full = Case::new();
        full.source = case.source.clone();
        refuse(&mut full.receiving.shared, 0, Errno::NOSPC, |call| {
            matches!(call, Call::SetXattr(..))
        });
        assert_fails(full.copy(route), ErrorKind::NoSpace, &["metadata"]);
        case.sending.shared.metadata = MetadataPolicy::Strict;
        assert_fails(
            case.copy(route),
            ErrorKind::Metadata,
            &["cannot keep", "target/a", "best-effort"],
        );
        case.sending.shared.metadata = MetadataPolicy::BestEffort;
        let lost = case.copy(route).unwrap().not_kept;
        let owner = |root: &Path| root.join("a").metadata().unwrap().uid();
        let foreign = owner(&case.source) != owner(&case.target);
        assert_eq!((lost.get("xattr"), lost.get("owner")), (Some(&2), foreign.then_some(&2)));
    }
}
