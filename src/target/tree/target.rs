//! What is done for a tree whatever the order of its entries: completing files, directories and
//! hard links, and making the whole durable.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{File, FileTimes},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::Mutex;
use pvclone_api::Permissions;
use rustix::{
    fs::{FileType, OFlags},
    io::Errno,
};

use super::{
    closed_files::ClosedFiles, directory::TargetDirectory, marker::remove_marker,
    strict_root::check_root,
};
use crate::{
    error::{Result, bail},
    source::Source,
    target::{
        location::{check_still_named, sync_directory, sync_parent},
        parts::{Due, WrittenParts, out_of_order},
    },
    text::quoted,
    volume::{
        disk::Call,
        job::{Item, Tracked},
        marker::{XATTR_MARKER, has_xattr_marker},
        sink::Sink,
        tree::{
            Before, Cursor, Entry, Inode, Loss, LossCounts, Losses, Metadata, MetadataPolicy, Node,
            Root, TreePath, storage_entry_notes,
        },
    },
};

/// How many kept extras are logged, and remembered for `--verify`.
const MAX_KEPT_EXTRAS: usize = 1000;
/// How many large files may have their last page on its way to the disk.
const MAX_CLOSED_FILES: usize = 32;
/// For the paths of directories whose modes wait until the end.
const MAX_LATE_MODE_BYTES: usize = 16 << 20;
/// What a directory's owner needs to link to its files, and to read them back.
const READ_AND_SEARCH: u32 = 0o500;

pub(crate) struct TreeTarget {
    pub(crate) directory: TargetDirectory,
    /// Those that have parts under way. The window of jobs bounds their number.
    large_files: Mutex<HashMap<TreePath, Arc<Sink>>>,
    current: Mutex<Current>,
    deferred: Mutex<Deferred>,
    kept_extras: Mutex<KeptExtras>,
    losses: Mutex<LossCounts>,
    /// The smallest file so far, and its size. See [`Self::flush_journal`].
    smallest_file: Mutex<Option<(TreePath, u64)>>,
}

/// The large file whose parts are being committed, and those that came just before it.
#[derive(Default)]
struct Current {
    parts: Option<WrittenParts>,
    closed: ClosedFiles,
}

/// Metadata that is applied when the tree is finished.
#[derive(Default)]
struct Deferred {
    root: Option<Metadata>,
    /// Modes that shut a directory's owner out. Inner directories come first.
    modes: Vec<(TreePath, u32)>,
    mode_bytes: usize,
}

#[derive(Default)]
struct KeptExtras {
    first: HashSet<TreePath>,
    count: usize,
}

impl TreeTarget {
    /// Marks the directory as unfinished.
    pub(super) fn open(directory: TargetDirectory) -> Result<Self> {
        directory.marker.place()?;
        let tree = Self {
            directory,
            large_files: Mutex::default(),
            current: Mutex::default(),
            deferred: Mutex::default(),
            kept_extras: Mutex::default(),
            losses: Mutex::default(),
            smallest_file: Mutex::default(),
        };
        if !tree.directory.was_empty {
            // Only what is on the storage may count as copied already.
            tree.sync_filesystem()?;
        }
        Ok(tree)
    }

    /// Opens a file that comes in parts, unless it is open already.
    pub(crate) fn open_large_file(
        &self,
        path: &TreePath,
        size: u64,
        tracked: Option<Tracked>,
    ) -> Result<Arc<Sink>> {
        let mut files = self.large_files.lock();
        if let Some(sink) = files.get(path).cloned() {
            drop(files);
            if sink.size() != size {
                return Err(out_of_order());
            }
            return sink.check_not_truncated(size).map(|()| sink);
        }
        let cursor = &mut Cursor::default();
        self.directory.announce(cursor, &[path])?;
        let sink = Arc::new(self.directory.open_file(cursor, path, size, None, tracked)?);
        files.insert(path.clone(), Arc::clone(&sink));
        Ok(sink)
    }

    /// Completes a file whose content is written.
    pub(crate) fn finish_file(
        &self,
        file: Arc<Sink>,
        entry: &Entry,
        closed: &mut ClosedFiles,
    ) -> Result<Losses> {
        // Data that goes to a server after the times are set would change them again. The local
        // filesystems that sync as a whole do nothing at `close`.
        if !self.syncs_as_a_whole() {
            file.handle.check_close()?;
        }
        let losses =
            self.directory.apply(Inode::Open(&file.handle.file), &entry.path, &entry.metadata)?;
        self.note_file(&entry.path, file.size());
        closed.add(file, !self.syncs_as_a_whole())?;
        Ok(losses)
    }

    /// Must see each file, written or not.
    pub(crate) fn note_file(&self, path: &TreePath, size: u64) {
        if !self.syncs_as_a_whole() {
            let smallest = &mut *self.smallest_file.lock();
            if smallest.as_ref().is_none_or(|(_, least)| size < *least) {
                *smallest = Some((path.clone(), size));
            }
        }
    }

    /// Forgets what belongs to one walk, since the next round of a cut-over is another.
    pub(super) fn next_round(&self) {
        *self.current.lock() = Current::default();
        *self.deferred.lock() = Deferred::default();
        *self.kept_extras.lock() = KeptExtras::default();
        *self.losses.lock() = LossCounts::default();
        *self.smallest_file.lock() = None;
        self.rewind();
    }

    /// Forgets the jobs that are not committed.
    pub(crate) fn rewind(&self) {
        let current = self.current.lock();
        let is_current = |sink: &Arc<Sink>| {
            current.parts.as_ref().is_some_and(|parts| Arc::ptr_eq(&parts.sink, sink))
        };
        self.large_files.lock().retain(|_, sink| is_current(sink));
        self.directory.names_may_repeat.store(true, Relaxed);

        self.directory.marker.begin_attempt();
    }

    pub(crate) fn count(&self, losses: &Losses) {
        if !losses.is_empty() {
            self.losses.lock().add(losses);
        }
    }

    /// Commits anything but a directory. `is_kept` is false for a device node that the target
    /// lacks, and for a hard link to one. Gives what a large file has lost, which is counted.
    pub(super) fn commit(&self, due: &Due<'_>, is_kept: bool) -> Result<Losses> {
        let Current { parts, closed } = &mut *self.current.lock();
        let mut losses = Losses::new();
        let (entry, content) = match due.item {
            Item::Part { path, piece, .. } => {
                let sink = self.large_files.lock().get(path).cloned().ok_or_else(out_of_order)?;
                return parts_of(parts, &sink)?.add(piece, due).map(|()| losses);
            }
            Item::Entry { entry, content } => (entry, content),
        };
        let path = &entry.path;
        match &entry.node {
            Node::File { size } if content.is_none() && !Tracked::is_unchanged(due.tracked) => {
                let sink = self.open_large_file(path, *size, due.tracked)?;
                self.large_files.lock().remove(path);
                parts_of(parts, &sink)?.finish(&due.stale)?;
                *parts = None;
                self.directory.check_still_named(&sink.handle.file, path)?;
                losses = self.finish_file(sink, entry, closed)?;
                closed.flush_all_but(if self.syncs_as_a_whole() { MAX_CLOSED_FILES } else { 0 })?;
            }
            _ if parts.is_some() => return Err(out_of_order()),
            Node::HardLink { first, .. } if is_kept => {
                self.directory.make_link(first, path)?;
                self.directory.history.iter().for_each(|history| history.add_link(first));
            }
            Node::HardLink { .. } => {
                if self.directory.find(path)?.is_some() {
                    self.directory.check_replaceable(path)?;
                    self.directory.clear(path)?;
                }
                losses.insert(Loss::DeviceNode, Errno::PERM);
            }
            _ => {}
        }
        self.count(&losses);
        Ok(losses)
    }

    /// Whether a large file still waits for its entry.
    pub(super) fn is_inside_file(&self) -> bool {
        self.current.lock().parts.is_some()
    }

    /// Completes a directory into which nothing more goes.
    pub(super) fn finish_directory(
        &self,
        directory: &File,
        path: &TreePath,
        metadata: &Metadata,
    ) -> Result<()> {
        let mut deferred = self.deferred.lock();
        if path.is_root() {
            deferred.root = Some(metadata.clone());
            return Ok(());
        }
        let mut metadata = metadata.clone();
        if metadata.mode & READ_AND_SEARCH != READ_AND_SEARCH
            && deferred.mode_bytes < MAX_LATE_MODE_BYTES
        {
            deferred.mode_bytes += size_of::<(TreePath, u32)>() + path.as_bytes().len();
            deferred.modes.push((path.clone(), metadata.mode));
            metadata.mode |= READ_AND_SEARCH;
        }
        self.count(&self.directory.apply(Inode::Open(directory), path, &metadata)?);
        self.sync_if_needed(directory, path)
    }

    /// Makes a directory durable now, unless `syncfs` will do so later.
    pub(super) fn sync_if_needed(&self, directory: &File, path: &TreePath) -> Result<()> {
        let root = &self.directory.root;
        if self.syncs_as_a_whole() {
            return Ok(());
        }
        sync_directory(directory, &root.storage).map_err(|cause| root.error("sync", path, cause))
    }

    /// Removes an entry that the source does not have, or remembers that it stays.
    pub(super) fn deal_with_extra(&self, path: &TreePath) -> Result<()> {
        if self.directory.is_set_aside(path) || self.directory.remove_extra(path)? {
            return Ok(());
        }
        let mut kept = self.kept_extras.lock();
        kept.count += 1;
        if kept.first.len() < MAX_KEPT_EXTRAS {
            let name = quoted(self.directory.root.locate(path));
            tracing::warn!("keeping {name}, which the source does not have");
            kept.first.insert(path.clone());
        }
        Ok(())
    }

    /// Makes every entry durable, and the root's metadata too. The marker stays.
    pub(crate) fn sync(&self) -> Result<()> {
        let root = &self.directory.root;
        if let Some(metadata) = &self.deferred.lock().root {
            let mut metadata = metadata.clone();
            metadata.mode |= READ_AND_SEARCH;
            if has_xattr_marker(&root.path) {
                metadata
                    .xattrs
                    .push((XATTR_MARKER.as_bytes().to_vec().into(), b"1".to_vec().into()));
            }
            self.apply_to_root(&metadata)?;
            if self.directory.policy.strict_root {
                let Metadata { user, group, mode, .. } = metadata;
                check_root(&root.path, Permissions { user, group, mode })?;
            }
        }
        self.sync_if_needed(&root.directory, &TreePath::default())?;
        self.sync_filesystem()
    }

    /// The tree as the storage holds it, without the extras that were kept.
    pub(crate) fn as_source(&self) -> Result<Source> {
        let kept = self.kept_extras.lock();
        if kept.count > kept.first.len() {
            bail!(
                Refused,
                "cannot read back a target with over {MAX_KEPT_EXTRAS} entries that the source does not \
                 have; remove them"
            );
        }
        let mut source = Source::of_directory(self.directory.root.reopen_to_read()?, |_| Ok(()))?;
        source.left_out = kept.first.clone();
        Ok(source)
    }

    pub(crate) fn check_unchanged(&self) -> Result<()> {
        let root = &self.directory.root;
        check_still_named(&root.directory, &root.path)?;
        self.directory.marker.check_present()
    }

    /// Takes the marker off a synced tree.
    pub(crate) fn publish(&self) -> Result<()> {
        let root = &self.directory.root;
        let deferred = self.deferred.lock();
        for (path, mode) in &deferred.modes {
            // A later member of an archive may have taken its place.
            if let Ok(directory) = root.open_directory(path) {
                if let Err(cause) = Inode::Open(&directory).set_mode(*mode) {
                    self.count(&self.directory.accept_losses(path, [(Loss::Mode, cause)].into())?);
                }
                self.sync_if_needed(&directory, path)?;
            }
        }
        if !deferred.modes.is_empty() {
            self.sync_filesystem()?;
        }
        self.directory.marker.close();
        remove_marker(root)?;
        // Taking the marker off has changed the root's times.
        if let Some(metadata) = &deferred.root {
            self.count(&self.apply_to_root(metadata)?);
        }
        let synced = sync_directory(&root.directory, &root.storage);
        synced.map_err(|cause| root.error("sync", &TreePath::default(), cause))?;
        sync_parent(&root.path, &root.storage)?;
        self.flush_journal()
    }

    /// SMB and many FUSE daemons accept the sync of a directory and do nothing. But where a journal
    /// lies behind them, syncing a file that has just been touched commits all earlier changes.
    fn flush_journal(&self) -> Result<()> {
        let root = &self.directory.root;
        let Some((path, _)) = self.smallest_file.lock().clone() else {
            return Ok(());
        };
        match touch(root, &path).map(|file| root.call(&file, Call::Sync)) {
            Some(Err(cause)) if ![Errno::BADF, Errno::ACCESS].contains(&cause) => {
                Err(root.error("sync", &path, cause))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn not_kept(&self) -> BTreeMap<String, u64> {
        self.losses.lock().by_name()
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = storage_entry_notes(&self.directory.root);
        notes.extend(self.losses.lock().tuning_note());
        if self.directory.policy.metadata == MetadataPolicy::Strict && !self.not_kept().is_empty() {
            notes.push("only the root directory lacks some of the source's metadata".to_owned());
        }
        let kept = self.kept_extras.lock().count;
        notes.extend((kept > 0).then(|| {
            format!(
                "entries that the source does not have were kept, and are not in the digest: {kept}"
            )
        }));
        notes
    }

    /// What the root loses is no reason to fail: that of a volume often belongs to someone else.
    fn apply_to_root(&self, metadata: &Metadata) -> Result<Losses> {
        let root = &self.directory.root;
        Inode::Open(&root.directory).apply(
            metadata,
            Before::Anything,
            &*root.storage.disk,
            &root.path,
        )
    }

    fn syncs_as_a_whole(&self) -> bool {
        self.directory.root.filesystem.syncs_as_a_whole()
    }

    /// Does nothing where each file and directory is synced on its own.
    pub(crate) fn sync_filesystem(&self) -> Result<()> {
        let root = &self.directory.root;
        if !self.syncs_as_a_whole() {
            return Ok(());
        }
        let synced = root.call(&root.directory, Call::SyncFilesystem);
        synced.map_err(|cause| root.error("sync", &TreePath::default(), cause))
    }
}

/// Opens a file and sets the times that it has. Some daemons ignore a call that sets only one.
fn touch(root: &Root, path: &TreePath) -> Option<File> {
    let (parent, name) = path.split();
    let parent = root.open_directory(&parent).ok()?;
    // A later member of an archive may have taken its place.
    if !FileType::from_raw_mode(root.stat_in(&parent, name).ok()?.st_mode).is_file() {
        return None;
    }
    let open = |access| root.open_in(&parent, name, access | OFlags::NONBLOCK);
    let file = open(OFlags::RDWR).or_else(|_| open(OFlags::RDONLY)).ok()?;
    let found = file.metadata().ok()?;
    let times = FileTimes::new().set_accessed(found.accessed().ok()?);
    file.set_times(times.set_modified(found.modified().ok()?)).ok()?;
    Some(file)
}

/// The parts of one file may not be mixed with those of another.
fn parts_of<'a>(
    parts: &'a mut Option<WrittenParts>,
    sink: &Arc<Sink>,
) -> Result<&'a mut WrittenParts> {
    let parts = parts.get_or_insert_with(|| WrittenParts::new(sink));
    if Arc::ptr_eq(&parts.sink, sink) { Ok(parts) } else { Err(out_of_order()) }
}
