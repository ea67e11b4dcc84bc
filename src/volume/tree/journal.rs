//! The marker in an unfinished directory. It lists what the clone created, so that a resume can tell
//! its own leftovers from someone else's files.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::fs::{FileExt, MetadataExt},
};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};

use super::{Root, TreePath};
use crate::{
    error::{Error, Result, bail},
    text::quoted,
    volume::{
        disk::{Call, Disk},
        marker::DIRECTORY_MARKER,
        pages::within_block,
    },
};

/// Eight-byte records follow: the XXH3-64 of each path, little-endian.
const HEADER: &[u8; 32] = b"pvclone: unfinished clone, v1  \n";
const HEADER_BYTES: u64 = HEADER.len() as u64;
/// Later records are not loaded, so those leftovers need `--delete`. 128 MiB of memory.
const MAX_RECORDS: u64 = 16 << 20;

pub(super) struct Journal {
    file: File,
    name: String,
    /// How many records earlier attempts left.
    inherited: u64,
    /// Those records, loaded when the first extra entry turns up.
    earlier: Mutex<Option<Vec<u64>>>,
}

impl Journal {
    /// Opens or creates the marker, durably.
    pub(super) fn open(root: &Root, disk: &dyn Disk) -> Result<Self> {
        let name = quoted(root.path.join(DIRECTORY_MARKER));
        let fail = |cause: std::io::Error| Error::storage(format_args!("write {name}"), cause);
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::APPEND | OFlags::NOFOLLOW;
        let opened = openat(
            &root.directory,
            DIRECTORY_MARKER,
            flags | OFlags::CLOEXEC,
            Mode::RUSR | Mode::WUSR,
        );
        let mut file = File::from(opened.map_err(|cause| fail(cause.into()))?);
        let found = file.metadata().map_err(fail)?;
        if !found.is_file() || found.nlink() > 1 {
            bail!(Refused, "{name} is not a marker that pvclone made; remove it");
        }
        let mut header = [0; HEADER.len()];
        let known = file.read_exact(&mut header).is_ok() && header == *HEADER;
        let inherited = if known { found.len().saturating_sub(HEADER_BYTES) / 8 } else { 0 };
        // A crash can leave half a record, or half the header.
        file.set_len(if known { HEADER_BYTES + inherited * 8 } else { 0 }).map_err(fail)?;
        if !known {
            file.write_all(HEADER).map_err(fail)?;
        }
        disk.perform(&file, Call::Sync).map_err(fail)?;
        Ok(Self { file, name, inherited, earlier: Mutex::new(None) })
    }

    /// Notes paths before they are created. Not synced: a lost record only asks for `--delete`.
    pub(super) fn record<'a>(&self, paths: impl IntoIterator<Item = &'a TreePath>) -> Result<()> {
        let records: Vec<u8> =
            paths.into_iter().flat_map(|path| path.key().to_le_bytes()).collect();
        (&self.file).write_all(&records).map_err(|cause| self.error("write", cause))
    }

    pub(super) fn created_earlier(&self, path: &TreePath) -> Result<bool> {
        let mut earlier = self.earlier.lock();
        if earlier.is_none() {
            *earlier = Some(self.load().map_err(|cause| self.error("read", cause))?);
        }
        Ok(earlier.as_ref().is_some_and(|keys| keys.binary_search(&path.key()).is_ok()))
    }

    pub(super) fn remove(&self, root: &Root) -> Result<()> {
        unlinkat(&root.directory, DIRECTORY_MARKER, AtFlags::empty())
            .map_err(|cause| self.error("remove", cause.into()))
    }

    fn load(&self) -> std::io::Result<Vec<u64>> {
        let mut keys = Vec::new();
        let mut chunk = [[0; 8]; 4096];
        let count = self.inherited.min(MAX_RECORDS);
        for first in (0..count).step_by(chunk.len()) {
            let records = &mut chunk[..within_block(count - first).min(4096)];
            self.file.read_exact_at(records.as_flattened_mut(), HEADER_BYTES + first * 8)?;
            keys.extend(records.iter().copied().map(u64::from_le_bytes));
        }
        keys.sort_unstable();
        Ok(keys)
    }

    fn error(&self, verb: &str, cause: std::io::Error) -> Error {
        Error::storage(format_args!("{verb} {}", self.name), cause)
    }
}
