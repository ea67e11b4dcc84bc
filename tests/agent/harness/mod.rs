//! Runs the binary in a directory of its own, and judges what it says.

mod ends;

use std::{
    fs::{self, File, Permissions},
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    os::{
        fd::AsRawFd,
        unix::{
            fs::{PermissionsExt, symlink},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::LazyLock,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use pvclone_rig::{Device, Mount, is_root, sparse_image, wait_until};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use self::ends::Ends;

pub const BINARY: &str = env!("CARGO_BIN_EXE_pvclone");
/// The user of CDI's pods.
pub const POD_USER: u32 = 107;

pub struct Scratch {
    directory: TempDir,
    /// Whether a `copy` that is run to its end goes through `serve` and `send` instead.
    copies_over_tls: bool,
}

impl Scratch {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        fs::set_permissions(directory.path(), Permissions::from_mode(0o777)).unwrap();
        let copies_over_tls = std::env::var_os("PVCLONE_TEST_OVER_TLS").is_some();
        Self { directory, copies_over_tls }
    }

    pub fn over_tls() -> Self {
        Self { copies_over_tls: true, ..Self::new() }
    }

    pub fn direct() -> Self {
        Self { copies_over_tls: false, ..Self::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        pvclone_rig::sh(&format!("cd {}\n{script}", self.directory.path().display()))
    }

    pub fn image(&self, name: &str, size: u64, data: &[(u64, u64)]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        sparse_image(self.path(name), size, data);
    }

    /// Attaches the file `NAME.backing`, and makes `NAME` lead to the device.
    pub fn attach(&self, name: &str, options: &str) -> Device {
        let device = Device::attach(self.path(&format!("{name}.backing")), options);
        self.link(name, device.path());
        device
    }

    pub fn device(&self, name: &str, size: u64, data: &[(u64, u64)], options: &str) -> Device {
        self.image(&format!("{name}.backing"), size, data);
        self.attach(name, options)
    }

    /// Mounts a new filesystem, and makes `NAME` lead to it.
    pub fn filesystem(&self, name: &str, kind: &str, size: u64) -> (Mount, Option<Device>) {
        let device =
            (kind != "tmpfs").then(|| self.device(&format!("{name}.device"), size, &[], ""));
        let mount = match &device {
            Some(device) => {
                device.run(&format!("mkfs.{kind} -q"));
                device.mount("rw")
            }
            None => Mount::new(&format!("-t tmpfs -o size={size} tmpfs")),
        };
        self.link(name, mount.path());
        (mount, device)
    }

    /// Mounts whatever `command` mounts at its last argument, and makes `NAME` lead to it.
    pub fn mount(&self, name: &str, command: &str) -> Mount {
        let mount = Mount::with(&format!("cd {}; {command}", self.directory.path().display()));
        self.link(name, mount.path());
        mount
    }

    /// Starts a slow clone, and returns once it has made `path`.
    pub fn start_until(&self, line: &str, path: &str) -> Process {
        let process = self.start(&format!("{line} --bwlimit 2M --streams 1"));
        wait_until(path, || self.path(path).exists());
        process
    }

    /// `line` is split at spaces. Words such as `NAME=value` before the command are variables.
    pub fn command(&self, line: &str) -> Command {
        // Another user may not be able to reach the binary by its path.
        static OPEN: LazyLock<File> = LazyLock::new(|| File::open(BINARY).unwrap());
        let mut command = Command::new(format!("/proc/self/fd/{}", OPEN.as_raw_fd()));
        command.arg0("pvclone").env_clear().current_dir(self.directory.path());
        let mut words = line.split_whitespace().peekable();
        while let Some((name, value)) = words.peek().and_then(|word| word.split_once('=')) {
            command.env(name, value);
            words.next();
        }
        command.args(words);
        command
    }

    pub fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.run_with(line, |line| self.start(line))
    }

    /// Runs as the pods' user if we are root, and as ourselves otherwise.
    pub fn run_unprivileged(&self, line: &str) -> Outcome {
        self.run_with(line, |line| {
            let mut command = self.command(line);
            if is_root() {
                command.uid(POD_USER).gid(POD_USER);
            }
            Process::start(&mut command)
        })
    }

    /// Runs a command that must succeed, and gives its result.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).json()
    }

    /// Starts a server on loopback, and waits for its ticket.
    pub fn serve(&self, arguments: &str) -> Process {
        let mut server = self.start(&format!("serve --listen 127.0.0.1:0 --json {arguments}"));
        server.wait_for(if arguments.contains("--cert") {
            "listening on"
        } else {
            "wrote the ticket"
        });
        server
    }

    #[track_caller]
    pub fn assert_same(&self, left: &str, right: &str) {
        pvclone_rig::assert_same(self.path(left), self.path(right));
    }

    #[track_caller]
    pub fn assert_same_tree(&self, left: &str, right: &str) {
        pvclone_rig::assert_same_tree(self.path(left), self.path(right));
    }

    fn run_with(&self, line: &str, start: impl Fn(&str) -> Process) -> Outcome {
        let Some(ends) = self.copies_over_tls.then(|| Ends::of_copy(line)).flatten() else {
            return start(line).finish();
        };
        let aside = Self::new();
        let ticket = aside.path("ticket");
        let with_ticket = |line: &str| format!("{line} --ticket {}", ticket.display());
        let mut server = start(&with_ticket(&ends.serve));
        wait_until("the server starts", || server.has_ended() || ticket.exists());
        if server.has_ended() {
            return server.finish();
        }
        let outcome = start(&with_ticket(&ends.send)).finish();
        // Only a server that has ended has let go of its target.
        if !server.has_ended() {
            server.signal(Signal::SIGTERM);
        }
        Outcome { log: outcome.log + &server.finish().log, ..outcome }
    }

    fn link(&self, name: &str, to: &Path) {
        fs::remove_file(self.path(name)).ok();
        symlink(to, self.path(name)).unwrap();
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    output: NamedTempFile,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let log = NamedTempFile::new().unwrap();
        let child = command.stdout(output.reopen().unwrap()).stderr(log.reopen().unwrap()).spawn();
        Self { child: child.unwrap(), output, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Gives the rest of the first line of the log that has `text`.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        let mut rest = None;
        wait_until(text, || {
            let ended = self.has_ended();
            let log = self.log();
            rest = log.split_once(text).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.into()));
            assert!(rest.is_some() || !ended, "it ended without saying {text:?}:\n{log}");
            rest.is_some()
        });
        rest.unwrap()
    }

    pub fn address(&mut self) -> SocketAddr {
        self.wait_for("listening on ").split(' ').next().unwrap().parse().unwrap()
    }

    pub fn metric(&mut self, name: &str) -> f64 {
        let page = self.get("/metrics");
        page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    /// The whole answer of the metrics port.
    pub fn get(&mut self, path: &str) -> String {
        let address = self.wait_for("metrics are at http://").replace("/metrics", "");
        let mut socket = TcpStream::connect(address).unwrap();
        let mut page = String::new();
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut page).unwrap();
        page
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    pub fn finish(mut self) -> Outcome {
        wait_until("it ends", || self.has_ended());
        let code = self.child.wait().unwrap().code();
        let log = self.log();
        assert!(!log.contains("panicked") && !log.contains("PRIVATE KEY"), "{log}");
        Outcome { code, output: fs::read_to_string(&self.output).unwrap(), log }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[must_use]
pub struct Outcome {
    pub code: Option<i32>,
    pub output: String,
    pub log: String,
}

impl Outcome {
    /// Gives what it printed.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.log);
        self.output
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) {
        assert_eq!(self.code, Some(code), "{}{}", self.output, self.log);
        assert!(words.iter().all(|word| self.log.contains(word)), "{words:?} in {}", self.log);
    }
}

#[track_caller]
pub fn number(summary: &Value, field: &str) -> u64 {
    summary[field].as_u64().unwrap()
}

#[track_caller]
pub fn assert_notes(summary: &Value, words: &str) {
    assert!(summary["notes"].to_string().contains(words), "{summary}");
}
