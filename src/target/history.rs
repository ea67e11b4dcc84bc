//! What the target's end of a cut-over remembers of earlier rounds, so that a later one can give
//! the digest and zero what has gone without reading anything.

use std::{
    ops::Range,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;
use rustix::{
    fs::{FileType, Stat},
    io::Errno,
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{
    digest::{FileTotals, Leaf},
    error::{Error, Result, failure},
    scratch_map::ScratchMap,
    volume::{
        job::{Status, Tracked},
        pages::{BLOCK_BYTES, Pages},
        piece::Piece,
        tree::{Loss, Losses, Time, TreePath, is_same_time, modified, size_bytes},
    },
};

/// Thin LVM can expose old bytes in all of a chunk when it is first written to.
const THIN_CHUNK_BYTES: u64 = 16 << 20;

pub(crate) struct TargetHistory {
    map: ScratchMap,
    /// Counted from when the target was opened. Round 0 compares in full.
    round: AtomicU64,
    /// The offset of the last committed piece of the current file.
    last_piece: Mutex<Option<u64>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FileRecord {
    /// Where it was last put.
    path: ByteBuf,
    written_in_round: u64,
    opened_in_round: u64,
    last_piece: Option<u64>,
    pub(super) totals: FileTotals,
    modified: Time,
    losses: Vec<Loss>,
}

#[derive(Serialize, Deserialize)]
struct BlockRecord {
    written_in_round: u64,
    /// The offset of the piece that came before it.
    previous: Option<u64>,
    data: [u64; 4],
    leaves: Vec<Leaf>,
}

impl TargetHistory {
    pub(super) fn new(scratch: Option<PathBuf>) -> Self {
        Self {
            map: ScratchMap::new(scratch),
            round: AtomicU64::new(0),
            last_piece: Mutex::new(None),
        }
    }

    /// Whether this round builds on the one before.
    pub(super) fn is_incremental(&self) -> bool {
        self.round.load(Relaxed) > 0
    }

    pub(super) fn has_forgotten(&self) -> bool {
        self.map.has_forgotten()
    }

    pub(super) fn next_round(&self) {
        self.round.fetch_add(1, Relaxed);
    }

    /// Forgets everything, so that the round is made again as a full comparison.
    pub(super) fn give_up(&self, reason: impl std::fmt::Display) -> Error {
        self.map.forget();
        failure!(
            Interrupted,
            "cannot build on the round before ({reason}); run again to compare in full"
        )
    }

    /// Whether a committed entry has had this path.
    pub(super) fn wrote(&self, path: &TreePath) -> bool {
        self.map.get::<()>(&name_key(path)).is_some()
    }

    pub(super) fn add_name(&self, path: &TreePath) {
        if !self.wrote(path) {
            self.map.put(&name_key(path), &());
        }
    }

    pub(super) fn file(&self, file: u64) -> Result<FileRecord> {
        self.map.get(&file_key(file)).ok_or_else(|| self.give_up("a file is not remembered"))
    }

    pub(super) fn note_move(&self, file: u64, record: &mut FileRecord, to: &TreePath) {
        record.path = to.as_bytes().to_vec().into();
        self.map.put(&file_key(file), record);
    }

    /// True if this round has opened the file before.
    pub(super) fn note_opening(&self, file: u64, record: &mut FileRecord) -> bool {
        let round = self.round.load(Relaxed);
        let was_opened = std::mem::replace(&mut record.opened_in_round, round) == round;
        self.map.put(&file_key(file), record);
        was_opened
    }

    /// Counts one more name of the file whose first name this is.
    pub(super) fn add_link(&self, first: &TreePath) {
        let round = self.round.load(Relaxed);
        self.map.put(&links_key(round, first), &(round, self.names_in(round, first) + 1));
    }

    /// How many names the round before gave the file with this first name.
    pub(super) fn names_of(&self, first: &TreePath) -> u64 {
        self.names_in(self.round.load(Relaxed).saturating_sub(1), first)
    }

    fn names_in(&self, round: u64, first: &TreePath) -> u64 {
        let counted = self.map.get::<(u64, u64)>(&links_key(round, first));
        counted.filter(|(counted_in, _)| *counted_in == round).map_or(1, |(_, names)| names)
    }

    /// The checksums of the leaves that are not sent, because they are as before.
    pub(super) fn same_leaves(&self, tracked: Tracked, piece: &Piece) -> Result<Vec<Leaf>> {
        let same = Tracked::same_pages(Some(tracked));
        if same.is_empty() {
            return Ok(Vec::new());
        }
        let record = self.block(tracked.file, piece)?;
        let record =
            record.filter(|record| Pages::from_words(record.data) & same == piece.data & same);
        let mut leaves = record.ok_or_else(|| self.give_up("a block is not remembered"))?.leaves;
        leaves.retain(|leaf| !(Pages::of_leaf(leaf.position()) & same).is_empty());
        Ok(leaves)
    }

    /// Takes the next piece of a file. Gives the ranges around it in which the round before may
    /// have left data that is now to be zero.
    pub(super) fn add_piece(
        &self,
        tracked: Tracked,
        piece: &Piece,
        leaves: &[Leaf],
        is_device: bool,
    ) -> Result<Vec<Range<u64>>> {
        let previous = self.last_piece.lock().replace(piece.offset);
        let mut stale = Vec::new();
        if tracked.status != Status::New {
            let before = self.block(tracked.file, piece)?;
            if before.as_ref().is_none_or(|before| before.previous != previous) {
                stale.push(end_of(previous)..piece.offset);
            }
            let data_before =
                before.map_or(Pages::default(), |before| Pages::from_words(before.data));
            let is_first_write = is_device && !(piece.data - data_before).is_empty();
            let margin = if is_first_write { THIN_CHUNK_BYTES } else { 0 };
            if piece.data != data_before {
                stale.push(piece.offset.saturating_sub(margin)..piece.range().end + margin);
            }
        }
        let written_in_round = self.round.load(Relaxed);
        let record = BlockRecord {
            written_in_round,
            previous,
            data: piece.data.words(),
            leaves: leaves.to_vec(),
        };
        self.map.put(&piece.key_in(tracked.file), &record);
        Ok(stale)
    }

    /// The same for what follows the last piece. Must come before [`Self::add_file`].
    pub(super) fn stale_end(&self, tracked: Tracked) -> Result<Option<Range<u64>>> {
        let last = *self.last_piece.lock();
        let differs = tracked.status != Status::New && self.file(tracked.file)?.last_piece != last;
        Ok(differs.then(|| end_of(last)..u64::MAX))
    }

    /// Follows the pieces of an image. Gives what is stale after them.
    pub(super) fn end_image(&self) -> Result<Option<Range<u64>>> {
        let status =
            if self.is_incremental() { Status::Changed { same_leaves: 0 } } else { Status::New };
        let stale = self.stale_end(Tracked { file: 0, status })?;
        self.add_file(0, &TreePath::default(), FileTotals::default(), (0, 0), &Losses::new());
        Ok(stale)
    }

    /// Follows the pieces of a file.
    pub(super) fn add_file(
        &self,
        file: u64,
        path: &TreePath,
        totals: FileTotals,
        modified: Time,
        losses: &Losses,
    ) {
        let record = FileRecord {
            path: path.as_bytes().to_vec().into(),
            written_in_round: self.round.load(Relaxed),
            opened_in_round: self.round.load(Relaxed),
            last_piece: self.last_piece.lock().take(),
            totals,
            modified,
            losses: losses.keys().copied().collect(),
        };
        self.map.put(&file_key(file), &record);
    }

    /// None if the file had no such piece when it was last written.
    fn block(&self, file: u64, piece: &Piece) -> Result<Option<BlockRecord>> {
        let record = self.map.get::<BlockRecord>(&piece.key_in(file));
        // Looking at the file second shows whether the map had forgotten by then.
        let round = self.file(file)?.written_in_round;
        Ok(record.filter(|record| record.written_in_round == round))
    }
}

impl FileRecord {
    pub(super) fn path(&self) -> TreePath {
        TreePath::new(&self.path[..]).unwrap_or_default()
    }

    pub(super) fn has_times(&self) -> bool {
        !self.losses.contains(&Loss::Time)
    }

    /// Whether the target's file looks as it did when it was written.
    pub(super) fn describes(&self, stat: &Stat) -> bool {
        FileType::from_raw_mode(stat.st_mode).is_file()
            && size_bytes(stat) == self.totals.size
            && (!self.has_times() || is_same_time(self.modified, modified(stat)))
    }

    pub(super) fn losses(&self) -> Losses {
        // A cause is needed only to refuse a loss, and these were accepted.
        self.losses.iter().map(|loss| (*loss, Errno::OPNOTSUPP)).collect()
    }
}

fn end_of(piece: Option<u64>) -> u64 {
    piece.map_or(0, |offset| offset + BLOCK_BYTES as u64)
}

// Numbers are big-endian, so that neighbours lie together in the scratch file.

fn name_key(path: &TreePath) -> Vec<u8> {
    [b"n", path.as_bytes()].concat()
}

/// Two rounds in a row have different keys.
fn links_key(round: u64, first: &TreePath) -> Vec<u8> {
    [if round.is_multiple_of(2) { b"l" } else { b"L" }, first.as_bytes()].concat()
}

fn file_key(file: u64) -> Vec<u8> {
    [&b"f"[..], &file.to_be_bytes()].concat()
}
