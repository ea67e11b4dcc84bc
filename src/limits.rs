//! What this process may use of memory, descriptors and threads, and how many streams that allows.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use rustix::io::Errno;

use crate::error::{Error, Result, bail, errno, failure};

/// The most streams that one clone may use.
pub(crate) const MAX_STREAMS: usize = 64;

/// The program's code, its TLS state and its queues.
const BASE_MEMORY_BYTES: u64 = 14 << 20;
/// One stream's two blocks, its compressor and its socket.
const STREAM_MEMORY_BYTES: u64 = 6 << 20;
/// One stream's socket, and the files of two jobs.
const STREAM_DESCRIPTORS: u64 = 80;

/// By default Linux lets one connection have at most 4 MiB in flight, which a long link soon holds.
/// With that and their buffers, more streams than this could take an end over 96 MiB.
const LONG_LINK_STREAMS: usize = 14;

/// Enough requests in flight for slow storage, as far as the limits allow.
pub(crate) fn default_streams() -> usize {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    cpus.clamp(8, 12).min(streams_within_limits())
}

pub(crate) fn default_streams_on_long_link() -> usize {
    LONG_LINK_STREAMS.min(streams_within_limits())
}

/// The number of streams that was asked for, or the default, as far as the memory limit allows.
pub(crate) fn choose_streams(asked: Option<usize>) -> Result<usize> {
    let wanted = asked.unwrap_or_else(default_streams);
    if !(1..=MAX_STREAMS).contains(&wanted) {
        bail!(Usage, "--streams is {wanted}; use 1 to {MAX_STREAMS}");
    }
    let streams = wanted.min(streams_within_memory());
    if streams < wanted {
        tracing::warn!("using {streams} streams, since the memory limit has no room for {wanted}");
    }
    Ok(streams)
}

/// How many streams fit in the limits on memory and on descriptors.
pub(crate) fn streams_within_limits() -> usize {
    let descriptors = getrlimit(RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    streams_within_memory().min(stream_count(descriptors / STREAM_DESCRIPTORS))
}

/// How many streams fit in the cgroup's memory limit.
pub(crate) fn streams_within_memory() -> usize {
    stream_count(memory_limit_bytes().saturating_sub(BASE_MEMORY_BYTES) / STREAM_MEMORY_BYTES)
}

/// The cgroup's memory limit, or the largest number if there is none.
pub(crate) fn memory_limit_bytes() -> u64 {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    memory_limit(Path::new("/sys/fs/cgroup"), &memberships).unwrap_or(u64::MAX)
}

/// The streams of a tree need more descriptors than the usual soft limit of 1,024.
pub(crate) fn raise_descriptor_limit() {
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        setrlimit(RLIMIT_NOFILE, soft.max(hard.min(8192)), hard).ok();
    }
}

/// The error for a call that failed only because there are no descriptors left.
pub(crate) fn out_of_descriptors(cause: &io::Error) -> Option<Error> {
    matches!(errno(cause), Errno::MFILE | Errno::NFILE).then(|| {
        failure!(
            Refused,
            "cannot open a connection: {cause}; raise the limit on open files with `ulimit -n`, \
             or lower --streams"
        )
    })
}

pub(crate) fn out_of_threads(cause: &io::Error) -> Error {
    failure!(
        Refused,
        "cannot start a thread: {cause}; raise the limit on processes with `ulimit -u` or the \
         kubelet's podPidsLimit, or lower --streams"
    )
}

fn stream_count(affordable: u64) -> usize {
    usize::try_from(affordable).unwrap_or(MAX_STREAMS).clamp(1, MAX_STREAMS)
}

/// The lowest limit of our cgroup and of those above it. A container may see only its own cgroup,
/// at the top of the mount, so directories that do not exist are passed over.
fn memory_limit(mount: &Path, memberships: &str) -> Option<u64> {
    let files_of = |line: &str| {
        let (controllers, cgroup) = line.split_once(':')?.1.split_once(':')?;
        let (top, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let cgroups = Path::new(cgroup.trim_start_matches('/')).ancestors();
        Some(cgroups.map(|cgroup| top.join(cgroup).join(file)).collect::<Vec<PathBuf>>())
    };
    let files = memberships.lines().filter_map(files_of).flatten();
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use pvclone_rig::sh;

    use super::*;

    #[test]
    fn the_lowest_limit_above_us_counts_in_either_version_of_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        sh(&format!(
            "cd {}; mkdir -p pod/container memory
             echo 300 > pod/memory.max; echo max > pod/container/memory.max
             echo 200 > memory/memory.limit_in_bytes",
            mount.path().display()
        ));
        let limit = |memberships| memory_limit(mount.path(), memberships);
        assert_eq!(limit("0::/pod/container\n"), Some(300));
        assert_eq!(limit("5:cpu:/pod\n4:blkio,memory:/path/on/the/host\n0::/\n"), Some(200));
        assert_eq!(limit("0::/\nnonsense\n"), None);
    }
}
