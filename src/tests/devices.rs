//! Real loop devices, made to behave as cloud and LVM volumes do.

use std::{collections::HashSet, fs};

use parking_lot::Mutex;
use pvclone_rig::Device;

use super::*;
use crate::volume::buffer;

/// Eight MiB of `byte` as the target, for a source with the given data.
fn onto_device(byte: u8, data: &[(u64, u64)]) -> (Device, Case) {
    let mut case = Case::new();
    sparse_image(&case.source, 8 * MIB, data);
    let backing = case.directory.path().join("backing");
    fs::write(&backing, vec![byte; 8 << 20]).unwrap();
    let device = Device::attach(backing, "");
    case.target = device.path().into();
    (device, case)
}

#[test]
#[ignore = "needs root and loop devices"]
fn zeroing_falls_back_when_a_method_that_worked_stops_working() {
    for route in Route::BOTH {
        let data: Vec<_> = (0..8).map(|block| (block * MIB + 200 * KIB, 4 * KIB)).collect();
        let methods: [fn(&Call<'_>) -> bool; 2] = [
            |call| matches!(call, Call::Punch(_)),
            |call| matches!(call, Call::Punch(_) | Call::ZeroRange(_)),
        ];
        for refused in methods {
            let (_device, mut case) = onto_device(0xaa, &data);
            let calls = refuse(&mut case.receiving.shared, 2, Errno::OPNOTSUPP, refused);
            case.copy(route).unwrap();
            assert!(calls.load(SeqCst) > 2);
            case.assert_copied();
        }
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn old_bytes_that_a_thin_volume_exposes_on_a_first_write_are_zeroed() {
    for route in Route::BOTH {
        const CHUNK: u64 = 64 * KIB;
        // Gaps that a write bridges, and gaps that it goes around.
        for (first, step) in [(0, CHUNK), (5, CHUNK), (20, 3 * CHUNK), (15, 2 * CHUNK)] {
            let offsets = (first * 4 * KIB..8 * MIB).step_by(step.try_into().unwrap());
            let data: Vec<_> = offsets.map(|offset| (offset, 4 * KIB)).collect();
            let (_device, mut case) = onto_device(0, &data);
            let mapped = Mutex::new(HashSet::new());
            hook(&mut case.receiving.shared, move |file, call| {
                let mut mapped = mapped.lock();
                let touched = match &call {
                    Call::Write(bytes, offset) => *offset..offset + bytes.len() as u64,
                    Call::Punch(range) | Call::ZeroRange(range) => range.clone(),
                    _ => 0..0,
                };
                for chunk in touched.start / CHUNK..touched.end.div_ceil(CHUNK) {
                    if mapped.insert(chunk) {
                        let mut old = buffer::aligned(64 << 10).unwrap();
                        old.fill(0xaa);
                        Kernel.perform(file, Call::Write(&old, chunk * CHUNK))?;
                    }
                }
                Kernel.perform(file, call)
            });
            case.copy(route).unwrap();
            case.assert_copied();
        }
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn target_is_zero_skips_zeroing_but_never_what_an_earlier_attempt_wrote() {
    for route in Route::BOTH {
        let is_zeroing = |call: &Call<'_>| matches!(call, Call::Punch(_) | Call::ZeroRange(_));
        let (_device, mut case) = onto_device(0, &[(MIB + 100 * KIB, 4 * KIB)]);
        case.receiving.target_is_zero = true;
        refuse(&mut case.receiving.shared, 0, Errno::IO, is_zeroing);
        case.copy(route).unwrap();
        case.assert_copied();

        let (_device, mut case) = onto_device(0, &[(MIB + 100 * KIB, 4 * KIB), (5 * MIB, 4 * KIB)]);
        case.receiving.target_is_zero = true;
        case.sending.streams = Some(1);
        refuse(&mut case.receiving.shared, 2, Errno::IO, |call| matches!(call, Call::Write(..)));
        case.copy(route).unwrap_err();
        sparse_image(&case.source, 8 * MIB, &[(5 * MIB, 4 * KIB)]);
        refuse(&mut case.receiving.shared, u64::MAX, Errno::IO, is_zeroing);
        assert!(case.copy(route).unwrap().notes[0].contains("--target-is-zero was not applied"));
        case.assert_copied();
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn verify_catches_another_writer_on_a_source_device() {
    for route in Route::BOTH {
        let (device, mut case) = onto_device(0xaa, &[]);
        case.source = device.path().into();
        case.target = case.directory.path().join("copy");
        let source = case.source.clone();
        hook(&mut case.receiving.shared, move |file, call| {
            if matches!(call, Call::Write(_, 0)) {
                pvclone_rig::write_at(&source, 0, b"another writer");
            }
            Kernel.perform(file, call)
        });
        case.receiving.shared.verify = true;
        assert_fails(case.copy(route), ErrorKind::Mismatch, &["stop whatever writes to it"]);
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn an_unfinished_device_shows_only_our_marker_and_resumes_without_overwrite() {
    for route in Route::BOTH {
        let (device, mut case) = onto_device(0, &[(0, 8 * MIB)]);
        pvclone_rig::sh(&format!("mkfs.ext4 -qF -E nodiscard {}", case.source.display()));
        case.sending.streams = Some(1);
        refuse(&mut case.receiving.shared, 5, Errno::IO, |call| matches!(call, Call::Write(..)));
        assert_fails(case.copy(route), ErrorKind::Storage, &[]);
        assert!(fs::read(&case.target).unwrap().starts_with(b"pvclone: "));
        assert_eq!(device.run("wipefs"), "");
        let refusal = crate::digest(&case.target, &Default::default()).unwrap_err();
        assert!(refusal.to_string().contains("unfinished"), "{refusal}");
        case.receiving = Default::default();
        assert!(case.copy(route).unwrap().reused_bytes > 0);
        case.assert_copied();
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_device_that_shrinks_under_its_zeroed_tail_fails_the_clone() {
    for route in Route::BOTH {
        let (device, mut case) = onto_device(7, &[]);
        sparse_image(&case.source, 2 * MIB, &[(0, 2 * MIB)]);
        case.receiving.zero_tail = true;
        let backing = case.directory.path().join("backing");
        let shrink =
            format!("truncate -s 4M {}; losetup -c {}", backing.display(), device.path().display());
        hook(&mut case.receiving.shared, move |file, call| {
            if matches!(call, Call::Write(_, MIB)) {
                pvclone_rig::sh(&shrink);
            }
            Kernel.perform(file, call)
        });
        assert_fails(case.copy(route), ErrorKind::Storage, &["shrank"]);
    }
}
