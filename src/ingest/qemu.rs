//! Checks and converts an image with `qemu-img`, within limits of time and memory.
//!
//! The image has no name and is the program's standard input, and the target is its standard
//! output. So no user's text reaches its command line, and a crash leaves nothing behind.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::{fd::AsRawFd, unix::process::ExitStatusExt},
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::Value;

use super::{
    Landing, Stream,
    format::{Format, refers_to},
    pour::{Pieces, pour},
    qcow2,
};
use crate::{
    error::{Error, Result, bail, failure},
    options::Checksum,
    text::{printable, quoted},
    threads::Failures,
    volume::{
        handle::{Handle, Storage},
        sink::Sink,
        sys,
    },
};

const IMAGE: &str = "/proc/self/fd/0";
const MEMORY_BYTES: u64 = 1 << 30;
const INFO_TIME: Duration = Duration::from_secs(30);
/// Other steps get this long, and a second more for each 4 MiB of the disk.
const BASE_TIME: Duration = Duration::from_secs(600);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// An image in scratch space.
pub(super) struct ScratchImage {
    sink: Sink,
    format: &'static str,
}

/// A line of `qemu-img map`.
#[derive(Deserialize)]
struct Extent {
    length: u64,
    data: bool,
    offset: Option<u64>,
}

impl ScratchImage {
    pub(super) fn store(
        mut stream: Stream<'_>,
        format: Format,
        landing: &Landing<'_>,
    ) -> Result<Self> {
        if landing.options.no_scratch {
            bail!(
                NeedsScratch,
                "a {} image needs scratch space; name a directory with --scratch in place of --no-scratch",
                format.name
            );
        }
        // Before a long transfer, and not after it.
        Command::new("qemu-img")
            .arg("--version")
            .stdout(Stdio::null())
            .status()
            .map_err(missing)?;
        let directory = scratch_directory(landing);
        let file = tempfile::tempfile_in(&directory).map_err(|cause| {
            failure!(
                Storage,
                "cannot keep the image in {}: {cause}; name another directory with --scratch",
                quoted(&directory)
            )
        })?;
        let handle = Handle::new(file, directory, &Storage::of(&landing.options.shared))?;
        let mut sink = Sink::file(handle, 0, 0, false)?;
        // Room for the format's own tables, and for snapshots.
        let disk_bytes = format.disk_bytes.unwrap_or(0);
        let most = landing.capacity.saturating_add(disk_bytes).saturating_add(256 << 20);
        let overflow = landing.too_small(&format_args!("over {most}"));
        let mut pieces = Pieces::to_end(&mut stream, 0, most, overflow);
        pour(&mut pieces, &sink, Checksum::Xxh3)?;
        sink.end_at(pieces.size)?;
        Ok(Self { sink, format: format.name })
    }

    /// Gives the size of the disk, which `fits` may refuse, and the bytes that it has allocated.
    pub(super) fn check(&self, fits: impl Fn(u64) -> Result<()>) -> Result<(u64, u64)> {
        let read =
            |output: &mut dyn Read| Ok(serde_json::from_reader(output.take(MAX_OUTPUT_BYTES)).ok());
        let info: Option<Value> = self.query("info", INFO_TIME, &[0], read)?;
        let info = info.unwrap_or_default();
        let details = &info["format-specific"]["data"];
        let whole = ["monolithicSparse", "streamOptimized"].map(Value::from);
        for (found, what) in [
            (info.get("backing-filename").is_some(), "a backing file"),
            (details.get("data-file").is_some(), "a data file"),
            (self.format == "vmdk" && !whole.contains(&details["create-type"]), "extents"),
        ] {
            if found {
                return Err(refers_to(what));
            }
        }
        if info["encrypted"] == true {
            bail!(Refused, "the image is encrypted; decrypt it with `qemu-img convert`");
        }
        let size = info["virtual-size"].as_u64().filter(|&size| size > 0);
        let size = size.ok_or_else(|| self.invalid("it has no size"))?;
        fits(size)?;
        if self.format == "qcow2" && !qcow2::is_whole(&self.sink.handle, self.sink.size)? {
            return Err(self.invalid("it is truncated"));
        }
        // 3 means leaked space, and 63 a format that has no check.
        self.query("check", time_for(size), &[0, 3, 63], |_| Ok(()))?;
        self.data_bytes(size).map(|data_bytes| (size, data_bytes))
    }

    pub(super) fn convert(&self, disk_bytes: u64, target: &Sink, preallocate: bool) -> Result<()> {
        let mut command = Command::new("qemu-img");
        command.args([
            "convert",
            "-n",
            "-W",
            "-f",
            self.format,
            "-T",
            cache(&[&self.sink]),
            "-t",
            cache(&[target]),
        ]);
        // A device's first page holds our placeholder, whatever was promised about it.
        if target.is_clean() && !target.is_device() {
            command.arg("--target-is-zero");
        } else if preallocate {
            command.args(["-S", "0"]);
        }
        command.args(["--target-image-opts", IMAGE, &as_output(target)]);
        command.stdout(duplicate(&target.handle)?);
        let evict = || if target.handle.is_direct() { Ok(()) } else { target.handle.evict(0..0) };
        let (status, errors, ()) = self.run(command, time_for(disk_bytes), evict, |_| Ok(()))?;
        if errors.contains("No space left on device") || errors.contains("quota exceeded") {
            return Err(target.handle.error("write", io::Error::from(nix::errno::Errno::ENOSPC)));
        }
        if !status.success() {
            bail!(
                Damaged,
                "qemu-img cannot convert the image ({status}): {errors}; check the image and the storage"
            );
        }
        target.handle.count_as_used();
        if !target.is_clean() {
            target.zero(disk_bytes..target.size)?;
        }
        Ok(())
    }

    /// Reads the synced target back from the storage.
    pub(super) fn verify(&self, target: &Sink) -> Result<()> {
        let Sink { handle, size, .. } = target;
        // Read-only, so that nothing the program prints can land in the copy.
        let readable = File::open(format!("/proc/self/fd/{}", handle.file.as_raw_fd()))
            .map_err(|cause| handle.error("read", cause))?;
        let image = format!("driver={},file.filename={IMAGE}", self.format);
        let copy = format!("{},size={size}", as_output(target));
        let mut command = Command::new("qemu-img");
        command.args(["compare", "-q", "-T", cache(&[&self.sink, target]), "--image-opts"]);
        command.args([image, copy]).stdout(readable);
        let evict = || {
            handle.drop_cache(0..0);
            Ok(())
        };
        evict()?;
        let (status, errors, ()) = self.run(command, time_for(*size), evict, |_| Ok(()))?;
        if !status.success() {
            bail!(
                Mismatch,
                "the target {} does not read back as the image (qemu-img compare, {status}: {errors}); \
                 check its storage, and that nothing else writes to it",
                quoted(handle.path())
            );
        }
        Ok(())
    }

    /// qemu-img reads zeros beyond the end of a file, so a truncated image must be found out here.
    fn data_bytes(&self, disk_bytes: u64) -> Result<u64> {
        self.query("map", time_for(disk_bytes), &[0], |output| {
            let mut total: u64 = 0;
            for line in BufReader::new(output).lines().map_while(|line| line.ok()) {
                let extent = serde_json::from_str::<Extent>(line.trim_matches(['[', ']', ',']));
                let Extent { length, data, offset } =
                    extent.map_err(|_| self.invalid("it cannot be mapped"))?;
                if data
                    && offset.is_some_and(|offset| offset.saturating_add(length) > self.sink.size)
                {
                    return Err(self.invalid("it is truncated"));
                }
                total = total.saturating_add(if data { length } else { 0 });
            }
            Ok(total)
        })
    }

    fn query<T: Send>(
        &self,
        step: &str,
        time: Duration,
        good: &[i32],
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send,
    ) -> Result<T> {
        let mut command = Command::new("qemu-img");
        command.args([step, "--output=json", "-f", self.format, IMAGE]).stdout(Stdio::piped());
        let (status, errors, value) = self.run(command, time, || Ok(()), read)?;
        match status.code() {
            Some(code) if good.contains(&code) => Ok(value),
            _ if status.signal().is_some() => Err(self.invalid(&format!(
                "qemu-img {step} ended with {status}, perhaps at its memory limit"
            ))),
            _ => {
                Err(self
                    .invalid(&format!("it is truncated or damaged (qemu-img {step}: {errors})")))
            }
        }
    }

    /// Gives how it ended, the start of its complaints, and what `read` made of its output.
    fn run<T: Send>(
        &self,
        mut command: Command,
        time: Duration,
        meanwhile: impl Fn() -> Result<()>,
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send,
    ) -> Result<(ExitStatus, String, T)> {
        // Each of glibc's arenas would take 64 MiB of the address space.
        command
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .env("MALLOC_ARENA_MAX", "1");
        sys::confine(&mut command, MEMORY_BYTES);
        let mut child = command
            .stdin(duplicate(&self.sink.handle)?)
            .stderr(Stdio::piped())
            .spawn()
            .map_err(missing)?;
        let output = child.stdout.take();
        let complaints = child.stderr.take();
        let failures = Failures::default();
        let start = Instant::now();
        let mut errors = Vec::new();
        let mut value = None;
        let status = thread::scope(|scope| {
            failures.spawn(scope, "qemu-img", || {
                value = Some(consume(output, read)?);
                Ok(())
            });
            failures.spawn(scope, "qemu-img", || {
                consume(complaints, |text| {
                    text.take(500).read_to_end(&mut errors).map(drop).map_err(missing)
                })
            });
            let mut wait = || loop {
                if let Some(status) = child.try_wait().map_err(missing)? {
                    return Ok(status);
                }
                self.sink.handle.storage.monitor.pause(Duration::from_millis(20))?;
                self.sink.handle.drop_cache(0..0);
                failures.check().and_then(|()| meanwhile())?;
                if start.elapsed() > time {
                    return Err(
                        self.invalid(&format!("qemu-img did not finish with it in {time:?}"))
                    );
                }
            };
            let status = wait();
            child.kill().and_then(|()| child.wait()).ok();
            status
        })?;
        failures.check()?;
        let errors = printable(String::from_utf8_lossy(&errors).replace(IMAGE, "the image").trim());
        Ok((status, errors, value.ok_or_else(|| self.invalid("qemu-img gave no answer"))?))
    }

    fn invalid(&self, cause: &str) -> Error {
        failure!(
            Refused,
            "the {} image is not valid: {cause}; try `qemu-img check` on it, and send it again",
            self.format
        )
    }
}

/// Reads on after `read` is done, so that the program never waits for its pipe.
fn consume<T>(pipe: Option<impl Read>, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
    let Some(mut pipe) = pipe else {
        return read(&mut io::empty());
    };
    read(&mut pipe).inspect(|_| drop(io::copy(&mut pipe, &mut io::sink())))
}

fn as_output(target: &Sink) -> String {
    let driver = if target.is_device() { "host_device" } else { "file" };
    format!("driver=raw,file.driver={driver},file.filename=/proc/self/fd/1,file.locking=off")
}

fn cache(sinks: &[&Sink]) -> &'static str {
    if sinks.iter().all(|sink| sink.handle.is_direct()) { "none" } else { "writeback" }
}

fn scratch_directory(landing: &Landing<'_>) -> PathBuf {
    let beside =
        landing.plan.path.ancestors().find(|above| above.is_dir() && !landing.plan.is_device());
    let temporary = || {
        env::var_os("TMPDIR")
            .filter(|path| !path.is_empty())
            .map_or("/var/tmp".into(), PathBuf::from)
    };
    landing.options.scratch.clone().or(beside.map(PathBuf::from)).unwrap_or_else(temporary)
}

fn time_for(disk_bytes: u64) -> Duration {
    BASE_TIME + Duration::from_secs(disk_bytes >> 22)
}

fn duplicate(handle: &Handle) -> Result<File> {
    handle.file.try_clone().map_err(|cause| handle.error("hand over", cause))
}

fn missing(cause: io::Error) -> Error {
    failure!(
        Storage,
        "cannot run qemu-img, which this image needs: {cause}; install it, or send a raw image"
    )
}
