//! Reads that stay inside one region and within the survey's budget.

use std::cell::Cell;
use std::ops::Range;

use super::ReadAt;
use super::doubt::{Checked, Stop, ensure};
use super::fields::{Fields, index};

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

impl<'a> Disk<'a> {
    pub fn new(source: &'a dyn ReadAt, size_bytes: u64) -> Self {
        Self {
            source,
            size_bytes,
            reads_left: Cell::new(MAX_READS),
            bytes_left: Cell::new(size_bytes.saturating_add(SPARE_BYTES)),
        }
    }

    pub fn whole(&self) -> Checked<Window<'_>> {
        ensure!(self.size_bytes <= MAX_DISK_BYTES, "the disk is larger than 1 EiB");
        Ok(Window { disk: self, offset_bytes: 0, size_bytes: self.size_bytes })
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
    offset_bytes: u64,
    size_bytes: u64,
}

impl Window<'_> {
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn narrow(&self, bytes: &Range<u64>) -> Checked<Self> {
        ensure!(
            bytes.start <= bytes.end && bytes.end <= self.size_bytes,
            "a partition runs past the end of the disk"
        );
        Ok(Self {
            disk: self.disk,
            offset_bytes: self.offset_bytes + bytes.start,
            size_bytes: bytes.end - bytes.start,
        })
    }

    pub fn read(&self, offset: u64, len: u64) -> Checked<Vec<u8>> {
        ensure!(len <= MAX_READ_BYTES, "a metadata structure is implausibly large");
        ensure!(
            offset.saturating_add(len) <= self.size_bytes,
            "metadata points past the end of the disk or partition"
        );
        let mut bytes = vec![0; index(len)];
        if len > 0 {
            self.disk.spend(len)?;
            (self.disk.source)
                .read_exact_at(&mut bytes, self.offset_bytes + offset)
                .map_err(Stop::Read)?;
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
