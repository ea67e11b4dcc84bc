//! Checks and converts an image with `qemu-img`, within limits of time and memory.
//!
//! The image has no name and is the program's standard input, and the target is its standard
//! output. So no user's text reaches its command line, and a crash leaves nothing behind.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::{
        fd::AsRawFd,
        unix::{fs::FileExt, process::ExitStatusExt},
    },
    process::{Command, ExitStatus, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    fs::{MemfdFlags, memfd_create},
    io::Errno,
};
use serde::Deserialize;
use serde_json::Value;

use super::{classify::Foreign, format::Format};
use crate::{
    error::{Error, Result, bail, failure},
    text::{printable, quoted},
    threads::Failures,
    volume::{handle::Handle, piece::Piece, sink::Sink, sys},
};

const IMAGE: &str = "/proc/self/fd/0";
const MEMORY_BYTES: u64 = 1 << 30;
const INFO_TIME: Duration = Duration::from_secs(30);
/// Other steps get this long, and a second more for each 4 MiB of the disk.
const BASE_TIME: Duration = Duration::from_secs(600);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// An image in scratch space.
pub(super) struct ScratchImage {
    sink: Arc<Sink>,
    format: Format,
}

/// A line of `qemu-img map`.
#[derive(Deserialize)]
struct Extent {
    length: u64,
    data: bool,
    offset: Option<u64>,
}

pub(super) fn check_installed() -> Result<()> {
    Command::new("qemu-img")
        .arg("--version")
        .stdout(Stdio::null())
        .status()
        .map(drop)
        .map_err(missing)
}

impl ScratchImage {
    pub(super) fn new(sink: Arc<Sink>, format: Format) -> Self {
        Self { sink, format }
    }

    /// Gives the size of the disk, which `fits` may refuse, and the bytes that it has allocated.
    pub(super) fn check(&self, fits: impl Fn(u64) -> Result<()>) -> Result<(u64, u64)> {
        let read =
            |output: &mut dyn Read| Ok(serde_json::from_reader(output.take(MAX_OUTPUT_BYTES)).ok());
        if self.format.driver == "vhdx" {
            // Hyper-V can leave a log, which qemu-img replays only when it repairs. Whether that
            // worked shows in what follows.
            let repair = ["check", "-r", "all"];
            self.query(&repair, time_for(self.sink.size()), &[0], |_| Ok(())).ok();
        }
        let info: Option<Value> = self.query(&["info"], INFO_TIME, &[0], read)?;
        let info = info.unwrap_or_default();
        let details = &info["format-specific"]["data"];
        let whole = ["monolithicSparse", "streamOptimized"].map(Value::from);
        for (found, what) in [
            (info.get("backing-filename").is_some(), "a backing file"),
            (details.get("data-file").is_some(), "a data file"),
            (self.format.driver == "vmdk" && !whole.contains(&details["create-type"]), "extents"),
        ] {
            if found {
                return Err(Foreign::referring_to(what).refusal("the stream"));
            }
        }
        if info["encrypted"] == true {
            bail!(Refused, "the image is encrypted; decrypt it with `qemu-img convert`");
        }
        let size = info["virtual-size"].as_u64().filter(|&size| size > 0);
        let size = size.ok_or_else(|| self.invalid("it has no size"))?;
        fits(size)?;
        // 3 means leaked space, and 63 a format that has no check.
        self.query(&["check"], time_for(size), &[0, 3, 63], |_| Ok(()))?;
        self.data_bytes(size).map(|data_bytes| (size, data_bytes))
    }

    /// Writes the disk to the start of the target, and zeros after it.
    pub(super) fn convert(&self, disk_bytes: u64, target: &Sink, preallocate: bool) -> Result<()> {
        let start = withheld_bytes(target);
        if start > 0 {
            self.convert_start(disk_bytes.min(start), target)?;
        }
        if start < disk_bytes {
            let mut command = self.conversion(&self.as_input(start, None), cache(&[target]));
            if target.clean {
                command.arg("--target-is-zero");
            } else if preallocate {
                command.args(["-S", "0"]);
            }
            command.arg(as_output(target.is_device(), start)).stdout(duplicate(&target.handle)?);
            let evict =
                || if target.handle.is_direct() { Ok(()) } else { target.handle.evict(0..0) };
            self.run_conversion(command, disk_bytes, evict, target)?;
        }
        target.handle.count_as_used();
        if !target.clean {
            target.zero(disk_bytes..target.size())?;
        }
        // With direct I/O, qemu-img rounds a file's length up to a whole sector.
        target.end_at(target.size());
        target.trim()
    }

    /// Compares the synced target with the image, except for what the target still withholds.
    pub(super) fn compare(&self, disk_bytes: u64, target: &Sink) -> Result<()> {
        let handle = &target.handle;
        let start = withheld_bytes(target);
        if start >= disk_bytes {
            return Ok(());
        }
        // Read-only, so that nothing the program prints can land in the copy.
        let readable = File::open(format!("/proc/self/fd/{}", handle.file.as_raw_fd()))
            .map_err(|cause| handle.error("read", cause))?;
        let copy =
            format!("{},size={}", as_output(target.is_device(), start), target.size() - start);
        let mut command = Command::new("qemu-img");
        command.args(["compare", "-q", "-T", cache(&[&self.sink, target]), "--image-opts"]);
        command.args([self.as_input(start, None), copy]).stdout(readable);
        let evict = || {
            handle.drop_cache(0..0);
            Ok(())
        };
        evict()?;
        let (status, errors, ()) = self.run(command, time_for(target.size()), evict, |_| Ok(()))?;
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

    /// The start of a device goes through memory, since its marker must stay until the end.
    fn convert_start(&self, length: u64, target: &Sink) -> Result<()> {
        let fail =
            |cause: io::Error| Error::storage("hold the start of the image in memory", cause);
        let memory =
            memfd_create("start", MemfdFlags::CLOEXEC).map_err(|cause| fail(cause.into()))?;
        let memory = File::from(memory);
        memory.set_len(length).map_err(fail)?;
        let mut command = self.conversion(&self.as_input(0, Some(length)), "writeback");
        command.arg(as_output(false, 0)).stdout(memory.try_clone().map_err(fail)?);
        self.run_conversion(command, length, || Ok(()), target)?;
        let piece = Piece::at(0, length);
        let mut bytes = vec![0; piece.slot_bytes()];
        memory.read_exact_at(&mut bytes[..piece.length], 0).map_err(fail)?;
        target.write_pages(&piece, piece.mapped, &bytes)
    }

    /// A command that still lacks its output.
    fn conversion(&self, input: &str, output_cache: &str) -> Command {
        let mut command = Command::new("qemu-img");
        command.args(["convert", "-n", "-W", "-T", cache(&[&self.sink]), "-t", output_cache]);
        command.args(["--image-opts", "--target-image-opts", input]);
        command
    }

    fn run_conversion(
        &self,
        command: Command,
        length: u64,
        meanwhile: impl Fn() -> Result<()>,
        target: &Sink,
    ) -> Result<()> {
        let (status, errors, ()) = self.run(command, time_for(length), meanwhile, |_| Ok(()))?;
        if errors.contains("No space left on device") || errors.contains("quota exceeded") {
            return Err(target.handle.error("write", Errno::NOSPC));
        }
        if !status.success() {
            bail!(
                Damaged,
                "qemu-img cannot convert the image ({status}): {errors}; check the image and the storage"
            );
        }
        Ok(())
    }

    /// qemu's options for the disk from `offset` on. Its raw driver cuts a range out of any other.
    fn as_input(&self, offset: u64, length: Option<u64>) -> String {
        let image = |prefix: &str| {
            let Format { driver, option, .. } = self.format;
            let option = option.map_or(String::new(), |option| format!(",{prefix}{option}"));
            format!("{prefix}driver={driver}{option},{prefix}file.filename={IMAGE}")
        };
        let range = match (offset, length) {
            (0, None) => return image(""),
            (_, None) => format!("offset={offset}"),
            (_, Some(length)) => format!("offset={offset},size={length}"),
        };
        format!("driver=raw,{range},{}", image("file."))
    }

    /// qemu-img reads zeros beyond the end of a file, so a truncated image must be found out here.
    fn data_bytes(&self, disk_bytes: u64) -> Result<u64> {
        let file_bytes = self.sink.handle.length()?;
        self.query(&["map"], time_for(disk_bytes), &[0], |output| {
            let mut total: u64 = 0;
            for line in BufReader::new(output).lines().map_while(|line| line.ok()) {
                let extent = serde_json::from_str::<Extent>(line.trim_matches(['[', ']', ',']));
                let Extent { length, data, offset } =
                    extent.map_err(|_| self.invalid("it cannot be mapped"))?;
                if data && offset.is_some_and(|offset| offset.saturating_add(length) > file_bytes) {
                    return Err(self.invalid("it is truncated"));
                }
                total = total.saturating_add(if data { length } else { 0 });
            }
            Ok(total)
        })
    }

    fn query<T: Send>(
        &self,
        arguments: &[&str],
        time: Duration,
        good: &[i32],
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send,
    ) -> Result<T> {
        let mut command = Command::new("qemu-img");
        command.args(arguments).args(["--output=json", "--image-opts", &self.as_input(0, None)]);
        command.stdout(Stdio::piped());
        let step = arguments.join(" ");
        let (status, errors, value) = self.run(command, time, || Ok(()), read)?;
        match status.code() {
            Some(code) if good.contains(&code) => Ok(value),
            _ if status.signal().is_some() => Err(self.invalid(&format!(
                "qemu-img {step} ended with {status}, perhaps at its memory limit"
            ))),
            // Its words are all that tells a feature which it lacks from a file that is cut short.
            _ => Err(failure!(
                Refused,
                "qemu-img cannot read the {} image (qemu-img {step}: {errors}); if the file is \
                 whole, export the disk in another format",
                self.format.words
            )),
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
            self.format.words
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

fn withheld_bytes(target: &Sink) -> u64 {
    target.withheld.as_ref().map_or(0, |withheld| withheld.length as u64)
}

/// qemu's options for its standard output, from `offset` on.
fn as_output(is_device: bool, offset: u64) -> String {
    let driver = if is_device { "host_device" } else { "file" };
    format!(
        "driver=raw,offset={offset},file.driver={driver},file.filename=/proc/self/fd/1,file.locking=off"
    )
}

fn cache(sinks: &[&Sink]) -> &'static str {
    if sinks.iter().all(|sink| sink.handle.is_direct()) { "none" } else { "writeback" }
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
