//! Collects free ranges in bounded memory: merged, rounded inward, and only the longest.

use std::cmp::Reverse;
use std::ops::{Range, Sub};

pub(super) const MAX_RANGES: usize = 500_000;
const UNIT_BYTES: u64 = 4096;
/// The room above `MAX_RANGES` spreads the cost of dropping the shortest over many pushes.
const CAPACITY: usize = 1 << 19;

/// The free ranges of a disk. Regions come in disk order, and so do the ranges of each.
#[derive(Default)]
pub(super) struct FreeRanges {
    kept: Longest<u64>,
    /// The latest range, unrounded because the next may extend it.
    open: Range<u64>,
    region_start: u64,
}

impl FreeRanges {
    /// Starts a region, which must end with `accept` or `reject`.
    pub fn begin(&mut self, offset_bytes: u64) {
        self.region_start = offset_bytes;
    }

    /// Adds bytes, counted from the start of the region.
    pub fn push(&mut self, bytes: Range<u64>) {
        let bytes = self.region_start + bytes.start..self.region_start + bytes.end;
        if bytes.start == self.open.end {
            self.open.end = bytes.end;
        } else {
            self.close();
            self.open = bytes;
        }
    }

    /// One of `offsets`, counted from the start of the region, that would be skipped.
    pub fn find_free(&self, mut offsets: Vec<u64>) -> Option<u64> {
        if offsets.is_empty() {
            return None;
        }
        offsets.sort_unstable();
        let start = self.region_start;
        self.kept.ranges.iter().chain([&self.open]).find_map(|range| {
            let next = offsets.partition_point(|offset| start + offset < range.start);
            offsets.get(next).copied().filter(|offset| start + offset < range.end)
        })
    }

    pub fn accept(&mut self) {
        self.close();
    }

    /// Forgets every range of the current region.
    pub fn reject(&mut self) {
        self.open = 0..0;
        self.kept.dropped = None;
        (self.kept.ranges).retain(|range| range.start < self.region_start);
    }

    pub fn finish(self) -> Vec<Range<u64>> {
        self.kept.into_sorted()
    }

    fn close(&mut self) {
        let Range { start, end } = std::mem::take(&mut self.open);
        let rounded = start.next_multiple_of(UNIT_BYTES)..end - end % UNIT_BYTES;
        if !rounded.is_empty() {
            self.kept.push(rounded);
        }
    }
}

/// The `MAX_RANGES` longest of the ranges pushed.
#[derive(Default)]
pub(super) struct Longest<T> {
    ranges: Vec<Range<T>>,
    /// The length of the longest range dropped; one no longer would be dropped too.
    dropped: Option<T>,
}

impl<T: Copy + Ord + Sub<Output = T>> Longest<T> {
    pub fn push(&mut self, range: Range<T>) {
        if Some(range.end - range.start) <= self.dropped {
            return;
        }
        if self.ranges.len() == CAPACITY {
            self.prune();
        } else if self.ranges.len() == CAPACITY / 16 {
            // Doubling all the way would briefly hold half as much again.
            self.ranges.reserve_exact(CAPACITY - self.ranges.len());
        }
        self.ranges.push(range);
    }

    pub fn into_sorted(mut self) -> Vec<Range<T>> {
        self.prune();
        self.ranges.sort_unstable_by_key(|range| range.start);
        self.ranges
    }

    fn prune(&mut self) {
        if self.ranges.len() > MAX_RANGES {
            let (_, next, _) = self.ranges.select_nth_unstable_by_key(MAX_RANGES, |range| {
                (Reverse(range.end - range.start), range.start)
            });
            self.dropped = Some(next.end - next.start);
            self.ranges.truncate(MAX_RANGES);
        }
    }
}

/// Sorts `ranges` and says whether no two overlap.
pub(super) fn sort_disjoint(ranges: &mut [Range<u64>]) -> bool {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.windows(2).all(|pair| pair[0].end <= pair[1].start)
}
