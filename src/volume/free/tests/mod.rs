//! Tests on disks built in memory, and in `real` on disks that Linux and its tools wrote.

mod btrfs;
mod contents;
mod ext;
mod ext_image;
mod lvm;
mod ntfs;
mod ranges;
mod real;
mod swap;
mod table;
mod xfs;
mod xfs_image;

use std::io;
use std::ops::Range;

use fastrand::Rng;

use super::fields::index;
use super::{ReadAt, Survey, survey};

impl ReadAt for Vec<u8> {
    fn read_exact_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        buf.copy_from_slice(&self[index(offset)..][..buf.len()]);
        Ok(())
    }
}

/// Runs `case` once for each seed, and names the seed that fails.
fn for_seeds(count: u64, case: impl Fn(&mut Rng)) {
    struct Report(u64);
    impl Drop for Report {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }
    for seed in 0..count {
        let _report = Report(seed);
        case(&mut Rng::with_seed(seed));
    }
}

/// Surveys `disk` and checks what holds for any input.
fn checked_survey(disk: &dyn ReadAt, size_bytes: u64) -> Survey {
    let found = survey(disk, size_bytes).unwrap();
    assert!(found.free.is_sorted_by(|a, b| a.end < b.start));
    for range in &found.free {
        assert!(!range.is_empty() && range.start % 4096 == 0 && range.end % 4096 == 0);
        assert!(found.regions.iter().any(|region| {
            region.copied_whole_because.is_none()
                && region.offset_bytes <= range.start
                && range.end <= region.offset_bytes + region.size_bytes
                && range.end <= size_bytes
        }));
    }
    let by_region: u64 = found.regions.iter().map(|region| region.free_bytes).sum();
    assert_eq!(by_region, total(&found.free));
    found
}

fn survey_of(disk: &Vec<u8>) -> Survey {
    checked_survey(disk, disk.len() as u64)
}

#[track_caller]
fn assert_declined(found: &Survey, expected: &str) {
    let reason = found.regions[0].copied_whole_because.as_deref();
    assert!(
        reason.is_some_and(|reason| reason.contains(expected)) && found.free.is_empty(),
        "expected {expected:?}, got {reason:?}"
    );
}

#[track_caller]
fn assert_free(found: &Survey, expected: &[Range<u64>]) {
    assert!(found.free == expected, "{:?}", found.regions);
}

fn total(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

fn is_subset(part: &[Range<u64>], whole: &[Range<u64>]) -> bool {
    part.iter().all(|inner| {
        let outer = whole.get(whole.partition_point(|outer| outer.end < inner.end));
        outer.is_some_and(|outer| outer.start <= inner.start)
    })
}

/// What a survey should report for these sorted free bytes of a filesystem at `offset_bytes`.
fn rounded(free: &[Range<u64>], offset_bytes: u64) -> Vec<Range<u64>> {
    (free.chunk_by(|a, b| a.end == b.start))
        .map(|run| run[0].start + offset_bytes..run[run.len() - 1].end + offset_bytes)
        .map(|range| range.start.div_ceil(4096) * 4096..range.end / 4096 * 4096)
        .filter(|range| !range.is_empty())
        .collect()
}

/// The runs of `false` in `used`.
fn unused_runs(used: &[bool]) -> Vec<Range<u64>> {
    let mut runs = Vec::new();
    let mut at = 0;
    for run in used.chunk_by(|a, b| a == b) {
        let end = at + run.len() as u64;
        runs.extend((!run[0]).then_some(at..end));
        at = end;
    }
    runs
}

/// Marks short runs as used, as files would.
fn scatter(used: &mut [bool], rng: &mut Rng) {
    for _ in 0..used.len() / rng.usize(6..60) {
        let start = rng.usize(..used.len());
        let rest = &mut used[start..];
        let len = rng.usize(1..4).min(rest.len());
        rest[..len].fill(true);
    }
}

/// Flips one bit in one of `structures`, and returns the offset of its byte.
fn flip_bit(disk: &mut [u8], structures: &[Range<u64>], rng: &mut Rng) -> u64 {
    let structure = rng.choice(structures).unwrap().clone();
    let bit = rng.u8(..8);
    let at = rng.u64(structure);
    disk[index(at)] ^= 1 << bit;
    at
}

/// Overwrites a few fields of `structures` with values that tend to break arithmetic.
fn mangle(disk: &mut [u8], structures: &[Range<u64>], rng: &mut Rng) {
    for _ in 0..rng.u32(1..4) {
        let structure = rng.choice(structures).unwrap().clone();
        let len = 1 << rng.u32(..4);
        let values = [0, 1, u64::MAX, 1 << rng.u32(..64), rng.u64(..64), rng.u64(..)];
        let at = rng.u64(structure) / len * len;
        let value = rng.choice(values).unwrap();
        if rng.bool() {
            disk.put_le(at, index(len), value);
        } else {
            disk.put_be(at, index(len), value);
        }
    }
}

trait Put {
    fn put(&mut self, at: u64, bytes: &[u8]);

    fn put_le(&mut self, at: u64, len: usize, value: u64) {
        self.put(at, &value.to_le_bytes()[..len]);
    }

    fn put_be(&mut self, at: u64, len: usize, value: u64) {
        self.put(at, &value.to_be_bytes()[8 - len..]);
    }
}

impl Put for [u8] {
    fn put(&mut self, at: u64, bytes: &[u8]) {
        self[index(at)..][..bytes.len()].copy_from_slice(bytes);
    }
}
