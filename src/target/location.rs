//! A target's path, and what is there.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind::NotFound},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::io::Errno;

use super::{history::TargetHistory, lock::AncestorLocks, policy::Policy};
use crate::{
    error::{Error, Result, bail, errno, failure},
    text::quoted,
    volume::{device::Device, disk::Call, handle::Handle, identity::resolve, storage::Storage},
};

/// Where a target is, and the rules for writing it.
pub(crate) struct Location {
    pub(crate) path: PathBuf,
    pub(crate) kind: PathKind,
    pub(crate) policy: Policy,
    pub(crate) storage: Arc<Storage>,
    /// Present in a cut-over.
    pub(super) history: Option<Arc<TargetHistory>>,
    _ancestors: Option<AncestorLocks>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PathKind {
    Device,
    File,
    Directory,
    Missing,
}

impl Location {
    pub(crate) fn new(
        target: &Path,
        source_is_tree: bool,
        policy: Policy,
        storage: Arc<Storage>,
    ) -> Result<Self> {
        let mut path = resolve(target);
        let mut kind = PathKind::of(&path)?;
        if let Some(tree_path) = policy.tree_path.as_ref().filter(|_| source_is_tree)
            && matches!(kind, PathKind::File | PathKind::Missing)
        {
            path = resolve(tree_path);
            kind = PathKind::of(&path)?;
        }
        let ancestors =
            (kind != PathKind::Device).then(|| AncestorLocks::take(&path)).transpose()?;
        let history =
            policy.rounds.clone().map(|rounds| Arc::new(TargetHistory::new(rounds.scratch)));
        Ok(Self { path, kind, policy, storage, history, _ancestors: ancestors })
    }

    /// For a scratch file, which has no name.
    pub(super) fn unnamed(file: &Handle) -> Self {
        Self {
            path: file.path().to_owned(),
            kind: PathKind::File,
            policy: Policy::default(),
            storage: Arc::clone(&file.storage),
            history: None,
            _ancestors: None,
        }
    }

    pub(crate) fn can_hold_tree(&self) -> bool {
        matches!(self.kind, PathKind::Directory | PathKind::Missing)
    }
}

impl PathKind {
    fn of(path: &Path) -> Result<Self> {
        let name = quoted(path);
        match fs::metadata(path).map(|found| found.file_type()) {
            Ok(kind) if kind.is_block_device() => Ok(Self::Device),
            Ok(kind) if kind.is_dir() => Ok(Self::Directory),
            Ok(kind) if kind.is_file() => Ok(Self::File),
            Ok(_) => bail!(
                Refused,
                "the target {name} is not a block device, a file or a directory; name one of those"
            ),
            Err(cause) if cause.kind() != NotFound => {
                Err(Error::storage(format_args!("use the target {name}"), cause))
            }
            Err(_) if path.starts_with("/dev") && !path.starts_with("/dev/shm") => {
                bail!(Refused, "the device {name} does not exist; attach it, or correct the name")
            }
            Err(_) if path.is_symlink() => bail!(
                Refused,
                "the target {name} is a link to nothing; remove it, or create what it names"
            ),
            Err(_) => Ok(Self::Missing),
        }
    }
}

/// Refuses a target that no clone could use.
pub(crate) fn check_target(target: &Path) -> Result<()> {
    let target = resolve(target);
    if PathKind::of(&target)? == PathKind::Device {
        Device::open_to_write(&target)?;
    }
    Ok(())
}

/// Fails unless `path` still leads to the open file, directory or device.
pub(super) fn check_still_named(opened: &File, path: &Path) -> Result<()> {
    let identity = |found: Metadata| match found.file_type().is_block_device() {
        // udev may make the node anew.
        true => (found.rdev(), None),
        false => (found.dev(), Some(found.ino())),
    };
    let fail = |cause| Error::storage(format_args!("finish {}", quoted(path)), cause);
    let is_same = match path.symlink_metadata() {
        Ok(named) => identity(named) == identity(opened.metadata().map_err(fail)?),
        Err(cause) if cause.kind() == NotFound => false,
        Err(cause) => return Err(fail(cause)),
    };
    if !is_same {
        return Err(replaced_meanwhile(path));
    }
    Ok(())
}

pub(super) fn replaced_meanwhile(path: &Path) -> Error {
    failure!(
        Storage,
        "{} was replaced, moved or removed during the clone; stop what did it, and run again",
        quoted(path)
    )
}

/// Makes the name of `path` durable.
pub(super) fn sync_parent(path: &Path, storage: &Storage) -> Result<()> {
    let parent = parent_of(path);
    let synced = match File::open(parent) {
        // A directory can allow new files and not be readable.
        Err(cause) if errno(&cause) == Errno::ACCESS => Ok(()),
        opened => opened.and_then(|directory| sync_directory(&directory, storage)),
    };
    synced.map_err(|cause| Error::storage(format_args!("sync {}", quoted(parent)), cause))
}

/// Makes the names in a directory durable, and its own metadata.
pub(super) fn sync_directory(directory: &File, storage: &Storage) -> io::Result<()> {
    match storage.disk.perform(directory, Call::Sync) {
        // Some network filesystems have no such call, since they never hold a name back.
        Err(cause) if errno(&cause) == Errno::INVAL => Ok(()),
        outcome => outcome.map(drop),
    }
}

pub(super) fn parent_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}
