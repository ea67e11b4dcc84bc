//! Writes content into one file or device: data, zeros and preallocation.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use memmap2::MmapMut;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::{
    buffer,
    disk::Call,
    handle::Handle,
    pages::{PAGE_BYTES, Pages, within_block},
    piece::Piece,
};
use crate::{
    error::{Result, bail, errno},
    text::quoted,
};

/// Bounds how long one call may keep a cancellation waiting, where the kernel writes the zeros.
const ZERO_RANGE_STEP_BYTES: u64 = 64 << 20;
const PUNCH_STEP_BYTES: u64 = 1 << 30;

pub(crate) struct Sink {
    pub(crate) handle: Handle,
    /// The length of the content. It changes only for a stream whose length was not known.
    size: AtomicU64,
    /// The logical sector size, if this is a device.
    sector_bytes: Option<usize>,
    /// Whatever is not written needs no work: it reads as zero, and is allocated if it must be.
    pub(crate) clean: bool,
    /// The owner evicts the written pages later, for many files at once.
    pub(crate) evict_later: bool,
    /// Stands in for the start of a device, whose owner writes that last.
    pub(crate) withheld: Option<Withheld>,
    may_punch: AtomicBool,
    may_zero_range: AtomicBool,
    /// A file may be longer than its content.
    overshot: AtomicBool,
}

/// The first bytes of a sink, kept in memory. They cover all of the first piece.
pub(crate) struct Withheld {
    pub(crate) length: usize,
    pub(crate) bytes: Mutex<MmapMut>,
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
            handle.set_length(size)?;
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

    /// For an empty file that one write will fill to its last byte, which saves setting its length.
    pub(crate) fn sized_by_its_write(handle: Handle, size: u64) -> Self {
        Self { clean: true, ..Self::new(handle, size, None, false) }
    }

    pub(crate) fn new(handle: Handle, size: u64, sector: Option<usize>, preallocate: bool) -> Self {
        Self {
            handle,
            size: size.into(),
            sector_bytes: sector,
            clean: false,
            evict_later: false,
            withheld: None,
            may_punch: AtomicBool::new(!preallocate),
            may_zero_range: AtomicBool::new(true),
            overshot: AtomicBool::new(false),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    /// Sets the size of what was opened before that was known. [`Self::trim`] gives it to a file.
    pub(crate) fn end_at(&self, size: u64) {
        self.size.store(size, Relaxed);
        self.overshot.store(!self.is_device(), Relaxed);
    }

    /// Gives a file another size. No writer may be at work.
    pub(crate) fn resize(&self, size: u64) -> Result<()> {
        self.handle.set_length(size).map(|()| self.size.store(size, Relaxed))
    }

    pub(crate) fn is_device(&self) -> bool {
        self.sector_bytes.is_some()
    }

    /// Fails if another program has cut a file short. Later writes would extend it again, and
    /// leave a hole where earlier data was.
    pub(crate) fn check_not_truncated(&self, least: u64) -> Result<()> {
        if !self.is_device() && self.handle.length()? < least {
            let name = quoted(self.handle.path());
            bail!(
                Storage,
                "{name} was truncated during the clone; stop what did it, and run again"
            );
        }
        Ok(())
    }

    /// Starts what a finished file has in the cache on its way to the disk: all of a small file,
    /// and the last page of a trimmed one. True if its owner must evict it later.
    pub(crate) fn start_eviction(&self) -> Result<bool> {
        let size = self.size();
        if size == 0 || (!self.evict_later && size.is_multiple_of(PAGE_BYTES as u64)) {
            return Ok(false);
        }
        match self.handle.call(Call::StartWriteBack(0..size)) {
            Err(cause) if errno(&cause) != Errno::NOSYS => Err(self.handle.error("write", cause)),
            _ => Ok(true),
        }
    }

    /// The pages of a piece that writes take care of: its data, and short gaps within that.
    /// A file keeps the source's holes, however short.
    pub(crate) fn covered(&self, piece: &Piece) -> Pages {
        match self.sector_bytes {
            Some(sector) => piece.data.bridged().rounded_out(sector, piece.length),
            None => piece.dense(),
        }
    }

    /// Reads what the target holds of a piece, and gives the pages that are not zero there.
    pub(crate) fn fetch(&self, piece: &Piece, slot: &mut [u8]) -> Result<Pages> {
        let covered = self.covered(piece);
        match self.withheld.as_ref().filter(|_| piece.offset == 0) {
            Some(withheld) => {
                slot[..piece.length].copy_from_slice(&withheld.bytes.lock()[..piece.length]);
            }
            None => drop(self.handle.read_pages(piece, covered, slot)?),
        }
        Ok(covered.holding_data(&slot[..piece.length]))
    }

    /// The pages to write when `sent` arrived and [`Self::fetch`] had found `held`.
    pub(crate) fn outdated(&self, piece: &Piece, sent: Pages, held: Pages) -> Pages {
        let gaps = self.covered(piece) - piece.data;
        let outdated = sent | (gaps & held);
        match self.sector_bytes {
            // On thin LVM a first write can expose old bytes nearby that had read as zero.
            Some(sector) if !outdated.is_empty() => {
                (outdated | gaps).rounded_out(sector, piece.length)
            }
            _ => outdated,
        }
    }

    pub(crate) fn write_pages(&self, piece: &Piece, pages: Pages, slot: &[u8]) -> Result<()> {
        for run in pages.byte_runs(piece.length) {
            match self.withheld.as_ref().filter(|_| piece.offset == 0) {
                Some(withheld) => withheld.bytes.lock()[run.clone()].copy_from_slice(&slot[run]),
                None => {
                    let padded = &slot[run.start..run.end.next_multiple_of(PAGE_BYTES)];
                    self.write(padded, run.len(), piece.offset + run.start as u64)?;
                }
            }
        }
        Ok(())
    }

    /// Makes a range read as zero. Plain discard is never used: it does not promise that.
    pub(crate) fn zero(&self, mut range: Range<u64>) -> Result<()> {
        if let Some(Withheld { length, bytes }) = &self.withheld {
            let inside = |offset: u64| within_block(offset).min(*length);
            bytes.lock()[inside(range.start)..inside(range.end)].fill(0);
            range.start = range.start.max(*length as u64).min(range.end);
        }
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

    /// Cuts off what a file has beyond its content, such as the padding of a direct write.
    pub(crate) fn trim(&self) -> Result<()> {
        if self.overshot.swap(false, Relaxed) {
            self.handle.set_length(self.size())
        } else {
            Ok(())
        }
    }

    /// Writes `length` bytes of `padded`, which has zeros from there to the end of the page.
    /// Nothing is withheld.
    pub(crate) fn write(&self, padded: &[u8], length: usize, offset: u64) -> Result<()> {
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

    /// Changes part of one sector, to `bytes` or to zeros, and keeps the rest of it.
    fn patch(&self, range: Range<u64>, bytes: Option<&[u8]>) -> Result<()> {
        let Some(sector) = self.sector_bytes.filter(|_| !range.is_empty()) else {
            return Ok(());
        };
        let start = range.start - range.start % sector as u64;
        let inside = within_block(range.start - start)..within_block(range.end - start);
        let mut buffer = buffer::aligned(sector)?;
        self.handle.read_unaligned(&mut buffer[..sector], start)?;
        match bytes {
            Some(bytes) => buffer[inside].copy_from_slice(bytes),
            None => buffer[inside].fill(0),
        }
        self.handle.write(&buffer[..sector], start)
    }
}

pub(crate) fn is_unsupported(errno: Errno) -> bool {
    matches!(errno, Errno::OPNOTSUPP | Errno::INVAL | Errno::NOSYS | Errno::NODEV)
}
