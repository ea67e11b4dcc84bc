//! What the source's end of a cut-over remembers of the round before: which files were sent, how
//! they looked, and a hash of each of their leaves.

use std::path::PathBuf;

use parking_lot::Mutex;
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

use super::timestamps::ClockWatch;
use crate::{
    digest::{FileTotals, shortened},
    scratch_map::ScratchMap,
    volume::{
        job::{Status, Tracked},
        pages::BLOCK_LEAVES,
        piece::Piece,
        tree::{FileIdentity, Found, TreePath},
    },
};

pub(crate) struct SourceHistory {
    map: ScratchMap,
    /// For BLAKE3. It is random, so nobody can prepare leaves that collide.
    key: [u8; 32],
    state: Mutex<State>,
}

struct State {
    /// Counted from the start of this history.
    round: u64,
    next_file: u64,
    sent_before: FileSet,
    sent: FileSet,
    clock: ClockWatch,
    /// The timestamps that earlier rounds saw prove nothing, since the clock has stepped back.
    trusted_from_round: u64,
}

/// File numbers, at one bit each.
#[derive(Default)]
pub(super) struct FileSet(Vec<u64>);

/// What is known about a file before it is read.
#[derive(Clone, Copy)]
pub(crate) struct Tracking {
    file: u64,
    pub(super) earlier: Earlier,
    /// Its timestamps will show any change that comes after this reading.
    pub(super) is_trusted: bool,
    /// Its filesystem may give it another inode number at any time.
    is_remote: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Earlier {
    Unknown,
    /// The target holds it as it was read in this round.
    Read(u64),
    Unchanged(FileTotals),
}

/// What is to be remembered about one item, once the target has it.
pub(crate) struct Sighting {
    pub(super) tracking: Tracking,
    /// For an entry.
    pub(super) stat: Option<Stat>,
    hashes: LeafHashes,
}

/// Each leaf that holds data, by its place in the block.
type LeafHashes = Vec<(usize, [u8; 16])>;

#[derive(Serialize, Deserialize)]
struct FileRecord {
    file: u64,
    read_in_round: u64,
    identity: FileIdentity,
    is_trusted: bool,
    totals: FileTotals,
}

#[derive(Serialize, Deserialize)]
struct BlockRecord {
    read_in_round: u64,
    hashes: LeafHashes,
}

impl SourceHistory {
    pub(crate) fn new(secret: &str, scratch: Option<PathBuf>) -> Self {
        let state = State {
            round: 0,
            next_file: 1,
            sent_before: FileSet::default(),
            sent: FileSet::default(),
            clock: ClockWatch::new(),
            trusted_from_round: 0,
        };
        let key = blake3::derive_key("pvclone 1 leaves of a round", secret.as_bytes());
        Self { map: ScratchMap::new(scratch), key, state: state.into() }
    }

    /// Follows a round of which the target has every job. False if another cannot build on it.
    pub(crate) fn next_round(&self) -> bool {
        let state = &mut *self.state.lock();
        state.round += 1;
        state.sent_before = std::mem::take(&mut state.sent);
        if state.clock.has_stepped_back() {
            state.trusted_from_round = state.round;
        }
        !self.map.has_forgotten()
    }

    pub(super) fn track_image(&self) -> Tracking {
        let earlier =
            self.state.lock().round.checked_sub(1).map_or(Earlier::Unknown, Earlier::Read);
        Tracking { file: 0, earlier, is_trusted: false, is_remote: false }
    }

    /// `taken` has the files that this walk has met. A live one can meet a file twice.
    pub(super) fn track_file(
        &self,
        found: &Found,
        is_remote: bool,
        taken: &mut FileSet,
    ) -> Tracking {
        let identity = FileIdentity::of(&found.stat);
        let mut record: Option<FileRecord> = self.map.get(&inode_key(&found.stat));
        if is_remote {
            let renamed = record.filter(|record| record.identity.has_size_and_time_of(&identity));
            record = renamed.or_else(|| self.map.get(&path_key(&found.path)));
        }
        let state = &mut *self.state.lock();
        let record = record
            .filter(|record| state.sent_before.contains(record.file) && taken.insert(record.file));
        let Some(record) = record else {
            state.next_file += 1;
            let file = state.next_file - 1;
            return Tracking { file, earlier: Earlier::Unknown, is_trusted: false, is_remote };
        };
        let is_unchanged = record.is_trusted
            && record.identity == identity
            && record.read_in_round >= state.trusted_from_round;
        let earlier = match is_unchanged {
            true => Earlier::Unchanged(record.totals),
            false => Earlier::Read(record.read_in_round),
        };
        Tracking { file: record.file, earlier, is_trusted: false, is_remote }
    }

    /// Compares a piece that was read with what the target got before. If it is `repeated`, the
    /// target may since have got some of it anew.
    pub(super) fn compare(
        &self,
        tracking: Tracking,
        piece: &Piece,
        slot: &[u8],
        repeated: bool,
    ) -> (Tracked, Sighting) {
        let hash = |bytes| shortened(blake3::keyed_hash(&self.key, bytes));
        let hashes: LeafHashes =
            piece.leaves_with_data(slot).map(|(leaf, bytes)| (leaf, hash(bytes))).collect();
        let status = match tracking.earlier {
            Earlier::Unknown => Status::New,
            Earlier::Unchanged(_) => Status::Unchanged,
            Earlier::Read(_) if repeated || hashes.is_empty() => Status::Changed { same_leaves: 0 },
            Earlier::Read(round) => {
                let record = self.map.get::<BlockRecord>(&piece.key_in(tracking.file));
                let before = record.filter(|record| record.read_in_round == round);
                let same = before.into_iter().flat_map(|record| record.hashes);
                let same = same.filter(|leaf| leaf.0 < BLOCK_LEAVES && hashes.contains(leaf));
                Status::Changed { same_leaves: same.fold(0, |bits, (leaf, _)| bits | 1 << leaf) }
            }
        };
        (Tracked { file: tracking.file, status }, Sighting { tracking, stat: None, hashes })
    }

    /// Takes an item that the target has written. `totals` come with the entry of a file that was read.
    pub(super) fn remember(
        &self,
        sighting: Sighting,
        path: &TreePath,
        piece: Option<&Piece>,
        totals: Option<FileTotals>,
    ) {
        let Sighting { tracking: Tracking { file, is_trusted, is_remote, .. }, stat, hashes } =
            sighting;
        let mut state = self.state.lock();
        state.sent.insert(file);
        let read_in_round = state.round;
        drop(state);
        if let Some(piece) = piece.filter(|_| !hashes.is_empty()) {
            self.map.put(&piece.key_in(file), &BlockRecord { read_in_round, hashes });
        }
        if let Some((stat, totals)) = stat.zip(totals) {
            let identity = FileIdentity::of(&stat);
            let record = FileRecord { file, read_in_round, identity, is_trusted, totals };
            self.map.put(&inode_key(&stat), &record);
            if is_remote {
                self.map.put(&path_key(path), &record);
            }
        }
    }
}

impl Tracking {
    pub(super) fn is_unchanged(self) -> bool {
        matches!(self.earlier, Earlier::Unchanged(_))
    }
}

impl FileSet {
    fn contains(&self, file: u64) -> bool {
        let (word, bit) = Self::place(file);
        self.0.get(word).is_some_and(|word| word & bit != 0)
    }

    /// False if it was there already.
    fn insert(&mut self, file: u64) -> bool {
        let was_there = self.contains(file);
        let (word, bit) = Self::place(file);
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= bit;
        !was_there
    }

    fn place(file: u64) -> (usize, u64) {
        (usize::try_from(file / 64).unwrap_or_default(), 1 << (file % 64))
    }
}

// Numbers are big-endian, so that neighbours lie together in the scratch file.

fn inode_key(stat: &Stat) -> Vec<u8> {
    [&b"i"[..], &stat.st_dev.to_be_bytes(), &stat.st_ino.to_be_bytes()].concat()
}

fn path_key(path: &TreePath) -> Vec<u8> {
    [b"p", path.as_bytes()].concat()
}
