//! Creates the entries of a tree. Many threads do so at once.

use std::{fs::File, sync::atomic::Ordering::Relaxed};

use rustix::{
    fs::{self, AtFlags, FileType, OFlags},
    io::Errno,
};

use super::{
    directory::{EntryOrder, TargetDirectory},
    removal::unlock,
};
use crate::{
    error::{Error, Result, bail, failure},
    text::quoted,
    volume::{
        disk::{Call, Making},
        tree::{
            Before, Cursor, Entry, FileIdentity, Inode, Loss, Losses, Metadata, Node, TreePath,
            is_reserved,
        },
    },
};

impl TargetDirectory {
    /// Must see every path before it is created.
    pub(crate) fn announce(&self, cursor: &mut Cursor, paths: &[&TreePath]) -> Result<()> {
        paths.iter().try_for_each(|path| self.check_writable(path))?;
        let mut is_new = |path: &&TreePath| {
            let (parent, name) = path.split();
            let parent = cursor.enter(&parent, |parent| self.root.open_directory(parent));
            parent.and_then(|parent| self.root.stat_in(parent, name)).is_err()
        };
        // A later round may remove whatever an earlier one wrote, even over an older file.
        let new = paths.iter().copied().filter(|path| match &self.policy.rounds {
            Some(_) if self.incremental().is_some() => !self.wrote_earlier(path),
            Some(rounds) if !rounds.is_reopened => true,
            _ => self.was_empty || is_new(path),
        });
        let recorded = self.marker.record(new);
        // That directory was opened without being checked or made writable. In an archive, a later
        // member may also have replaced it.
        if !self.was_empty || self.order == EntryOrder::Archive {
            *cursor = Cursor::default();
        }
        recorded
    }

    /// Creates a symbolic link, FIFO, socket or device node.
    pub(crate) fn make_special(&self, cursor: &mut Cursor, entry: &Entry) -> Result<Losses> {
        let path = &entry.path;
        let (parent, name) = path.split();
        let parent = cursor.enter(&parent, |parent| self.make_directory(parent))?;
        let (kind, device) = entry.node.file_type().unwrap_or((FileType::Unknown, 0));
        let (making, what) = match &entry.node {
            Node::Symlink { target } => (Making::Symlink { target }, "symbolic link"),
            _ => (Making::Node { kind, device }, "special file"),
        };
        let made = match self.has_same_symlink(parent, entry) {
            true => self.check_replaceable(path).map(Ok)?,
            false => self.make_replacing(parent, path, making)?,
        };
        if let Err(cause @ (Errno::PERM | Errno::OPNOTSUPP)) = made
            && (kind.is_char_device() || kind.is_block_device())
        {
            return self.accept_losses(path, [(Loss::DeviceNode, cause)].into());
        }
        made.map_err(|cause| self.cannot_link(what, path, cause))?;
        let fail = |cause| self.cannot_create(what, path, cause);
        let held = self.root.open_in(parent, name, OFlags::PATH).map_err(fail)?;
        let stat = fs::fstat(&held).map_err(fail)?;
        if FileType::from_raw_mode(stat.st_mode) != kind || stat.st_nlink > 1 {
            return Err(fail(Errno::STALE));
        }
        if let Node::Symlink { target } = &entry.node
            && fs::readlinkat(parent, name, []).map_err(fail)?.as_bytes() != &target[..]
        {
            // SMB turns a backslash into a slash, for one.
            return Err(fail(Errno::ILSEQ));
        }
        let inode = if kind.is_symlink() { Inode::Symlink(&held) } else { Inode::Special(&held) };
        self.apply(inode, path, &entry.metadata)
    }

    /// Gives the finished entry `first` another name.
    pub(super) fn make_link(&self, first: &TreePath, path: &TreePath) -> Result<()> {
        let fail = |cause| self.cannot_link("hard link", path, cause);
        let (from, first_name) = first.split();
        let (to, name) = path.split();
        let from = self.root.open_directory(&from).map_err(fail)?;
        let to = self.make_directory(&to)?;
        let identity = |directory, name| {
            self.root.stat_in(directory, name).map(|stat| FileIdentity::of(&stat))
        };
        if identity(&to, name) == Ok(identity(&from, first_name).map_err(fail)?) {
            return self.check_exact(path);
        }
        let making = Making::HardLink { directory: &from, name: first_name };
        self.make_replacing(&to, path, making)?.map_err(fail)
    }

    /// Opens a directory for writing, and creates it and those above it as needed.
    pub(super) fn make_directory(&self, path: &TreePath) -> Result<File> {
        let mut opened = None;
        let (_, missing) = path.split_after_last(&mut |above| {
            opened = self.open_known(above);
            opened.is_some()
        });
        let mut directory = match opened {
            Some(directory) => directory,
            None => {
                let top = TreePath::default();
                self.root
                    .open_directory(&top)
                    .map_err(|cause| self.root.error("open", &top, cause))?
            }
        };
        for inner in missing {
            directory = self.make_directory_in(&directory, &inner)?;
        }
        Ok(directory)
    }

    /// Gives an inode its metadata, and fails if the policy does not accept what is lost.
    pub(super) fn apply(
        &self,
        inode: Inode<'_>,
        path: &TreePath,
        metadata: &Metadata,
    ) -> Result<Losses> {
        // In a walk, a directory gets its own metadata only after its entries are made.
        let is_new =
            self.was_bare && self.order == EntryOrder::Walk && !self.names_may_repeat.load(Relaxed);
        let before = if is_new { Before::Bare } else { Before::Anything };
        let losses =
            inode.apply(metadata, before, &*self.root.storage.disk, &self.root.locate(path))?;
        self.accept_losses(path, losses)
    }

    pub(super) fn accept_losses(&self, path: &TreePath, losses: Losses) -> Result<Losses> {
        if !losses.is_empty() {
            self.policy.metadata.check(&self.root.locate(path), &losses)?;
        }
        Ok(losses)
    }

    /// Refuses a path that this target passes over, and so could neither check nor update.
    pub(super) fn check_writable(&self, path: &TreePath) -> Result<()> {
        let Some(top) = path.names().next() else {
            return Ok(());
        };
        let name = || quoted(self.root.locate(path));
        if is_reserved(top) {
            bail!(Protocol, "the sender sent the reserved name {}; upgrade it", quoted(path));
        }
        if self.root.reserves(top) || self.is_set_aside(path) {
            bail!(
                Refused,
                "cannot write {}: the target's storage keeps that name for itself; rename it in the \
                 source, or add --exclude /{}",
                name(),
                top.escape_ascii()
            );
        }
        if self.root.exclusions.cover(path, false) {
            bail!(
                Refused,
                "the sender sent {}, which --exclude matches; upgrade the sender",
                name()
            );
        }
        Ok(())
    }

    /// A directory whose path is known to be exact, if it is still there and writable.
    fn open_known(&self, path: &TreePath) -> Option<File> {
        let directory = self.names.knows_directory(path).then(|| self.root.open_directory(path));
        let directory = directory?.ok()?;
        (fs::fstat(&directory).ok()?.st_mode & 0o700 == 0o700).then_some(directory)
    }

    fn make_directory_in(&self, parent: &File, path: &TreePath) -> Result<File> {
        let name = path.split().1;
        let fail = |cause| self.cannot_create("directory", path, cause);
        let _making = self.names.lock_for_making(path);
        let found =
            self.root.stat_in(parent, name).map(|stat| FileType::from_raw_mode(stat.st_mode));
        if found == Ok(FileType::Directory) {
            if !self.names.knows_directory(path) {
                self.check_exact(path)?;
            }
            unlock(&self.root, parent, name, 0o700);
        } else {
            if found.is_ok() {
                self.check_replaceable(path)?;
                self.set_aside(path)?;
                match self.root.call(parent, Call::Remove(name, AtFlags::empty())) {
                    Err(Errno::NOENT) => {}
                    outcome => outcome.map_err(fail)?,
                }
            }
            self.marker.record([path])?;
            let making = Making::Directory { mode: self.order.new_directory_mode() };
            match self.root.call(parent, Call::Make(name, making)) {
                Err(Errno::EXIST) => self.check_exact(path)?,
                outcome => outcome.map_err(fail)?,
            }
        }
        let directory = self.root.open_in(parent, name, OFlags::DIRECTORY).map_err(fail)?;
        self.names.remember_directory(path);
        Ok(directory)
    }

    /// Whether an update can keep the symbolic link that is there.
    fn has_same_symlink(&self, parent: &File, entry: &Entry) -> bool {
        let name = entry.path.split().1;
        let Node::Symlink { target } = &entry.node else {
            return false;
        };
        (!self.was_empty || self.incremental().is_some())
            && fs::readlinkat(parent, name, []).is_ok_and(|held| held.as_bytes() == &target[..])
            && self.root.stat_in(parent, name).is_ok_and(|stat| stat.st_nlink == 1)
    }

    /// If the name is taken, clears it and tries once more. The inner result is that of making it.
    fn make_replacing(
        &self,
        parent: &File,
        path: &TreePath,
        making: Making<'_>,
    ) -> Result<rustix::io::Result<()>> {
        let make = || self.root.call(parent, Call::Make(path.split().1, making));
        match make() {
            Err(Errno::EXIST) => {
                self.check_replaceable(path)?;
                self.clear(path).map(|()| make())
            }
            outcome => Ok(outcome),
        }
    }

    /// For links and special files, `EPERM` means that the filesystem has no such thing.
    fn cannot_link(&self, what: &str, path: &TreePath, cause: Errno) -> Error {
        self.cannot_create(what, path, if cause == Errno::PERM { Errno::OPNOTSUPP } else { cause })
    }

    pub(super) fn cannot_create(&self, what: &str, path: &TreePath, cause: Errno) -> Error {
        // SMB answers ENOENT for a name with a character that it does not allow.
        const REFUSALS: [Errno; 7] = [
            Errno::INVAL,
            Errno::ILSEQ,
            Errno::NAMETOOLONG,
            Errno::NOENT,
            Errno::OPNOTSUPP,
            Errno::NOSYS,
            Errno::MLINK,
        ];
        if !REFUSALS.contains(&cause) {
            return self.root.error("create", path, cause);
        }
        failure!(
            Refused,
            "the target's filesystem does not accept the {what} {}: {}; change it in the source, \
             leave it out with --exclude, or use another filesystem",
            quoted(self.root.locate(path)),
            std::io::Error::from(cause)
        )
    }
}
