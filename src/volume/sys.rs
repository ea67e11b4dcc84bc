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

/// Limits a program's address space from its first instruction, and ends it with this thread.
pub(crate) fn confine(command: &mut Command, memory_bytes: u64) {
    let prepare = move || {
        setrlimit(Resource::RLIMIT_AS, memory_bytes, memory_bytes)?;
        setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
        Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: between fork and exec it makes three system calls, and neither allocates nor locks.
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
