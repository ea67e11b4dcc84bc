//! Finds the pieces of a file that are worth reading: not holes, and not free blocks.

use std::{ops::Range, sync::Arc};

use rustix::io::Errno;

use crate::{
    error::{Result, errno},
    volume::{
        disk::Call,
        handle::Handle,
        pages::{BLOCK_BYTES, Pages, within_block},
        piece::Piece,
        tree::has_vanished,
    },
};

/// Sorted, page-aligned ranges that are treated as holes.
pub(crate) type FreeRanges = Arc<[Range<u64>]>;

pub(crate) struct Extents {
    handle: Arc<Handle>,
    size: u64,
    free: FreeRanges,
    /// The allocated stretch that the file last reported.
    allocated: Range<u64>,
    position: u64,
}

impl Extents {
    pub(crate) fn new(handle: Arc<Handle>, size: u64, seek_holes: bool, free: FreeRanges) -> Self {
        let allocated = 0..if seek_holes { 0 } else { size };
        Self { handle, size, free, allocated, position: 0 }
    }

    /// `position` is the start of a piece.
    pub(crate) fn starting_at(self, position: u64) -> Self {
        Self { position, ..self }
    }

    pub(crate) fn next_piece(&mut self) -> Result<Option<Piece>> {
        let Some(first) = self.next_stretch(self.position)? else {
            self.position = self.size;
            return Ok(None);
        };
        let mut piece = Piece::at(first.start - first.start % BLOCK_BYTES as u64, self.size);
        let end = piece.range().end;
        piece.mapped = Pages::default();
        let mut stretch = Some(first);
        while let Some(found) = stretch.filter(|found| found.start < end) {
            let inside = |at: u64| within_block(at.min(end) - piece.offset);
            piece.mapped = piece.mapped | Pages::covering(inside(found.start)..inside(found.end));
            stretch = if found.end < end { self.next_stretch(found.end)? } else { None };
        }
        self.position = end;
        Ok(Some(piece))
    }

    /// How many bytes the pieces will map.
    pub(crate) fn mapped_bytes(mut self) -> Result<u64> {
        let mut total = 0;
        while let Some(stretch) = self.next_stretch(self.position)? {
            self.handle.storage.monitor.check()?;
            total += stretch.end - stretch.start;
            self.position = stretch.end;
        }
        Ok(total)
    }

    fn next_stretch(&mut self, mut from: u64) -> Result<Option<Range<u64>>> {
        while from < self.size {
            if from >= self.allocated.end {
                self.allocated = self.seek(from)?;
            }
            from = from.max(self.allocated.start);
            let next_free = self.free.get(self.free.partition_point(|free| free.end <= from));
            match next_free {
                _ if from >= self.size => break,
                Some(free) if free.start <= from => from = free.end,
                Some(free) => return Ok(Some(from..self.allocated.end.min(free.start))),
                None => return Ok(Some(from..self.allocated.end)),
            }
        }
        Ok(None)
    }

    fn seek(&self, from: u64) -> Result<Range<u64>> {
        let found = self.handle.call(Call::SeekData(from)).and_then(|start| {
            // ENXIO here means that the file shrank: read on, and let the read find that out.
            let end = self.handle.call(Call::SeekHole(start)).unwrap_or(self.size);
            let sane = from <= start && start < end;
            sane.then_some(start..end).ok_or(Errno::INVAL.into())
        });
        match found {
            Ok(found) => Ok(found.start.min(self.size)..found.end.min(self.size)),
            Err(cause) => match errno(&cause) {
                Errno::NXIO => Ok(self.size..self.size),
                // No usable map: everything counts as data, and zero detection does the rest. SMB
                // gives EIO for some sparse files, and a real fault will show in the read.
                Errno::IO | Errno::INVAL | Errno::OPNOTSUPP | Errno::NOSYS => Ok(from..self.size),
                // The read then finds that the file has gone.
                gone if has_vanished(gone) => Ok(from..self.size),
                _ => Err(self.handle.error("find the holes of", cause)),
            },
        }
    }
}
