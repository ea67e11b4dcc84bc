//! Gives a file the extents of another file (a reflink), in place of writing the same data.

use std::{fs::File, ops::Range, sync::Arc};

use memmap2::MmapMut;
use rustix::{fs::OFlags, io::Errno};

use super::open::Target;
use crate::{
    error::{Result, errno},
    volume::{
        buffer,
        disk::Call,
        handle::Handle,
        pages::{BLOCK_BYTES, PAGE_BYTES, Pages, page_range},
        piece::Piece,
        sink::Sink,
        tree::TreePath,
    },
};

/// Another file on the target's filesystem that should hold some bytes of a piece.
pub(crate) struct Origin {
    /// Within the piece.
    pub(crate) bytes: Range<usize>,
    pub(crate) file: OriginFile,
    /// Where those bytes start in that file.
    pub(crate) offset: u64,
}

pub(crate) enum OriginFile {
    /// The file that the piece was read from.
    Source { handle: Arc<Handle>, is_live: bool },
    /// A file of the target that is written already.
    Target(TreePath),
}

/// One thread's means of sharing.
#[derive(Default)]
pub(super) struct Sharer {
    read_back: Option<MmapMut>,
}

impl Sharer {
    /// Gives those of the `wanted` pages that now hold what `slot` does. The rest must be written.
    pub(super) fn share(
        &mut self,
        target: &Target,
        sink: &Sink,
        piece: &Piece,
        wanted: Pages,
        slot: &[u8],
        origins: &[Origin],
    ) -> Result<Pages> {
        let mut shared = Pages::default();
        let mut doubtful = Pages::default();
        for origin in origins.iter().filter(|_| !sink.is_device()) {
            let pages = wanted & origin.whole_pages(piece);
            match &origin.file {
                _ if pages.is_empty() => {}
                // A source that has changed fails the clone, unless it is live.
                OriginFile::Source { handle, is_live } => {
                    let done = origin.share(&handle.file, sink, piece, pages)?;
                    let known = if *is_live { &mut doubtful } else { &mut shared };
                    *known = *known | done;
                }
                OriginFile::Target(path) => {
                    if let Some(file) = open_written(target, path) {
                        doubtful = doubtful | origin.share(&file, sink, piece, pages)?;
                    }
                }
            }
        }
        Ok(shared | self.equal_pages(sink, piece, doubtful, slot)?)
    }

    /// Reads `pages` back, and gives those that are as in `slot`.
    fn equal_pages(
        &mut self,
        sink: &Sink,
        piece: &Piece,
        pages: Pages,
        slot: &[u8],
    ) -> Result<Pages> {
        if pages.is_empty() {
            return Ok(pages);
        }
        let stored = self.read_back.take().map_or_else(|| buffer::aligned(BLOCK_BYTES), Ok)?;
        let stored = self.read_back.insert(stored);
        let is_whole = sink.handle.read_pages(piece, pages, stored)?;
        let is_equal = |page: &usize| {
            let bytes = page_range(*page, piece.length);
            is_whole && stored[bytes.clone()] == slot[bytes]
        };
        Ok(pages.iter().filter(is_equal).collect())
    }
}

impl Origin {
    /// The last page of a file counts as whole.
    fn whole_pages(&self, piece: &Piece) -> Pages {
        let Range { start, end } = self.bytes;
        let end = if end == piece.length { end } else { end - end % PAGE_BYTES };
        Pages::covering(start.next_multiple_of(PAGE_BYTES)..end)
    }

    /// Gives the pages for which the filesystem agreed. It has many reasons not to: blocks larger
    /// than a page, another mount, differing flags, or no room for its records.
    fn share(&self, from: &File, sink: &Sink, piece: &Piece, pages: Pages) -> Result<Pages> {
        let mut shared = Pages::default();
        for run in pages.byte_runs(piece.length) {
            let offset = self.offset + (run.start - self.bytes.start) as u64;
            match sink.handle.call(Call::Share { range: piece.locate(run.clone()), from, offset }) {
                Ok(_) => shared = shared | Pages::covering(run),
                Err(cause) if errno(&cause) == Errno::IO => {
                    return Err(sink.handle.error("share extents with", cause));
                }
                Err(cause) => tracing::trace!("{}", sink.handle.error("share extents with", cause)),
            }
        }
        Ok(shared)
    }
}

/// None if it cannot be opened, as when its mode shuts its owner out.
fn open_written(target: &Target, path: &TreePath) -> Option<File> {
    let root = &target.volume.tree()?.directory.root;
    let (parent, name) = path.split();
    root.open_in(&root.open_directory(&parent).ok()?, name, OFlags::NONBLOCK).ok()
}
