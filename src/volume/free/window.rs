//! Reads that stay inside one region and within the survey's budget.

use std::cell::Cell;
use std::ops::Range;

use super::ReadAt;
use super::doubt::{Checked, Stop, ensure};
use super::fields::{Fields, index};
use super::layout::Layout;

/// The longest read, and so the largest buffer.
pub(super) const MAX_READ_BYTES: u64 = 512 << 10;
/// Reading through a gap this small costs less than another request.
const MAX_GAP_BYTES: u64 = 32 << 10;
const MAX_READS: u64 = 1 << 21;
/// A survey may read as much as a full copy would, and this much more.
const SPARE_BYTES: u64 = 64 << 20;
/// Leaves headroom, so that adding a few offsets within the disk cannot overflow.
const MAX_DISK_BYTES: u64 = 1 << 60;

/// The disk, and what the survey may still read from it.
pub(super) struct Disk<'a> {
    source: &'a dyn ReadAt,
    size_bytes: u64,
    reads_left: Cell<u64>,
    bytes_left: Cell<u64>,
}

/// How much a survey may read.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub reads: u64,
    pub bytes: u64,
}

impl Budget {
    pub fn ample(disk_bytes: u64) -> Self {
        Self { reads: MAX_READS, bytes: disk_bytes.saturating_add(SPARE_BYTES) }
    }
}

impl<'a> Disk<'a> {
    pub fn new(source: &'a dyn ReadAt, size_bytes: u64, budget: Budget) -> Self {
        Self {
            source,
            size_bytes,
            reads_left: Cell::new(budget.reads),
            bytes_left: Cell::new(budget.bytes),
        }
    }

    pub fn whole(&self) -> Checked<Window<'_>> {
        ensure!(self.size_bytes <= MAX_DISK_BYTES, "the disk is larger than 1 EiB");
        Ok(self.window(Layout::new(std::iter::once(0..self.size_bytes))))
    }

    /// The layout must lie within the disk.
    pub fn window(&self, layout: Layout) -> Window<'_> {
        Window { disk: self, layout }
    }

    fn spend(&self, bytes: u64) -> Checked<()> {
        ensure!(
            self.reads_left.get() > 0 && self.bytes_left.get() >= bytes,
            "the allocation maps take too much reading"
        );
        self.reads_left.set(self.reads_left.get() - 1);
        self.bytes_left.set(self.bytes_left.get() - bytes);
        Ok(())
    }
}

/// A part of the disk, addressed from its own start.
pub(super) struct Window<'a> {
    disk: &'a Disk<'a>,
    pub layout: Layout,
}

impl Window<'_> {
    pub fn size_bytes(&self) -> u64 {
        self.layout.size_bytes()
    }

    pub fn narrow(&self, bytes: &Range<u64>) -> Checked<Self> {
        ensure!(
            bytes.start <= bytes.end && bytes.end <= self.size_bytes(),
            "a partition runs past the end of the disk"
        );
        Ok(Self { disk: self.disk, layout: Layout::new(self.layout.locate(bytes.clone())) })
    }

    /// These parts of it, end to end. They must lie within it.
    pub fn join(&self, parts: &[Range<u64>]) -> Self {
        let on_disk = parts.iter().flat_map(|part| self.layout.locate(part.clone()));
        Self { disk: self.disk, layout: Layout::new(on_disk) }
    }

    pub fn read(&self, offset: u64, len: u64) -> Checked<Vec<u8>> {
        ensure!(len <= MAX_READ_BYTES, "a metadata structure is implausibly large");
        ensure!(
            offset.saturating_add(len) <= self.size_bytes(),
            "metadata points past the end of the disk or partition"
        );
        let mut bytes = vec![0; index(len)];
        let mut rest = &mut bytes[..];
        for on_disk in self.layout.locate(offset..offset + len) {
            let part;
            (part, rest) = rest.split_at_mut(index(on_disk.end - on_disk.start));
            self.disk.spend(part.len() as u64)?;
            self.disk.source.read_exact_at(part, on_disk.start).map_err(Stop::Read)?;
        }
        Ok(bytes)
    }

    /// Reads `len` bytes at each offset, joining neighbours into one request, and returns them
    /// end to end in the order asked. The total must not exceed [`MAX_READ_BYTES`].
    pub fn gather(&self, offsets: impl Iterator<Item = u64>, len: u64) -> Checked<Vec<u8>> {
        let mut wanted: Vec<(u64, usize)> = offsets.zip(0..).collect();
        let total = len.saturating_mul(wanted.len() as u64);
        ensure!(total <= MAX_READ_BYTES, "a metadata structure is implausibly large");
        wanted.sort_unstable();
        let mut gathered = vec![0; index(total)];
        let mut rest = &wanted[..];
        while let Some(&(start, _)) = rest.first() {
            let joined = rest.windows(2).take_while(|pair| {
                pair[1].0 - pair[0].0 <= len + MAX_GAP_BYTES
                    && pair[1].0 - start <= MAX_READ_BYTES - len
            });
            let (run, later) = rest.split_at(1 + joined.count());
            let last = run.last().map_or(start, |&(offset, _)| offset);
            let bytes = self.read(start, last - start + len)?;
            for &(offset, slot) in run {
                gathered[slot * index(len)..][..index(len)]
                    .copy_from_slice(bytes.field(index(offset - start), index(len)));
            }
            rest = later;
        }
        Ok(gathered)
    }
}
