//! Walks a tree in the one order that the digest uses: names by bytes, a directory after its contents.

use std::{fs::File, sync::Arc};

use rustix::{
    fs::{AtFlags, FileType, Stat, StatxFlags, statx},
    io::Errno,
};

use super::{
    entry::{Entry, Metadata, Node},
    listing::Listing,
    path::{MAX_PATH_BYTES, TreePath},
    root::{Cursor, Root},
};
use crate::{
    error::{Error, Result, failure},
    text::quoted,
};

pub(crate) struct Found {
    pub(crate) path: TreePath,
    pub(crate) stat: Stat,
}

impl Found {
    pub(crate) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// Its entry, with the metadata that `stat` shows.
    pub(crate) fn entry(&self, node: &Node, linked: bool) -> Entry {
        let metadata = Metadata::from_stat(&self.stat);
        Entry { path: self.path.clone(), node: node.clone(), linked, metadata }
    }
}

/// Holds no descriptor for each level, so depth costs only memory.
pub(crate) struct Walk {
    root: Arc<Root>,
    cursor: Cursor,
    /// The directory that the last level lists.
    directory: TreePath,
    levels: Vec<(Listing, Stat)>,
    /// Whether to pass over what disappears, or fail.
    allow_vanishing: bool,
    bypasses_cache: bool,
}

impl Walk {
    /// Walks the directory `top`, which comes last.
    pub(crate) fn new(root: &Arc<Root>, top: TreePath, allow_vanishing: bool) -> Result<Self> {
        let stat = root.open_directory(&top).and_then(rustix::fs::fstat);
        let stat = stat.map_err(|cause| root.error("read", &top, cause))?;
        let root = Arc::clone(root);
        let levels = vec![(Listing::default(), stat)];
        Ok(Self {
            root,
            cursor: Cursor::default(),
            directory: top,
            levels,
            allow_vanishing,
            bypasses_cache: false,
        })
    }

    /// Walks a whole tree, and asks a network filesystem's server about each entry. Its client may
    /// otherwise repeat for a minute what it told an earlier walk.
    pub(crate) fn uncached(root: &Arc<Root>, allow_vanishing: bool) -> Result<Self> {
        refresh_attributes(&root.directory, b".");
        Ok(Self { bypasses_cache: true, ..Self::new(root, TreePath::default(), allow_vanishing)? })
    }

    pub(crate) fn next(&mut self) -> Result<Option<Found>> {
        self.next_entering(|_| true)
    }

    /// Asks `enters` about each directory before listing it. If not, the directory alone is given.
    pub(crate) fn next_entering(
        &mut self,
        mut enters: impl FnMut(&Found) -> bool,
    ) -> Result<Option<Found>> {
        while let Some((listing, stat)) = self.levels.last_mut() {
            let stat = *stat;
            let listed = listing.next(&self.root, &self.directory);
            let Some(name) = self.unless_vanished(listed, &self.directory)?.flatten() else {
                self.levels.pop();
                let parent = self.directory.split().0;
                return Ok(Some(Found {
                    path: std::mem::replace(&mut self.directory, parent),
                    stat,
                }));
            };
            let path = self.directory.join(&name).ok_or_else(|| self.too_deep())?;
            let stat = self
                .cursor
                .enter(&self.directory, |path| self.root.open_directory(path))
                .and_then(|directory| {
                    if self.bypasses_cache {
                        refresh_attributes(directory, &name);
                    }
                    self.root.stat_in(directory, &name)
                });
            let Some(stat) = self.unless_vanished(stat, &path)? else {
                continue;
            };
            let found = Found { path, stat };
            if found.kind() != FileType::Directory || !enters(&found) {
                return Ok(Some(found));
            }
            self.directory = found.path;
            self.levels.push((Listing::default(), stat));
        }
        Ok(None)
    }

    /// The open directory that holds a path.
    pub(crate) fn parent_of(&mut self, path: &TreePath) -> rustix::io::Result<&File> {
        self.cursor.enter(&path.split().0, |path| self.root.open_directory(path))
    }

    pub(crate) fn unless_vanished<T>(
        &self,
        outcome: rustix::io::Result<T>,
        path: &TreePath,
    ) -> Result<Option<T>> {
        unless_vanished(&self.root, outcome, path, self.allow_vanishing)
    }

    fn too_deep(&self) -> Error {
        let directory = quoted(self.root.locate(&self.directory));
        failure!(Refused, "a path in {directory} is longer than {MAX_PATH_BYTES} bytes; shorten it")
    }
}

/// If this fails, so does the `stat` that follows.
fn refresh_attributes(directory: &File, name: &[u8]) {
    let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    statx(directory, name, flags, StatxFlags::BASIC_STATS).ok();
}

/// None if the entry has gone or become something else, and that is `allowed`.
pub(crate) fn unless_vanished<T>(
    root: &Root,
    outcome: rustix::io::Result<T>,
    path: &TreePath,
    allowed: bool,
) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(cause) if has_vanished(cause) && allowed => Ok(None),
        Err(cause) if has_vanished(cause) => Err(failure!(
            SourceChanged,
            "the source changed: {} vanished while it was being read; stop its writer, or use \
             --live for an early pass",
            quoted(root.locate(path))
        )),
        Err(cause) => Err(root.error("read", path, cause)),
    }
}

/// Whether a call failed because its name has gone, or leads to another type of file by now.
/// Opening a socket or a device without a driver gives `ENXIO` or `ENODEV`, and NFS gives `ESTALE`.
pub(crate) fn has_vanished(cause: Errno) -> bool {
    matches!(
        cause,
        Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO | Errno::NODEV | Errno::STALE
    )
}
