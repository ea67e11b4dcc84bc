//! Opens the regular files of a tree: a new one, or the one that is there if that is safe.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
};

use rustix::{
    fs::{self, FileType, OFlags, Stat},
    io::Errno,
};

use super::{
    directory::{EntryOrder, TargetDirectory},
    removal::unlock,
};
use crate::{
    error::Result,
    target::{location::replaced_meanwhile, lock::prevent_deferred_close, parts::out_of_order},
    volume::{
        handle::Handle,
        job::{Status, Tracked},
        piece::Piece,
        sink::Sink,
        storage::Direct,
        tree::{Cursor, TreePath, Walk, link_count, size_bytes},
    },
};

/// A smaller file goes through the page cache, where a batch of them shares one wait for the disk.
const DIRECT_FROM_BYTES: u64 = 256 << 10;

impl TargetDirectory {
    /// Opens a regular file for its content: the one that is there if that is safe, or a new one.
    /// `content` is None for a file that comes in parts.
    pub(crate) fn open_file(
        &self,
        cursor: &mut Cursor,
        path: &TreePath,
        size: u64,
        content: Option<&Piece>,
        tracked: Option<Tracked>,
    ) -> Result<Sink> {
        let storage = &self.root.storage;
        let bulk =
            content.is_none() || size >= DIRECT_FROM_BYTES || storage.direct == Direct::Always;
        let earlier = tracked.filter(|tracked| tracked.status != Status::New);
        let earlier = earlier.map(|tracked| self.reopen(tracked.file, path)).transpose()?;
        let was_written = earlier.is_some();
        let (parent, name) = path.split();
        let parent = cursor.enter(&parent, |parent| self.make_directory(parent))?;
        let create =
            || self.root.open_in(parent, name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL);
        let fail = |cause| self.cannot_create("file", path, cause);
        let (file, old_size) = match earlier {
            Some(reopened) => reopened,
            None => match create() {
                Err(Errno::EXIST) => {
                    self.check_replaceable(path)?;
                    match self.reuse(parent, name)? {
                        Some(reused) => reused,
                        None => {
                            self.clear(path)?;
                            (create().map_err(fail)?, 0)
                        }
                    }
                }
                created => (created.map_err(fail)?, 0),
            },
        };
        if self.is_on_smb {
            prevent_deferred_close(&file);
        }
        let located = self.root.locate(path);
        let handle = match bulk {
            true => Handle::new(file, located, storage)?,
            false => Handle::buffered(file, located, storage),
        };
        if old_size > 0 && !handle.is_direct() {
            handle.drop_cache(0..0);
        }
        let is_one_write = !bulk && content.is_some_and(Piece::is_dense);
        let mut sink = match is_one_write && old_size == 0 && !self.policy.preallocate {
            true => Sink::sized_by_its_write(handle, size),
            false => Sink::file(handle, old_size, size, self.policy.preallocate)?,
        };
        // The history says which gaps of a large file are no longer zero.
        let has_new_gaps_to_allocate = self.policy.preallocate && size > old_size;
        sink.clean |= was_written && content.is_none() && !has_new_gaps_to_allocate;
        sink.evict_later = !bulk;
        Ok(sink)
    }

    /// Fails unless `path` still leads to the open file.
    pub(super) fn check_still_named(&self, file: &File, path: &TreePath) -> Result<()> {
        let (parent, name) = path.split();
        let named = self.root.open_directory(&parent).and_then(|at| self.root.stat_in(&at, name));
        match named.and_then(|named| Ok(inode_number(&named) == inode_number(&fs::fstat(file)?))) {
            Ok(true) => Ok(()),
            Ok(false) | Err(Errno::NOENT) => Err(replaced_meanwhile(&self.root.locate(path))),
            Err(cause) => Err(self.root.error("finish", path, cause)),
        }
    }

    /// The existing file and its size, unless writing to it could change anything else.
    fn reuse(&self, parent: &File, name: &[u8]) -> Result<Option<(File, u64)>> {
        let Ok(seen) = self.root.stat_in(parent, name) else {
            return Ok(None);
        };
        // An archive's files are not compared, and neither are those of an incremental round.
        if self.order == EntryOrder::Archive
            || self.incremental().is_some()
            || !FileType::from_raw_mode(seen.st_mode).is_file()
            || (seen.st_nlink > 1 && !self.claim(&seen)?)
        {
            return Ok(None);
        }
        Ok(self.open_existing(parent, name, &seen))
    }

    /// Opens the file that an earlier round wrote, and gives its size.
    fn reopen(&self, file: u64, path: &TreePath) -> Result<(File, u64)> {
        let history = self.incremental().ok_or_else(out_of_order)?;
        let names = history.names_of(&history.file(file)?.path());
        let mut record = self.bring(file, path)?;
        // A broken attempt may have begun to change it.
        let was_checked = history.note_opening(file, &mut record);
        // With more names than we gave it, writing would change a file outside the target.
        let is_as_left = |seen: &Stat| match was_checked {
            true => FileType::from_raw_mode(seen.st_mode).is_file(),
            false => record.describes(seen) && link_count(seen) <= names,
        };
        let (parent, name) = path.split();
        let parent = self.make_directory(&parent)?;
        let seen = self.root.stat_in(&parent, name).ok().filter(is_as_left);
        seen.and_then(|seen| self.open_existing(&parent, name, &seen))
            .ok_or_else(|| self.disturbed(path))
    }

    /// Opens the file that `seen` describes for writing, and gives its size.
    pub(super) fn open_existing(
        &self,
        parent: &File,
        name: &[u8],
        seen: &Stat,
    ) -> Option<(File, u64)> {
        let open = || self.root.open_in(parent, name, OFlags::RDWR | OFlags::NONBLOCK);
        let opened = open().or_else(|_| {
            unlock(&self.root, parent, name, 0o600);
            open()
        });
        let file = opened.ok()?;
        let held = fs::fstat(&file).ok()?;
        fs::fcntl_setfl(&file, OFlags::empty()).ok()?;
        (inode_number(&held) == inode_number(seen) && held.st_nlink <= seen.st_nlink)
            .then(|| (file, size_bytes(&held)))
    }

    /// Whether the file has no name outside the target, and is no entry's base yet.
    pub(super) fn is_unclaimed(&self, file: &Stat) -> Result<bool> {
        self.with_unclaimed(|files| files.contains(&inode_number(file)))
    }

    fn claim(&self, file: &Stat) -> Result<bool> {
        self.with_unclaimed(|files| files.remove(&inode_number(file)))
    }

    fn with_unclaimed(&self, ask: impl FnOnce(&mut HashSet<(u64, u64)>) -> bool) -> Result<bool> {
        // A search that fails finds nothing, and those files are then written anew.
        let search = || self.files_linked_only_inside().unwrap_or_default();
        let answer = ask(self.unclaimed.lock().get_or_insert_with(search));
        self.root.storage.monitor.check().map(|()| answer)
    }

    fn files_linked_only_inside(&self) -> Result<HashSet<(u64, u64)>> {
        let mut names_and_links = HashMap::new();
        let mut walk = Walk::new(&self.root, TreePath::default(), true)?;
        while let Some(found) = walk.next()? {
            self.root.storage.monitor.check()?;
            if found.kind().is_file() && found.stat.st_nlink > 1 {
                let (names, links) =
                    names_and_links.entry(inode_number(&found.stat)).or_insert((0, 0));
                *names += 1;
                *links = found.stat.st_nlink.max(*links);
            }
        }
        let inside = names_and_links.into_iter().filter(|(_, (names, links))| names == links);
        Ok(inside.map(|(inode, _)| inode).collect())
    }
}

fn inode_number(stat: &Stat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}
