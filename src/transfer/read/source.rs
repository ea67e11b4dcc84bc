//! A volume that is open for reading, as an image, as a tree, or ready to be either.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::OFlags;

use super::{
    plan::{Plan, ReadSettings},
    tree_plan::TreePlan,
};
use crate::{
    error::{Result, failure},
    text::quoted,
    volume::{
        handle::{Handle, Storage},
        marker::IMAGE_NAME,
        source::Content,
        tree::{Root, TreePath},
    },
};

pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) storage: Arc<Storage>,
    /// Present for a directory.
    pub(crate) root: Option<Arc<Root>>,
    /// The device or file itself, or a directory's `disk.img`.
    pub(crate) image: Option<Arc<Content>>,
    /// Entries of a directory that do not count, with all that is in them.
    pub(crate) left_out: HashSet<TreePath>,
}

impl Source {
    /// `prepare` may shorten the image, or mark its free blocks.
    pub(crate) fn open(
        path: &Path,
        live: bool,
        storage: &Arc<Storage>,
        prepare: impl FnOnce(&mut Content) -> Result<()>,
    ) -> Result<Self> {
        // A trailing slash changes nothing.
        let path: PathBuf = path.components().collect();
        let root = path.is_dir().then(|| Root::source(&path)).transpose()?;
        let mut image = match &root {
            Some(root) => image_in(root, storage)?,
            None => Some(Content::open(&path, live, storage)?),
        };
        image.as_mut().map(prepare).transpose()?;
        let storage = Arc::clone(storage);
        let image = image.map(Arc::new);
        Ok(Self { path, storage, root, image, left_out: HashSet::new() })
    }

    pub(crate) fn image(&self) -> Result<&Arc<Content>> {
        self.image.as_ref().ok_or_else(|| {
            failure!(
                Refused,
                "the directory {} has no {IMAGE_NAME}; clone it to a directory",
                quoted(&self.path)
            )
        })
    }

    /// The free blocks that are left out.
    pub(crate) fn free_bytes(&self) -> u64 {
        let free = self.image.iter().flat_map(|image| image.free.iter());
        free.map(|range| range.end - range.start).sum()
    }

    pub(super) fn plan(&self, settings: ReadSettings) -> Result<Plan> {
        match self.root.as_ref().filter(|_| settings.as_tree) {
            Some(root) => Ok(Plan::Tree(Box::new(TreePlan::new(self, root, settings)?))),
            None => Ok(Plan::image(self.image()?, settings)),
        }
    }
}

/// Exactly `disk.img`, and only if it is a regular file.
fn image_in(root: &Root, storage: &Arc<Storage>) -> Result<Option<Content>> {
    let path = root.path.join(IMAGE_NAME);
    if !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Ok(None);
    }
    let fail = |cause| crate::Error::storage(format_args!("read {}", quoted(&path)), cause);
    let file =
        root.open_in(&root.directory, IMAGE_NAME.as_bytes(), OFlags::NONBLOCK).map_err(fail)?;
    let stat = super::load::settle(&file).map_err(fail)?;
    Ok(Some(Content::of_file(Handle::new(file, path, storage)?, &stat)))
}
