//! Finds the files that an earlier round of a cut-over wrote, and gives them their new names.
//!
//! A walk may come to a renamed file's old name first. So such a file is not removed at once, but
//! set aside in a directory of ours until the round ends.

use std::fs::File;

use rustix::{
    fs::{AtFlags, FileType, OFlags, Timespec, Timestamps, UTIME_OMIT, utimensat},
    io::Errno,
};

use super::{directory::TargetDirectory, removal::unlock};
use crate::{
    error::{Error, Result},
    target::{
        history::{FileRecord, TargetHistory},
        parts::out_of_order,
    },
    text::quoted,
    volume::{
        disk::{Call, Making},
        tree::{Cursor, Entry, Metadata, TreePath, for_each_name, is_same_time},
    },
};

const SET_ASIDE: &[u8] = b".pvclone-set-aside";

impl TargetDirectory {
    /// Present in a round that builds on the one before.
    pub(super) fn incremental(&self) -> Option<&TargetHistory> {
        self.history.as_deref().filter(|history| history.is_incremental())
    }

    pub(super) fn wrote_earlier(&self, path: &TreePath) -> bool {
        self.incremental().is_some_and(|history| history.wrote(path))
    }

    /// Whether the path is, or lies in, the directory that this round uses for itself.
    pub(super) fn is_set_aside(&self, path: &TreePath) -> bool {
        self.incremental().is_some() && path.names().next() == Some(SET_ASIDE)
    }

    /// For a file that has not changed. Fails if the target's does not look as it was left.
    pub(in crate::target) fn keep_file(
        &self,
        cursor: &mut Cursor,
        file: u64,
        entry: &Entry,
    ) -> Result<FileRecord> {
        let record = self.bring(file, &entry.path)?;
        let (parent, name) = entry.path.split();
        let parent = cursor.enter(&parent, |parent| self.root.open_directory(parent));
        let found = parent.and_then(|parent| Ok((parent, self.root.stat_in(parent, name)?)));
        let found = found.ok().filter(|(_, stat)| record.describes(stat));
        let (parent, stat) = found.ok_or_else(|| self.disturbed(&entry.path))?;
        // Reading a file changes its access time, and not its ctime.
        let (tv_sec, nanoseconds) = entry.metadata.accessed;
        if record.has_times()
            && !is_same_time(entry.metadata.accessed, Metadata::from_stat(&stat).accessed)
        {
            let times = Timestamps {
                last_access: Timespec { tv_sec, tv_nsec: nanoseconds.into() },
                last_modification: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            };
            utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW).ok();
        }
        Ok(record)
    }

    /// Moves a file that an earlier round wrote to `path`, unless it is there.
    pub(super) fn bring(&self, file: u64, path: &TreePath) -> Result<FileRecord> {
        let history = self.incremental().ok_or_else(out_of_order)?;
        let mut record = history.file(file)?;
        let old = record.path();
        if old == *path {
            return Ok(record);
        }
        self.announce(&mut Cursor::default(), &[path])?;
        let (to, new_name) = path.split();
        let to = &self.make_directory(&to)?;
        if self.root.stat_in(to, new_name).is_ok() {
            self.check_replaceable(path)?;
            self.clear(path)?;
        }
        let take =
            |from: &File, name: &[u8]| self.root.call(from, Call::Move { name, to, new_name });
        let _moving = self.moving.lock();
        let moved = match self.open_set_aside().and_then(|aside| take(&aside, &name_aside(&old))) {
            Err(Errno::NOENT) => self.root.open_directory(&old.split().0).and_then(|from| {
                unlock(&self.root, &from, b".", 0o700);
                take(&from, old.split().1)
            }),
            outcome => outcome,
        };
        moved.map_err(|cause| history.give_up(self.root.error("move", &old, cause)))?;
        history.note_move(file, &mut record, path);
        history.add_name(path);
        Ok(record)
    }

    /// For an entry that is about to be removed: keeps it if a later entry may be the same file.
    pub(super) fn set_aside(&self, path: &TreePath) -> Result<()> {
        let Some(history) = self.incremental().filter(|history| history.wrote(path)) else {
            return Ok(());
        };
        let root = &self.root;
        let (from, name) = path.split();
        let new_name = &name_aside(path);
        let _moving = self.moving.lock();
        let moved = root.open_directory(&from).and_then(|from| {
            if !FileType::from_raw_mode(root.stat_in(&from, name)?.st_mode).is_file() {
                return Ok(());
            }
            let to = &self.open_set_aside().or_else(|_| {
                root.call(
                    &root.directory,
                    Call::Make(SET_ASIDE, Making::Directory { mode: 0o700 }),
                )?;
                self.open_set_aside()
            })?;
            // What comes second under one path is from a broken attempt of this round.
            match root.stat_in(to, new_name) {
                Ok(_) => Ok(()),
                Err(_) => root.call(&from, Call::Move { name, to, new_name }),
            }
        });
        match moved {
            // It has been brought elsewhere.
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(cause) => Err(history.give_up(root.error("move", path, cause))),
        }
    }

    /// Removes what was set aside, by this round or by a clone that was killed.
    pub(super) fn remove_set_aside(&self) -> Result<()> {
        let root = &self.root;
        let remove_all = || {
            // Some filesystems skip names when a directory changes while it is listed.
            let mut has_removed = true;
            while std::mem::take(&mut has_removed) {
                let aside = self.open_set_aside()?;
                let mut outcome = Ok(());
                for_each_name(&aside, |name| {
                    let removed = root.call(&aside, Call::Remove(name, AtFlags::empty()));
                    has_removed |= removed.is_ok();
                    outcome = outcome.and(removed);
                })?;
                outcome?;
            }
            root.call(&root.directory, Call::Remove(SET_ASIDE, AtFlags::REMOVEDIR))
        };
        match self.open_set_aside() {
            Err(_) => Ok(()),
            Ok(_) => remove_all().map_err(|cause| {
                root.error("remove", &TreePath::new(SET_ASIDE).unwrap_or_default(), cause)
            }),
        }
    }

    /// The error for a file that is not as an earlier round left it.
    pub(super) fn disturbed(&self, path: &TreePath) -> Error {
        let reason = format!("something else has changed {}", quoted(self.root.locate(path)));
        self.incremental().map_or_else(out_of_order, |history| history.give_up(reason))
    }

    fn open_set_aside(&self) -> rustix::io::Result<File> {
        self.root.open_in(&self.root.directory, SET_ASIDE, OFlags::DIRECTORY)
    }
}

/// The name under which the file that had this path is set aside.
fn name_aside(path: &TreePath) -> Vec<u8> {
    blake3::hash(path.as_bytes()).to_hex().as_bytes().to_vec()
}
