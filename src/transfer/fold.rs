//! Adds up a volume's items, in order, into its digest and its totals. Both ends do the same.

use crate::{
    digest::{ContentFold, Digest, Leaf, TreeFold},
    error::Result,
    monitor::{Counter, Monitor},
    options::Checksum,
    volume::tree::Node,
    wire::job::Item,
};

#[derive(Clone)]
pub(crate) struct Fold {
    content: ContentFold,
    /// None for an image.
    tree: Option<TreeFold>,
    /// The length of the image, or of the files with hard links counted once.
    pub(crate) file_bytes: u64,
    pub(crate) mapped_bytes: u64,
    pub(crate) data_bytes: u64,
    pub(crate) entries: u64,
}

impl Fold {
    /// For an image of the given size, or else a tree.
    pub(crate) fn new(checksum: Checksum, image_bytes: Option<u64>) -> Self {
        Self {
            content: ContentFold::new(checksum),
            tree: image_bytes.is_none().then(|| TreeFold::new(checksum)),
            file_bytes: image_bytes.unwrap_or(0),
            mapped_bytes: 0,
            data_bytes: 0,
            entries: 0,
        }
    }

    /// `kept` is false for a device node that the target lacks. Says whether the target has it.
    pub(crate) fn add(&mut self, item: &Item, leaves: &[Leaf], kept: bool) -> Result<bool> {
        if let Some(piece) = item.piece() {
            self.content.add(leaves);
            self.mapped_bytes += piece.mapped.byte_count(piece.length) as u64;
            self.data_bytes += piece.data.byte_count(piece.length) as u64;
        }
        let (Item::Entry { entry, .. }, Some(tree)) = (item, &mut self.tree) else {
            return Ok(true);
        };
        self.entries += u64::from(!entry.path.is_root());
        let content = match entry.node {
            Node::File { size } => {
                self.file_bytes = self.file_bytes.saturating_add(size);
                Some(self.content.finish(size))
            }
            _ => None,
        };
        tree.add(entry, content, kept)
    }

    pub(crate) fn show(&self, monitor: &Monitor) {
        monitor.set(Counter::Done, self.mapped_bytes);
        monitor.set(Counter::Data, self.data_bytes);
    }

    /// The digests of the source and of the target.
    pub(crate) fn digests(&self) -> (Digest, Digest) {
        self.tree.as_ref().map(TreeFold::finish).unwrap_or_else(|| {
            let digest = self.content.clone().finish(self.file_bytes);
            (digest, digest)
        })
    }
}
