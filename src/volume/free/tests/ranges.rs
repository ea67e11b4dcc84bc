//! The collector of ranges, and reading within bounds.

use std::cell::Cell;
use std::io;

use super::super::layout::Layout;
use super::super::ranges::{FreeRanges, MAX_RANGES};
use super::super::window::{Budget, Disk};
use super::ext_image::ExtImage;
use super::xfs_image::XfsImage;
use super::*;

fn stretch(on_disk: Range<u64>) -> Layout {
    Layout::new([on_disk])
}

#[test]
fn ranges_merge_before_they_are_rounded() {
    for_seeds(200, |rng| {
        let offset = rng.u64(..20) * 512;
        let sectors = (0..300).filter(|_| rng.u8(..12) > 0);
        let pieces: Vec<_> = sectors.map(|nth| nth * 512..nth * 512 + 512).collect();
        let mut free = FreeRanges::default();
        free.begin(&stretch(offset..1 << 20));
        pieces.iter().for_each(|piece| free.push(piece.clone()));
        free.accept();
        free.begin(&stretch(1 << 20..2 << 20));
        pieces.iter().for_each(|piece| free.push(piece.clone()));
        free.reject();
        assert_eq!(free.finish(), rounded(&pieces, offset));
    });
}

#[test]
fn only_the_longest_ranges_are_kept() {
    let mut free = FreeRanges::default();
    free.begin(&stretch(0..1 << 40));
    for nth in 0..600_000 {
        let len = if nth % 6 == 0 { 4096 } else { 8192 };
        free.push(nth << 14..(nth << 14) + len);
    }
    free.accept();
    let free = free.finish();
    assert_eq!(total(&free), MAX_RANGES as u64 * 8192);
    assert!(free.len() == MAX_RANGES && free.is_sorted_by_key(|range| range.start));
    assert!(size_of::<Range<u64>>() * free.capacity() <= 8 << 20);
}

#[test]
fn a_rejected_region_does_not_crowd_out_the_next() {
    let mut free = FreeRanges::default();
    free.begin(&stretch(0..1 << 40));
    (0..600_000).for_each(|nth| free.push(nth << 14..(nth << 14) + 8192));
    free.reject();
    free.begin(&stretch(1 << 40..2 << 40));
    free.push(4096..8192);
    free.accept();
    assert_eq!(total(&free.finish()), 4096);
}

/// Counts reads, and fails the one numbered `bad`.
struct Flaky {
    bytes: Vec<u8>,
    reads: Cell<u64>,
    bad: Option<u64>,
}

impl Flaky {
    fn new(bytes: Vec<u8>) -> Self {
        let reads = Cell::new(0);
        let bad = None;
        Self { bytes, reads, bad }
    }
}

impl ReadAt for Flaky {
    fn read_exact_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        if Some(self.reads.replace(self.reads.get() + 1)) == self.bad {
            return Err(io::Error::other("bad sector"));
        }
        self.bytes.read_exact_at(buf, offset)
    }
}

#[test]
fn neighbouring_blocks_share_a_read_and_keep_their_order() {
    for_seeds(20, |rng| {
        let mut source = Flaky::new(vec![0; 2 << 20]);
        rng.fill(&mut source.bytes);
        let offsets: Vec<_> = (0..400).map(|_| rng.u64(..2048) * 1024).collect();
        let disk = Disk::new(&source, 2 << 20, Budget::ample(2 << 20));
        let gathered = disk.whole().unwrap().gather(offsets.iter().copied(), 1024);
        for (block, &at) in gathered.unwrap().chunks(1024).zip(&offsets) {
            assert_eq!(block, &source.bytes[index(at)..][..1024]);
        }
        assert!(source.reads.get() <= 10);
    });
}

#[test]
fn reading_stops_at_the_budget() {
    let source = vec![0; 1 << 19];
    let disk = Disk::new(&source, 1 << 19, Budget::ample(1 << 19));
    let window = disk.whole().unwrap();
    let allowed = (0..1000).take_while(|_| window.read(0, 1 << 19).is_ok());
    assert_eq!(allowed.count(), 129);
}

#[test]
fn any_failed_read_fails_the_survey() {
    for_seeds(2, |rng| {
        let parts = [ExtImage::new(rng).bytes, XfsImage::new(rng).bytes];
        let mut disk = Flaky::new(table::mbr_disk(&parts, 512, 1).0);
        let size = disk.bytes.len() as u64;
        survey(&disk, size).unwrap();
        for bad in 0..disk.reads.take() {
            disk.reads = Cell::new(0);
            disk.bad = Some(bad);
            assert!(survey(&disk, size).is_err(), "read {bad}");
        }
    });
}

#[test]
fn tiny_blank_and_huge_disks_are_copied_whole() {
    for size in [0, 1, 511, 512, 1082, 2048, 4097, 1 << 20] {
        assert_declined(&survey_of(&vec![0; size]), "no known");
    }
    assert_declined(&checked_survey(&Vec::new(), u64::MAX), "larger than");
}
