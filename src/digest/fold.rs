//! Adds up a volume's items, in order, into its digest and its totals. Both ends do the same.

use serde::{Deserialize, Serialize};

use super::{Checksum, ContentFold, Digest, Leaf, tree::TreeFold};
use crate::{
    error::Result,
    monitor::{Counter, Monitor},
    volume::{
        job::Item,
        tree::{Entry, Node},
    },
};

#[derive(Clone)]
pub(crate) struct Fold {
    checksum: Checksum,
    content: ContentFold,
    /// The totals of mapped and of data bytes when the current file began.
    before_file: (u64, u64),
    /// None for an image.
    tree: Option<TreeFold>,
    /// The length of the image, or of the files with hard links counted once.
    pub(crate) file_bytes: u64,
    pub(crate) mapped_bytes: u64,
    pub(crate) data_bytes: u64,
    pub(crate) entries: u64,
}

/// What adding an item has shown about it.
pub(crate) struct Added {
    /// The digest of a file, at its entry.
    pub(crate) content: Option<Digest>,
    /// False for a device node that the target lacks, and for a hard link to one.
    pub(crate) kept: bool,
    /// At a file's entry.
    pub(crate) totals: Option<FileTotals>,
}

/// All that a fold needs to know of a file's content.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct FileTotals {
    pub(crate) size: u64,
    pub(crate) data_bytes: u64,
    mapped_bytes: u64,
    hash: [u8; 32],
}

impl Fold {
    /// An image that is longer than `size` shows that in its parts.
    pub(crate) fn image(checksum: Checksum, size: u64) -> Self {
        let content = ContentFold::new(checksum);
        Self {
            checksum,
            content,
            before_file: (0, 0),
            tree: None,
            file_bytes: size,
            mapped_bytes: 0,
            data_bytes: 0,
            entries: 0,
        }
    }

    /// Takes the fold of an image's start in place of this one, which has had no item yet.
    pub(crate) fn go_on_from(&mut self, start: Self) {
        *self = Self { file_bytes: self.file_bytes, ..start };
    }

    pub(crate) fn tree(checksum: Checksum) -> Self {
        Self { tree: Some(TreeFold::new(checksum)), ..Self::image(checksum, 0) }
    }

    /// Takes the next item of an image or of a walk. `kept` is false for a device node that the
    /// target lacks.
    pub(crate) fn add(&mut self, item: &Item, leaves: &[Leaf], kept: bool) -> Result<Added> {
        let content = self.count(item, leaves);
        let kept = match (item, &mut self.tree) {
            (Item::Entry { entry, .. }, Some(tree)) => tree.add(entry, content, kept)?,
            _ => true,
        };
        let totals = content.map(|Digest { length: size, hash, .. }| {
            let now = (self.mapped_bytes, self.data_bytes);
            let (mapped, data) = std::mem::replace(&mut self.before_file, now);
            FileTotals { size, hash, mapped_bytes: now.0 - mapped, data_bytes: now.1 - data }
        });
        Ok(Added { content, kept, totals })
    }

    /// Takes the entry of a file that was not read, since its content is known.
    pub(crate) fn add_known(&mut self, entry: &Entry, totals: &FileTotals) -> Result<()> {
        self.entries += 1;
        self.file_bytes = self.file_bytes.saturating_add(totals.size);
        self.mapped_bytes += totals.mapped_bytes;
        self.data_bytes += totals.data_bytes;
        self.before_file = (self.mapped_bytes, self.data_bytes);
        let FileTotals { size: length, hash, .. } = *totals;
        let content = Digest { checksum: self.checksum, is_tree: false, length, hash };
        self.tree.iter_mut().try_for_each(|tree| tree.add(entry, Some(content), true).map(drop))
    }

    /// Adds an item to the totals, but not to the digest of a tree, which needs the order of a
    /// walk. Gives the digest of a file, at its entry.
    pub(crate) fn count(&mut self, item: &Item, leaves: &[Leaf]) -> Option<Digest> {
        if let Some(piece) = item.piece() {
            self.content.add(leaves);
            self.mapped_bytes += piece.mapped.byte_count(piece.length) as u64;
            self.data_bytes += piece.data.byte_count(piece.length) as u64;
        }
        match item {
            Item::Part { size, .. } if self.tree.is_none() => self.file_bytes = *size,
            Item::Part { .. } => {}
            Item::Entry { entry, .. } => {
                self.entries += u64::from(!entry.path.is_root());
                if let Node::File { size } = entry.node {
                    self.file_bytes = self.file_bytes.saturating_add(size);
                    return Some(self.content.finish(size));
                }
            }
        }
        None
    }

    pub(crate) fn show(&self, monitor: &Monitor) {
        monitor.set(Counter::Done, self.mapped_bytes);
        monitor.set(Counter::Data, self.data_bytes);
    }

    /// The digest of everything that was added.
    pub(crate) fn digest(&self) -> Digest {
        let of_image = || self.content.clone().finish(self.file_bytes);
        self.tree.as_ref().map_or_else(of_image, |tree| tree.finish().0)
    }

    /// The digest of what the target has kept of that.
    pub(crate) fn kept_digest(&self) -> Digest {
        self.tree.as_ref().map_or_else(|| self.digest(), |tree| tree.finish().1)
    }
}
