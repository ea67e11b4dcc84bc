//! The bytes of an image's file at any offset, even if the file comes as a stream.
//!
//! A stream is read only as far as someone has asked, and what nobody has used yet waits in
//! memory. `qemu-img convert` writes a disk's clusters in their order, so that little ever waits.
//! If too much does, the rest of the file is taken by ranges, or goes to scratch space.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;

use super::{
    download::Ranges,
    stream::{Counted, Stream, fill, skip},
};
use crate::{
    error::{Error, Result, bail},
    limits::memory_limit_bytes,
    monitor::{Counter, Monitor},
    source::SourceFile,
    volume::{
        pages::{PAGE_BYTES, Pages},
        signature::fields::index,
        sink::Sink,
    },
};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNK: u64 = CHUNK_BYTES as u64;
const MAX_WAITING_BYTES: u64 = 32 << 20;
/// The hashes that tie ranges to a checksum take 32 bytes each.
const MAX_HASHES: u64 = 256 << 10;

pub(super) trait ImageFile: Sync {
    /// Reads less than it was asked for only at the file's end.
    fn read_at(&self, into: &mut [u8], offset: u64) -> Result<usize>;

    /// Says that a range will not be needed again. It may read as zero afterwards.
    fn forget(&self, _range: Range<u64>) {}
}

/// Copies the rest of a stream to scratch space, and gives that copy.
pub(super) type Spill<'a> = &'a (dyn Fn(Stream<'_>) -> Result<Box<dyn ImageFile + Send>> + Sync);

pub(super) struct StreamedFile<'a> {
    /// None once it has ended or was given up, and an error once it has failed.
    stream: Mutex<Result<Option<Stream<'a>>>>,
    /// How far the stream has been read.
    position: AtomicU64,
    /// By their offsets. A chunk before `position` that is missing is all zeros.
    waiting: Mutex<BTreeMap<u64, Vec<u8>>>,
    max_waiting_chunks: usize,
    /// The file from `position` on, once the stream is given up.
    rest: OnceLock<Box<dyn ImageFile + Send>>,
    /// Where the stream began, if not at the start, and the way to what lies before.
    skipped: Option<(u64, RangedFile)>,
    fallback: Fallback<'a>,
}

pub(super) struct Fallback<'a> {
    pub(super) ranges: Option<Ranges>,
    pub(super) spill: Spill<'a>,
    pub(super) may_spill: bool,
    /// A longer file cannot be the image of a disk that fits.
    pub(super) max_bytes: u64,
    pub(super) too_long: Error,
    pub(super) monitor: Monitor,
}

/// The file from `start` on, by ranges.
pub(super) struct RangedFile {
    ranges: Ranges,
    start: u64,
    /// If the file has an expected checksum: a hash of each unit, as it was when that was checked.
    hashes: Option<(u64, Vec<blake3::Hash>)>,
    monitor: Monitor,
}

impl<'a> StreamedFile<'a> {
    pub(super) fn new(stream: Stream<'a>, fallback: Fallback<'a>) -> Self {
        Self {
            stream: Mutex::new(Ok(Some(stream))),
            position: AtomicU64::new(0),
            waiting: Mutex::default(),
            max_waiting_chunks: index(MAX_WAITING_BYTES.min(memory_limit_bytes() / 4) / CHUNK),
            rest: OnceLock::new(),
            skipped: None,
            fallback,
        }
    }

    /// Takes a new stream that starts near `offset`. What lies before that comes by ranges.
    pub(super) fn skip_to(&mut self, offset: u64, ranges: &Ranges) {
        let start = offset.min(ranges.length()) / CHUNK * CHUNK;
        let monitor = self.fallback.monitor.clone();
        monitor.set(Counter::Done, start);
        self.skipped = Some((start, RangedFile::whole(ranges, &monitor)));
        self.position = AtomicU64::new(start);
        let stream = Box::new(ranges.download_from(start, None));
        self.stream = Mutex::new(Ok(Some(Box::new(Counted { stream, monitor, is_remote: true }))));
    }

    /// Reads the stream to its end, where it may yet fail a check.
    pub(super) fn finish(&self) -> Result<()> {
        let Fallback { max_bytes, too_long, .. } = &self.fallback;
        match &mut *self.stream.lock() {
            Ok(Some(stream)) => skip(stream, *max_bytes)?.map(drop).ok_or_else(|| too_long.clone()),
            Ok(None) => Ok(()),
            Err(error) => Err(error.clone()),
        }
    }

    fn advance_to(&self, end: u64) -> Result<()> {
        if self.position.load(SeqCst) >= end {
            return Ok(());
        }
        let mut state = self.stream.lock();
        let slot = state.as_mut().map_err(|error| error.clone())?;
        self.read_stream(slot, end).inspect_err(|error| *state = Err(error.clone()))
    }

    fn read_stream(&self, slot: &mut Option<Stream<'a>>, end: u64) -> Result<()> {
        while self.position.load(SeqCst) < end
            && let Some(mut stream) = slot.take()
        {
            let offset = self.position.load(SeqCst);
            if offset > self.fallback.max_bytes {
                return Err(self.fallback.too_long.clone());
            }
            if self.waiting.lock().len() >= self.max_waiting_chunks {
                self.rest.set(self.give_up(stream)?).ok();
                break;
            }
            let mut chunk = vec![0; CHUNK_BYTES];
            let count = fill(&mut stream, &mut chunk)?;
            if !is_zero(&chunk) {
                self.waiting.lock().insert(offset, chunk);
            }
            self.position.store(offset + count as u64, SeqCst);
            *slot = (count == CHUNK_BYTES).then_some(stream);
        }
        Ok(())
    }

    fn give_up(&self, stream: Stream<'_>) -> Result<Box<dyn ImageFile + Send>> {
        let Fallback { ranges, spill, may_spill, .. } = &self.fallback;
        // With a checksum, ranges mean a second download.
        let is_better = |ranges: &&Ranges| ranges.checksum().is_none() || !may_spill;
        match ranges.as_ref().filter(is_better).filter(|ranges| ranges.work()) {
            Some(ranges) => {
                tracing::info!("the image's clusters are out of order; fetching them by ranges");
                self.by_ranges(ranges, stream)
            }
            None => {
                tracing::info!("the image's clusters are out of order; using scratch space");
                spill(stream)
            }
        }
    }

    fn by_ranges(
        &self,
        ranges: &Ranges,
        mut stream: Stream<'_>,
    ) -> Result<Box<dyn ImageFile + Send>> {
        let start = self.position.load(SeqCst);
        let unit_bytes = ranges.length().div_ceil(MAX_HASHES).next_multiple_of(CHUNK);
        let hashes = match ranges.checksum() {
            Some(_) => Some((unit_bytes, hash_units(&mut stream, unit_bytes)?)),
            None => None,
        };
        let monitor = self.fallback.monitor.clone();
        Ok(Box::new(RangedFile { ranges: ranges.clone(), start, hashes, monitor }))
    }
}

impl ImageFile for StreamedFile<'_> {
    fn read_at(&self, into: &mut [u8], offset: u64) -> Result<usize> {
        self.fallback.monitor.check()?;
        if let Some((_, file)) = self.skipped.as_ref().filter(|(start, _)| offset < *start) {
            return file.read_at(into, offset);
        }
        self.advance_to(offset.saturating_add(into.len() as u64))?;
        let position = self.position.load(SeqCst);
        let arrived = into.len().min(index(position.saturating_sub(offset)));
        let (early, late) = into.split_at_mut(arrived);
        early.fill(0);
        let waiting = self.waiting.lock();
        for (start, within) in chunks_of(offset..offset + arrived as u64) {
            if let Some(chunk) = waiting.get(&start) {
                let at = index(start + within.start as u64 - offset);
                early[at..at + within.len()].copy_from_slice(&chunk[within]);
            }
        }
        drop(waiting);
        match self.rest.get().filter(|_| !late.is_empty()) {
            Some(rest) => Ok(arrived + rest.read_at(late, offset.saturating_sub(position))?),
            None => Ok(arrived),
        }
    }

    /// Zeroes the range. The gaps between a file's parts are zeros, so a chunk whose parts have all
    /// been used is then all zeros too.
    fn forget(&self, range: Range<u64>) {
        let mut waiting = self.waiting.lock();
        for (start, within) in chunks_of(range.start..range.end.min(self.position.load(SeqCst))) {
            let is_spent = |chunk: &mut Vec<u8>| {
                within.len() == CHUNK_BYTES || {
                    chunk[within].fill(0);
                    is_zero(chunk)
                }
            };
            if waiting.get_mut(&start).is_some_and(is_spent) {
                waiting.remove(&start);
            }
        }
    }
}

impl RangedFile {
    pub(super) fn whole(ranges: &Ranges, monitor: &Monitor) -> Self {
        Self { ranges: ranges.clone(), start: 0, hashes: None, monitor: monitor.clone() }
    }
}

impl ImageFile for RangedFile {
    fn read_at(&self, into: &mut [u8], offset: u64) -> Result<usize> {
        let length = self.ranges.length() - self.start;
        let end = offset.saturating_add(into.len() as u64).min(length);
        if offset >= end {
            return Ok(0);
        }
        let unit_bytes = self.hashes.as_ref().map_or(1, |(unit_bytes, _)| *unit_bytes);
        let first = offset - offset % unit_bytes;
        let last = end.next_multiple_of(unit_bytes).min(length);
        let bytes = self.ranges.read(self.start + first..self.start + last)?;
        self.monitor.add(Counter::Wire, bytes.len() as u64);
        if let Some((_, hashes)) = &self.hashes {
            let found = bytes.chunks(index(unit_bytes)).map(blake3::hash);
            let mut expected = hashes.iter().skip(index(first / unit_bytes));
            if found.into_iter().any(|hash| Some(&hash) != expected.next()) {
                bail!(
                    Mismatch,
                    "the server sent other bytes for a range than it did for the whole image; \
                     import it again once it is no longer being replaced"
                );
            }
        } else {
            self.monitor.add(Counter::Done, end - offset);
        }
        let wanted = &bytes[index(offset - first)..index(end - first)];
        into[..wanted.len()].copy_from_slice(wanted);
        Ok(wanted.len())
    }
}

impl ImageFile for Arc<SourceFile> {
    fn read_at(&self, into: &mut [u8], offset: u64) -> Result<usize> {
        let monitor = &self.handle.storage.monitor;
        monitor.check()?;
        let count = into.len().min(index(self.size.saturating_sub(offset)));
        if count > 0 {
            self.handle.read_unaligned(&mut into[..count], offset)?;
        }
        monitor.add(Counter::Done, count as u64);
        Ok(count)
    }
}

/// A file in scratch space.
impl ImageFile for Arc<Sink> {
    fn read_at(&self, into: &mut [u8], offset: u64) -> Result<usize> {
        let count = into.len().min(index(self.size().saturating_sub(offset)));
        if count > 0 {
            self.handle.read_unaligned(&mut into[..count], offset)?;
        }
        Ok(count)
    }
}

/// The start of each chunk that a range touches, and the part of that chunk.
fn chunks_of(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let first = if range.is_empty() { range.end } else { range.start - range.start % CHUNK };
    (first..range.end).step_by(CHUNK_BYTES).map(move |start| {
        (start, index(range.start.saturating_sub(start))..index(CHUNK.min(range.end - start)))
    })
}

fn is_zero(chunk: &[u8]) -> bool {
    const _: () = assert!(CHUNK_BYTES.is_multiple_of(PAGE_BYTES));
    Pages::covering(0..chunk.len()).holding_data(chunk).is_empty()
}

fn hash_units(stream: &mut Stream<'_>, unit_bytes: u64) -> Result<Vec<blake3::Hash>> {
    let mut unit = vec![0; index(unit_bytes)];
    let mut hashes = Vec::new();
    loop {
        match fill(stream, &mut unit)? {
            0 => return Ok(hashes),
            count => hashes.push(blake3::hash(&unit[..count])),
        }
    }
}
