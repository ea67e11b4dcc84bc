//! Reads what a job's steps name into a block: content, zero detection, checksums and xattrs.

use std::{fs::File, sync::Arc};

use rustix::{
    fs::{FileType, OFlags, Stat, fcntl_setfl, fstat},
    io::Errno,
};

use super::{
    Source,
    plan::{ReadSettings, Step},
};
use crate::{
    digest::{self, LEAF_BYTES, Leaf},
    error::Result,
    options::Direct,
    volume::{
        handle::Handle,
        piece::Piece,
        source::{Content, changed},
        tree::{
            Cursor, Entry, Found, Inode, Metadata, Node, Root, allocated, size_of, unless_vanished,
        },
    },
    wire::job::{Item, Job},
};

/// A job whose data is in the block, and the leaves of each of its items.
pub(crate) struct Loaded {
    pub(crate) job: Job,
    pub(crate) leaves: Vec<Vec<Leaf>>,
}

/// One thread's reader.
pub(crate) struct Loader<'a> {
    source: &'a Source,
    settings: ReadSettings,
    cursor: Cursor,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(source: &'a Source, settings: ReadSettings) -> Self {
        Self { source, settings, cursor: Cursor::default() }
    }

    pub(crate) fn load(
        &mut self,
        sequence: u64,
        steps: &[Step],
        mut block: &mut [u8],
    ) -> Result<Loaded> {
        let mut items = Vec::new();
        let mut leaves = Vec::new();
        for step in steps {
            let item = match (step, &self.source.root) {
                (Step::Part { content, path, piece }, _) => Item::Part {
                    path: path.clone(),
                    size: content.size,
                    piece: self.read(content, *piece, block)?,
                },
                (Step::Entry { found, node, linked, inline }, Some(root)) => {
                    let entry = Entry {
                        path: found.path.clone(),
                        node: node.clone(),
                        linked: *linked,
                        metadata: Metadata::from_stat(&found.stat),
                    };
                    match self.complete(root, found, entry, *inline, block)? {
                        Some(item) => item,
                        None => continue,
                    }
                }
                (Step::Entry { .. }, None) => continue,
            };
            let piece = item.piece().copied().unwrap_or_default();
            leaves.push(digest::leaves(self.settings.checksum, &piece, block));
            block = &mut block[piece.slot_bytes()..];
            items.push(item);
        }
        Ok(Loaded { job: Job { sequence, items, last: steps.is_empty() }, leaves })
    }

    fn read(&self, content: &Content, mut piece: Piece, block: &mut [u8]) -> Result<Piece> {
        let slot = &mut block[..piece.slot_bytes()];
        let whole = content.handle.read_pages(&piece, piece.mapped, slot)?;
        if !self.settings.live {
            content.check_unchanged()?;
            if !whole {
                return Err(changed(content.handle.path()));
            }
        }
        piece.data = piece.mapped.holding_data(&slot[..piece.length]);
        piece.clear_around_data(slot, LEAF_BYTES);
        Ok(piece)
    }

    /// Adds an entry's xattrs and inline content. None if it has vanished from a live source.
    fn complete(
        &mut self,
        root: &Arc<Root>,
        found: &Found,
        mut entry: Entry,
        inline: bool,
        block: &mut [u8],
    ) -> Result<Option<Item>> {
        if matches!(entry.node, Node::HardLink { .. }) {
            return Ok(Some(Item::Entry { entry, content: None }));
        }
        let parent = self.cursor.enter(&found.path.split().0, |path| root.open_directory(path));
        let opened = parent.and_then(|parent| open(root, parent, found));
        let Some(file) = unless_vanished(root, opened, &found.path, self.settings.live)? else {
            // Other jobs depend on a directory, on a file sent in parts, and on a first name.
            let needed = entry.linked
                || (!inline && matches!(entry.node, Node::Directory | Node::File { .. }));
            if inline {
                entry.node = Node::File { size: 0 };
            }
            return Ok(needed.then(|| Item::Entry { entry, content: inline.then(Piece::default) }));
        };
        let inode = match entry.node {
            Node::File { .. } | Node::Directory => Inode::Open(&file),
            _ => Inode::Special(&file),
        };
        entry.metadata.xattrs = inode.read_xattrs(|| root.locate(&found.path))?;
        if !inline {
            return Ok(Some(Item::Entry { entry, content: None }));
        }
        let path = root.locate(&found.path);
        let storage = &self.source.storage;
        let handle = match storage.direct {
            Direct::Never => Handle::buffered(file, path, storage),
            _ => Handle::new(file, path, storage)?,
        };
        let content = Content::of_file(handle, &found.stat);
        let mut piece = self.read(&content, Piece::at(0, content.size), block)?;
        if allocated(&found.stat) < size_of(&found.stat) {
            // It has holes. Taking every zero page for one keeps them, without asking where.
            piece.mapped = piece.data;
        }
        Ok(Some(Item::Entry { entry, content: Some(piece) }))
    }
}

/// Opens what a walk found, and fails with ENOENT if something else has its name by now.
pub(super) fn open(root: &Root, parent: &File, found: &Found) -> rustix::io::Result<File> {
    let flags = match found.kind() {
        // If a FIFO has taken its place, the open must not wait for a writer.
        FileType::RegularFile => OFlags::NONBLOCK,
        FileType::Directory => OFlags::DIRECTORY,
        _ => OFlags::PATH,
    };
    let file = root.open_in(parent, found.path.split().1, flags)?;
    let stat = if found.kind().is_file() { settle(&file)? } else { fstat(&file)? };
    if FileType::from_raw_mode(stat.st_mode) == found.kind() { Ok(file) } else { Err(Errno::NOENT) }
}

/// Makes a newly opened file blocking again, and spares its access time where that is allowed.
pub(super) fn settle(file: &File) -> rustix::io::Result<Stat> {
    fcntl_setfl(file, OFlags::NOATIME).or_else(|_| fcntl_setfl(file, OFlags::empty()))?;
    fstat(file)
}
