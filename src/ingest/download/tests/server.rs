//! A scripted loopback server, and certificates for it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

pub(super) struct Server {
    pub(super) address: SocketAddr,
    scheme: &'static str,
    requests: Arc<Mutex<Vec<Request>>>,
    stop: Arc<AtomicBool>,
}

/// A request's head.
#[derive(Clone, Debug)]
pub(super) struct Request(pub(super) String);

/// One connection, which closes when the script returns.
pub(super) struct Exchange {
    /// How many requests came before.
    pub(super) index: usize,
    pub(super) request: Request,
    stream: Box<dyn Stream>,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl Server {
    pub(super) fn http(script: impl Fn(&mut Exchange) + Send + Sync + 'static) -> Self {
        Self::start("127.0.0.1", None, script)
    }

    pub(super) fn https(pki: &Pki, script: impl Fn(&mut Exchange) + Send + Sync + 'static) -> Self {
        Self::start("127.0.0.1", Some(pki.server_config()), script)
    }

    pub(super) fn start(
        ip: &str,
        tls: Option<Arc<ServerConfig>>,
        script: impl Fn(&mut Exchange) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            scheme: if tls.is_some() { "https" } else { "http" },
            requests: Arc::default(),
            stop: Arc::default(),
        };
        let requests = server.requests.clone();
        let stop = server.stop.clone();
        let script = Arc::new(script);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                if stop.load(Ordering::SeqCst) {
                    return;
                }
                let tls = tls.clone();
                let requests = requests.clone();
                let script = script.clone();
                thread::spawn(move || {
                    if let Some(mut exchange) = Exchange::accept(socket, tls, &requests) {
                        script(&mut exchange);
                    }
                });
            }
        });
        server
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme, self.address)
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    /// The offset that each request asked for.
    pub(super) fn offsets(&self) -> Vec<Option<usize>> {
        self.requests().iter().map(Request::offset).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

impl Request {
    fn read(stream: &mut dyn Read) -> Option<Self> {
        let mut head = Vec::new();
        let mut byte = [0];
        while !head.ends_with(b"\r\n\r\n") {
            stream.read_exact(&mut byte).ok()?;
            head.push(byte[0]);
            head[0].is_ascii_uppercase().then_some(())?;
        }
        String::from_utf8(head).ok().map(Self)
    }

    pub(super) fn target(&self) -> &str {
        self.0.split(' ').nth(1).unwrap()
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.0.lines().filter_map(|line| line.split_once(": "));
        Some(fields.find(|field| field.0.eq_ignore_ascii_case(name))?.1)
    }

    pub(super) fn offset(&self) -> Option<usize> {
        Some(self.range()?.0)
    }

    /// The first byte that is asked for, and the last if there is one.
    pub(super) fn range(&self) -> Option<(usize, Option<usize>)> {
        let (first, last) = self.header("range")?.strip_prefix("bytes=")?.split_once('-')?;
        Some((first.parse().ok()?, last.parse().ok()))
    }
}

impl Exchange {
    fn accept(
        socket: TcpStream,
        tls: Option<Arc<ServerConfig>>,
        requests: &Mutex<Vec<Request>>,
    ) -> Option<Self> {
        let mut stream: Box<dyn Stream> = match tls {
            Some(tls) => Box::new(StreamOwned::new(ServerConnection::new(tls).ok()?, socket)),
            None => Box::new(socket),
        };
        let request = Request::read(&mut stream)?;
        let mut requests = requests.lock();
        requests.push(request.clone());
        Some(Self { index: requests.len() - 1, request, stream })
    }

    /// Whether the client was still there.
    pub(super) fn write(&mut self, bytes: &[u8]) -> bool {
        self.stream.write_all(bytes).is_ok() && self.stream.flush().is_ok()
    }

    /// `headers` are lines, each ending in a newline.
    pub(super) fn head(&mut self, status: u16, headers: &str) {
        let head = format!("HTTP/1.1 {status} X\nConnection: close\n{headers}\n");
        self.write(head.replace('\n', "\r\n").as_bytes());
    }

    pub(super) fn reply(&mut self, status: u16, headers: &str, body: &[u8]) {
        let headers = format!("{headers}Content-Length: {}\n", body.len());
        self.head(status, &headers);
        self.write(body);
    }

    pub(super) fn redirect(&mut self, to: &str) {
        self.reply(302, &format!("Location: {to}\n"), b"");
    }

    /// Serves `data` as S3 does, honouring `Range` but not `If-Range`, and stops after `limit`
    /// bytes of the body.
    pub(super) fn serve(&mut self, headers: &str, data: &[u8], limit: usize) {
        let offset = self.request.offset();
        let length = data.len();
        let start = offset.unwrap_or(0);
        let end = self.request.range().and_then(|range| range.1).map_or(length, |last| last + 1);
        let Some(body) = data.get(start..end) else {
            return self.reply(416, "", b"");
        };
        let mut headers = format!("{headers}Content-Length: {}\n", body.len());
        if offset.is_some() {
            headers += &format!("Content-Range: bytes {start}-{}/{length}\n", end - 1);
        }
        self.head(if offset.is_some() { 206 } else { 200 }, &headers);
        self.write(&body[..limit.min(body.len())]);
    }

    /// The body of a POST.
    pub(super) fn form(&mut self) -> String {
        let mut body = vec![0; self.request.header("content-length").unwrap().parse().unwrap()];
        self.stream.read_exact(&mut body).unwrap();
        String::from_utf8(body).unwrap()
    }

    /// Says nothing until the client hangs up.
    pub(super) fn stall(&mut self) {
        let _ = self.stream.read(&mut [0]);
    }
}

/// Listens for one `CONNECT` and relays it to `upstream`. The thread returns the request.
pub(super) fn tunnel(upstream: SocketAddr) -> (SocketAddr, thread::JoinHandle<Request>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let relay = thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        let request = Request::read(&mut &client).unwrap();
        let server = TcpStream::connect(upstream).unwrap();
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        thread::scope(|scope| {
            for (mut from, mut to) in [(&client, &server), (&server, &client)] {
                scope.spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    let _ = to.shutdown(Shutdown::Write);
                });
            }
        });
        request
    });
    (address, relay)
}

/// `ca.pem`, and `server.pem` with `server.key` for 127.0.0.1.
pub(super) struct Pki(TempDir);

impl Pki {
    pub(super) fn new() -> Self {
        let ca = Self::authority();
        let ca_key = KeyPair::generate().unwrap();
        let ca_pem = ca.self_signed(&ca_key).unwrap().pem();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let leaf = leaf.signed_by(&key, &Issuer::new(ca, ca_key)).unwrap();
        Self::write(&ca_pem, &leaf.pem(), &key)
    }

    /// One certificate that is both the CA and the server's.
    pub(super) fn self_signed(last_year: i32) -> Self {
        let mut params = Self::authority();
        let key = KeyPair::generate().unwrap();
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let pem = params.self_signed(&key).unwrap().pem();
        Self::write(&pem, &pem, &key)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn authority() -> CertificateParams {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "CA");
        params
    }

    fn write(ca: &str, leaf: &str, key: &KeyPair) -> Self {
        let pki = Self(TempDir::new().unwrap());
        fs::write(pki.path("ca.pem"), ca).unwrap();
        fs::write(pki.path("server.pem"), leaf).unwrap();
        fs::write(pki.path("server.key"), key.serialize_pem()).unwrap();
        pki
    }

    fn server_config(&self) -> Arc<ServerConfig> {
        let leaf = CertificateDer::from_pem_file(self.path("server.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.path("server.key")).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        Arc::new(builder.with_single_cert(vec![leaf], key).unwrap())
    }
}
