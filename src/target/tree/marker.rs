//! The marker of an unfinished directory. It records what the clone created, so that a resume can
//! tell its own leftovers from someone else's files.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    os::unix::fs::MetadataExt,
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, OFlags, fremovexattr},
    io::Errno,
};

use super::removal::{await_hidden_files, unlock};
use crate::{
    error::{Error, ErrorKind, Result, bail},
    target::{location::sync_directory, lock::lock_file, shape::Usage, space::LeftOver},
    text::quoted,
    volume::{
        disk::Call,
        marker::{DIRECTORY_MARKER, XATTR_MARKER, has_directory_marker, has_xattr_marker},
        tree::{Root, TreePath, allocated_bytes, size_bytes},
    },
};

/// Eight-byte records follow: the XXH3-64 of each path, little-endian.
const HEADER: &[u8; 32] = b"pvclone: unfinished clone, v1  \n";
const HEADER_BYTES: u64 = HEADER.len() as u64;
const RECORD_BYTES: u64 = 8;
/// Later records are not loaded, so those leftovers need `--delete`. 128 MiB of memory.
const MAX_RECORDS: u64 = 16 << 20;
const NAME: &[u8] = DIRECTORY_MARKER.as_bytes();

pub(crate) struct Marker {
    root: Arc<Root>,
    state: Mutex<State>,
    earlier: Mutex<Earlier>,
}

enum State {
    /// This attempt has not changed the target yet, so a refusal leaves it as it was.
    Untouched(LeftOver),
    /// It is in place. Its file is open, which holds the lock on that.
    Placed { file: File, takes_records: bool },
    /// It is an xattr, or is about to be removed.
    Closed,
}

/// The records of earlier attempts.
enum Earlier {
    /// They are loaded only if an extra entry turns up.
    Counted(u64),
    /// Sorted.
    Loaded(Vec<u64>),
}

impl Marker {
    /// Writes nothing.
    pub(super) fn new(root: &Arc<Root>) -> Self {
        Self {
            root: Arc::clone(root),
            state: Mutex::new(State::Untouched(LeftOver::Plenty)),
            earlier: Mutex::new(Earlier::Counted(record_count(root))),
        }
    }

    /// What the marker of an earlier attempt takes.
    pub(crate) fn usage(&self) -> Usage {
        let stat = self.root.stat_in(&self.root.directory, NAME);
        stat.map_or(Usage::default(), |stat| Usage { bytes: allocated_bytes(&stat), inodes: 1 })
    }

    /// Says what the marker may take. On a volume that will be full, that is no block, and
    /// perhaps no inode.
    pub(super) fn fit_into(&self, left_over: LeftOver) {
        *self.state.lock() = State::Untouched(left_over);
    }

    /// Marks the target as unfinished, durably, unless that is done.
    pub(super) fn place(&self) -> Result<()> {
        let mut state = self.state.lock();
        let State::Untouched(left_over) = *state else {
            return Ok(());
        };
        unlock(&self.root, &self.root.directory, b".", 0o700);
        // The volume may be full until its extra entries have gone.
        let mut placed = self.root.storage.monitor.marking_target(|| self.place_within(left_over));
        for less in [LeftOver::AnInode, LeftOver::Nothing] {
            if placed.as_ref().is_err_and(|error| error.kind() == ErrorKind::NoSpace) {
                placed = self.place_within(less);
            }
        }
        *state = placed?;
        Ok(())
    }

    fn place_within(&self, left_over: LeftOver) -> Result<State> {
        let takes_records = left_over == LeftOver::Plenty;
        if !takes_records {
            self.with_earlier(|_| ())?;
        }
        if left_over == LeftOver::Nothing && place_xattr_marker(&self.root).is_ok() {
            remove_file(&self.root)?;
            return Ok(State::Closed);
        }
        let file = self.open_file(takes_records)?;
        sync_root(&self.root)?;
        Ok(State::Placed { file, takes_records })
    }

    /// Notes paths before they are created. Not synced: a lost record only asks for `--delete`.
    pub(super) fn record<'a>(&self, paths: impl IntoIterator<Item = &'a TreePath>) -> Result<()> {
        let records: Vec<u8> =
            paths.into_iter().flat_map(|path| path.key().to_le_bytes()).collect();
        match &mut *self.state.lock() {
            State::Placed { file, takes_records } if *takes_records => {
                match file.write_all(&records).map_err(|cause| self.error("write", cause)) {
                    Err(error) if error.kind() == ErrorKind::NoSpace => *takes_records = false,
                    outcome => outcome?,
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_recording(&self) -> bool {
        matches!(*self.state.lock(), State::Placed { takes_records: true, .. })
    }

    /// Counts all that is recorded so far as the work of an earlier attempt.
    pub(crate) fn begin_attempt(&self) {
        if self.is_recording() {
            *self.earlier.lock() = Earlier::Counted(record_count(&self.root));
        }
    }

    pub(super) fn was_created_earlier(&self, path: &TreePath) -> Result<bool> {
        self.with_earlier(|keys| keys.binary_search(&path.key()).is_ok())
    }

    /// NFS and FUSE keep a file that is removed while it is open under a hidden name, and change
    /// the directory once more when it is closed.
    pub(super) fn close(&self) {
        *self.state.lock() = State::Closed;
    }

    pub(super) fn check_present(&self) -> Result<()> {
        if !has_directory_marker(&self.root.path) {
            bail!(
                Storage,
                "{} was removed during the clone; stop what did it, and run again with --overwrite",
                quoted(self.root.path.join(DIRECTORY_MARKER))
            );
        }
        Ok(())
    }

    fn open_file(&self, keeps_records: bool) -> Result<File> {
        let root = &self.root;
        let fail = |cause: io::Error| self.error("write", cause);
        let opened =
            root.open_in(&root.directory, NAME, OFlags::RDWR | OFlags::CREATE | OFlags::APPEND);
        let mut file = opened.map_err(|cause| fail(cause.into()))?;
        let found = file.metadata().map_err(fail)?;
        if !found.is_file() || found.nlink() > 1 {
            let name = quoted(root.path.join(DIRECTORY_MARKER));
            bail!(Refused, "{name} is not a marker that pvclone made; remove it");
        }
        lock_file(&file, root.filesystem, &root.path)?;
        // A crash can leave half a record, or half the header.
        let is_kept = keeps_records && has_header(&mut file);
        let records = found.len().saturating_sub(HEADER_BYTES) / RECORD_BYTES;
        file.set_len(if is_kept { HEADER_BYTES + records * RECORD_BYTES } else { 0 })
            .map_err(fail)?;
        if keeps_records && !is_kept {
            file.write_all(HEADER).map_err(fail)?;
        }
        root.storage.disk.perform(&file, Call::Sync).map_err(fail)?;
        Ok(file)
    }

    fn with_earlier<T>(&self, read: impl FnOnce(&[u64]) -> T) -> Result<T> {
        let mut earlier = self.earlier.lock();
        let keys = match std::mem::replace(&mut *earlier, Earlier::Counted(0)) {
            Earlier::Counted(count) => {
                self.load(count).map_err(|cause| self.error("read", cause))?
            }
            Earlier::Loaded(keys) => keys,
        };
        let answer = read(&keys);
        *earlier = Earlier::Loaded(keys);
        Ok(answer)
    }

    fn load(&self, count: u64) -> io::Result<Vec<u64>> {
        let mut keys = Vec::new();
        if count == 0 {
            return Ok(keys);
        }
        let mut file =
            BufReader::new(self.root.open_in(&self.root.directory, NAME, OFlags::NONBLOCK)?);
        if has_header(&mut file) {
            let mut record = [0; 8];
            for _ in 0..count.min(MAX_RECORDS) {
                file.read_exact(&mut record)?;
                keys.push(u64::from_le_bytes(record));
            }
        }
        keys.sort_unstable();
        Ok(keys)
    }

    fn error(&self, verb: &str, cause: io::Error) -> Error {
        Error::storage(
            format_args!("{verb} {}", quoted(self.root.path.join(DIRECTORY_MARKER))),
            cause,
        )
    }
}

/// Marks the root durably, in the form that needs neither a block nor an inode.
pub(crate) fn place_xattr_marker(root: &Root) -> Result<()> {
    let set = root.call(&root.directory, Call::SetXattr(XATTR_MARKER.as_bytes(), b"1"));
    set.map_err(|cause| root.error("mark", &TreePath::default(), cause))?;
    sync_root(root)
}

fn sync_root(root: &Root) -> Result<()> {
    let synced = sync_directory(&root.directory, &root.storage);
    synced.map_err(|cause| root.error("sync", &TreePath::default(), cause))
}

/// Takes the marker off, durably, in whichever form the root has it.
pub(crate) fn remove_marker(root: &Root) -> Result<()> {
    if !has_directory_marker(&root.path) {
        return Ok(());
    }
    let fail = |cause: io::Error| root.error("finish", &TreePath::default(), cause);
    remove_file(root)?;
    if has_xattr_marker(&root.path) {
        unlock(root, &root.directory, b".", 0o700);
        fremovexattr(&root.directory, XATTR_MARKER).map_err(|cause| fail(cause.into()))?;
    }
    await_hidden_files(root, &TreePath::default());
    sync_root(root)
}

fn remove_file(root: &Root) -> Result<()> {
    let remove = || root.call(&root.directory, Call::Remove(NAME, AtFlags::empty()));
    let removed = remove().or_else(|cause| {
        if cause != Errno::ACCESS {
            return Err(cause);
        }
        // The root has its final mode already, which may not let its owner write.
        unlock(root, &root.directory, b".", 0o700);
        remove()
    });
    match removed {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(cause) => {
            let name = quoted(root.path.join(DIRECTORY_MARKER));
            Err(Error::storage(format_args!("remove {name}"), cause))
        }
    }
}

fn has_header(file: &mut impl Read) -> bool {
    let mut header = [0; HEADER.len()];
    file.read_exact(&mut header).is_ok() && header == *HEADER
}

fn record_count(root: &Root) -> u64 {
    let length = root.stat_in(&root.directory, NAME).map_or(0, |stat| size_bytes(&stat));
    length.saturating_sub(HEADER_BYTES) / RECORD_BYTES
}
