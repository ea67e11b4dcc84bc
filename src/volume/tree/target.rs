//! A directory as the target of a tree. Many threads create entries in it at once.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
};

use super::{
    Cursor, Entry, Inode, Loss, Losses, Metadata, Node, Root, TreePath, Walk, entry::size_of,
    journal::Journal, listing::is_reserved, removal,
};
use crate::{
    error::{Result, bail, errno, failure},
    options::{Direct, MetadataPolicy, ReceiveOptions},
    text::quoted,
    volume::{
        disk::Call,
        file_target::{directory_of, sync_directory},
        gaps::Gaps,
        handle::{Handle, Storage},
        marker,
        piece::Piece,
        sink::Sink,
    },
};

/// A smaller file goes through the page cache, where a batch of them shares one wait for the disk.
const DIRECT_FROM_BYTES: u64 = 256 << 10;

pub(crate) struct TreeTarget {
    pub(crate) root: Arc<Root>,
    pub(crate) storage: Arc<Storage>,
    /// It was empty when this clone began, so there is nothing to compare and no extra entry.
    pub(crate) fresh: bool,
    journal: Journal,
    delete: bool,
    preallocate: bool,
    strict: bool,
    /// Files with several names, all inside the target, that no entry has taken as its base yet.
    unclaimed: Mutex<Option<HashSet<(u64, u64)>>>,
    /// An archive may name a file twice, so none serves as a base. It may also give a directory no mode.
    pub(crate) for_archive: bool,
}

impl TreeTarget {
    pub(crate) fn open(
        root: Arc<Root>,
        options: &ReceiveOptions,
        storage: &Arc<Storage>,
    ) -> Result<Self> {
        marker::lock(&root.directory, &root.path)?;
        let fresh = removal::other_than(&root, &[])?.is_none();
        let marked = marker::refuse_unfinished(&root.path).is_err();
        if !(fresh || marked || options.overwrite) {
            let name = quoted(&root.path);
            bail!(Refused, "the target {name} is not empty; add --overwrite to update it in place");
        }
        removal::unlock(&root, &root.directory, b".", 0o700);
        let journal = Journal::open(&root, &*storage.disk)?;
        sync_directory(&root.path, storage)?;
        let target = Self {
            root,
            storage: Arc::clone(storage),
            fresh,
            journal,
            delete: options.delete,
            preallocate: options.shared.preallocate,
            strict: options.shared.metadata == MetadataPolicy::Strict,
            unclaimed: Mutex::new(None),
            for_archive: false,
        };
        if !fresh {
            // Only what is on the storage may count as copied already.
            target.sync()?;
        }
        Ok(target)
    }

    /// Must see every path before it is created.
    pub(crate) fn announce(&self, cursor: &mut Cursor, paths: &[&TreePath]) -> Result<()> {
        if let Some(path) = paths.iter().find(|path| path.names().next().is_some_and(is_reserved)) {
            bail!(Protocol, "the sender sent the reserved name {}; upgrade it", quoted(path));
        }
        let mut is_new = |path: &&TreePath| {
            let (parent, name) = path.split();
            let parent = cursor.enter(&parent, |parent| self.root.open_directory(parent));
            parent.and_then(|parent| fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)).is_err()
        };
        let recorded =
            self.journal.record(paths.iter().copied().filter(|path| self.fresh || is_new(path)));
        if !self.fresh {
            // That directory was opened without being made writable.
            *cursor = Cursor::default();
        }
        recorded
    }

    /// Opens a regular file for its content: the one that is there if that is safe, or a new one.
    pub(crate) fn open_file(
        &self,
        cursor: &mut Cursor,
        path: &TreePath,
        size: u64,
        in_parts: bool,
    ) -> Result<Sink> {
        let bulk = in_parts || size >= DIRECT_FROM_BYTES || self.storage.direct == Direct::Always;
        let (parent, name) = path.split();
        let parent = cursor.enter(&parent, |parent| self.make_directory(parent))?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || fs::openat(parent, name, flags, Mode::RUSR | Mode::WUSR).map(File::from);
        let fail = |cause| self.root.error("create", path, cause);
        let (file, old_size) = match create() {
            Err(Errno::EXIST) => match self.reuse(parent, name)? {
                Some(reused) => reused,
                None => {
                    self.clear(path)?;
                    (create().map_err(fail)?, 0)
                }
            },
            created => (created.map_err(fail)?, 0),
        };
        let located = self.root.locate(path);
        let handle = match bulk {
            true => Handle::new(file, located, &self.storage)?,
            false => Handle::buffered(file, located, &self.storage),
        };
        if old_size > 0 && !handle.is_direct() {
            handle.drop_cache(0..0);
        }
        let mut sink = Sink::file(handle, old_size, size, self.preallocate)?;
        sink.evict_later = !bulk;
        Ok(sink)
    }

    /// Completes a file whose one piece has been written.
    pub(crate) fn finish_small_file(
        &self,
        sink: &Sink,
        piece: &Piece,
        entry: &Entry,
    ) -> Result<Losses> {
        let mut gaps = Gaps::default();
        gaps.pass(sink, piece, false)?;
        gaps.finish(sink)?;
        self.apply(Inode::Open(&sink.handle.file), &entry.path, &entry.metadata)
    }

    /// Creates a symbolic link, FIFO, socket or device node.
    pub(crate) fn make_special(&self, cursor: &mut Cursor, entry: &Entry) -> Result<Losses> {
        let (parent, name) = entry.path.split();
        let parent = cursor.enter(&parent, |parent| self.make_directory(parent))?;
        let node = |kind, device| fs::mknodat(parent, name, kind, Mode::RUSR | Mode::WUSR, device);
        let (kind, device) = match entry.node {
            Node::CharDevice { major, minor } => {
                (FileType::CharacterDevice, fs::makedev(major, minor))
            }
            Node::BlockDevice { major, minor } => {
                (FileType::BlockDevice, fs::makedev(major, minor))
            }
            Node::Socket => (FileType::Socket, 0),
            Node::Symlink { .. } => (FileType::Symlink, 0),
            _ => (FileType::Fifo, 0),
        };
        let made = self.replacing(&entry.path, || match &entry.node {
            Node::Symlink { target } => fs::symlinkat(&target[..], parent, name),
            _ => node(kind, device),
        })?;
        let fail = |cause| self.root.error("create", &entry.path, cause);
        if let Err(cause @ (Errno::PERM | Errno::OPNOTSUPP)) = made
            && (kind.is_char_device() || kind.is_block_device())
        {
            return self.judge(&entry.path, [(Loss::DeviceNode, errno(&cause.into()))].into());
        }
        made.map_err(fail)?;
        let held = self.root.open_in(parent, name, OFlags::PATH).map_err(fail)?;
        let stat = fs::fstat(&held).map_err(fail)?;
        if FileType::from_raw_mode(stat.st_mode) != kind || stat.st_nlink > 1 {
            return Err(fail(Errno::STALE));
        }
        let inode = if kind.is_symlink() { Inode::Symlink(&held) } else { Inode::Special(&held) };
        self.apply(inode, &entry.path, &entry.metadata)
    }

    /// Gives the finished entry `first` another name.
    pub(crate) fn make_link(&self, first: &TreePath, path: &TreePath) -> Result<()> {
        let fail = |cause| self.root.error("create the hard link", path, cause);
        let (from, old_name) = first.split();
        let (to, name) = path.split();
        let from = self.root.open_directory(&from).map_err(fail)?;
        let to = self.make_directory(&to)?;
        let inode =
            |directory, name| fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).map(identity);
        if inode(&to, name) == Ok(inode(&from, old_name).map_err(fail)?) {
            return Ok(());
        }
        self.replacing(path, || fs::linkat(&from, old_name, &to, name, AtFlags::empty()))?
            .map_err(fail)
    }

    /// Opens a directory for writing, creating it and its parents as needed.
    pub(crate) fn make_directory(&self, path: &TreePath) -> Result<File> {
        if let Some(directory) = self.open_writable(path) {
            return Ok(directory);
        }
        let (parent, name) = path.split();
        if let Some(parent) = self.open_writable(&parent) {
            return self.make_directory_in(&parent, name, path);
        }
        let mut reached = TreePath::default();
        let opened = self.root.open_directory(&reached);
        let mut directory = opened.map_err(|cause| self.root.error("open", &reached, cause))?;
        for name in path.names() {
            reached = reached.join(name).unwrap_or_default();
            directory = self.make_directory_in(&directory, name, &reached)?;
        }
        Ok(directory)
    }

    pub(crate) fn apply(
        &self,
        inode: Inode<'_>,
        path: &TreePath,
        metadata: &Metadata,
    ) -> Result<Losses> {
        let losses = inode.apply(metadata, &*self.storage.disk, &self.root.locate(path))?;
        self.judge(path, losses)
    }

    /// Removes an entry that the source does not have, if `--delete` or the journal allows it.
    pub(crate) fn remove_extra(&self, path: &TreePath) -> Result<()> {
        self.make_directory(&path.split().0)?;
        removal::remove(&self.root, path, |inner| self.permit_removal(inner))
    }

    /// Removes whatever has this name, to make room for the source's entry.
    pub(crate) fn clear(&self, path: &TreePath) -> Result<()> {
        let permit =
            |inner: &TreePath| if inner == path { Ok(()) } else { self.permit_removal(inner) };
        removal::remove(&self.root, path, permit)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        let synced = self.storage.disk.perform(&self.root.directory, Call::SyncFilesystem);
        synced.map(drop).map_err(|cause| self.root.error("sync", &TreePath::default(), cause))
    }

    /// Takes the marker off a synced tree. The root's own metadata is never a reason to fail,
    /// since the root of a volume often belongs to someone else.
    pub(crate) fn publish(&self, root: Option<&Metadata>) -> Result<Losses> {
        self.journal.remove(&self.root)?;
        let directory = &self.root.directory;
        let disk = &*self.storage.disk;
        let applied = root.map(|root| Inode::Open(directory).apply(root, disk, &self.root.path));
        let losses = applied.transpose()?.unwrap_or_default();
        self.sync()?;
        sync_directory(directory_of(&self.root.path), &self.storage)?;
        Ok(losses)
    }

    fn permit_removal(&self, path: &TreePath) -> Result<()> {
        self.storage.monitor.check()?;
        if self.delete
            || path.as_bytes() == marker::PARTIAL_IMAGE_NAME.as_bytes()
            || self.journal.created_earlier(path)?
        {
            return Ok(());
        }
        Err(extra_entry(&self.root, path))
    }

    pub(crate) fn judge(&self, path: &TreePath, losses: Losses) -> Result<Losses> {
        if let Some((loss, cause)) = losses.first_key_value().filter(|_| self.strict) {
            bail!(
                Metadata,
                "cannot keep the {} of {}: {}; run with the rights and on a filesystem that allow \
                 it, or use --metadata best-effort",
                loss.name().replace('_', " "),
                quoted(self.root.locate(path)),
                cause.desc()
            );
        }
        Ok(losses)
    }

    fn open_writable(&self, path: &TreePath) -> Option<File> {
        let directory = self.root.open_directory(path).ok()?;
        (self.fresh || fs::fstat(&directory).ok()?.st_mode & 0o700 == 0o700).then_some(directory)
    }

    fn make_directory_in(&self, parent: &File, name: &[u8], path: &TreePath) -> Result<File> {
        let open = || self.root.open_in(parent, name, OFlags::DIRECTORY);
        let fail = |cause| self.root.error("create the directory", path, cause);
        if let Err(Errno::NOTDIR | Errno::LOOP) = open() {
            // Other threads may be doing the same, so losing the race is fine.
            match fs::unlinkat(parent, name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT | Errno::ISDIR) => {}
                Err(cause) => return Err(fail(cause)),
            }
        }
        if open().err() == Some(Errno::NOENT) {
            self.journal.record([path])?;
            let mode = if self.for_archive { 0o777 } else { 0o700 };
            match fs::mkdirat(parent, name, Mode::from_raw_mode(mode)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(cause) => return Err(fail(cause)),
            }
        }
        if !self.fresh {
            removal::unlock(&self.root, parent, name, 0o700);
        }
        open().map_err(fail)
    }

    /// Runs `create`, and once more after clearing the name if it was taken.
    fn replacing(
        &self,
        path: &TreePath,
        create: impl Fn() -> rustix::io::Result<()>,
    ) -> Result<rustix::io::Result<()>> {
        match create() {
            Err(Errno::EXIST) => self.clear(path).map(|()| create()),
            outcome => Ok(outcome),
        }
    }

    /// The existing file and its size, unless writing to it could change anything else.
    fn reuse(&self, parent: &File, name: &[u8]) -> Result<Option<(File, u64)>> {
        let Ok(seen) = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return Ok(None);
        };
        let is_file = FileType::from_raw_mode(seen.st_mode).is_file();
        if self.for_archive || !is_file || (seen.st_nlink > 1 && !self.claim(&seen)?) {
            return Ok(None);
        }
        let open = || self.root.open_in(parent, name, OFlags::RDWR | OFlags::NONBLOCK);
        let opened = open().or_else(|_| {
            removal::unlock(&self.root, parent, name, 0o600);
            open()
        });
        Ok(opened.ok().and_then(|file| {
            let held = fs::fstat(&file).ok()?;
            fs::fcntl_setfl(&file, OFlags::empty()).ok()?;
            (identity(held) == identity(seen) && held.st_nlink <= seen.st_nlink)
                .then(|| (file, size_of(&held)))
        }))
    }

    fn claim(&self, file: &Stat) -> Result<bool> {
        let mut unclaimed = self.unclaimed.lock();
        // A census that fails claims nothing, and those files are then written anew.
        let census = || self.files_linked_only_inside().unwrap_or_default();
        let claimed = unclaimed.get_or_insert_with(census).remove(&identity(*file));
        self.storage.monitor.check().map(|()| claimed)
    }

    fn files_linked_only_inside(&self) -> Result<HashSet<(u64, u64)>> {
        let mut names_and_links = HashMap::new();
        let mut walk = Walk::new(&self.root, TreePath::default(), true)?;
        while let Some(found) = walk.next()? {
            self.storage.monitor.check()?;
            if found.kind().is_file() && found.stat.st_nlink > 1 {
                let (names, links) = names_and_links.entry(identity(found.stat)).or_insert((0, 0));
                *names = *names + 1;
                *links = found.stat.st_nlink.max(*links);
            }
        }
        let inside = names_and_links.into_iter().filter(|(_, (names, links))| names == links);
        Ok(inside.map(|(inode, _)| inode).collect())
    }
}

pub(crate) fn extra_entry(root: &Root, path: &TreePath) -> crate::Error {
    failure!(
        Refused,
        "the target holds {}, which the source does not; remove it, or add --delete",
        quoted(root.locate(path))
    )
}

fn identity(stat: Stat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}
