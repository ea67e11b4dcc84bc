//! Decides what each job will hold, without reading any content.

use std::sync::Arc;

use super::tree_plan::TreePlan;
use crate::{
    error::Result,
    options::Checksum,
    volume::{
        extents::Extents,
        piece::Piece,
        source::Content,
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
}

impl ReadSettings {
    /// For a receiver's own target, which it holds open and so would find in use.
    pub(crate) const OWN_TARGET: Self =
        Self { as_tree: true, checksum: Checksum::Xxh3, ignore_holes: false, live: true };
}

/// What becomes one item of a job.
pub(crate) enum Step {
    Part {
        content: Arc<Content>,
        path: TreePath,
        piece: Piece,
    },
    /// `inline` if a file's content goes with its entry.
    Entry {
        found: Found,
        node: Node,
        linked: bool,
        inline: bool,
    },
}

pub(super) enum Plan {
    Image(Parts),
    Tree(Box<TreePlan>),
}

impl Plan {
    pub(super) fn image(content: &Arc<Content>, settings: ReadSettings) -> Self {
        Self::Image(Parts::new(content, TreePath::default(), settings))
    }

    /// The steps of the next job; none at the end.
    pub(super) fn next(&mut self) -> Result<Vec<Step>> {
        match self {
            Self::Image(parts) => Ok(parts.next()?.into_iter().collect()),
            Self::Tree(tree) => tree.next(),
        }
    }
}

/// The parts of an image or of a large file.
pub(super) struct Parts {
    content: Arc<Content>,
    path: TreePath,
    extents: Extents,
}

impl Parts {
    pub(super) fn new(content: &Arc<Content>, path: TreePath, settings: ReadSettings) -> Self {
        Self { content: Arc::clone(content), path, extents: content.extents(settings.ignore_holes) }
    }

    pub(super) fn next(&mut self) -> Result<Option<Step>> {
        let part = |piece| Step::Part {
            content: Arc::clone(&self.content),
            path: self.path.clone(),
            piece,
        };
        Ok(self.extents.next_piece()?.map(part))
    }
}
