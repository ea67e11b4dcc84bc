//! Reads the disk inside a qcow2 image, with no scratch space and no other program.
//!
//! The image is untrusted. Reference counts and snapshots are not read. In their place, every byte
//! of the file may be used only once, which finds tables that point into each other, and bounds the
//! work by the file's length.

mod header;
mod inflate;
mod tables;
#[cfg(test)]
mod tests;

use std::ops::Range;

use parking_lot::Mutex;
use rangemap::RangeSet;

pub(super) use self::header::{Header, looks_like_header};
use self::{
    inflate::Inflater,
    tables::{Run, Runs, parse_l1},
};
use super::image_file::ImageFile;
use crate::{
    error::{Error, Result, failure},
    source::{Extent, Image},
    volume::{
        pages::{BLOCK_BYTES, Pages, within_block},
        piece::Piece,
        signature::fields::index,
    },
};

/// Runs that lie this close in the file are fetched by one request, of at most that length.
const MAX_GAP_BYTES: u64 = 128 << 10;
const MAX_REQUEST_BYTES: u64 = 2 << 20;
/// About 8 MiB. Past this, a part that is used twice may go unnoticed, and reads as QEMU reads it.
const MAX_USED_RANGES: usize = 200_000;

pub(super) struct Qcow2<'a> {
    header: Header,
    file: &'a dyn ImageFile,
    l1: Vec<u64>,
    used: Mutex<RangeSet<u64>>,
}

/// Where the content of one piece is.
#[derive(Default)]
pub(super) struct Place {
    runs: Vec<Run>,
    /// Half of a compressed cluster that is larger than a piece.
    expanded: Vec<u8>,
}

struct Walk<'a, 'b> {
    image: &'a Qcow2<'b>,
    runs: Runs<'a, 'b>,
    from: u64,
    /// The second half of a large compressed cluster, and where it belongs.
    waiting: Option<(u64, Vec<u8>)>,
}

impl<'a> Qcow2<'a> {
    /// `length` is that of the file, if it is known.
    pub(super) fn open(
        header: Header,
        file: &'a dyn ImageFile,
        length: Option<u64>,
    ) -> Result<Self> {
        let mut image = Self { header, file, l1: Vec::new(), used: Mutex::default() };
        image.l1 = parse_l1(&header, &image.take_metadata(header.l1_table())?)?;
        image.mark_used(0..header.cluster_bytes())?;
        image.mark_used(header.refcount_table())?;
        let last_table = image.l1.iter().copied().max().filter(|&offset| offset > 0);
        match last_table.zip(length) {
            Some((offset, length)) if offset + header.cluster_bytes() > length => Err(truncated()),
            _ => Ok(image),
        }
    }

    /// Where in the file the first content at or after `from` is kept.
    pub(super) fn file_offset_of(&self, from: u64) -> Result<Option<u64>> {
        let mut runs = Runs::new(self, from);
        runs.search(u64::MAX)?;
        Ok(runs.found.front().map(|run| run.file.start))
    }

    fn take_metadata(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; index(range.end - range.start)];
        if self.file.read_at(&mut bytes, range.start)? < bytes.len() {
            return Err(truncated());
        }
        self.mark_used(range).map(|()| bytes)
    }

    /// Must follow the reading of a range, and come before its bytes are trusted: a stream gives
    /// zeros for what it has been told to forget.
    fn mark_used(&self, range: Range<u64>) -> Result<()> {
        let mut used = self.used.lock();
        if !range.is_empty() && used.overlaps(&range) {
            return Err(invalid("two of its parts overlap in the file"));
        }
        if !range.is_empty() && used.len() < MAX_USED_RANGES {
            used.insert(range.clone());
            drop(used);
            self.file.forget(range);
        }
        Ok(())
    }

    /// Fills `block`, which starts at `base` in the disk, from runs that lie close in the file.
    fn read_runs(&self, runs: &[Run], base: u64, block: &mut [u8]) -> Result<()> {
        let start = runs.first().map_or(0, |run| run.file.start);
        let end = runs.iter().map(|run| run.file.end).max().unwrap_or(start);
        let mut stored = vec![0; index(end - start)];
        let count = self.file.read_at(&mut stored, start)?;
        let mut inflater = None;
        for run in runs {
            // The last compressed cluster need not fill its last sector.
            let bytes = &stored[index(run.file.start - start).min(count)..count];
            let wanted = index(run.file.end - run.file.start);
            let bytes = &bytes[..bytes.len().min(wanted)];
            let at = index(run.disk.start - base);
            let used_bytes = if run.is_compressed {
                let inflater = inflater.get_or_insert_with(|| Inflater::new(self.header.is_zstd));
                inflater.expand(bytes, &mut block[at..at + index(self.header.cluster_bytes())])
            } else {
                block[at..at + bytes.len()].copy_from_slice(bytes);
                (bytes.len() == wanted).then_some(wanted)
            };
            match used_bytes {
                Some(used) => self.mark_used(run.file.start..run.file.start + used as u64)?,
                None if bytes.len() < wanted => return Err(truncated()),
                None => return Err(invalid("a compressed cluster does not expand")),
            }
        }
        Ok(())
    }
}

impl Image for Qcow2<'_> {
    type Place = Place;

    fn size(&self) -> u64 {
        self.header.disk_bytes
    }

    fn extents_from(&self, from: u64) -> impl Iterator<Item = Result<Extent<Place>>> + Send {
        let mut walk = Walk { image: self, runs: Runs::new(self, from), from, waiting: None };
        std::iter::from_fn(move || walk.next().transpose())
    }

    fn read_extent(&self, extent: Extent<Place>, block: &mut [u8]) -> Result<Piece> {
        let Extent { mut piece, place: Place { mut runs, expanded } } = extent;
        block[..expanded.len()].copy_from_slice(&expanded);
        let mut filled = expanded.len();
        // A cluster may be smaller than a page, so the rest of a mapped page must be cleared.
        for run in &runs {
            block[filled..within_block(run.disk.start - piece.offset)].fill(0);
            filled = within_block(run.disk.end - piece.offset);
        }
        runs.sort_by_key(|run| run.file.start);
        let mut rest = &runs[..];
        while !rest.is_empty() {
            let (together, later) = rest.split_at(count_close(rest));
            self.read_runs(together, piece.offset, block)?;
            rest = later;
        }
        block[filled..piece.slot_bytes()].fill(0);
        piece.data = piece.mapped.holding_data(&block[..piece.length]);
        Ok(piece)
    }
}

impl Walk<'_, '_> {
    fn next(&mut self) -> Result<Option<Extent<Place>>> {
        loop {
            let extent = match self.waiting.take() {
                Some((offset, expanded)) => Some(self.expanded_extent(offset, expanded)),
                None => self.next_in_tables()?,
            };
            // The walk starts at a cluster, which may be before the piece that was asked for.
            if extent.as_ref().is_none_or(|extent| extent.piece.offset >= self.from) {
                return Ok(extent);
            }
        }
    }

    fn next_in_tables(&mut self) -> Result<Option<Extent<Place>>> {
        self.runs.search(u64::MAX)?;
        let Some(first) = self.runs.found.front() else {
            return Ok(None);
        };
        let offset = first.disk.start - first.disk.start % BLOCK_BYTES as u64;
        let mut piece = Piece { mapped: Pages::default(), ..Piece::at(offset, self.image.size()) };
        let end = piece.range().end;
        let mut runs = Vec::new();
        while let Some(mut run) = self.runs.found.pop_front_if(|run| run.disk.start < end) {
            if run.is_compressed && self.image.header.cluster_bytes() > BLOCK_BYTES as u64 {
                return self.split_large_cluster(run).map(Some);
            }
            if run.disk.end > end {
                let middle = run.file.start + (end - run.disk.start);
                let rest = Run { disk: end..run.disk.end, file: middle..run.file.end, ..run };
                self.runs.found.push_front(rest);
                run = Run { disk: run.disk.start..end, file: run.file.start..middle, ..run };
            }
            let inside = within_block(run.disk.start - offset)..within_block(run.disk.end - offset);
            piece.mapped = piece.mapped | Pages::covering(inside);
            runs.push(run);
            self.runs.search(end)?;
        }
        Ok(Some(Extent { piece, place: Place { runs, expanded: Vec::new() } }))
    }

    /// A cluster of 2 MiB is two pieces, and can be expanded only once.
    fn split_large_cluster(&mut self, run: Run) -> Result<Extent<Place>> {
        let Range { start, end } = run.disk;
        let mut cluster = vec![0; index(self.image.header.cluster_bytes())];
        self.image.read_runs(&[run], start, &mut cluster)?;
        cluster.truncate(index(end - start));
        if cluster.len() > BLOCK_BYTES {
            self.waiting = Some((start + BLOCK_BYTES as u64, cluster.split_off(BLOCK_BYTES)));
        }
        Ok(self.expanded_extent(start, cluster))
    }

    fn expanded_extent(&self, offset: u64, expanded: Vec<u8>) -> Extent<Place> {
        let piece = Piece::at(offset, self.image.size());
        Extent { piece, place: Place { runs: Vec::new(), expanded } }
    }
}

/// How many of the first runs, which are in the order of the file, one request should fetch.
fn count_close(runs: &[Run]) -> usize {
    let start = runs.first().map_or(0, |run| run.file.start);
    let is_close = |pair: &&[Run]| {
        pair[1].file.start <= pair[0].file.end + MAX_GAP_BYTES
            && pair[1].file.end - start <= MAX_REQUEST_BYTES
    };
    1 + runs.windows(2).take_while(is_close).count()
}

fn truncated() -> Error {
    invalid("it is truncated")
}

fn invalid(cause: &str) -> Error {
    failure!(
        Refused,
        "the qcow2 image is not valid: {cause}; try `qemu-img check` on it, and send it again"
    )
}
