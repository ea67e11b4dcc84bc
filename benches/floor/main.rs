//! Does one part of a clone's work and nothing else, so that `benches/race` can show what that costs.

use std::{
    error::Error,
    fs::File,
    hint::black_box,
    io::{self, BufRead, BufReader, Seek, SeekFrom, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use clap::Parser;
use memmap2::{Advice, MmapMut};
use rustix::{fs::OFlags, io::Errno};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use twox_hash::XxHash3_128;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

// The sizes and the number of threads are pvclone's.
const BLOCK_BYTES: usize = 1 << 20;
const LEAF_BYTES: usize = 64 << 10;
const SOCKET_BYTES: usize = 64 << 10;
const THREADS: u64 = 8;

#[derive(Parser)]
enum Part {
    /// Read an image, and write its blocks that are not zero to a blank one, with direct I/O
    Storage { source: PathBuf, target: PathBuf },
    /// Send so many MiB from memory through TLS, to a listener in this process that discards them
    Tls { mebibytes: u64, certificates: PathBuf },
    /// Checksum so many MiB from memory
    Checksum { mebibytes: u64 },
}

fn main() -> Result<()> {
    match Part::parse() {
        Part::Storage { source, target } => storage(&source, &target),
        Part::Tls { mebibytes, certificates } => tls(mebibytes, &certificates),
        Part::Checksum { mebibytes } => in_parallel(THREADS, || {
            let block = vec![1; BLOCK_BYTES];
            for leaf in (0..mebibytes / THREADS).flat_map(|_| block.chunks(LEAF_BYTES)) {
                black_box(XxHash3_128::oneshot(black_box(leaf)));
            }
            Ok(())
        }),
    }
}

fn in_parallel(count: u64, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a thread crashed")?)
    })
}

/// The image's size must be a multiple of the block's.
fn storage(source: &Path, target: &Path) -> Result<()> {
    let mut direct = File::options();
    direct.read(true).custom_flags(OFlags::DIRECT.bits().cast_signed());
    let mut source = direct.open(source)?;
    let target = direct.write(true).create(true).open(target)?;
    let size = source.seek(SeekFrom::End(0))?;
    if target.metadata()?.is_file() {
        target.set_len(size)?;
    }
    let next = AtomicU64::new(0);
    let zeros = vec![0; BLOCK_BYTES];
    in_parallel(THREADS, || {
        let mut memory = MmapMut::map_anon(2 * BLOCK_BYTES)?;
        memory.advise(Advice::HugePage).ok();
        let block = &mut memory[..BLOCK_BYTES];
        while let offset = next.fetch_add(BLOCK_BYTES as u64, Relaxed)
            && offset < size
        {
            let data = match rustix::fs::seek(&source, rustix::fs::SeekFrom::Data(offset)) {
                Err(Errno::NXIO) => size,
                // A device has no map of holes.
                found => found.unwrap_or(offset),
            };
            if data >= offset + BLOCK_BYTES as u64 {
                next.fetch_max(data - data % BLOCK_BYTES as u64, Relaxed);
                continue;
            }
            source.read_exact_at(block, offset)?;
            if *block != *zeros {
                target.write_all_at(block, offset)?;
            }
        }
        Ok(())
    })?;
    Ok(target.sync_all()?)
}

fn tls(mebibytes: u64, certificates: &Path) -> Result<()> {
    let provider = Arc::new(CryptoProvider {
        cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..aws_lc_rs::default_provider()
    });
    let certificate = |name: &str| CertificateDer::from_pem_file(certificates.join(name));
    let key = PrivateKeyDer::from_pem_file(certificates.join("server-key.pem"))?;
    let mut server = ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate("server-cert.pem")?], key)?;
    // A ticket that the client never reads would make its close a reset.
    server.send_tls13_tickets = 0;
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca-cert.pem")?)?;
    let client = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let server = Arc::new(server);
    let client = Arc::new(client);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let threads = AtomicU64::new(0);
    let blocks = mebibytes / THREADS;
    in_parallel(2 * THREADS, || match threads.fetch_add(1, Relaxed) % 2 {
        0 => receive(listener.accept()?.0, &server, blocks),
        _ => send(TcpStream::connect(listener.local_addr()?)?, &client, blocks),
    })
}

fn send(socket: TcpStream, config: &Arc<ClientConfig>, blocks: u64) -> Result<()> {
    let mut connection = ClientConnection::new(Arc::clone(config), "localhost".try_into()?)?;
    connection.set_buffer_limit(Some(SOCKET_BYTES));
    let mut stream = StreamOwned::new(connection, socket);
    let block = vec![1; BLOCK_BYTES];
    (0..blocks).try_for_each(|_| stream.write_all(&block))?;
    Ok(stream.flush()?)
}

fn receive(mut socket: TcpStream, config: &Arc<ServerConfig>, blocks: u64) -> Result<()> {
    let mut connection = ServerConnection::new(Arc::clone(config))?;
    connection.complete_io(&mut socket)?;
    // Unbuffered, rustls would make a system call for each record.
    let mut socket = BufReader::with_capacity(SOCKET_BYTES, socket);
    let mut left = blocks * BLOCK_BYTES as u64;
    while left > 0 {
        while connection.wants_read() {
            if connection.read_tls(&mut socket)? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            connection.process_new_packets()?;
        }
        let mut plain = connection.reader();
        let length = plain.fill_buf()?.len();
        plain.consume(length);
        left -= length as u64;
    }
    Ok(())
}
