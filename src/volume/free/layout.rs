//! Where on the disk the bytes of a partition or a logical volume lie.

use std::ops::Range;

const MAX_STRETCHES: usize = 65_536;

/// Stretches of the disk that, end to end, make up one volume. They may be in any order.
#[derive(Debug, Clone, Default)]
pub(super) struct Layout {
    /// Each with its offset in the volume. None is empty.
    stretches: Vec<(u64, Range<u64>)>,
    size_bytes: u64,
}

impl Layout {
    /// Hostile metadata can list a stretch many times, so the volume ends at a bound.
    pub fn new(on_disk: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut layout = Self::default();
        for stretch in on_disk.into_iter().filter(|stretch| !stretch.is_empty()).take(MAX_STRETCHES)
        {
            let length = stretch.end - stretch.start;
            if layout.size_bytes.checked_add(length).is_none() {
                break;
            }
            match layout.stretches.last_mut() {
                Some((_, last)) if last.end == stretch.start => last.end = stretch.end,
                _ => layout.stretches.push((layout.size_bytes, stretch)),
            }
            layout.size_bytes += length;
        }
        layout
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Where these bytes of the volume are, in their order. What lies past its end is left out.
    pub fn locate(&self, bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = bytes;
        let first = self.stretches.partition_point(|(offset, _)| *offset <= start);
        let touched = self.stretches[first.saturating_sub(1)..].iter();
        let located =
            touched.take_while(move |(offset, _)| *offset < end).map(move |(offset, on_disk)| {
                let place = |at: u64| {
                    on_disk.start + at.saturating_sub(*offset).min(on_disk.end - on_disk.start)
                };
                place(start)..place(end)
            });
        located.filter(|range| !range.is_empty())
    }

    /// All of it, in the order of the disk.
    pub fn sorted(&self) -> Vec<Range<u64>> {
        let mut on_disk: Vec<Range<u64>> = self.locate(0..self.size_bytes).collect();
        on_disk.sort_unstable_by_key(|range| range.start);
        on_disk
    }
}
