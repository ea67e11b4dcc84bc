//! Tells whether a tree has changed, without opening any file.

use std::sync::Arc;

use twox_hash::XxHash3_128;

use super::file::changed;
use crate::{
    error::Result,
    volume::{
        pages::BLOCK_BYTES,
        tree::{
            Found, Root, Time, TreePath, Walk, allocated_bytes, link_count, modified, size_bytes,
        },
    },
};

/// What a walk saw, in enough detail to tell whether any data changed before another walk.
#[derive(Clone, Default)]
pub(crate) struct TreeFingerprint {
    hasher: XxHash3_128,
    /// The bytes that files have allocated, with hard links counted once.
    pub(crate) mapped_bytes: u64,
    /// The entry written to last: the likeliest cause of a difference.
    newest: Option<(Time, TreePath)>,
}

impl TreeFingerprint {
    /// Walks a tree without opening any file. `check_cancelled` can end it early.
    pub(crate) fn take(root: &Arc<Root>, check_cancelled: impl Fn() -> Result<()>) -> Result<Self> {
        let mut fingerprint = Self::default();
        let mut walk = Walk::new(root, TreePath::default(), true)?;
        while let Some(found) = walk.next()? {
            check_cancelled()?;
            fingerprint.count(&found);
        }
        Ok(fingerprint)
    }

    /// Fails if this later fingerprint differs from the earlier one.
    pub(crate) fn check_same_as(&self, earlier: &Self, root: &Root) -> Result<()> {
        if self.hasher.finish_128() == earlier.hasher.finish_128() {
            return Ok(());
        }
        let newest = self.newest.as_ref().map(|(_, path)| path.clone()).unwrap_or_default();
        Err(changed(&root.locate(&newest)))
    }

    pub(super) fn count(&mut self, found: &Found) {
        let stat = &found.stat;
        let time = modified(&found.stat);
        self.hasher.write(found.path.as_bytes());
        self.hasher.write(&(stat.st_mode & !0o7777).to_be_bytes());
        if !found.kind().is_dir() {
            for number in [size_bytes(stat), time.0.cast_unsigned(), time.1.into()] {
                self.hasher.write(&number.to_be_bytes());
            }
        }
        if found.kind().is_file() {
            let mapped = match size_bytes(stat) <= BLOCK_BYTES as u64 {
                true => size_bytes(stat),
                false => allocated_bytes(stat).min(size_bytes(stat)),
            };
            self.mapped_bytes += mapped / link_count(stat).max(1);
        }
        // A new file and its directory get the same time, and the file is the better name.
        if self.newest.as_ref().is_none_or(|(newest, _)| time > *newest) {
            self.newest = Some((time, found.path.clone()));
        }
    }
}
