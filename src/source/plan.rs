//! The steps that make up a job, which are decided without reading any content.

use std::sync::Arc;

use super::{extents::Extents, file::SourceFile, history::Tracking};
use crate::{
    digest::Checksum,
    error::Result,
    volume::{
        piece::Piece,
        tree::{Found, Node, TreePath},
    },
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ReadSettings {
    /// Read a directory whole, and not just its image.
    pub(crate) as_tree: bool,
    pub(crate) checksum: Checksum,
    pub(crate) ignore_holes: bool,
    /// Go on when files change or vanish.
    pub(crate) live: bool,
    /// Read xattrs and inode flags too, which a digest does not cover.
    pub(crate) attributes: bool,
    /// Read a file once, however many names it has.
    pub(crate) find_hard_links: bool,
}

impl ReadSettings {
    /// For the digest of a volume that is at rest.
    pub(crate) fn for_digest(checksum: Checksum) -> Self {
        Self {
            as_tree: true,
            checksum,
            ignore_holes: false,
            live: false,
            attributes: false,
            find_hard_links: true,
        }
    }

    /// For a target that this process holds open, and so would find in use.
    pub(crate) fn for_own_target(checksum: Checksum) -> Self {
        Self { live: true, ..Self::for_digest(checksum) }
    }
}

/// What becomes one item of a job. Files have `tracking` in the rounds of a cut-over.
pub(crate) enum Step {
    Part {
        file: Arc<SourceFile>,
        path: TreePath,
        piece: Piece,
        tracking: Option<Tracking>,
    },
    /// `inline` if a file's content goes with its entry.
    Entry {
        found: Found,
        node: Node,
        linked: bool,
        inline: bool,
        tracking: Option<Tracking>,
    },
}

/// The parts of an image or of a large file.
pub(super) struct Parts {
    file: Arc<SourceFile>,
    path: TreePath,
    extents: Extents,
    tracking: Option<Tracking>,
}

impl Parts {
    pub(super) fn new(
        file: &Arc<SourceFile>,
        path: TreePath,
        settings: ReadSettings,
        tracking: Option<Tracking>,
    ) -> Self {
        Self {
            file: Arc::clone(file),
            path,
            extents: file.extents(settings.ignore_holes),
            tracking,
        }
    }

    pub(super) fn next(&mut self) -> Result<Option<Step>> {
        let part = |piece| Step::Part {
            file: Arc::clone(&self.file),
            path: self.path.clone(),
            piece,
            tracking: self.tracking,
        };
        Ok(self.extents.next_piece()?.map(part))
    }
}
