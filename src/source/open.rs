//! A volume that is open for reading, as an image, as a tree, or ready to be either.

use std::{
    collections::HashSet,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{FileType, OFlags, Stat, fcntl_setfl, fstat},
    io::Errno,
};

use super::file::SourceFile;
use crate::{
    error::{Result, failure},
    text::quoted,
    volume::{
        handle::Handle,
        marker::IMAGE_NAME,
        storage::Storage,
        tree::{Exclusions, Mounts, Root, TreePath, unless_vanished},
    },
};

pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) storage: Arc<Storage>,
    contents: Contents,
    /// Entries of a directory that do not count, with all that is in them.
    pub(crate) left_out: HashSet<TreePath>,
}

enum Contents {
    Image(Arc<SourceFile>),
    /// With its `disk.img`, if it has one.
    Directory(Arc<Root>, Option<Arc<SourceFile>>),
}

impl Source {
    /// `prepare` may shorten the image, or say which of its blocks are free.
    pub(crate) fn open(
        path: &Path,
        live: bool,
        exclusions: &Exclusions,
        storage: &Arc<Storage>,
        prepare: impl FnOnce(&mut SourceFile) -> Result<()>,
    ) -> Result<Self> {
        // A trailing slash changes nothing.
        let path: PathBuf = path.components().collect();
        if path.is_dir() {
            let root = Root::open(&path, Mounts::Enter, exclusions, storage)?;
            return Self::of_directory(root, prepare);
        }
        let mut image = SourceFile::open(&path, live, storage)?;
        prepare(&mut image)?;
        let contents = Contents::Image(Arc::new(image));
        Ok(Self { path, storage: Arc::clone(storage), contents, left_out: HashSet::new() })
    }

    pub(crate) fn of_directory(
        root: Root,
        prepare: impl FnOnce(&mut SourceFile) -> Result<()>,
    ) -> Result<Self> {
        let mut image = image_in(&root)?;
        image.as_mut().map(prepare).transpose()?;
        Ok(Self {
            path: root.path.clone(),
            storage: Arc::clone(&root.storage),
            contents: Contents::Directory(Arc::new(root), image.map(Arc::new)),
            left_out: HashSet::new(),
        })
    }

    /// Present for a directory.
    pub(crate) fn root(&self) -> Option<&Arc<Root>> {
        match &self.contents {
            Contents::Image(_) => None,
            Contents::Directory(root, _) => Some(root),
        }
    }

    /// The device or file itself, or a directory's `disk.img`.
    pub(crate) fn image(&self) -> Option<&Arc<SourceFile>> {
        match &self.contents {
            Contents::Image(image) => Some(image),
            Contents::Directory(_, image) => image.as_ref(),
        }
    }

    pub(crate) fn require_image(&self) -> Result<&Arc<SourceFile>> {
        self.image().ok_or_else(|| {
            let name = quoted(&self.path);
            failure!(Refused, "the directory {name} has no {IMAGE_NAME}; clone it to a directory")
        })
    }

    /// The free blocks that are left out.
    pub(crate) fn free_bytes(&self) -> u64 {
        let free = self.image().into_iter().flat_map(|image| image.free.iter());
        free.map(|range| range.end - range.start).sum()
    }
}

/// Opens an entry of the given type, and fails with `ENOENT` if its name has another by now.
pub(super) fn open_entry(
    root: &Root,
    parent: &File,
    name: &[u8],
    kind: FileType,
) -> rustix::io::Result<(File, Stat)> {
    let flags = match kind {
        // If a FIFO has taken its place, the open must not wait for a writer.
        FileType::RegularFile => OFlags::NONBLOCK | OFlags::NOCTTY,
        FileType::Directory => OFlags::DIRECTORY,
        _ => OFlags::PATH,
    };
    let has_kind = |stat: &Stat| FileType::from_raw_mode(stat.st_mode) == kind;
    let file = root.open_in(parent, name, flags).map_err(|cause| {
        // What has taken its place may refuse to be opened in any way of its own.
        let is_replaced = root.stat_in(parent, name).is_ok_and(|now| !has_kind(&now));
        if is_replaced { Errno::NOENT } else { cause }
    })?;
    if kind.is_file() {
        // This makes it blocking again, and spares its access time where that is allowed.
        fcntl_setfl(&file, OFlags::NOATIME).or_else(|_| fcntl_setfl(&file, OFlags::empty()))?;
    }
    let stat = fstat(&file)?;
    if has_kind(&stat) { Ok((file, stat)) } else { Err(Errno::NOENT) }
}

/// Exactly `disk.img`, and only if it is a regular file.
fn image_in(root: &Root) -> Result<Option<SourceFile>> {
    let name = IMAGE_NAME.as_bytes();
    let path = TreePath::new(name).unwrap_or_default();
    let stat = root.stat_in(&root.directory, name);
    if !stat.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
        || root.exclusions.cover(&path, false)
    {
        return Ok(None);
    }
    let opened = open_entry(root, &root.directory, name, FileType::RegularFile);
    let Some((file, stat)) = unless_vanished(root, opened, &path, true)? else {
        return Ok(None);
    };
    Ok(Some(SourceFile::of_file(Handle::new(file, root.locate(&path), &root.storage)?, &stat)))
}
