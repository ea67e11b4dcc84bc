//! A directory as the target of an image, which becomes its `disk.img`.

use std::{path::PathBuf, sync::Arc};

use super::{
    location::{Location, check_still_named},
    lock::lock_directory,
    policy::Extras,
    tree::{place_xattr_marker, remove, remove_marker},
};
use crate::{
    error::{Result, bail},
    text::quoted,
    volume::{
        marker::{self, IMAGE_NAME, PARTIAL_IMAGE_NAME},
        tree::{Listing, Mounts, Root, TreePath, first_name_except, storage_entry_notes},
    },
};

const IMAGE_NAMES: &[&[u8]] = &[IMAGE_NAME.as_bytes(), PARTIAL_IMAGE_NAME.as_bytes()];

pub(super) struct ImageDirectory {
    pub(super) root: Arc<Root>,
    /// Its `disk.img` may be replaced.
    pub(super) may_update: bool,
    /// It holds other entries, and they are to go.
    pub(super) removes_extras: bool,
}

impl ImageDirectory {
    /// Checks what else the directory holds, and writes nothing. `source_name` is for messages.
    pub(super) fn open(location: &Location, source_name: Option<&str>) -> Result<Self> {
        let Location { path, policy, storage, .. } = location;
        let root = Arc::new(Root::open(path, Mounts::Stop, &policy.exclusions, storage)?);
        lock_directory(&root.directory, path)?;
        let may_update = policy.overwrite || marker::has_directory_marker(path);
        let extra = first_name_except(&root, IMAGE_NAMES)?;
        match (&extra, policy.extras) {
            (None, _) => {}
            (Some(_), Extras::Delete) if may_update => {}
            (Some(extra), Extras::Keep) if may_update => {
                let extra = quoted(root.locate(extra));
                tracing::warn!("keeping {extra}, which the source does not have");
            }
            // Whoever types this most likely expects what `cp` does, and must not be led to delete.
            (Some(extra), _) => bail!(
                Refused,
                "the target {} is a directory that is not empty: it holds {}. To put the image \
                 beside that, give {} as the target",
                quoted(path),
                quoted(extra),
                quoted(path.join(source_name.unwrap_or(IMAGE_NAME)))
            ),
        }
        let removes_extras = extra.is_some() && policy.extras == Extras::Delete;
        Ok(Self { root, may_update, removes_extras })
    }

    pub(super) fn image_path(&self) -> PathBuf {
        self.root.path.join(IMAGE_NAME)
    }

    pub(super) fn notes(&self) -> Vec<String> {
        storage_entry_notes(&self.root)
    }

    /// Visits each entry in the root that is to go.
    pub(super) fn for_each_extra(
        &self,
        mut visit: impl FnMut(&TreePath) -> Result<()>,
    ) -> Result<()> {
        let top = TreePath::default();
        let mut listing = Listing::default();
        while self.removes_extras
            && let Some(name) = listing
                .next(&self.root, &top)
                .map_err(|cause| self.root.error("list", &top, cause))?
        {
            top.join(&name)
                .filter(|_| !IMAGE_NAMES.contains(&&*name))
                .iter()
                .try_for_each(&mut visit)?;
        }
        Ok(())
    }

    pub(super) fn remove_extras(&self) -> Result<()> {
        self.for_each_extra(|extra| remove(&self.root, extra, |_| Ok(true)).map(drop))
    }

    /// For a volume too full for even an empty image. False if nothing could be freed.
    pub(super) fn make_room(&self) -> Result<bool> {
        let is_marked = self.removes_extras && place_xattr_marker(&self.root).is_ok();
        if is_marked { self.remove_extras().map(|()| true) } else { Ok(false) }
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        check_still_named(&self.root.directory, &self.root.path)
    }

    /// Takes off the marker that making room, or an unfinished clone of a tree, may have left.
    pub(super) fn publish(&self) -> Result<()> {
        remove_marker(&self.root)
    }
}
