//! The one door through which data reaches storage, so that tests can put faults behind it.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};
use rustix::fs::{SeekFrom, XattrFlags};

use super::sys;

/// A system call on an open file or device.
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
    StartWriteBack(Range<u64>),
    AwaitWriteBack(Range<u64>),
    Sync,
    SyncFilesystem,
    SetOwner(Option<u32>, u32),
    SetXattr(&'a [u8], &'a [u8]),
}

pub(crate) trait Disk: Send + Sync {
    fn perform(&self, file: &File, call: Call<'_>) -> io::Result<u64>;
}

/// The real thing.
pub(crate) struct Kernel;

impl Disk for Kernel {
    fn perform(&self, file: &File, call: Call<'_>) -> io::Result<u64> {
        let keep_size = FallocateFlags::FALLOC_FL_KEEP_SIZE;
        match call {
            Call::Read(buffer, offset) => return Ok(file.read_at(buffer, offset)? as u64),
            Call::Write(buffer, offset) => return Ok(file.write_at(buffer, offset)? as u64),
            Call::SeekData(from) => return Ok(rustix::fs::seek(file, SeekFrom::Data(from))?),
            Call::SeekHole(from) => return Ok(rustix::fs::seek(file, SeekFrom::Hole(from))?),
            Call::SetDirect(on) => {
                let mut flags = OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL)?);
                flags.set(OFlag::O_DIRECT, on);
                fcntl(file, FcntlArg::F_SETFL(flags))?;
            }
            Call::SetLength(length) => file.set_len(length)?,
            Call::Allocate(range) => allocate(file, FallocateFlags::empty(), &range)?,
            Call::Punch(range) => {
                allocate(file, FallocateFlags::FALLOC_FL_PUNCH_HOLE | keep_size, &range)?;
            }
            Call::ZeroRange(range) => {
                allocate(file, FallocateFlags::FALLOC_FL_ZERO_RANGE | keep_size, &range)?;
            }
            Call::StartWriteBack(range) => write_back(file, &range, false)?,
            Call::AwaitWriteBack(range) => write_back(file, &range, true)?,
            Call::Sync => file.sync_all()?,
            Call::SyncFilesystem => nix::unistd::syncfs(file)?,
            Call::SetOwner(user, group) => std::os::unix::fs::fchown(file, user, Some(group))?,
            Call::SetXattr(name, value) => {
                rustix::fs::fsetxattr(file, name, value, XattrFlags::empty())?;
            }
        }
        Ok(0)
    }
}

fn allocate(file: &File, mode: FallocateFlags, range: &Range<u64>) -> io::Result<()> {
    let (offset, length) = signed(range)?;
    Ok(fallocate(file, mode, offset, length)?)
}

fn write_back(file: &File, range: &Range<u64>, wait: bool) -> io::Result<()> {
    let (offset, length) = signed(range)?;
    sys::write_back(file, offset, length, wait)
}

fn signed(range: &Range<u64>) -> io::Result<(i64, i64)> {
    let convert = |number: u64| i64::try_from(number).map_err(|_| nix::errno::Errno::EFBIG);
    Ok((convert(range.start)?, convert(range.end - range.start)?))
}
