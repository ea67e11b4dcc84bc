//! Reads what a job's steps name into a block: content, zero detection, checksums and metadata.

use std::{fs::File, mem::take, sync::Arc};

use super::{
    file::SourceFile,
    history::{Sighting, SourceHistory, Tracking},
    open::{Source, open_entry},
    plan::{ReadSettings, Step},
    timestamps::{is_same_file, will_show_changes},
    window::Task,
};
use crate::{
    digest::{self, Leaf},
    error::Result,
    volume::{
        handle::Handle,
        job::{Item, Job},
        piece::Piece,
        storage::Direct,
        tree::{
            Cursor, Entry, Found, Inode, InodeFlags, Node, Root, allocated_bytes, has_vanished,
            size_bytes, unless_vanished,
        },
    },
};

/// A job whose data is in the block.
pub(crate) struct Loaded {
    pub(crate) job: Job,
    /// For each item.
    pub(crate) leaves: Vec<Vec<Leaf>>,
    /// For each item, the file that its piece was read from. Only with [`Loader::keeps_files`].
    pub(crate) files: Vec<Option<Arc<Handle>>>,
    /// For each item, in the rounds of a cut-over.
    pub(crate) sightings: Vec<Option<Sighting>>,
}

/// One thread's reader.
pub(crate) struct Loader<'a> {
    source: &'a Source,
    settings: ReadSettings,
    cursor: Cursor,
    /// The project id of the root, which its entries inherit.
    root_project: u32,
    /// The last device found to have no inode flags. Asking costs a round trip on FUSE.
    without_flags: Option<u64>,
    pub(crate) keeps_files: bool,
    /// That of the window whose steps it loads.
    pub(crate) history: Option<Arc<SourceHistory>>,
    last_read: Option<Arc<Handle>>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(source: &'a Source, settings: ReadSettings) -> Self {
        let root_flags = source.root().and_then(|root| InodeFlags::read(&root.directory).ok()?);
        let root_project = root_flags.unwrap_or_default().project;
        Self {
            source,
            settings,
            cursor: Cursor::default(),
            root_project,
            without_flags: None,
            keeps_files: false,
            history: None,
            last_read: None,
        }
    }

    pub(crate) fn load(&mut self, task: &Task, mut block: &mut [u8]) -> Result<Loaded> {
        let job = Job::new(task.sequence, Vec::new(), task.steps.is_empty());
        let mut loaded =
            Loaded { job, leaves: Vec::new(), files: Vec::new(), sightings: Vec::new() };
        for step in task.steps.iter() {
            let (mut tracking, stat) = match step {
                Step::Part { tracking, .. } => (*tracking, None),
                Step::Entry { tracking, found, .. } => (*tracking, Some(found.stat)),
            };
            let Some(item) = self.load_step(step, &mut tracking, block)? else {
                continue;
            };
            let piece = item.piece().copied().unwrap_or_default();
            loaded.leaves.push(digest::leaves(self.settings.checksum, &piece, block));
            if let Some(history) = &self.history {
                let compare = |tracking| history.compare(tracking, &piece, block, task.repeated);
                let (tracked, mut sighting) = tracking.map(compare).unzip();
                sighting.iter_mut().for_each(|sighting| sighting.stat = stat);
                loaded.job.tracked.push(tracked);
                loaded.sightings.push(sighting);
            }
            block = &mut block[piece.slot_bytes()..];
            loaded.job.items.push(item);
            loaded.files.push(self.last_read.take().filter(|_| self.keeps_files));
        }
        Ok(loaded)
    }

    /// None for an entry that has vanished from a live source.
    fn load_step(
        &mut self,
        step: &Step,
        tracking: &mut Option<Tracking>,
        block: &mut [u8],
    ) -> Result<Option<Item>> {
        match (step, self.source.root()) {
            (Step::Part { file, path, piece, .. }, _) => {
                let piece = file.read(*piece, block, self.settings.live)?;
                self.last_read = Some(Arc::clone(&file.handle));
                Ok(Some(Item::Part { path: path.clone(), size: file.size, piece }))
            }
            (Step::Entry { found, node, linked, inline, .. }, Some(root)) => {
                let entry = found.entry(node, *linked);
                self.complete(root, found, entry, *inline, tracking, block)
            }
            (Step::Entry { .. }, None) => Ok(None),
        }
    }

    /// Adds an entry's xattrs, flags and inline content, and decides whether `tracking` can trust it.
    fn complete(
        &mut self,
        root: &Arc<Root>,
        found: &Found,
        mut entry: Entry,
        inline: bool,
        tracking: &mut Option<Tracking>,
        block: &mut [u8],
    ) -> Result<Option<Item>> {
        let is_unchanged = tracking.is_some_and(Tracking::is_unchanged);
        if is_unchanged || matches!(entry.node, Node::HardLink { .. }) {
            return Ok(Some(Item::Entry { entry, content: None }));
        }
        let were_parts_trusted = tracking.as_mut().is_some_and(|known| take(&mut known.is_trusted));
        let (parent, name) = found.path.split();
        let parent = self.cursor.enter(&parent, |path| root.open_directory(path));
        let opened = parent.and_then(|parent| open_entry(root, parent, name, found.kind()));
        let Some((file, _)) = unless_vanished(root, opened, &found.path, self.settings.live)?
        else {
            // Other jobs depend on a directory, on a file sent in parts, and on a first name.
            let needed = entry.linked
                || (!inline && matches!(entry.node, Node::Directory | Node::File { .. }));
            if inline {
                entry.node = Node::File { size: 0 };
            }
            return Ok(needed.then(|| Item::Entry { entry, content: inline.then(Piece::default) }));
        };
        if let Some(tracking) = tracking {
            tracking.is_trusted = match inline {
                true => will_show_changes(&file, &found.stat, &root.storage),
                false => were_parts_trusted && is_same_file(&file, &found.stat),
            };
        }
        match self.add_attributes(root, found, &file, &mut entry) {
            Err(error) if self.settings.live && error.errno().is_some_and(has_vanished) => {}
            outcome => outcome?,
        }
        if !inline {
            return Ok(Some(Item::Entry { entry, content: None }));
        }
        let path = root.locate(&found.path);
        let handle = match root.storage.direct {
            Direct::Never => Handle::buffered(file, path, &root.storage),
            _ => Handle::new(file, path, &root.storage)?,
        };
        let file = SourceFile::of_file(handle, &found.stat);
        let mut piece = file.read(Piece::at(0, file.size), block, self.settings.live)?;
        if allocated_bytes(&found.stat) < size_bytes(&found.stat) {
            // It has holes. Taking every zero page for one keeps them, without asking where.
            piece.mapped = piece.data;
        }
        self.last_read = Some(file.handle);
        Ok(Some(Item::Entry { entry, content: Some(piece) }))
    }

    fn add_attributes(
        &mut self,
        root: &Root,
        found: &Found,
        file: &File,
        entry: &mut Entry,
    ) -> Result<()> {
        if !self.settings.attributes {
            return Ok(());
        }
        let is_open = matches!(entry.node, Node::File { .. } | Node::Directory);
        let inode = if is_open { Inode::Open(file) } else { Inode::Special(file) };
        entry.metadata.xattrs = inode.read_xattrs(&root.locate(&found.path))?;
        if !is_open || self.without_flags == Some(found.stat.st_dev) {
            return Ok(());
        }
        let flags = InodeFlags::read(file);
        match flags.map_err(|cause| root.error("read the flags of", &found.path, cause))? {
            // A storage class gives each volume a project of its own, and the root reports that.
            Some(flags) if flags.project == self.root_project && !found.path.is_root() => {
                entry.metadata.flags = InodeFlags { project: 0, ..flags };
            }
            Some(flags) => entry.metadata.flags = flags,
            None => self.without_flags = Some(found.stat.st_dev),
        }
        Ok(())
    }
}
