//! An archive's small files, gathered so that many can be written at once.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use memmap2::MmapMut;
use parking_lot::Mutex;

use super::pour::Pieces;
use crate::{
    error::Result,
    threads::in_parallel,
    volume::{
        buffer,
        pages::BLOCK_BYTES,
        piece::Piece,
        tree::{Cursor, Entry, TreePath, TreeTarget, count_losses},
    },
};

const BUFFER_BYTES: usize = 8 << 20;
const THREADS: usize = 8;
/// They are open at once, and share one wait for the disk.
const FILES_PER_THREAD: usize = 32;

pub(super) struct Wave {
    buffer: MmapMut,
    files: Vec<(Entry, Piece, Range<usize>)>,
    /// The keys of their paths and of the directories above them, and whether each is a directory.
    paths: HashMap<u64, bool>,
    /// Of paths and xattrs.
    described_bytes: usize,
}

impl Wave {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            buffer: buffer::aligned(BUFFER_BYTES)?,
            files: Vec::new(),
            paths: HashMap::new(),
            described_bytes: 0,
        })
    }

    /// Whether making this entry now could give another result than making it after the wave.
    pub(super) fn clashes_with(&self, path: &TreePath, is_directory: bool) -> bool {
        self.paths.get(&path.key()).is_some_and(|&directory| !(directory && is_directory))
            || path.and_above().any(|above| self.paths.get(&above.key()) == Some(&false))
    }

    pub(super) fn is_full(&self) -> bool {
        self.files.len() == THREADS * FILES_PER_THREAD
            || self.filled() + self.described_bytes + BLOCK_BYTES > BUFFER_BYTES
    }

    /// Takes a file of at most one block, and gives how much of it is not zero.
    pub(super) fn add(&mut self, entry: Entry, mut pieces: Pieces<'_>) -> Result<u64> {
        let start = self.filled();
        let all_holes = Piece { mapped: Default::default(), ..Piece::at(0, pieces.size) };
        let piece = pieces.next(&mut self.buffer[start..])?.unwrap_or(all_holes);
        for (height, above) in entry.path.and_above().enumerate() {
            self.paths.insert(above.key(), height > 0);
        }
        self.described_bytes += entry.path.as_bytes().len();
        self.described_bytes += entry
            .metadata
            .xattrs
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum::<usize>();
        self.files.push((entry, piece, start..start + piece.slot_bytes()));
        Ok(piece.data.byte_count(piece.length) as u64)
    }

    pub(super) fn write(
        &mut self,
        tree: &TreeTarget,
        not_kept: &mut BTreeMap<String, u64>,
    ) -> Result<()> {
        let shares = Mutex::new(self.files.chunks(FILES_PER_THREAD));
        let not_kept = Mutex::new(not_kept);
        in_parallel("writer", self.files.len().div_ceil(FILES_PER_THREAD), |_| {
            let share = shares.lock().next();
            let mut cursor = Cursor::default();
            let mut cached = Vec::new();
            let share = share.unwrap_or_default();
            tree.announce(
                &mut cursor,
                &share.iter().map(|(entry, ..)| &entry.path).collect::<Vec<_>>(),
            )?;
            for (entry, piece, slot) in share {
                let sink = tree.open_file(&mut cursor, &entry.path, piece.length as u64, false)?;
                sink.write_pages(piece, sink.covered(piece), &self.buffer[slot.clone()])?;
                let losses = tree.finish_small_file(&sink, piece, entry)?;
                count_losses(&mut not_kept.lock(), &losses);
                cached.extend(sink.start_eviction()?.then_some(sink));
            }
            cached.iter().try_for_each(|sink| sink.handle.evict(0..sink.size))
        })?;
        self.files.clear();
        self.paths.clear();
        self.described_bytes = 0;
        Ok(())
    }

    fn filled(&self) -> usize {
        self.files.last().map_or(0, |(.., slot)| slot.end)
    }
}
