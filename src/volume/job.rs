//! Jobs: the numbered units in which a volume is read, sent and written.

use std::ops::Range;

use super::{
    pages::{BLOCK_LEAVES, Pages},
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
    /// In the rounds of a cut-over, one for each item. Only regular files and images have any.
    pub(crate) tracked: Vec<Option<Tracked>>,
}

/// How an item relates to the round before.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Tracked {
    /// A file keeps its number from round to round, whatever its name. An image has 0.
    pub(crate) file: u64,
    pub(crate) status: Status,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Status {
    /// The target has no file with this number.
    New,
    /// It was read again. Bit `n` says that leaf `n` of the piece is as before, and is not sent.
    Changed { same_leaves: u16 },
    /// It was not read. It has no parts, and its entry has neither content nor xattrs.
    Unchanged,
}

impl Tracked {
    /// The pages of the leaves that are as before.
    pub(crate) fn same_pages(tracked: Option<Self>) -> Pages {
        let Some(Self { status: Status::Changed { same_leaves }, .. }) = tracked else {
            return Pages::default();
        };
        let leaves = (0..BLOCK_LEAVES).filter(|leaf| same_leaves >> leaf & 1 == 1);
        leaves.fold(Pages::default(), |pages, leaf| pages | Pages::of_leaf(leaf))
    }

    pub(crate) fn is_unchanged(tracked: Option<Self>) -> bool {
        tracked.is_some_and(|tracked| tracked.status == Status::Unchanged)
    }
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
    /// A job that is no part of a cut-over.
    pub(crate) fn new(sequence: u64, items: Vec<Item>, last: bool) -> Self {
        Self { sequence, items, last, tracked: Vec::new() }
    }

    pub(crate) fn tracked_items(&self) -> impl Iterator<Item = (&Item, Option<Tracked>)> {
        self.items.iter().zip(self.tracked.iter().copied().chain(std::iter::repeat(None)))
    }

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

    /// The data pages of each piece, without those that an earlier round has written.
    pub(crate) fn data(&self) -> Vec<Pages> {
        let of_item =
            |(item, tracked): (&Item, _)| Some(item.piece()?.data - Tracked::same_pages(tracked));
        self.tracked_items().filter_map(of_item).collect()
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
