//! Reaches into a tree by descriptors, so that no link or race can lead outside it.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat, openat2},
    io::Errno,
};

use super::TreePath;
use crate::{
    error::{Error, Result},
    text::quoted,
};

const PATH_MAX: usize = 4096;

pub(crate) struct Root {
    pub(crate) directory: File,
    pub(crate) path: PathBuf,
    resolve: ResolveFlags,
    has_openat2: AtomicBool,
}

impl Root {
    /// A source, which includes what is mounted inside it.
    pub(crate) fn source(path: &Path) -> Result<Arc<Self>> {
        Self::open(path, ResolveFlags::empty())
    }

    /// A target, which ends where another mount begins.
    pub(crate) fn target(path: &Path) -> Result<Arc<Self>> {
        Self::open(path, ResolveFlags::NO_XDEV)
    }

    fn open(path: &Path, resolve: ResolveFlags) -> Result<Arc<Self>> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = rustix::fs::open(path, flags, Mode::empty())
            .map_err(|cause| Error::storage(format_args!("open {}", quoted(path)), cause))?;
        Ok(Arc::new(Self {
            directory: directory.into(),
            path: path.to_owned(),
            resolve: resolve | ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
            has_openat2: AtomicBool::new(true),
        }))
    }

    /// For messages only: the result may be too long to open.
    pub(crate) fn locate(&self, path: &TreePath) -> PathBuf {
        if path.is_root() { self.path.clone() } else { self.path.join(path) }
    }

    pub(crate) fn error(&self, verb: &str, path: &TreePath, cause: impl Into<io::Error>) -> Error {
        Error::storage(format_args!("{verb} {}", quoted(self.locate(path))), cause)
    }

    pub(crate) fn open_directory(&self, path: &TreePath) -> rustix::io::Result<File> {
        let whole = if path.is_root() { b"." } else { path.as_bytes() };
        if whole.len() < PATH_MAX
            && let Some(outcome) = self.resolve_at(&self.directory, whole, OFlags::DIRECTORY)
        {
            return outcome;
        }
        let mut directory = self.open_in(&self.directory, b".", OFlags::DIRECTORY)?;
        for name in path.names() {
            directory = self.open_in(&directory, name, OFlags::DIRECTORY)?;
        }
        Ok(directory)
    }

    /// Opens one name without following it.
    pub(crate) fn open_in(
        &self,
        directory: &File,
        name: &[u8],
        flags: OFlags,
    ) -> rustix::io::Result<File> {
        self.resolve_at(directory, name, flags).unwrap_or_else(|| {
            let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            openat(directory, name, flags, Mode::empty()).map(File::from)
        })
    }

    /// None where the kernel or a seccomp profile has no `openat2`.
    fn resolve_at(
        &self,
        from: &File,
        path: &[u8],
        flags: OFlags,
    ) -> Option<rustix::io::Result<File>> {
        if !self.has_openat2.load(Relaxed) {
            return None;
        }
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match openat2(from, path, flags, Mode::empty(), self.resolve) {
            Err(Errno::NOSYS) => {
                self.has_openat2.store(false, Relaxed);
                None
            }
            // Old seccomp profiles answer EPERM. If the file itself does, `openat` will say so.
            Err(Errno::PERM | Errno::AGAIN) => None,
            outcome => Some(outcome.map(File::from)),
        }
    }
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

    use super::*;

    #[test]
    fn links_are_not_followed_with_or_without_openat2() {
        let scratch = tempfile::tempdir().unwrap();
        fs::create_dir_all(scratch.path().join("real/inner")).unwrap();
        symlink("real", scratch.path().join("link")).unwrap();
        for has_openat2 in [true, false] {
            let root = Root::target(scratch.path()).unwrap();
            root.has_openat2.store(has_openat2, Relaxed);
            let opens = |path: &str| root.open_directory(&TreePath::new(path).unwrap()).is_ok();
            assert!(opens("") && opens("real/inner"));
            assert!(!opens("link") && !opens("link/inner"));
        }
    }
}
