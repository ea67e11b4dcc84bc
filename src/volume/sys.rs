//! The system calls that no dependency wraps safely. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    ops::Range,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::{SigSet, Signal},
    },
};

nix::ioctl_read_bad!(get_read_only, nix::request_code_none!(0x12, 94), libc::c_int);
nix::ioctl_read_bad!(get_loop_status, 0x4C05, LoopInfo);

nix::ioctl_read!(get_extended_attributes, b'X', 31, ExtendedAttributes);
nix::ioctl_write_ptr!(clone_range, 0x94, 13, libc::file_clone_range);
// The request's number counts only the header of the map.
nix::ioctl_readwrite_bad!(map_extents, nix::request_code_readwrite!(b'f', 11, 32), ExtentMap);

/// The kernel's `fsxattr`: 28 bytes, whose fourth word is the project id.
type ExtendedAttributes = [u32; 7];

/// The kernel's `fiemap`, with room for some extents.
#[repr(C)]
pub(super) struct ExtentMap {
    start: u64,
    length: u64,
    flags: u32,
    found: u32,
    room: u32,
    reserved: u32,
    extents: [Extent; 32],
}

/// The kernel's `fiemap_extent`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Extent {
    offset: u64,
    physical: u64,
    length: u64,
    reserved: [u64; 2],
    flags: u32,
    more_reserved: [u32; 3],
}

/// The kernel's `loop_info64`: 232 bytes, of which the first three words matter here.
type LoopInfo = [u64; 29];

pub(super) fn device_is_read_only(device: &File) -> io::Result<bool> {
    let mut read_only = 0;
    // SAFETY: BLKROGET writes one int through the pointer, which is valid for the call.
    unsafe { get_read_only(device.as_raw_fd(), &raw mut read_only) }?;
    Ok(read_only != 0)
}

/// The device, inode and device number of what is behind a loop device.
pub(super) fn loop_backing(device: &File) -> io::Result<[u64; 3]> {
    let mut info: LoopInfo = [0; 29];
    // SAFETY: LOOP_GET_STATUS64 writes one `loop_info64`, which has the size of `info`.
    unsafe { get_loop_status(device.as_raw_fd(), &raw mut info) }?;
    Ok([info[0], info[1], info[2]])
}

pub(super) fn project_id(file: &File) -> io::Result<u32> {
    let mut attributes: ExtendedAttributes = [0; 7];
    // SAFETY: FS_IOC_FSGETXATTR writes one `fsxattr`, which has the size of `attributes`.
    unsafe { get_extended_attributes(file.as_raw_fd(), &raw mut attributes) }?;
    Ok(attributes[3])
}

/// A stretch of a file whose blocks some other file or snapshot uses too.
#[derive(Clone, Copy)]
pub(crate) struct SharedExtent {
    pub(crate) offset: u64,
    /// Where it is on the disk.
    pub(crate) address: u64,
    pub(crate) length: u64,
}

/// Visits what lies within `range` of each shared extent. That is only a hint: the map says
/// nothing reliable about what a file reads as.
pub(crate) fn for_each_shared_extent(
    file: &File,
    mut range: Range<u64>,
    mut visit: impl FnMut(SharedExtent),
) -> io::Result<()> {
    const SHARED: u32 = 0x2000;
    while !range.is_empty() {
        let start = range.start;
        let length = range.end - start;
        let extents = [Extent::default(); 32];
        let mut map =
            ExtentMap { start, length, flags: 0, found: 0, room: 32, reserved: 0, extents };
        // SAFETY: FS_IOC_FIEMAP writes the header and at most `room` extents, which `map` has.
        unsafe { map_extents(file.as_raw_fd(), &raw mut map) }?;
        for extent in map.extents.iter().take(map.found as usize) {
            let offset = extent.offset.max(range.start);
            let end = extent.offset.saturating_add(extent.length).min(range.end);
            if extent.flags & SHARED != 0 && offset < end {
                let address = extent.physical.saturating_add(offset - extent.offset);
                visit(SharedExtent { offset, address, length: end - offset });
            }
            range.start = range.start.max(end);
        }
        if map.found < map.room || range.start == start {
            break;
        }
    }
    Ok(())
}

/// Writes a file's dirty pages out and waits for them. Unlike `fsync` and `sync_file_range`, it does
/// not take a write error away from the program that should hear of it.
pub(crate) fn write_back_quietly(file: &File) -> io::Result<()> {
    const SYNC_FIRST: u32 = 1;
    let extents = [Extent::default(); 32];
    let mut map = ExtentMap {
        start: 0,
        length: 1,
        flags: SYNC_FIRST,
        found: 0,
        room: 0,
        reserved: 0,
        extents,
    };
    // SAFETY: with no room for extents, FS_IOC_FIEMAP writes only the header, which `map` has.
    unsafe { map_extents(file.as_raw_fd(), &raw mut map) }?;
    Ok(())
}

/// Makes `range` of the file `to` use the extents that `from` has at `offset`.
pub(crate) fn share(from: &File, offset: u64, to: &File, range: Range<u64>) -> io::Result<()> {
    // The kernel takes a length of 0 for "up to the end".
    if range.is_empty() {
        return Ok(());
    }
    let request = libc::file_clone_range {
        src_fd: from.as_raw_fd().into(),
        src_offset: offset,
        src_length: range.end - range.start,
        dest_offset: range.start,
    };
    // SAFETY: FICLONERANGE only reads one `file_clone_range`, which is valid for the call.
    unsafe { clone_range(to.as_raw_fd(), &raw const request) }?;
    Ok(())
}

/// Limits a program's address space from its first instruction, and ends it with this thread.
pub(crate) fn confine(command: &mut Command, memory_bytes: u64) {
    let prepare = move || {
        setrlimit(Resource::RLIMIT_AS, memory_bytes, memory_bytes)?;
        setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
        // Each thread's stack is taken from the address space. This fails only if it is lower yet.
        setrlimit(Resource::RLIMIT_STACK, 8 << 20, 8 << 20).ok();
        Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: between fork and exec it makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// A program would otherwise inherit the signals that we block, and could not be ended by them.
pub(crate) fn unblock_signals(command: &mut Command) {
    let prepare = || Ok(SigSet::empty().thread_set_mask()?);
    // SAFETY: between fork and exec it makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Starts writing a range's dirty pages, and waits for them if asked. Not durability.
pub(super) fn write_back(file: &File, offset: i64, length: i64, wait: bool) -> io::Result<()> {
    let mut flags = libc::SYNC_FILE_RANGE_WRITE;
    if wait {
        flags |= libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    }
    // SAFETY: the call takes no pointers, and the descriptor outlives it.
    Errno::result(unsafe { libc::sync_file_range(file.as_raw_fd(), offset, length, flags) })?;
    Ok(())
}
