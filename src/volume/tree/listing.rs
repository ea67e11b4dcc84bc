//! Lists a directory of any size in byte order, in bounded memory.

use std::{collections::BinaryHeap, fs::File, mem::MaybeUninit};

use rustix::{
    fs::{FileType, OFlags, RawDir},
    io::Errno,
};

use super::{path::TreePath, reserved::LOST_AND_FOUND, root::Root};
use crate::{error::Result, text::quoted};

/// A directory with more names is read again for each further batch.
pub(crate) const BATCH_NAMES: usize = if cfg!(test) { 7 } else { 100_000 };

/// The names that count as content: not those that are reserved or excluded.
#[derive(Default)]
pub(crate) struct Listing {
    /// In falling order, so that the next name is last.
    batch: Vec<Box<[u8]>>,
    /// The greatest name in any batch so far.
    after: Box<[u8]>,
    complete: bool,
}

impl Listing {
    /// Lists only the names that sort after `name`.
    pub(crate) fn after(name: &[u8]) -> Self {
        Self { after: name.into(), ..Self::default() }
    }

    pub(crate) fn next(
        &mut self,
        root: &Root,
        directory: &TreePath,
    ) -> rustix::io::Result<Option<Box<[u8]>>> {
        if self.batch.is_empty() && !self.complete {
            self.read_batch(root, directory)?;
        }
        Ok(self.batch.pop())
    }

    fn read_batch(&mut self, root: &Root, directory: &TreePath) -> rustix::io::Result<()> {
        let mut least: BinaryHeap<Box<[u8]>> = BinaryHeap::new();
        let mut complete = true;
        for_each_content_name(root, directory, |name| {
            if name <= &*self.after {
                return;
            }
            if least.len() < BATCH_NAMES {
                least.push(name.into());
            } else if let Some(mut greatest) = least.peek_mut() {
                complete = false;
                if name < &**greatest {
                    *greatest = name.into();
                }
            }
        })?;
        self.complete = complete;
        self.after = least.peek().cloned().unwrap_or_default();
        self.batch = least.into_sorted_vec();
        // A directory that changes while it is read may list a name twice.
        self.batch.dedup();
        self.batch.reverse();
        Ok(())
    }
}

/// Visits the names that count as content, in no particular order.
pub(crate) fn for_each_content_name(
    root: &Root,
    path: &TreePath,
    mut visit: impl FnMut(&[u8]),
) -> rustix::io::Result<()> {
    let directory = root.open_directory(path)?;
    let is_excluded = |name: &[u8]| {
        let stat = || root.stat_in(&directory, name);
        let is_directory =
            || stat().is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir());
        !root.exclusions.patterns().is_empty()
            && path.join(name).is_some_and(|inner| root.exclusions.matches(&inner, is_directory))
    };
    for_each_name(&directory, |name| {
        let is_reserved = path.is_root() && root.reserves(name);
        if !is_reserved && !is_excluded(name) {
            visit(name);
        }
    })
}

/// Visits every name of a newly opened directory, in no particular order.
pub(crate) fn for_each_name(
    directory: &File,
    mut visit: impl FnMut(&[u8]),
) -> rustix::io::Result<()> {
    // Reading must not change the source's access times, where we are allowed to prevent that.
    match rustix::fs::fcntl_setfl(directory, OFlags::NOATIME) {
        Ok(()) | Err(Errno::PERM | Errno::INVAL) => {}
        Err(cause) => return Err(cause),
    }
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next() {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => visit(name),
        }
    }
    Ok(())
}

/// The first name in the root that counts as content and is not one of `except`.
pub(crate) fn first_name_except(root: &Root, except: &[&[u8]]) -> Result<Option<TreePath>> {
    let top = TreePath::default();
    let mut first: Option<Vec<u8>> = None;
    let listed = for_each_content_name(root, &top, |name| {
        if !except.contains(&name) && first.as_deref().is_none_or(|first| name < first) {
            first = Some(name.to_vec());
        }
    });
    listed.map_err(|cause| root.error("list", &top, cause))?;
    Ok(first.and_then(|name| top.join(&name)))
}

/// A note for each entry of the storage's that a user can see in the root and might look for.
pub(crate) fn storage_entry_notes(root: &Root) -> Vec<String> {
    let mut notes = Vec::new();
    if !root.storage_entries.is_empty()
        && let Ok(directory) = root.open_directory(&TreePath::default())
    {
        let listed = for_each_name(&directory, |name| {
            let path = TreePath::new(name).filter(|_| root.storage_entries.contains(&name.into()));
            notes.extend(path.map(|path| {
                format!("{} belongs to the storage, and was skipped", quoted(root.locate(&path)))
            }));
        });
        // The walk reports a root that cannot be listed.
        listed.ok();
    }
    notes
}

/// A note if the root's `lost+found` holds anything, as far as we may look into it.
pub(crate) fn lost_and_found_note(root: &Root) -> Option<String> {
    let path = TreePath::new(LOST_AND_FOUND)?;
    let mut has_content = false;
    if root
        .open_directory(&path)
        .and_then(|open| for_each_name(&open, |_| has_content = true))
        .is_err()
    {
        let stat = root.stat_in(&root.directory, LOST_AND_FOUND).ok()?;
        // Each directory inside it adds a link.
        has_content = !FileType::from_raw_mode(stat.st_mode).is_dir() || stat.st_nlink > 2;
    }
    has_content.then(|| {
        format!(
            "{} is not empty, and was skipped; to copy what it holds, move that out of it",
            quoted(root.locate(&path))
        )
    })
}
