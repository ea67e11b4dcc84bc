//! Lets an import that was killed go on where it stopped.
//!
//! Now and then, a checkpoint says which download the target belongs to, how much of it is
//! written, and the digest of that much. It is kept in the target itself: behind a device's
//! marker, or beyond the end of a partial file. It is never synced, and never trusted: the next
//! import reads that much back from the storage, and goes on only if the digest is the same.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::location::Location;
use crate::{
    digest::{Checksum, Fold},
    error::{ErrorKind, Result},
    source::{ReadSettings, Source, SourceFile, scan},
    volume::{
        buffer,
        pages::{BLOCK_BYTES, PAGE_BYTES},
        piece::Piece,
        sink::Sink,
        storage::Storage,
        tree::Exclusions,
    },
};

const INTERVAL_BYTES: u64 = 16 << 20;
/// A device is read back whole. Past this many bytes for each one of data, a download is quicker.
const MAX_SPARSENESS: u64 = 64;

/// The checkpoints of one download in one target.
pub(crate) struct Checkpoints {
    /// All that decides what is written.
    download: String,
    place: Place,
    checksum: Checksum,
    storage: Arc<Storage>,
    found: Option<Checkpoint>,
    pub(super) proven: Option<Proven>,
    /// The end of the newest checkpoint that this import has written.
    saved_bytes: u64,
    is_closed: bool,
}

pub(super) struct Place {
    /// The device or the partial file, if an earlier attempt has left it unfinished.
    pub(super) unfinished: Option<PathBuf>,
    pub(super) offset: u64,
    pub(super) is_device: bool,
}

/// A start of the disk that the target is known to hold.
pub(super) struct Proven {
    pub(super) fold: Fold,
    /// It is written again, since a device does not hold it, and a file was not checked for it.
    pub(super) first_piece: Vec<u8>,
    source: Source,
}

/// One line of JSON, and zeros to the end of its page.
#[derive(Serialize, Deserialize)]
struct Checkpoint {
    download: String,
    bytes: u64,
    digest: String,
}

impl Checkpoints {
    pub(super) fn find(download: String, size: u64, place: Place, location: &Location) -> Self {
        let storage = location.storage.uncounted();
        let read = |path: &PathBuf| {
            let mut page = [0; PAGE_BYTES];
            let file = SourceFile::open(path, true, &storage).ok()?;
            file.handle.read_unaligned(&mut page, place.offset).ok()?;
            Checkpoint::parse(&page, &download, size)
        };
        let found = place.unfinished.as_ref().and_then(read);
        let checksum = location.policy.checksum;
        Self {
            download,
            place,
            checksum,
            storage,
            found,
            proven: None,
            saved_bytes: 0,
            is_closed: false,
        }
    }

    /// Whether the target says that it holds a start of this download.
    pub(crate) fn is_resumable(&self) -> bool {
        self.found.is_some()
    }

    /// Reads that start back, and says whether it is as it was written. `first_piece` is from the
    /// new download, and so is checked too.
    pub(crate) fn prove(&mut self, mut first_piece: Vec<u8>) -> Result<bool> {
        let (Some(found), Some(path)) = (self.found.take(), &self.place.unfinished) else {
            return Ok(false);
        };
        first_piece.resize(BLOCK_BYTES, 0);
        tracing::info!("checking the {} bytes that an earlier import wrote", found.bytes);
        let source = Source::open(path, true, &Exclusions::default(), &self.storage, |file| {
            file.handle.drop_cache(0..0);
            file.size = file.size.min(found.bytes);
            file.first_piece = Some(first_piece.clone());
            Ok(())
        })?;
        match scan(&source, ReadSettings::for_own_target(self.checksum), |_| {}) {
            Ok(fold) if fold.digest().to_string() == found.digest => {
                self.proven = Some(Proven { fold, first_piece, source });
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            _ => tracing::warn!("they are not as they were written, so the import starts over"),
        }
        Ok(self.proven.is_some())
    }

    /// A whole number of pieces.
    pub(crate) fn proven_bytes(&self) -> u64 {
        self.proven.as_ref().map_or(0, |proven| proven.fold.file_bytes)
    }

    /// Gives every byte that is proven, in order.
    pub(crate) fn read_proven(&self, mut take: impl FnMut(&[u8])) -> Result<()> {
        let Some(file) = self.proven.as_ref().and_then(|proven| proven.source.image()) else {
            return Ok(());
        };
        let mut block = buffer::aligned(BLOCK_BYTES)?;
        for offset in (0..file.size).step_by(BLOCK_BYTES) {
            self.storage.monitor.check()?;
            let piece = file.read(Piece::at(offset, file.size), &mut block, true)?;
            take(&block[..piece.length]);
        }
        Ok(())
    }

    pub(super) fn has_saved(&self) -> bool {
        self.saved_bytes > 0
    }

    /// Whether a checkpoint should follow this piece, which is the last in `fold`.
    pub(super) fn is_due(&self, piece: &Piece, fold: &Fold) -> bool {
        let end = piece.range().end;
        piece.length == BLOCK_BYTES
            && end >= self.saved_bytes + INTERVAL_BYTES
            && (!self.place.is_device || end / MAX_SPARSENESS <= fold.data_bytes)
    }

    /// The sink must hold all of the first `bytes`, zeros too. Gives where the checkpoint ends,
    /// unless the storage has refused it.
    pub(super) fn save(&mut self, sink: &Sink, bytes: u64, fold: &Fold) -> Option<u64> {
        let mut start = fold.clone();
        start.file_bytes = bytes;
        let digest = start.digest().to_string();
        let checkpoint = Checkpoint { download: self.download.clone(), bytes, digest };
        self.saved_bytes = bytes;
        let line = serde_json::to_vec(&checkpoint).ok()?;
        let saved = self.write_page(sink, &[&line[..], b"\n"].concat());
        saved.inspect_err(|error| tracing::debug!("no checkpoint was kept: {error}")).ok()?;
        Some(self.place.offset + PAGE_BYTES as u64)
    }

    /// From now on the checkpoint's place may hold the disk's own bytes.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    /// Makes the next import start over.
    pub(super) fn erase(&self, sink: &Sink) {
        if self.has_saved() && !self.is_closed {
            self.write_page(sink, b"").ok();
        }
    }

    fn write_page(&self, sink: &Sink, text: &[u8]) -> Result<()> {
        let mut page = buffer::aligned(PAGE_BYTES)?;
        page[..text.len()].copy_from_slice(text);
        // This has a file cut back to its size at the end.
        sink.end_at(sink.size());
        sink.write(&page, PAGE_BYTES, self.place.offset)
    }
}

impl Checkpoint {
    /// None unless it is for this download, which makes a disk of at most `size` bytes.
    fn parse(page: &[u8], download: &str, size: u64) -> Option<Self> {
        let line = page.split(|&byte| byte == b'\n').next()?;
        serde_json::from_slice(line).ok().filter(|found: &Self| {
            found.download == download
                && (INTERVAL_BYTES..=size).contains(&found.bytes)
                && found.bytes.is_multiple_of(BLOCK_BYTES as u64)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mutations;

    #[test]
    fn only_whole_pieces_of_the_same_download_are_ever_claimed() {
        let line = b"{\"download\":\"ab\",\"bytes\":33554432,\"digest\":\"pv1\"}\n\0\0";
        assert_eq!(Checkpoint::parse(line, "ab", 1 << 30).unwrap().bytes, 32 << 20);
        assert!(Checkpoint::parse(line, "ab", 1 << 20).is_none());
        for found in mutations(line).filter_map(|page| Checkpoint::parse(&page, "ab", 1 << 30)) {
            assert!(found.download == "ab" && found.bytes % (1 << 20) == 0);
        }
    }
}
