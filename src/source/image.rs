//! What the engine needs of a disk that it reads: a size, extents, and their bytes.

use super::file::SourceFile;
use crate::{error::Result, volume::piece::Piece};

/// A raw file or device, or the disk inside an image of another format.
pub(crate) trait Image: Sync {
    /// Where the content of one piece is kept.
    type Place: Send;

    fn size(&self) -> u64;

    /// The pieces that may hold data, in order. `from` is the start of a piece. One thread at a time
    /// asks for the next, so this reads maps and no content.
    fn extents_from(&self, from: u64) -> impl Iterator<Item = Result<Extent<Self::Place>>> + Send;

    /// Reads the mapped pages into the start of `block`, and finds those with data. Many threads
    /// call this at once.
    fn read_extent(&self, extent: Extent<Self::Place>, block: &mut [u8]) -> Result<Piece>;
}

pub(crate) struct Extent<Place> {
    pub(crate) piece: Piece,
    pub(crate) place: Place,
}

impl Image for SourceFile {
    /// A piece lies at its own offset.
    type Place = ();

    fn size(&self) -> u64 {
        self.size
    }

    fn extents_from(&self, from: u64) -> impl Iterator<Item = Result<Extent<()>>> + Send {
        let mut extents = self.extents(false).starting_at(from);
        let pieces = std::iter::from_fn(move || extents.next_piece().transpose());
        pieces.map(|piece| piece.map(|piece| Extent { piece, place: () }))
    }

    fn read_extent(&self, extent: Extent<()>, block: &mut [u8]) -> Result<Piece> {
        self.read(extent.piece, block, false)
    }
}
