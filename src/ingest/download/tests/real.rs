//! Against real servers on loopback: `nginx`, `tinyproxy` and `weed` (SeaweedFS), and `curl` to
//! upload, all from `PATH`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Instant, SystemTime};

use tempfile::{NamedTempFile, TempDir};

use super::super::Protocol;
use super::server::Pki;
use super::*;

const BYTES: usize = 3_000_000;

#[test]
#[ignore = "needs nginx"]
fn nginx_serves_through_tls_a_password_and_a_redirect() {
    let nginx = Nginx::start();
    let mut settings = nginx.settings(&format!("https://127.0.0.1:{}/moved", nginx.https));
    assert_fetches(&settings, &object(1, BYTES));
    settings.credentials = credentials("user", "wrong");
    assert_says(&error(&settings), "answered 401");
    settings.ca_paths.clear();
    assert!(matches!(failure(&settings), Failure::Tls { .. }));
    let plain_port = nginx.settings(&format!("https://127.0.0.1:{}/disk", nginx.http));
    assert!(matches!(failure(&plain_port), Failure::NotTls { .. }));
}

#[test]
#[ignore = "needs nginx"]
fn nginx_resumes_by_range_and_a_replaced_file_is_noticed() {
    let nginx = Nginx::start();
    for (scheme, port) in [("http", nginx.http), ("https", nginx.https)] {
        let (port, connections) = cutting_relay(port, || {});
        let settings = nginx.settings(&format!("{scheme}://127.0.0.1:{port}/disk"));
        assert_fetches(&settings, &object(1, BYTES));
        assert_eq!(connections.load(Ordering::SeqCst), 4);
    }
    let disk = nginx.dir.path().join("disk");
    let (port, _) = cutting_relay(nginx.http, move || {
        fs::write(disk.with_extension("new"), object(2, BYTES)).unwrap();
        fs::rename(disk.with_extension("new"), &disk).unwrap();
    });
    let settings = nginx.settings(&format!("http://127.0.0.1:{port}/disk"));
    assert_eq!(failure(&settings), Failure::Changed("ETag"));
}

#[test]
#[ignore = "needs nginx and tinyproxy"]
fn tinyproxy_carries_http_and_https() {
    let nginx = Nginx::start();
    let [port] = free_ports();
    let config = nginx.dir.path().join("tinyproxy.conf");
    let text = format!("Port {port}\nListen 127.0.0.1\nTimeout 30\nBasicAuth proxy secret\n");
    fs::write(&config, text).unwrap();
    let _proxy = Daemon::start(Command::new("tinyproxy").args(["-d", "-c"]).arg(config), port);
    for (scheme, origin) in [("http", nginx.http), ("https", nginx.https)] {
        let via = |proxy: String| Settings {
            http_proxy: Some(proxy.clone().into()),
            https_proxy: Some(proxy.into()),
            ..nginx.settings(&format!("{scheme}://127.0.0.1:{origin}/moved"))
        };
        let allowed = via(format!("http://proxy:secret@127.0.0.1:{port}"));
        assert_fetches(&allowed, &object(1, BYTES));
        assert_says(&error(&via(format!("127.0.0.1:{port}"))), "answered 407");
    }
}

#[test]
#[ignore = "needs weed (SeaweedFS) and curl"]
fn seaweedfs_accepts_signatures_and_resumes() {
    const KEY: &str = "dir/a%20b%2B%C3%A9%3D~.img";
    let dir = TempDir::new().unwrap();
    let (_weed, port) = seaweedfs(dir.path());
    let upload = move |seed| put(port, &format!("images/{KEY}"), &object(seed, BYTES));
    wait_for("the bucket", || put(port, "images", b""));
    wait_for("the upload", || upload(1));
    // An object is resumed by range only once it is two seconds old.
    thread::sleep(Duration::from_secs(3));
    let settings = |port: u16, key: &str| Settings {
        protocol: Protocol::S3,
        credentials: credentials("id", "secret"),
        ..quick(&format!("http://127.0.0.1:{port}/images/{key}"))
    };
    assert_fetches(&settings(port, KEY), &object(1, BYTES));
    assert_says(&error(&settings(port, "absent")), "NoSuchKey");

    let mut short = settings(port, KEY);
    short.url = "s3://images/dir/a b+é=~.img?x-id=GetObject&a=b c".into();
    short.s3.endpoint = Some(format!("http://127.0.0.1:{port}").into());
    assert_fetches(&short, &object(1, BYTES));
    short.credentials = credentials("id", "wrong");
    assert_says(&error(&short), "SignatureDoesNotMatch");
    short.credentials = None;
    assert_says(&error(&short), "AccessDenied");

    let (relay, connections) = cutting_relay(port, || {});
    assert_fetches(&settings(relay, KEY), &object(1, BYTES));
    assert_eq!(connections.load(Ordering::SeqCst), 4);
    let (relay, _) = cutting_relay(port, move || assert!(upload(2)));
    assert_eq!(failure(&settings(relay, KEY)), Failure::Changed("ETag"));
}

struct Nginx {
    _daemon: Daemon,
    dir: TempDir,
    pki: Pki,
    http: u16,
    https: u16,
}

impl Nginx {
    fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let pki = Pki::new();
        let [http, https] = free_ports();
        let mut disk = File::create(dir.path().join("disk")).unwrap();
        disk.write_all(&object(1, BYTES)).unwrap();
        let hour_ago = SystemTime::now() - Duration::from_secs(3600);
        disk.set_modified(hour_ago).unwrap();
        fs::write(dir.path().join("users"), "user:{PLAIN}hunter2\n").unwrap();
        let root = dir.path().display();
        let certificates = pki.path("");
        let certificates = certificates.display();
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {root}/{kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid {root}/pid; events {{}}
             http {{ access_log off; {scratch} server {{
                 listen 127.0.0.1:{http}; listen 127.0.0.1:{https} ssl;
                 ssl_certificate {certificates}server.pem;
                 ssl_certificate_key {certificates}server.key;
                 root {root}; auth_basic images; auth_basic_user_file {root}/users;
                 location = /moved {{ return 302 /disk; }}
             }} }}"
        );
        let path = dir.path().join("nginx.conf");
        fs::write(&path, config).unwrap();
        let mut command = Command::new("nginx");
        Self {
            _daemon: Daemon::start(command.args(["-e", "stderr", "-c"]).arg(path), https),
            dir,
            pki,
            http,
            https,
        }
    }

    fn settings(&self, url: &str) -> Settings {
        Settings {
            credentials: credentials("user", "hunter2"),
            ca_paths: vec![self.pki.path("ca.pem")],
            ..quick(url)
        }
    }
}

fn seaweedfs(dir: &Path) -> (Daemon, u16) {
    let identities = r#"{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write"],
        "credentials": [{"accessKey": "id", "secretKey": "secret"}]}]}"#;
    fs::write(dir.join("s3.json"), identities).unwrap();
    let ports: [u16; 8] = free_ports();
    let mut command = Command::new("weed");
    // By default a bucket gets seven volumes, and a young master holds writes up while it waits to
    // make the other six.
    command.env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1");
    let mut sockets = Vec::new();
    command.current_dir(dir).args([
        "-logtostderr=true",
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-master.electionTimeout=1s",
        "-volume.minFreeSpace=0",
        "-filer.localSocket=filer.sock",
        "-s3",
        "-s3.ip.bind=127.0.0.1",
        "-s3.config=s3.json",
        "-s3.localSocket=s3.sock",
        "-s3.port.iceberg=0",
    ]);
    for (part, pair) in ["s3", "master", "volume", "filer"].iter().zip(ports.chunks(2)) {
        command.arg(format!("-{part}.port={}", pair[0]));
        command.arg(format!("-{part}.port.grpc={}", pair[1]));
        sockets.push(format!("/tmp/seaweedfs-{part}-grpc-{}.sock", pair[1]));
    }
    let mut daemon = Daemon::start(&mut command, ports[0]);
    daemon.leftovers = sockets;
    (daemon, ports[0])
}

/// Uploads with curl's signer, so that ours is checked against another's reading of the key.
fn put(port: u16, path: &str, data: &[u8]) -> bool {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, data).unwrap();
    Command::new("curl")
        .args(["-q", "-sf", "-m", "25", "--noproxy", "*", "-u", "id:secret"])
        .args(["--aws-sigv4", "aws:amz:us-east-1:s3"])
        .args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-T"])
        .arg(file.path())
        .arg(format!("http://127.0.0.1:{port}/{path}"))
        .stdout(Stdio::null())
        .status()
        .expect("cannot run curl")
        .success()
}

/// Relays one connection at a time to `upstream` and cuts it after 900,000 bytes, so that only
/// ranges can get an object through. Returns its port and a count of connections.
fn cutting_relay(
    upstream: u16,
    after_first: impl FnOnce() + Send + 'static,
) -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    let mut after_first = Some(after_first);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            count.fetch_add(1, Ordering::SeqCst);
            let server = TcpStream::connect(("127.0.0.1", upstream)).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| {
                    let _ = io::copy(&mut &client, &mut &server);
                    let _ = server.shutdown(Shutdown::Both);
                });
                let _ = io::copy(&mut (&server).take(900_000), &mut &client);
                let _ = client.shutdown(Shutdown::Write);
            });
            if let Some(action) = after_first.take() {
                action();
            }
        }
    });
    (port, connections)
}

/// A server process, which is killed with its test. Its output is shown if the test fails.
struct Daemon {
    child: Child,
    log: NamedTempFile,
    /// Files that it makes outside its own directory.
    leftovers: Vec<String>,
}

impl Daemon {
    fn start(command: &mut Command, port: u16) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdout(output()).stderr(output()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let mut daemon = Self { child, log, leftovers: Vec::new() };
        wait_for("the server", || {
            assert_eq!(daemon.child.try_wait().unwrap(), None, "the server exited");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        for path in &self.leftovers {
            let _ = fs::remove_file(path);
        }
        if thread::panicking() {
            eprintln!("{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}

fn wait_for(what: &str, mut is_ready: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(45);
    while !is_ready() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// Ports below the kernel's ephemeral range, so that no other test's socket takes one before the
/// server does.
fn free_ports<const N: usize>() -> [u16; N] {
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    std::array::from_fn(|_| {
        let base = std::process::id() as usize * 32;
        std::iter::repeat_with(|| 20_000 + (base + TAKEN.fetch_add(1, Ordering::SeqCst)) % 12_000)
            .take(12_000)
            .map(|port| u16::try_from(port).unwrap())
            .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
            .unwrap()
    })
}
