//! Writes content into one file or device: data, zeros and preallocation.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use nix::errno::Errno;

use super::{
    buffer,
    disk::Call,
    handle::Handle,
    pages::{BLOCK_BYTES, PAGE_BYTES, Pages, within_block},
    piece::Piece,
};
use crate::error::{Result, errno};

/// Bounds how long one call may keep a stop request waiting, where the kernel writes the zeros.
const ZERO_RANGE_STEP_BYTES: u64 = 64 << 20;
const PUNCH_STEP_BYTES: u64 = 1 << 30;

pub(crate) struct Sink {
    pub(crate) handle: Handle,
    pub(crate) size: u64,
    /// The logical sector size, if this is a device.
    sector_bytes: Option<usize>,
    /// Whatever is not written needs no work: it reads as zero, and is allocated if it must be.
    pub(super) clean: bool,
    /// Zeroing leaves the bytes before this alone; their owner zeroes them last.
    pub(super) held_bytes: u64,
    /// The owner evicts the written pages later, for many files at once.
    pub(super) evict_later: bool,
    may_punch: AtomicBool,
    may_zero_range: AtomicBool,
    overshot: AtomicBool,
}

impl Sink {
    /// Gives a file that has `old_size` bytes its new size.
    pub(crate) fn file(
        handle: Handle,
        old_size: u64,
        size: u64,
        preallocate: bool,
    ) -> Result<Self> {
        // Writes that extend a file take its lock exclusively, so the length comes first.
        if size != old_size {
            handle.call(Call::SetLength(size)).map_err(|cause| handle.error("resize", cause))?;
        }
        let mut sink = Self::new(handle, size, None, preallocate);
        // An empty file may be about to grow, and its gaps must then be allocated one by one.
        sink.clean = if size == 0 { !preallocate } else { old_size == 0 };
        if preallocate && size > 0 {
            match sink.handle.call(Call::Allocate(0..size)) {
                Ok(_) => {}
                // NFS before 4.2: allocate by writing every zero.
                Err(cause) if is_unsupported(errno(&cause)) => {
                    sink.clean = false;
                    sink.may_zero_range.store(false, Relaxed);
                }
                Err(cause) => return Err(sink.handle.error("preallocate", cause)),
            }
        }
        Ok(sink)
    }

    pub(super) fn new(handle: Handle, size: u64, sector: Option<usize>, preallocate: bool) -> Self {
        Self {
            handle,
            size,
            sector_bytes: sector,
            clean: false,
            held_bytes: 0,
            evict_later: false,
            may_punch: AtomicBool::new(!preallocate),
            may_zero_range: AtomicBool::new(true),
            overshot: AtomicBool::new(false),
        }
    }

    /// Sets the size of what was opened before that was known.
    pub(crate) fn end_at(&mut self, size: u64) -> Result<()> {
        self.size = size;
        self.held_bytes = self.held_bytes.min(size);
        self.overshot.store(self.sector_bytes.is_none(), Relaxed);
        self.trim()
    }

    pub(crate) fn is_device(&self) -> bool {
        self.sector_bytes.is_some()
    }

    /// Whether the sink held nothing when it was opened.
    pub(crate) fn is_clean(&self) -> bool {
        self.clean
    }

    /// Starts what a finished file has in the cache on its way to the disk: all of a small file,
    /// and the last page of a trimmed one. True if its owner must evict it later.
    pub(crate) fn start_eviction(&self) -> Result<bool> {
        if self.size == 0 || (!self.evict_later && self.size.is_multiple_of(PAGE_BYTES as u64)) {
            return Ok(false);
        }
        match self.handle.call(Call::StartWriteBack(0..self.size)) {
            Err(cause) if errno(&cause) != Errno::ENOSYS => Err(self.handle.error("write", cause)),
            _ => Ok(true),
        }
    }

    /// The pages of a piece that writes take care of: its data, and short gaps within that.
    /// A file keeps the source's holes, however short.
    pub(crate) fn covered(&self, piece: &Piece) -> Pages {
        match self.sector_bytes {
            Some(_) => piece.data.bridged(),
            None => piece.dense(),
        }
    }

    /// Reads what the target holds of a piece, and gives the pages that are not zero there.
    pub(crate) fn fetch(&self, piece: &Piece, slot: &mut [u8]) -> Result<Pages> {
        let covered = self.covered(piece);
        self.handle.read_pages(piece, covered, slot)?;
        Ok(covered.holding_data(&slot[..piece.length]))
    }

    /// The pages to write when `sent` arrived and [`Self::fetch`] had found `held`.
    pub(crate) fn outdated(&self, piece: &Piece, sent: Pages, held: Pages) -> Pages {
        let gaps = self.covered(piece) - piece.data;
        let outdated = sent | (gaps & held);
        // On thin LVM a first write can expose old bytes nearby that had read as zero.
        let exposed = self.sector_bytes.is_some() && !outdated.is_empty();
        if exposed { outdated | gaps } else { outdated }
    }

    pub(crate) fn write_pages(&self, piece: &Piece, pages: Pages, slot: &[u8]) -> Result<()> {
        for run in pages.byte_runs(piece.length) {
            let padded = &slot[run.start..run.end.next_multiple_of(PAGE_BYTES)];
            self.write(padded, run.len(), piece.offset + run.start as u64)?;
        }
        Ok(())
    }

    /// Makes a range read as zero. Plain discard is never used: it does not promise that.
    pub(crate) fn zero(&self, range: Range<u64>) -> Result<()> {
        let grain = self.sector_bytes.unwrap_or(1) as u64;
        let inner_end = range.end - range.end % grain;
        let mut at = range.start.next_multiple_of(grain).min(range.end);
        self.patch(range.start..at, None)?;
        while at < inner_end {
            self.handle.storage.monitor.check()?;
            at = self.zero_some(at..inner_end)?;
        }
        self.patch(at..range.end, None)
    }

    /// Cuts off the padding of a direct write at the end of a file.
    pub(crate) fn trim(&self) -> Result<()> {
        if self.overshot.swap(false, Relaxed) {
            let resized = self.handle.call(Call::SetLength(self.size));
            resized.map_err(|cause| self.handle.error("resize", cause))?;
        }
        Ok(())
    }

    /// Zeroes the start of `range` and says how far it got. Storage may refuse a method that it
    /// has allowed before, so every call can fall back.
    fn zero_some(&self, range: Range<u64>) -> Result<u64> {
        let step = |bytes: u64| range.start..range.end.min(range.start.saturating_add(bytes));
        let punched = step(PUNCH_STEP_BYTES);
        let zeroed = step(ZERO_RANGE_STEP_BYTES);
        for (allowed, end, call, name) in [
            (&self.may_punch, punched.end, Call::Punch(punched), "punching holes"),
            (&self.may_zero_range, zeroed.end, Call::ZeroRange(zeroed), "zeroing ranges"),
        ] {
            if !allowed.load(Relaxed) {
                continue;
            }
            match self.handle.call(call) {
                Ok(_) => return Ok(end),
                Err(cause) if is_unsupported(errno(&cause)) => {
                    tracing::debug!("the target does not allow {name}: {cause}");
                    allowed.store(false, Relaxed);
                }
                Err(cause) => return Err(self.handle.error("zero part of", cause)),
            }
        }
        let length = within_block(range.end - range.start);
        self.write(&buffer::aligned(length)?, length, range.start)?;
        Ok(range.start + length as u64)
    }

    /// Writes `length` bytes of `padded`, which has zeros from there to the end of the page.
    fn write(&self, padded: &[u8], length: usize, offset: u64) -> Result<()> {
        let end = offset + length as u64;
        match self.sector_bytes {
            Some(sector) => {
                let whole = length - length % sector;
                self.handle.write(&padded[..whole], offset)?;
                self.patch(offset + whole as u64..end, Some(&padded[whole..length]))?;
            }
            None if self.handle.is_direct() => {
                self.overshot.fetch_or(padded.len() > length, Relaxed);
                self.handle.write(padded, offset)?;
            }
            None => self.handle.write(&padded[..length], offset)?,
        }
        if self.handle.is_direct() || self.evict_later {
            return Ok(());
        }
        self.handle.evict(offset..end)
    }

    /// Changes part of one sector, to `bytes` or to zeros, and keeps the rest of it.
    fn patch(&self, range: Range<u64>, bytes: Option<&[u8]>) -> Result<()> {
        let Some(sector) = self.sector_bytes.filter(|_| !range.is_empty()) else {
            return Ok(());
        };
        let start = range.start - range.start % sector as u64;
        let inside = within_block(range.start - start)..within_block(range.end - start);
        let mut buffer = buffer::aligned(sector.min(BLOCK_BYTES))?;
        self.handle.read_unaligned(&mut buffer[..sector], start)?;
        match bytes {
            Some(bytes) => buffer[inside].copy_from_slice(bytes),
            None => buffer[inside].fill(0),
        }
        self.handle.write(&buffer[..sector], start)
    }
}

fn is_unsupported(errno: Errno) -> bool {
    matches!(errno, Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ENOSYS | Errno::ENODEV)
}
