//! The system calls that no dependency wraps safely. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::Signal,
    },
};

nix::ioctl_read_bad!(get_read_only, nix::request_code_none!(0x12, 94), libc::c_int);
nix::ioctl_read_bad!(get_loop_status, 0x4C05, LoopInfo);

nix::ioctl_read!(get_extended_attributes, b'X', 31, ExtendedAttributes);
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

/// How many bytes of a file lie in extents that another file uses too. It is only for messages:
/// the map says nothing reliable about what a file reads as.
pub(crate) fn shared_bytes(file: &File) -> io::Result<u64> {
    const SHARED: u32 = 0x2000;
    let mut total: u64 = 0;
    let mut start = 0;
    loop {
        let extents = [Extent::default(); 32];
        let length = u64::MAX - start;
        let mut map =
            ExtentMap { start, length, flags: 0, found: 0, room: 32, reserved: 0, extents };
        // SAFETY: FS_IOC_FIEMAP writes the header and at most `room` extents, which `map` has.
        unsafe { map_extents(file.as_raw_fd(), &raw mut map) }?;
        let before = start;
        for extent in map.extents.iter().take(map.found as usize) {
            total =
                total.saturating_add(if extent.flags & SHARED == 0 { 0 } else { extent.length });
            start = start.max(extent.offset.saturating_add(extent.length));
        }
        if map.found < map.room || start == before {
            return Ok(total);
        }
    }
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
