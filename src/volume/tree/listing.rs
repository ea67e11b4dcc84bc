//! Lists a directory of any size in byte order, in bounded memory.

use std::{collections::BinaryHeap, fs::File, mem::MaybeUninit};

use rustix::{
    fs::{OFlags, RawDir},
    io::{Errno, Result},
};

use super::{Root, TreePath};
use crate::volume::marker::DIRECTORY_MARKER;

/// A directory with more names is read again for each further lot.
const LOT_NAMES: usize = if cfg!(test) { 7 } else { 100_000 };

#[derive(Default)]
pub(super) struct Listing {
    /// In falling order, so that the next name is last.
    lot: Vec<Box<[u8]>>,
    /// The greatest name in any lot so far.
    after: Box<[u8]>,
    complete: bool,
}

impl Listing {
    pub(super) fn peek(&mut self, root: &Root, directory: &TreePath) -> Result<Option<&[u8]>> {
        if self.lot.is_empty() && !self.complete {
            self.read_lot(&open_quietly(root, directory)?, directory.is_root())?;
        }
        Ok(self.lot.last().map(AsRef::as_ref))
    }

    pub(super) fn next(&mut self, root: &Root, directory: &TreePath) -> Result<Option<Box<[u8]>>> {
        self.peek(root, directory)?;
        Ok(self.lot.pop())
    }

    fn read_lot(&mut self, directory: &File, at_root: bool) -> Result<()> {
        let mut least: BinaryHeap<Box<[u8]>> = BinaryHeap::new();
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut entries = RawDir::new(directory, &mut buffer);
        self.complete = true;
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name <= &*self.after
                || matches!(name, b"." | b"..")
                || (at_root && is_reserved(name))
            {
                continue;
            }
            if least.len() < LOT_NAMES {
                least.push(name.into());
            } else if let Some(mut greatest) = least.peek_mut() {
                self.complete = false;
                if name < &**greatest {
                    *greatest = name.into();
                }
            }
        }
        self.after = least.peek().cloned().unwrap_or_default();
        self.lot = least.into_sorted_vec();
        self.lot.reverse();
        Ok(())
    }
}

/// The names in a root that are no part of the volume's content.
pub(crate) fn is_reserved(name: &[u8]) -> bool {
    name == b"lost+found" || name == DIRECTORY_MARKER.as_bytes()
}

/// Reading must not change the source's access times, where we are allowed to prevent that.
fn open_quietly(root: &Root, path: &TreePath) -> Result<File> {
    let directory = root.open_directory(path)?;
    match rustix::fs::fcntl_setfl(&directory, OFlags::NOATIME) {
        Ok(()) | Err(Errno::PERM | Errno::INVAL) => Ok(directory),
        Err(cause) => Err(cause),
    }
}
