//! The directories of an archive, whose metadata waits because a later member may add to them.

use std::collections::{BTreeMap, HashSet};

use super::target::TreeTarget;
use crate::{
    error::Result,
    volume::tree::{Entry, Inode, InodeFlags, Metadata, Node, Root, TreePath},
};

#[derive(Default)]
pub(super) struct LateDirectories {
    waiting: BTreeMap<TreePath, Entry>,
    /// What has been added since memory was last freed.
    pub(super) waiting_bytes: usize,
    /// The keys of those that were finished early, to free memory.
    finished: HashSet<u64>,
}

impl LateDirectories {
    pub(super) fn add(&mut self, entry: Entry) {
        self.finished.remove(&entry.path.key());
        self.waiting_bytes += entry.memory_bytes() + entry.path.as_bytes().len();
        self.waiting.insert(entry.path.clone(), entry);
    }

    pub(super) fn forget(&mut self, path: &TreePath) {
        self.finished.remove(&path.key());
        self.waiting.remove(path);
    }

    /// Must come before `path` is made or removed, which may change the mode and the time of the
    /// directories above it. Those that are finished wait again, with the metadata that they have.
    pub(super) fn reopen_above(&mut self, root: &Root, path: &TreePath) -> Result<()> {
        if self.finished.is_empty() {
            return Ok(());
        }
        for path in path.and_above().skip(1) {
            if self.finished.contains(&path.key()) {
                let metadata = read_metadata(root, &path)?;
                self.add(Entry { path, node: Node::Directory, linked: false, metadata });
            }
        }
        Ok(())
    }

    /// Gives directories their metadata, inner ones first, except those that lead to `busy`.
    pub(super) fn finish(&mut self, tree: &TreeTarget, busy: Option<&TreePath>) -> Result<()> {
        let root = &tree.directory.root;
        let on_the_way = busy.into_iter().flat_map(TreePath::and_above);
        let open = on_the_way.filter_map(|path| self.waiting.remove_entry(&path)).collect();
        for (path, entry) in std::mem::replace(&mut self.waiting, open).into_iter().rev() {
            root.storage.monitor.check()?;
            let opened =
                root.open_directory(&path).map_err(|cause| root.error("open", &path, cause))?;
            tree.finish_directory(&opened, &path, &entry.metadata)?;
            self.finished.extend(busy.map(|_| path.key()));
        }
        self.waiting_bytes = 0;
        Ok(())
    }
}

fn read_metadata(root: &Root, path: &TreePath) -> Result<Metadata> {
    let fail = |cause| root.error("read", path, cause);
    let opened = root.open_directory(path).map_err(fail)?;
    Ok(Metadata {
        xattrs: Inode::Open(&opened).read_xattrs(&root.locate(path))?,
        flags: InodeFlags::read(&opened).map_err(fail)?.unwrap_or_default().only_copied(),
        ..Metadata::from_stat(&rustix::fs::fstat(&opened).map_err(fail)?)
    })
}
