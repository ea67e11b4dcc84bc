//! The one door through which data and names reach storage, so that tests can put faults behind it.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, path::Path};

use rustix::{
    fs::{
        self, AtFlags, CWD, FallocateFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags,
        SeekFrom, Stat, XattrFlags,
    },
    io::Errno,
};

use super::{filesystem::Filesystem, sys};

const OWNER_ONLY: Mode = Mode::RUSR.union(Mode::WUSR);

/// A system call on an open file, device or directory.
#[derive(Debug)]
pub(crate) enum Call<'a> {
    /// Gives the number of bytes read.
    Read(&'a mut [u8], u64),
    /// Gives the number of bytes written.
    Write(&'a [u8], u64),
    /// Gives the offset found.
    SeekData(u64),
    /// Gives the offset found.
    SeekHole(u64),
    SetDirect(bool),
    SetLength(u64),
    Allocate(Range<u64>),
    Punch(Range<u64>),
    ZeroRange(Range<u64>),
    /// Makes the range use the extents that another file has at an offset.
    Share {
        range: Range<u64>,
        from: &'a File,
        offset: u64,
    },
    StartWriteBack(Range<u64>),
    AwaitWriteBack(Range<u64>),
    Sync,
    SyncFilesystem,
    /// Closes a duplicate of the descriptor. NFS, SMB and FUSE write a file out at every `close`,
    /// and may report a failed write only then.
    Close,
    SetOwner(Option<u32>, u32),
    SetXattr(&'a [u8], &'a [u8]),
    /// Adds a name to the directory.
    Make(&'a [u8], Making<'a>),
    /// Removes a name from the directory.
    Remove(&'a [u8], AtFlags),
    /// Gives an entry of the directory a name in another one.
    Move {
        name: &'a [u8],
        to: &'a File,
        new_name: &'a [u8],
    },
    /// Gives the file another path.
    Rename {
        from: &'a Path,
        to: &'a Path,
        flags: RenameFlags,
    },
}

/// What a new name leads to, other than a new file.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Making<'a> {
    Directory {
        mode: u32,
    },
    Symlink {
        target: &'a [u8],
    },
    /// A FIFO, a socket or a device node.
    Node {
        kind: FileType,
        device: u64,
    },
    HardLink {
        directory: &'a File,
        name: &'a [u8],
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Opening {
    pub(crate) flags: OFlags,
    /// Present for `openat2`.
    pub(crate) resolve: Option<ResolveFlags>,
}

impl Opening {
    pub(crate) fn plain(flags: OFlags) -> Self {
        Self { flags, resolve: None }
    }
}

pub(crate) trait Disk: Send + Sync {
    fn perform(&self, file: &File, call: Call<'_>) -> io::Result<u64>;

    /// Does not follow a symbolic link at the end of `path`.
    fn open(&self, directory: &File, path: &[u8], how: Opening) -> rustix::io::Result<File> {
        let flags = how.flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mode = if flags.contains(OFlags::CREATE) { OWNER_ONLY } else { Mode::empty() };
        let opened = match how.resolve {
            Some(resolve) => fs::openat2(directory, path, flags, mode, resolve),
            None => fs::openat(directory, path, flags, mode),
        };
        opened.map(File::from)
    }

    fn stat(&self, directory: &File, name: &[u8]) -> rustix::io::Result<Stat> {
        fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn filesystem(&self, file: &File) -> Filesystem {
        Filesystem::of(file)
    }
}

/// The real thing.
pub(crate) struct Kernel;

impl Disk for Kernel {
    fn perform(&self, file: &File, call: Call<'_>) -> io::Result<u64> {
        let allocate = |flags, range: Range<u64>| {
            fs::fallocate(file, flags, range.start, range.end - range.start)
        };
        let keep_size = FallocateFlags::KEEP_SIZE;
        match call {
            Call::Read(buffer, offset) => return Ok(file.read_at(buffer, offset)? as u64),
            Call::Write(buffer, offset) => return Ok(file.write_at(buffer, offset)? as u64),
            Call::SeekData(from) => return Ok(fs::seek(file, SeekFrom::Data(from))?),
            Call::SeekHole(from) => return Ok(fs::seek(file, SeekFrom::Hole(from))?),
            Call::SetDirect(on) => {
                let mut flags = fs::fcntl_getfl(file)?;
                flags.set(OFlags::DIRECT, on);
                fs::fcntl_setfl(file, flags)?;
            }
            Call::SetLength(length) => file.set_len(length)?,
            Call::Allocate(range) => allocate(FallocateFlags::empty(), range)?,
            Call::Punch(range) => allocate(FallocateFlags::PUNCH_HOLE | keep_size, range)?,
            Call::ZeroRange(range) => allocate(FallocateFlags::ZERO_RANGE | keep_size, range)?,
            Call::Share { range, from, offset } => sys::share(from, offset, file, range)?,
            Call::StartWriteBack(range) => write_back(file, &range, false)?,
            Call::AwaitWriteBack(range) => write_back(file, &range, true)?,
            Call::Sync => file.sync_all()?,
            Call::SyncFilesystem => fs::syncfs(file)?,
            Call::Close => nix::unistd::close(file.try_clone()?)?,
            Call::SetOwner(user, group) => std::os::unix::fs::fchown(file, user, Some(group))?,
            Call::SetXattr(name, value) => fs::fsetxattr(file, name, value, XattrFlags::empty())?,
            Call::Make(name, making) => make(file, name, making)?,
            Call::Remove(name, flags) => fs::unlinkat(file, name, flags)?,
            Call::Move { name, to, new_name } => fs::renameat(file, name, to, new_name)?,
            Call::Rename { from, to, flags } if flags.is_empty() => fs::rename(from, to)?,
            Call::Rename { from, to, flags } => fs::renameat_with(CWD, from, CWD, to, flags)?,
        }
        Ok(0)
    }
}

fn make(parent: &File, name: &[u8], making: Making<'_>) -> rustix::io::Result<()> {
    match making {
        Making::Directory { mode } => fs::mkdirat(parent, name, Mode::from_raw_mode(mode)),
        Making::Symlink { target } => fs::symlinkat(target, parent, name),
        Making::Node { kind, device } => fs::mknodat(parent, name, kind, OWNER_ONLY, device),
        Making::HardLink { directory, name: first } => {
            fs::linkat(directory, first, parent, name, AtFlags::empty())
        }
    }
}

fn write_back(file: &File, range: &Range<u64>, wait: bool) -> io::Result<()> {
    let signed = |number: u64| i64::try_from(number).map_err(|_| Errno::FBIG);
    sys::write_back(file, signed(range.start)?, signed(range.end - range.start)?, wait)
}
