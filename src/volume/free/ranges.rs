//! Collects free ranges in bounded memory: merged, rounded inward, and only the longest.

use std::cmp::Reverse;
use std::ops::{Range, Sub};

use super::layout::Layout;

pub(super) const MAX_RANGES: usize = 500_000;
const UNIT_BYTES: u64 = 4096;
/// The room above `MAX_RANGES` spreads the cost of dropping the shortest over many pushes.
const CAPACITY: usize = 1 << 19;

/// The free ranges of a disk, gathered one region at a time. Regions do not overlap.
#[derive(Default)]
pub(super) struct FreeRanges {
    kept: Longest<u64>,
    /// The latest range, counted from the start of the region. The next may extend it.
    open: Range<u64>,
    region: Layout,
}

impl FreeRanges {
    /// Starts a region, which must end with `accept` or `reject`.
    pub fn begin(&mut self, region: &Layout) {
        self.region = region.clone();
    }

    /// Adds bytes, counted from the start of the region.
    pub fn push(&mut self, bytes: Range<u64>) {
        if bytes.start == self.open.end {
            self.open.end = bytes.end;
        } else {
            self.close();
            self.open = bytes;
        }
    }

    /// One of `offsets`, counted from the start of the region, that would be skipped.
    pub fn find_free(&self, offsets: Vec<u64>) -> Option<u64> {
        let place =
            |offset: u64| Some((self.region.locate(offset..offset + 1).next()?.start, offset));
        let mut places: Vec<(u64, u64)> = offsets.into_iter().filter_map(place).collect();
        if places.is_empty() {
            return None;
        }
        places.sort_unstable();
        let open = self.region.locate(self.open.clone());
        self.kept.ranges.iter().cloned().chain(open).find_map(|range| {
            let next = places.get(places.partition_point(|(on_disk, _)| *on_disk < range.start));
            next.filter(|(on_disk, _)| *on_disk < range.end).map(|(_, offset)| *offset)
        })
    }

    pub fn accept(&mut self) {
        self.close();
    }

    /// Forgets every range of the current region.
    pub fn reject(&mut self) {
        self.open = 0..0;
        self.kept.dropped = None;
        let region = self.region.sorted();
        self.kept.ranges.retain(|range| overlap_bytes(&region, range) == 0);
    }

    pub fn finish(self) -> Vec<Range<u64>> {
        let mut ranges = self.kept.into_sorted();
        ranges.dedup_by(|next, last| {
            let is_adjacent = next.start == last.end;
            last.end = if is_adjacent { next.end } else { last.end };
            is_adjacent
        });
        ranges
    }

    fn close(&mut self) {
        for Range { start, end } in self.region.locate(std::mem::take(&mut self.open)) {
            let rounded = start.next_multiple_of(UNIT_BYTES)..end - end % UNIT_BYTES;
            if !rounded.is_empty() {
                self.kept.push(rounded);
            }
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

/// The parts of `range` that lie in one of the `sorted` ranges, which are disjoint.
pub(crate) fn overlaps(
    sorted: &[Range<u64>],
    range: &Range<u64>,
) -> impl Iterator<Item = Range<u64>> {
    let near = sorted[sorted.partition_point(|other| other.end <= range.start)..].iter();
    let near = near.take_while(|other| other.start < range.end);
    near.map(|other| other.start.max(range.start)..other.end.min(range.end))
}

pub(crate) fn overlap_bytes(sorted: &[Range<u64>], range: &Range<u64>) -> u64 {
    overlaps(sorted, range).map(|part| part.end - part.start).sum()
}
