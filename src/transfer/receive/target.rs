//! The three kinds of target, behind the few steps in which they differ.

use std::{collections::HashSet, path::Path, sync::Arc};

use crate::{
    digest::Digest,
    error::{Result, bail, failure},
    text::quoted,
    transfer::read::{ReadSettings, read_like},
    volume::{
        device_target::DeviceTarget,
        file_target::FileTarget,
        handle::Storage,
        image_directory::ImageDirectory,
        pages::PAGE_BYTES,
        sink::Sink,
        tree::{Losses, Metadata, TreePath, TreeTarget},
    },
    wire::control::Compare,
};

pub(crate) enum Target {
    Device(DeviceTarget),
    File(FileTarget, Option<ImageDirectory>),
    Tree(TreeTarget),
}

impl Target {
    /// None for a tree.
    pub(crate) fn image(&self) -> Option<&Arc<Sink>> {
        match self {
            Self::Device(device) => Some(&device.sink),
            Self::File(file, _) => Some(&file.sink),
            Self::Tree(_) => None,
        }
    }

    /// Gives an image that was opened with no size the one that its stream turned out to have.
    pub(crate) fn end_at(&mut self, size: u64) -> Result<()> {
        let sink = match self {
            Self::Device(device) => Arc::get_mut(&mut device.sink),
            Self::File(file, _) => Arc::get_mut(&mut file.sink),
            Self::Tree(_) => None,
        };
        sink.ok_or_else(|| failure!(Storage, "the image is still being written, which is a bug"))?
            .end_at(size)
    }

    /// What the user should know about an image from a source with such sectors.
    pub(crate) fn notes(&self, source_sector_bytes: Option<usize>) -> Vec<String> {
        let (size, sector_bytes, mut notes) = match self {
            Self::Device(device) => (device.sink.size, Some(device.sector_bytes), device.notes()),
            Self::File(file, _) => (file.sink.size, file.direct_alignment(), Vec::new()),
            Self::Tree(_) => return Vec::new(),
        };
        if let (Self::Device(device), Some(theirs)) = (self, source_sector_bytes)
            && theirs != device.sector_bytes
        {
            notes.push(format!(
                "the source has sectors of {theirs} bytes and the target of {}; a partition table or \
                 filesystem made for one may not work on the other",
                device.sector_bytes
            ));
        }
        notes.extend(sector_bytes.and_then(|sector| unaligned(size, sector)));
        notes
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

    pub(crate) fn sync(&self, first_page_has_data: bool) -> Result<()> {
        match self {
            Self::Device(device) => device.seal(first_page_has_data),
            Self::File(file, _) => file.sink.handle.sync(),
            Self::Tree(tree) => tree.sync(),
        }
    }

    /// Where the content is until it is published.
    pub(crate) fn working_path(&self) -> &Path {
        match self {
            Self::Device(device) => device.sink.handle.path(),
            Self::File(file, _) => &file.working_path,
            Self::Tree(tree) => &tree.root.path,
        }
    }

    /// Reads the synced copy back from the storage.
    pub(crate) fn verify(
        &self,
        written: &Digest,
        left_out: HashSet<TreePath>,
        storage: &Arc<Storage>,
    ) -> Result<()> {
        let path = self.working_path();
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

    /// Takes the marker off. Gives what a tree's root could not keep of `root`.
    pub(crate) fn publish(&self, root: Option<&Metadata>) -> Result<Losses> {
        match self {
            Self::Device(_) => Ok(Losses::new()),
            Self::File(file, directory) => {
                file.publish()?;
                directory
                    .iter()
                    .try_for_each(|directory| directory.publish(&file.sink.handle.storage))?;
                Ok(Losses::new())
            }
            Self::Tree(tree) => tree.publish(root),
        }
    }
}

/// A file shorter than a page is no disk, and gets no advice about VMs.
fn unaligned(size: u64, sector_bytes: usize) -> Option<String> {
    (size > PAGE_BYTES as u64 && !size.is_multiple_of(sector_bytes as u64)).then(|| {
        format!(
            "the size, {size} bytes, was kept, but is not a multiple of the target's \
             {sector_bytes}-byte sectors; a VM may refuse the disk until it is grown to one"
        )
    })
}
