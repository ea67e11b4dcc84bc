//! Reaches into a tree by descriptors, so that no link or race can lead outside it.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use rustix::{
    fs::{Mode, OFlags, ResolveFlags, Stat, fstat},
    io::Errno,
};

use super::{
    exclusions::Exclusions,
    path::TreePath,
    reserved::{is_reserved, storage_entries},
};
use crate::{
    error::{Error, Result, errno},
    text::quoted,
    volume::{
        disk::{Call, Opening},
        filesystem::Filesystem,
        storage::Storage,
    },
};

const PATH_MAX: usize = 4096;
/// In a deep tree a directory stays open at every so many bytes of the path. Without that, each
/// step would start again from the root, and the time would grow with the square of the depth.
const SHORTCUT_EVERY_BYTES: usize = 512;
// A step is that long, and ends with a whole name, which on SMB can have 1,024 bytes.
const _: () = assert!(SHORTCUT_EVERY_BYTES + 1024 < PATH_MAX);

pub(crate) struct Root {
    pub(crate) directory: File,
    pub(crate) path: PathBuf,
    pub(crate) storage: Arc<Storage>,
    pub(crate) filesystem: Filesystem,
    pub(crate) exclusions: Exclusions,
    /// Names in the root, such as `.snapshot`, that belong to the storage and are passed over.
    pub(crate) storage_entries: Vec<Vec<u8>>,
    mounts: Mounts,
    has_openat2: AtomicBool,
    /// Open directories on the way to the last deep one, outermost first.
    shortcuts: Mutex<Vec<(Vec<u8>, File)>>,
}

/// What is done at a filesystem that is mounted inside the tree.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mounts {
    /// It is part of a source.
    Enter,
    /// It is no part of a target, so reaching it fails with `EXDEV`.
    Stop,
}

impl Root {
    pub(crate) fn open(
        path: &Path,
        mounts: Mounts,
        exclusions: &Exclusions,
        storage: &Arc<Storage>,
    ) -> Result<Self> {
        let directory: File =
            rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
                .map_err(|cause| Error::storage(format_args!("open {}", quoted(path)), cause))?
                .into();
        let filesystem = storage.disk.filesystem(&directory);
        Ok(Self {
            storage_entries: storage_entries(&directory, filesystem, mounts),
            directory,
            path: path.to_owned(),
            storage: Arc::clone(storage),
            filesystem,
            exclusions: exclusions.clone(),
            mounts,
            has_openat2: AtomicBool::new(true),
            shortcuts: Mutex::default(),
        })
    }

    /// The same tree with the same names passed over, for reading a target back.
    pub(crate) fn reopen_to_read(&self) -> Result<Self> {
        let storage = self.storage.uncounted();
        let root = Self::open(&self.path, Mounts::Enter, &self.exclusions, &storage)?;
        Ok(Self { storage_entries: self.storage_entries.clone(), ..root })
    }

    /// For messages only: the result may be too long to open.
    pub(crate) fn locate(&self, path: &TreePath) -> PathBuf {
        if path.is_root() { self.path.clone() } else { self.path.join(path) }
    }

    pub(crate) fn error(&self, verb: &str, path: &TreePath, cause: impl Into<io::Error>) -> Error {
        Error::storage(format_args!("{verb} {}", quoted(self.locate(path))), cause)
    }

    /// Whether a name in the root is no part of the volume's content.
    pub(crate) fn reserves(&self, name: &[u8]) -> bool {
        is_reserved(name) || self.storage_entries.iter().any(|entry| entry == name)
    }

    pub(crate) fn open_directory(&self, path: &TreePath) -> rustix::io::Result<File> {
        match path.as_bytes() {
            [] => self.open_in(&self.directory, b".", OFlags::DIRECTORY),
            short if short.len() <= SHORTCUT_EVERY_BYTES => self.descend(&self.directory, short),
            long => {
                let shortcuts = &mut *self.shortcuts.lock();
                // A shortcut may lead to a directory that has since been removed and made again.
                self.descend_far(long, shortcuts).or_else(|_| {
                    shortcuts.clear();
                    self.descend_far(long, shortcuts)
                })
            }
        }
    }

    /// Opens one name without following it. With `CREATE`, the new file is its owner's alone.
    pub(crate) fn open_in(
        &self,
        directory: &File,
        name: &[u8],
        flags: OFlags,
    ) -> rustix::io::Result<File> {
        self.with_openat2(directory, name, flags).unwrap_or_else(|| {
            self.refuse_other_mount(self.storage.disk.open(
                directory,
                name,
                Opening::plain(flags),
            )?)
        })
    }

    /// Does not follow a symbolic link.
    pub(crate) fn stat_in(&self, directory: &File, name: &[u8]) -> rustix::io::Result<Stat> {
        self.storage.disk.stat(directory, name)
    }

    pub(crate) fn call(&self, directory: &File, call: Call<'_>) -> rustix::io::Result<()> {
        self.storage.disk.perform(directory, call).map(drop).map_err(|cause| errno(&cause))
    }

    fn descend_far(
        &self,
        path: &[u8],
        shortcuts: &mut Vec<(Vec<u8>, File)>,
    ) -> rustix::io::Result<File> {
        let mut rest = path;
        let mut level: usize = 0;
        loop {
            let later = rest.iter().skip(SHORTCUT_EVERY_BYTES).position(|&byte| byte == b'/');
            let from = level.checked_sub(1).map_or(&self.directory, |above| &shortcuts[above].1);
            let Some(slash) = later.map(|later| later + SHORTCUT_EVERY_BYTES) else {
                return self.descend(from, rest);
            };
            let step = &rest[..slash];
            if shortcuts.get(level).is_none_or(|(known, _)| known != step) {
                let directory = self.descend(from, step)?;
                shortcuts.truncate(level);
                shortcuts.push((step.to_vec(), directory));
            }
            rest = &rest[slash + 1..];
            level += 1;
        }
    }

    fn descend(&self, from: &File, path: &[u8]) -> rustix::io::Result<File> {
        self.with_openat2(from, path, OFlags::DIRECTORY).unwrap_or_else(|| {
            let open = |from: &File, name: &[u8]| {
                self.storage.disk.open(from, name, Opening::plain(OFlags::DIRECTORY))
            };
            let mut names = path.split(|&byte| byte == b'/');
            let first = open(from, names.next().unwrap_or_default())?;
            // No name is `..`, so a path that has entered another mount cannot come back.
            self.refuse_other_mount(names.try_fold(first, |above, name| open(&above, name))?)
        })
    }

    /// None where the kernel or a seccomp profile has no `openat2`.
    fn with_openat2(
        &self,
        from: &File,
        path: &[u8],
        flags: OFlags,
    ) -> Option<rustix::io::Result<File>> {
        if !self.has_openat2.load(Relaxed) {
            return None;
        }
        let mut resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        resolve.set(ResolveFlags::NO_XDEV, self.mounts == Mounts::Stop);
        match self.storage.disk.open(from, path, Opening { flags, resolve: Some(resolve) }) {
            Err(Errno::NOSYS) => {
                self.has_openat2.store(false, Relaxed);
                None
            }
            // Old seccomp profiles answer EPERM. If the file itself does, `openat` will say so.
            Err(Errno::PERM | Errno::AGAIN) => None,
            outcome => Some(outcome),
        }
    }

    /// Does what `RESOLVE_NO_XDEV` would have done.
    fn refuse_other_mount(&self, file: File) -> rustix::io::Result<File> {
        if self.mounts == Mounts::Enter {
            return Ok(file);
        }
        let is_ours = match mount_id(&file).zip(mount_id(&self.directory)) {
            Some((found, ours)) => found == ours,
            // Without /proc, a bind mount from the same filesystem cannot be told.
            None => fstat(&file)?.st_dev == fstat(&self.directory)?.st_dev,
        };
        if is_ours { Ok(file) } else { Err(Errno::XDEV) }
    }
}

fn mount_id(file: &File) -> Option<u64> {
    let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    facts.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok())
}

/// Remembers the last directory opened, since neighbours in a walk share theirs.
#[derive(Default)]
pub(crate) struct Cursor(Option<(TreePath, File)>);

impl Cursor {
    pub(crate) fn enter<E>(
        &mut self,
        path: &TreePath,
        open: impl FnOnce(&TreePath) -> std::result::Result<File, E>,
    ) -> std::result::Result<&File, E> {
        let current = match self.0.take() {
            Some(current) if current.0 == *path => current,
            _ => (path.clone(), open(path)?),
        };
        Ok(&self.0.insert(current).1)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use pvclone_rig::sh;

    use super::*;
    use crate::{monitor::Monitor, volume::storage::Direct};

    /// The same target, with and without `openat2`.
    fn roots(path: &Path) -> [Root; 2] {
        let storage = Storage::of_kernel(Direct::Auto, &Monitor::default());
        [true, false].map(|has_openat2| Root {
            has_openat2: has_openat2.into(),
            ..Root::open(path, Mounts::Stop, &Exclusions::default(), &storage).unwrap()
        })
    }

    fn open(root: &Root, path: &str) -> rustix::io::Result<()> {
        root.open_directory(&TreePath::new(path).unwrap()).map(drop)
    }

    #[test]
    fn links_are_not_followed_with_or_without_openat2() {
        let scratch = tempfile::tempdir().unwrap();
        fs::create_dir_all(scratch.path().join("real/inner")).unwrap();
        symlink("real", scratch.path().join("link")).unwrap();
        for root in roots(scratch.path()) {
            assert!(open(&root, "").is_ok() && open(&root, "real/inner").is_ok());
            assert!(open(&root, "link").is_err() && open(&root, "link/inner").is_err());
        }
    }

    #[test]
    fn a_deep_directory_is_found_again_after_it_was_removed_and_made_anew() {
        let scratch = tempfile::tempdir().unwrap();
        let deep = "name/".repeat(400) + "last";
        for root in roots(scratch.path()) {
            for _ in 0..2 {
                fs::create_dir_all(scratch.path().join(&deep)).unwrap();
                assert_eq!(open(&root, &deep), Ok(()));
                fs::remove_dir_all(scratch.path().join("name")).unwrap();
            }
            assert_eq!(open(&root, &deep), Err(Errno::NOENT));
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn a_target_ends_at_a_bind_mount_with_or_without_openat2() {
        let scratch = tempfile::tempdir().unwrap();
        let here = scratch.path().display();
        sh(&format!("cd {here}; mkdir -p outside/inner in/mount; mount --bind outside in/mount"));
        let outcomes = roots(&scratch.path().join("in")).map(|root| {
            let by_name = root.open_in(&root.directory, b"mount", OFlags::PATH).map(drop);
            [open(&root, "mount"), open(&root, "mount/inner"), by_name]
        });
        sh(&format!("umount --lazy {here}/in/mount"));
        assert_eq!(outcomes, [[Err(Errno::XDEV); 3]; 2]);
    }
}
