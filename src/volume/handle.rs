//! An open file or device: direct I/O, and a buffered fallback that leaves no cache behind.

use std::{
    fs::File,
    io,
    num::NonZeroU64,
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rustix::fs::{Advice, fadvise};
use rustix::io::Errno;

use super::{
    buffer,
    disk::Call,
    pages::{PAGE_BYTES, Pages, within_block},
    piece::Piece,
    storage::{Direct, Storage},
};
use crate::{
    error::{Error, Result, errno, failure},
    text::quoted,
};

pub(crate) struct Handle {
    pub(crate) file: File,
    pub(crate) storage: Arc<Storage>,
    path: PathBuf,
    direct: AtomicBool,
    /// What offsets and lengths are multiples of, in reads of headers and maps.
    alignment: usize,
}

impl Handle {
    /// Uses direct I/O as the end's setting says.
    pub(crate) fn new(file: File, path: PathBuf, storage: &Arc<Storage>) -> Result<Self> {
        let handle = Self::buffered(file, path, storage);
        if storage.direct != Direct::Never {
            match handle.call(Call::SetDirect(true)) {
                Ok(_) => handle.direct.store(true, Relaxed),
                Err(cause) if errno(&cause) == Errno::INVAL => handle.fall_back(&cause)?,
                Err(cause) => return Err(handle.error("prepare", cause)),
            }
        }
        if !handle.is_direct() {
            // Read-ahead would leave pages in the cache that no request then drops.
            fadvise(&handle.file, 0, None, Advice::Random).ok();
        }
        Ok(handle)
    }

    pub(crate) fn buffered(file: File, path: PathBuf, storage: &Arc<Storage>) -> Self {
        let storage = Arc::clone(storage);
        let direct = AtomicBool::new(false);
        Self { file, storage, path, direct, alignment: PAGE_BYTES }
    }

    /// For a device, whose sectors may be larger than a page.
    pub(super) fn with_sectors(self, sector_bytes: usize) -> Self {
        Self { alignment: self.alignment.max(sector_bytes), ..self }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.direct.load(Relaxed)
    }

    /// Tells the summary that another program has used the file as we would.
    pub(crate) fn count_as_used(&self) {
        self.storage.used_direct.fetch_or(self.is_direct(), Relaxed);
    }

    pub(crate) fn call(&self, call: Call<'_>) -> io::Result<u64> {
        self.storage.disk.perform(&self.file, call)
    }

    pub(crate) fn error(&self, verb: &str, cause: impl Into<io::Error>) -> Error {
        Error::storage(format_args!("{verb} {}", quoted(&self.path)), cause)
    }

    /// Reads `pages` of a piece into its slot. False if the file ended first; the rest is zeroed.
    pub(crate) fn read_pages(&self, piece: &Piece, pages: Pages, slot: &mut [u8]) -> Result<bool> {
        let mut whole = true;
        for run in pages.bridged().byte_runs(piece.length) {
            let buffer = &mut slot[run.start..run.end.next_multiple_of(PAGE_BYTES)];
            let read = self.read(buffer, piece.offset + run.start as u64, run.len())?;
            buffer[read.min(run.len())..].fill(0);
            whole &= read >= run.len();
        }
        Ok(whole)
    }

    /// Reads at any alignment, through a buffer of its own. For headers and maps.
    pub(crate) fn read_unaligned(&self, into: &mut [u8], offset: u64) -> Result<()> {
        let lead = within_block(offset % self.alignment as u64);
        let wanted = lead + into.len();
        let mut buffer = buffer::aligned(wanted.next_multiple_of(self.alignment))?;
        if self.read(&mut buffer, offset - lead as u64, wanted)? < wanted {
            return Err(self.error("read", io::ErrorKind::UnexpectedEof));
        }
        into.copy_from_slice(&buffer[lead..wanted]);
        Ok(())
    }

    /// Writes an aligned buffer. In buffered mode the caller must [`Self::evict`] it.
    pub(crate) fn write(&self, mut buffer: &[u8], mut offset: u64) -> Result<()> {
        while !buffer.is_empty() {
            let written = self.transfer("write", offset, || {
                match self.call(Call::Write(buffer, offset))? {
                    0 => Err(Errno::NOSPC.into()),
                    written => Ok(written),
                }
            })?;
            buffer = &buffer[written..];
            offset += written as u64;
        }
        Ok(())
    }

    /// Writes a range's dirty pages out and drops them, since they count against a pod's limit.
    pub(crate) fn evict(&self, range: Range<u64>) -> Result<()> {
        // The wait consumes a write error that fsync would have reported, so it must not be lost.
        match self.call(Call::AwaitWriteBack(range.clone())) {
            Err(cause) if errno(&cause) == Errno::NOSYS => self.sync()?,
            Err(cause) => return Err(self.error("write", cause)),
            Ok(_) => {}
        }
        self.drop_cache(range);
        Ok(())
    }

    /// Drops clean pages. An empty range means up to the end.
    pub(crate) fn drop_cache(&self, range: Range<u64>) {
        let length = NonZeroU64::new((range.end - range.start).next_multiple_of(PAGE_BYTES as u64));
        fadvise(&self.file, range.start, length, Advice::DontNeed).ok();
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.call(Call::Sync).map(drop).map_err(|cause| self.error("sync", cause))
    }

    /// Fails if the storage reports a failed write when the file is closed.
    pub(crate) fn check_close(&self) -> Result<()> {
        self.call(Call::Close).map(drop).map_err(|cause| self.error("write", cause))
    }

    /// The length of a file. That of a device reads as 0.
    pub(crate) fn length(&self) -> Result<u64> {
        self.file.metadata().map(|found| found.len()).map_err(|cause| self.error("measure", cause))
    }

    pub(crate) fn set_length(&self, length: u64) -> Result<()> {
        self.call(Call::SetLength(length)).map(drop).map_err(|cause| self.error("resize", cause))
    }

    fn read(&self, buffer: &mut [u8], offset: u64, wanted: usize) -> Result<usize> {
        let mut filled = 0;
        while filled < wanted {
            let at = offset + filled as u64;
            let read =
                self.transfer("read", at, || self.call(Call::Read(&mut buffer[filled..], at)))?;
            filled += read;
            // A direct read ends off a sector only at the end of the file, and cannot go on there.
            if read == 0 || (self.is_direct() && !read.is_multiple_of(512)) {
                break;
            }
        }
        if !self.is_direct() {
            self.drop_cache(offset..offset + buffer.len() as u64);
        }
        Ok(filled)
    }

    /// SMB and some FUSE daemons accept the flag and then refuse a call, so any call may fall back.
    fn transfer(
        &self,
        verb: &str,
        offset: u64,
        mut attempt: impl FnMut() -> io::Result<u64>,
    ) -> Result<usize> {
        loop {
            let direct = self.is_direct();
            let cause = match attempt().and_then(|n| usize::try_from(n).map_err(io::Error::other)) {
                Ok(count) => {
                    self.storage.used_direct.fetch_or(direct, Relaxed);
                    return Ok(count);
                }
                Err(cause) => cause,
            };
            if direct && errno(&cause) == Errno::INVAL {
                self.fall_back(&cause)?;
                self.call(Call::SetDirect(false)).map_err(|cause| self.error(verb, cause))?;
                self.direct.store(false, Relaxed);
            } else if errno(&cause) != Errno::INTR {
                let action = format_args!("{verb} {} at byte {offset}", quoted(&self.path));
                return Err(Error::storage(action, cause));
            }
        }
    }

    fn fall_back(&self, cause: &io::Error) -> Result<()> {
        let path = quoted(&self.path);
        if self.storage.direct == Direct::Always {
            return Err(failure!(
                Refused,
                "{path} does not allow direct I/O: {cause}; use --direct auto or never"
            ));
        }
        if !self.storage.fell_back.swap(true, Relaxed) {
            tracing::warn!("{path} does not allow direct I/O; using buffered I/O");
        }
        Ok(())
    }
}
