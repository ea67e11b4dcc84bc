//! The release's frames and message types, over real TLS. Nothing here is shared with the product.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    time::Duration,
};

use pvclone_rig::wait_until;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

pub const PAGE_BYTES: usize = 4096;
const MAX_PAYLOAD_BYTES: usize = 1 << 20;
/// The limit only keeps a broken test from hanging.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Control = 1,
    Job = 2,
    Probe = 3,
    Hashes = 4,
    Patch = 5,
}

#[derive(Debug)]
pub struct Frame {
    pub kind: Kind,
    pub codec: u8,
    pub message: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn control(message: &Value) -> Self {
        Self { kind: Kind::Control, codec: 0, message: message.to_string().into(), payload: vec![] }
    }

    /// The message must be exactly the encoding of a released type, with nothing after it.
    #[track_caller]
    pub fn decode<T: Serialize + DeserializeOwned>(&self) -> T {
        let decoded = postcard::from_bytes(&self.message).unwrap();
        assert_eq!(postcard::to_stdvec(&decoded).unwrap(), self.message);
        decoded
    }

    pub fn expanded_payload(&self) -> Vec<u8> {
        match self.codec {
            0 => self.payload.clone(),
            1 => lz4_flex::block::decompress(&self.payload, MAX_PAYLOAD_BYTES).unwrap(),
            2 => zstd::bulk::decompress(&self.payload, MAX_PAYLOAD_BYTES).unwrap(),
            other => panic!("the release has no codec {other}"),
        }
    }
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Connection(Box<dyn Stream>);

impl Connection {
    /// Connects as the sender of this ticket.
    pub fn dial(ticket: &Value) -> Self {
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .unwrap()
            .with_root_certificates(roots(ticket))
            .with_client_auth_cert(
                vec![pem(ticket, "client_cert")],
                pem::<PrivateKeyDer>(ticket, "client_key"),
            )
            .unwrap();
        let tls = ClientConnection::new(Arc::new(config), "pvclone".try_into().unwrap()).unwrap();
        let address = ticket["url"].as_str().unwrap().strip_prefix("https://").unwrap();
        Self(Box::new(StreamOwned::new(tls, bounded(TcpStream::connect(address).unwrap()))))
    }

    /// Accepts a connection as the server of this ticket.
    pub fn accept(listener: &TcpListener, ticket: &Value) -> Self {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots(ticket)), provider())
                .build()
                .unwrap();
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(
                vec![pem(ticket, "server_cert")],
                pem::<PrivateKeyDer>(ticket, "server_key"),
            )
            .unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut accepted = None;
        wait_until("the sender connects", || {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        let tls = ServerConnection::new(Arc::new(config)).unwrap();
        Self(Box::new(StreamOwned::new(tls, bounded(accepted.unwrap().0))))
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
        self.0.flush().unwrap();
    }

    pub fn write_frame(&mut self, frame: &Frame) {
        let mut bytes = vec![frame.kind as u8, frame.codec];
        for part in [&frame.message, &frame.payload] {
            bytes.extend(u32::try_from(part.len()).unwrap().to_be_bytes());
        }
        bytes.extend(&frame.message);
        bytes.extend(&frame.payload);
        self.write(&bytes);
    }

    /// Reads an HTTP request or response up to its empty line.
    pub fn read_head(&mut self) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(self.read(1));
        }
        String::from_utf8(head).unwrap()
    }

    /// Skips keepalives.
    pub fn read_frame(&mut self) -> Frame {
        let number = std::iter::repeat_with(|| self.read(1)[0]).find(|&byte| byte != 0).unwrap();
        let kinds = [Kind::Control, Kind::Job, Kind::Probe, Kind::Hashes, Kind::Patch];
        let Some(kind) = kinds.into_iter().find(|kind| *kind as u8 == number) else {
            panic!("the release has no frame of kind {number}");
        };
        let codec = self.read(1)[0];
        let message_bytes = self.read_length();
        let payload_bytes = self.read_length();
        Frame { kind, codec, message: self.read(message_bytes), payload: self.read(payload_bytes) }
    }

    fn read_length(&mut self) -> usize {
        u32::from_be_bytes(self.read(4).try_into().unwrap()) as usize
    }

    fn read(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn bounded(socket: TcpStream) -> TcpStream {
    socket.set_read_timeout(Some(SILENCE)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

fn pem<T: PemObject>(ticket: &Value, field: &str) -> T {
    T::from_pem_slice(ticket[field].as_str().unwrap().as_bytes()).unwrap()
}

fn roots(ticket: &Value) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add(pem::<CertificateDer>(ticket, "ca")).unwrap();
    roots
}

pub type Pages = [u64; 4];

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub sequence: u64,
    pub items: Vec<Item>,
    pub last: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Item {
    Part { path: Vec<u8>, size: u64, piece: Piece },
    Entry { entry: Entry, content: Option<Piece> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub offset: usize,
    pub length: usize,
    pub mapped: Pages,
    pub data: Pages,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub path: Vec<u8>,
    pub node: Node,
    pub linked: bool,
    pub metadata: Metadata,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    File { size: u64 },
    Directory,
    Symlink { target: Vec<u8> },
    HardLink { first: Vec<u8>, last: bool },
    Fifo,
    Socket,
    CharDevice { major: u32, minor: u32 },
    BlockDevice { major: u32, minor: u32 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub accessed: (i64, u32),
    pub modified: (i64, u32),
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub pages: Pages,
    pub hashes: Vec<u8>,
}

/// The `place` of an offer. The release rejects any other kind of name.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only whether it parses matters")]
pub struct Place {
    boot: String,
    is: Vec<Name>,
    within: Vec<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(dead_code, reason = "only whether it parses matters")]
enum Name {
    Device(u64),
    Inode(u64, u64),
    Path(u64, u64),
}
