//! Jobs: the numbered units in which a volume is read, sent and written.

use std::ops::Range;

use super::{
    pages::Pages,
    piece::Piece,
    tree::{Entry, TreePath},
};

/// Each file of a job is open at once in the target, so this bounds descriptors too.
pub(crate) const MAX_ITEMS: usize = 32;
/// How far the newest job may be ahead of the oldest that is not written yet.
pub(crate) const WINDOW_JOBS: u64 = 256;
/// For the paths and xattrs of written jobs that wait for an earlier one.
pub(crate) const MAX_WAITING_BYTES: usize = 16 << 20;

/// One part of an image or a large file, or some entries of a tree. Its data fits in one block.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Job {
    pub(crate) sequence: u64,
    pub(crate) items: Vec<Item>,
    /// No job follows.
    pub(crate) last: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Item {
    /// A piece of the image, whose path is empty, or of a file whose entry follows its parts.
    Part { path: TreePath, size: u64, piece: Piece },
    /// A small file brings its content along.
    Entry { entry: Entry, content: Option<Piece> },
}

impl Item {
    pub(crate) fn piece(&self) -> Option<&Piece> {
        match self {
            Self::Part { piece, .. } => Some(piece),
            Self::Entry { content, .. } => content.as_ref(),
        }
    }

    pub(crate) fn path(&self) -> &TreePath {
        match self {
            Self::Part { path, .. } => path,
            Self::Entry { entry, .. } => &entry.path,
        }
    }

    /// Roughly the memory that it takes.
    pub(crate) fn memory_bytes(&self) -> usize {
        match self {
            Self::Part { path, .. } => size_of::<Self>() + path.as_bytes().len(),
            Self::Entry { entry, .. } => entry.memory_bytes(),
        }
    }
}

impl Job {
    /// Roughly the memory that it takes, without its data.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.items.iter().map(Item::memory_bytes).sum()
    }

    /// Each piece, and its slot: the bytes of the block that hold it.
    pub(crate) fn slots(&self) -> impl Iterator<Item = (&Piece, Range<usize>)> {
        let mut end = 0;
        self.items.iter().filter_map(Item::piece).map(move |piece| {
            let start = end;
            end += piece.slot_bytes();
            (piece, start..end)
        })
    }

    /// The data pages of each piece.
    pub(crate) fn data(&self) -> Vec<Pages> {
        self.slots().map(|(piece, _)| piece.data).collect()
    }

    /// The bytes of the block that these pages take, given one set of pages for each piece.
    pub(crate) fn runs(&self, pages: &[Pages]) -> Vec<Range<usize>> {
        let of_piece = |((piece, slot), pages): ((&Piece, Range<usize>), &Pages)| {
            pages
                .byte_runs(piece.length)
                .map(move |run| slot.start + run.start..slot.start + run.end)
        };
        self.slots().zip(pages).flat_map(of_piece).collect()
    }
}
