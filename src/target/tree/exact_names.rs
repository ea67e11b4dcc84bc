//! Tells whether an entry that a name leads to really has that name.
//!
//! SMB, exFAT and others fold names together: by case, by Unicode form or by a final dot. Opening
//! `readme` may then open `README`. Only a directory's listing shows the name as it is stored.

use std::collections::{HashMap, HashSet};

use parking_lot::{Mutex, MutexGuard};
use twox_hash::XxHash3_64;

use crate::{
    error::Result,
    volume::tree::{Root, TreePath, for_each_name},
};

/// In all the listings that are remembered; at most 36 MiB. A larger directory is not checked
/// before it is written to, but the check afterwards still fails the clone.
const MAX_NAMES: usize = 3 << 20;
const MAX_DIRECTORIES: usize = 100_000;

#[derive(Default)]
pub(super) struct ExactNames {
    /// By the key of a directory's path: the hashes of its names, or None if they are too many.
    listings: Mutex<HashMap<u64, Option<HashSet<u64>>>>,
    /// The keys of directories whose whole path is known to be exact.
    directories: Mutex<HashSet<u64>>,
    /// Held while a directory is made, so that other threads do not take it for someone else's.
    making: [Mutex<()>; 16],
}

impl ExactNames {
    /// Whether the last name of an existing path is listed just as it is written.
    pub(super) fn is_listed(&self, root: &Root, path: &TreePath) -> Result<bool> {
        let (directory, name) = path.split();
        let is_in = |names: &Option<HashSet<u64>>| {
            names.as_ref().is_none_or(|names| names.contains(&XxHash3_64::oneshot(name)))
        };
        let mut listings = self.listings.lock();
        // A remembered listing may be older than the entry.
        if listings.get(&directory.key()).is_some_and(is_in) {
            return Ok(true);
        }
        listings.remove(&directory.key());
        let remembered: usize = listings.values().flatten().map(HashSet::len).sum();
        if remembered > MAX_NAMES / 2 || listings.len() > 1000 {
            listings.clear();
        }
        let mut names = Some(HashSet::new());
        let add = |name: &[u8]| {
            names.take_if(|names| names.len() >= MAX_NAMES / 2);
            names.as_mut().map(|names| names.insert(XxHash3_64::oneshot(name)));
        };
        let listed = root.open_directory(&directory).and_then(|open| for_each_name(&open, add));
        listed.map_err(|cause| root.error("list", &directory, cause))?;
        Ok(is_in(listings.entry(directory.key()).or_insert(names)))
    }

    pub(super) fn knows_directory(&self, path: &TreePath) -> bool {
        path.is_root() || self.directories.lock().contains(&path.key())
    }

    pub(super) fn remember_directory(&self, path: &TreePath) {
        let mut directories = self.directories.lock();
        if directories.len() >= MAX_DIRECTORIES {
            directories.clear();
        }
        directories.insert(path.key());
    }

    /// For a directory that is finished or removed.
    pub(super) fn forget(&self, directory: &TreePath) {
        self.listings.lock().remove(&directory.key());
        self.directories.lock().remove(&directory.key());
    }

    pub(super) fn lock_for_making(&self, directory: &TreePath) -> MutexGuard<'_, ()> {
        self.making[usize::from(directory.key().to_le_bytes()[0]) % self.making.len()].lock()
    }
}
