//! What a target knows about a source before its data comes, and what it can ask.

use crate::{
    error::Result,
    volume::outline::{Detail, Outlined},
};

pub(crate) enum SourceShape {
    Image(ImageShape),
    Directory(DirectoryShape),
}

#[derive(Clone)]
pub(crate) struct ImageShape {
    pub(crate) size: u64,
    /// The most that can be data.
    pub(crate) mapped_bytes: u64,
    /// Present for a device.
    pub(crate) sector_bytes: Option<usize>,
    pub(crate) mode: u32,
    /// The last name of its path, for messages.
    pub(crate) name: Option<String>,
}

#[derive(Clone)]
pub(crate) struct DirectoryShape {
    /// Its `disk.img`.
    pub(crate) image: Option<ImageShape>,
    /// Another of its names, quoted, if it has any.
    pub(crate) other_name: Option<String>,
    /// The most that a copy can take, if the source's filesystem tells without a walk.
    pub(crate) at_most: Option<Usage>,
}

/// An amount of a filesystem.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) bytes: u64,
    pub(crate) inodes: u64,
}

impl Usage {
    /// None if `other` is more, in bytes or in inodes.
    pub(super) fn less(self, other: Self) -> Option<Self> {
        Some(Self {
            bytes: self.bytes.checked_sub(other.bytes)?,
            inodes: self.inodes.checked_sub(other.inodes)?,
        })
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            inodes: self.inodes.saturating_add(other.inodes),
        }
    }
}

/// Each answer costs a pass over the source, so a target asks only when it must.
pub(crate) trait SourceQuestions {
    /// The space that the image takes in a sparse file, found by reading all of it.
    fn measure_image(&self) -> Result<u64>;

    /// False for a sender that is too old.
    fn can_outline(&self) -> bool;

    /// Gives `visit` the outline of the whole directory if `as_tree`, and otherwise of the image.
    fn outline(
        &self,
        as_tree: bool,
        detail: Detail,
        visit: &mut (dyn FnMut(Outlined) -> Result<()> + Send),
    ) -> Result<()>;
}
