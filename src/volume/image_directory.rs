//! A directory as the target of an image, which becomes its `disk.img`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{AtFlags, unlinkat},
    io::Errno,
};

use super::{
    file_target::sync_directory,
    handle::Storage,
    marker::{self, DIRECTORY_MARKER, IMAGE_NAME, PARTIAL_IMAGE_NAME},
    tree::{self, Root, TreePath},
};
use crate::{
    error::{Result, bail},
    options::ReceiveOptions,
    text::quoted,
};

const IMAGE_NAMES: &[&[u8]] = &[IMAGE_NAME.as_bytes(), PARTIAL_IMAGE_NAME.as_bytes()];

pub(crate) struct ImageDirectory {
    root: Arc<Root>,
    /// The image in it may be updated in place.
    pub(crate) may_update: bool,
    delete: bool,
}

impl ImageDirectory {
    /// Checks what else the directory holds, and writes nothing.
    pub(crate) fn open(path: &Path, options: &ReceiveOptions) -> Result<Self> {
        let root = Root::target(path)?;
        marker::lock(&root.directory, path)?;
        let may_update = options.overwrite || marker::refuse_unfinished(path).is_err();
        if !may_update && tree::other_than(&root, &[])?.is_some() {
            bail!(
                Refused,
                "the target {} is not empty; add --overwrite to update it in place",
                quoted(path)
            );
        }
        match tree::other_than(&root, IMAGE_NAMES)?.filter(|_| !options.delete) {
            Some(extra) if options.in_pod => {
                tracing::warn!(
                    "keeping {}, which the source does not have",
                    quoted(root.locate(&extra))
                );
            }
            Some(extra) => return Err(tree::extra_entry(&root, &extra)),
            None => {}
        }
        Ok(Self { root, may_update, delete: options.delete })
    }

    pub(crate) fn image_path(&self) -> PathBuf {
        self.root.path.join(IMAGE_NAME)
    }

    /// Whether [`Self::remove_extras`] will free space.
    pub(crate) fn will_shrink(&self) -> Result<bool> {
        Ok(self.delete && tree::other_than(&self.root, IMAGE_NAMES)?.is_some())
    }

    pub(crate) fn remove_extras(&self, storage: &Storage) -> Result<()> {
        if !self.delete {
            return Ok(());
        }
        tree::for_others_than(&self.root, IMAGE_NAMES, |extra| {
            tree::remove(&self.root, extra, |_| storage.monitor.check())
        })
    }

    /// Takes off the marker that an unfinished clone of a tree may have left.
    pub(crate) fn publish(&self, storage: &Storage) -> Result<()> {
        match unlinkat(&self.root.directory, DIRECTORY_MARKER, AtFlags::empty()) {
            Ok(()) => sync_directory(&self.root.path, storage),
            Err(Errno::NOENT) => Ok(()),
            Err(cause) => Err(self.root.error("finish", &TreePath::default(), cause)),
        }
    }
}
