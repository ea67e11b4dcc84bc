//! What a tree needs done in the order of its walk: finishing large files and directories, making
//! hard links, and finding extra entries.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use nix::errno::Errno;
use parking_lot::Mutex;

use super::ledger::{PartsSoFar, out_of_order};
use crate::{
    error::{ErrorKind, Result, bail},
    text::quoted,
    volume::{
        sink::Sink,
        tree::{
            Cursor, Entry, Extras, Inode, Loss, Losses, Metadata, Node, Order, TreePath, TreeTarget,
        },
    },
};

/// How many kept extras are logged, and remembered for `--verify`.
const MAX_KEPT_EXTRAS: usize = 1000;

/// How many large files may have their last page on its way to the disk.
const MAX_CACHED_FILES: usize = 32;

pub(crate) fn kept_extras_note(count: usize) -> Option<String> {
    (count > 0).then(|| {
        format!(
            "entries that the source does not have were kept, and are not in the digest: {count}"
        )
    })
}

/// Removes an extra entry, or logs it if it may stay. True if it stays. `kept` have so far.
pub(crate) fn settle_extra(
    tree: &TreeTarget,
    extra: &TreePath,
    may_stay: bool,
    kept: usize,
) -> Result<bool> {
    match tree.remove_extra(extra) {
        Err(error) if may_stay && error.kind() == ErrorKind::Refused => {
            if kept < MAX_KEPT_EXTRAS {
                tracing::warn!(
                    "keeping {}, which the source does not have",
                    quoted(tree.root.locate(extra))
                );
            }
            Ok(true)
        }
        outcome => outcome.map(|()| false),
    }
}

/// The large files that have parts under way. The window of jobs bounds their number.
#[derive(Default)]
pub(super) struct OpenFiles(Mutex<HashMap<TreePath, Arc<Sink>>>);

impl OpenFiles {
    pub(super) fn open(&self, tree: &TreeTarget, path: &TreePath, size: u64) -> Result<Arc<Sink>> {
        let mut files = self.0.lock();
        if let Some(sink) = files.get(path) {
            return if sink.size == size { Ok(Arc::clone(sink)) } else { Err(out_of_order()) };
        }
        let cursor = &mut Cursor::default();
        tree.announce(cursor, &[path])?;
        let sink = Arc::new(tree.open_file(cursor, path, size, true)?);
        files.insert(path.clone(), Arc::clone(&sink));
        Ok(sink)
    }

    pub(super) fn get(&self, path: &TreePath) -> Option<Arc<Sink>> {
        self.0.lock().get(path).cloned()
    }

    pub(super) fn keep_only(&self, kept: Option<&Arc<Sink>>) {
        self.0.lock().retain(|_, sink| kept.is_some_and(|kept| Arc::ptr_eq(kept, sink)));
    }
}

pub(super) struct TreeLedger {
    order: Order,
    extras: Extras,
    /// Extra entries stay, and do not fail the clone.
    keep_extras: bool,
    cached: VecDeque<Arc<Sink>>,
    kept: HashSet<TreePath>,
    pub(super) kept_count: usize,
    /// Applied last, since taking the marker off changes the root.
    pub(super) root: Metadata,
}

impl TreeLedger {
    pub(super) fn new(keep_extras: bool) -> Self {
        let order = Default::default();
        let extras = Default::default();
        let cached = Default::default();
        let kept = Default::default();
        let root = Default::default();
        Self { order, extras, keep_extras, cached, kept, kept_count: 0, root }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.order.is_complete()
    }

    /// The extra entries that a read of the target must pass over.
    pub(super) fn left_out(&self) -> Result<HashSet<TreePath>> {
        if self.kept_count > self.kept.len() {
            bail!(
                Refused,
                "cannot verify a target with over {MAX_KEPT_EXTRAS} extra entries; remove them, or add --delete"
            );
        }
        Ok(self.kept.clone())
    }

    /// `parts` came just before this entry. `kept` is false for a device node that the target lacks.
    pub(super) fn commit(
        &mut self,
        tree: &TreeTarget,
        files: &OpenFiles,
        entry: &Entry,
        inline: bool,
        parts: Option<PartsSoFar>,
        kept: bool,
    ) -> Result<Losses> {
        let path = &entry.path;
        let is_directory = entry.node == Node::Directory;
        if !self.order.admits(path, is_directory) {
            return Err(out_of_order());
        }
        let mut losses = Losses::new();
        match (&entry.node, parts) {
            (Node::File { size }, parts) if !inline => {
                let sink = files.open(tree, path, *size)?;
                files.0.lock().remove(path);
                let parts = parts.unwrap_or_else(|| PartsSoFar::new(Arc::clone(&sink)));
                if !Arc::ptr_eq(&parts.sink, &sink) {
                    return Err(out_of_order());
                }
                parts.gaps.finish(&sink)?;
                losses = tree.apply(Inode::Open(&sink.handle.file), path, &entry.metadata)?;
                self.evict_later(sink)?;
            }
            (_, Some(_)) => return Err(out_of_order()),
            (Node::HardLink { first, .. }, None) if kept => tree.make_link(first, path)?,
            (Node::HardLink { .. }, None) => {
                tree.make_directory(&path.split().0)?;
                tree.clear(path)?;
                losses.insert(Loss::DeviceNode, Errno::EPERM);
            }
            _ => {}
        }
        let directory = is_directory.then(|| tree.make_directory(path)).transpose()?;
        if !tree.fresh {
            self.settle_extras(tree, path, is_directory)?;
        }
        match directory {
            Some(_) if path.is_root() => self.root = entry.metadata.clone(),
            Some(directory) => {
                losses = tree.apply(Inode::Open(&directory), path, &entry.metadata)?
            }
            None => {}
        }
        Ok(losses)
    }

    fn evict_later(&mut self, sink: Arc<Sink>) -> Result<()> {
        if sink.start_eviction()? {
            self.cached.push_front(sink);
        }
        let oldest = self.cached.split_off(self.cached.len().min(MAX_CACHED_FILES));
        oldest.iter().try_for_each(|sink| sink.handle.evict(0..sink.size))
    }

    fn settle_extras(
        &mut self,
        tree: &TreeTarget,
        path: &TreePath,
        is_directory: bool,
    ) -> Result<()> {
        self.extras.pass(&tree.root, path, is_directory, |extra| {
            if settle_extra(tree, extra, self.keep_extras, self.kept_count)? {
                self.kept_count += 1;
                if self.kept.len() < MAX_KEPT_EXTRAS {
                    self.kept.insert(extra.clone());
                }
            }
            Ok(())
        })
    }
}
