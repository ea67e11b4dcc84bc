//! The three kinds of target, behind the few steps in which they differ.

use std::{collections::HashSet, sync::Arc};

use crate::{
    digest::Digest,
    error::{Result, bail},
    text::quoted,
    transfer::read::{ReadSettings, read_like},
    volume::{
        device_target::DeviceTarget,
        file_target::FileTarget,
        handle::Storage,
        image_folder::ImageFolder,
        sink::Sink,
        tree::{Losses, Metadata, TreePath, TreeTarget},
    },
    wire::control::Compare,
};

pub(super) enum Target {
    Device(DeviceTarget),
    File(FileTarget, Option<ImageFolder>),
    Tree(TreeTarget),
}

impl Target {
    /// None for a tree.
    pub(super) fn image(&self) -> Option<&Arc<Sink>> {
        match self {
            Self::Device(device) => Some(&device.sink),
            Self::File(file, _) => Some(&file.sink),
            Self::Tree(_) => None,
        }
    }

    pub(super) fn compare(&self) -> Compare {
        match self {
            Self::Device(device) if device.sink.is_clean() => Compare::Never,
            Self::Device(_) => Compare::Sampled,
            Self::File(file, _) if file.has_base => Compare::Always,
            Self::Tree(tree) if !tree.fresh => Compare::Always,
            _ => Compare::Never,
        }
    }

    pub(super) fn sync(&self, first_page_has_data: bool) -> Result<()> {
        match self {
            Self::Device(device) => device.seal(first_page_has_data),
            Self::File(file, _) => file.sink.handle.sync(),
            Self::Tree(tree) => tree.sync(),
        }
    }

    /// Reads the synced copy back from the storage.
    pub(super) fn verify(
        &self,
        written: &Digest,
        left_out: HashSet<TreePath>,
        storage: &Arc<Storage>,
    ) -> Result<()> {
        let path = match self {
            Self::Device(device) => device.sink.handle.path(),
            Self::File(file, _) => &file.working_path,
            Self::Tree(tree) => &tree.root.path,
        };
        self.image().inspect(|sink| sink.handle.drop_cache(0..0));
        let found =
            read_like(path, written, storage, ReadSettings::OWN_TARGET, left_out)?.digests().0;
        if found != *written {
            bail!(
                Mismatch,
                "the target {} reads back as {found}, but {written} was written; check its storage, \
                 and that nothing else writes to it",
                quoted(path)
            );
        }
        Ok(())
    }

    /// Takes the mark off. Gives what a tree's root could not keep of `root`.
    pub(super) fn publish(&self, root: &Metadata) -> Result<Losses> {
        match self {
            Self::Device(_) => Ok(Losses::new()),
            Self::File(file, folder) => {
                file.publish()?;
                folder.iter().try_for_each(|folder| folder.publish(&file.sink.handle.storage))?;
                Ok(Losses::new())
            }
            Self::Tree(tree) => tree.publish(root),
        }
    }
}
