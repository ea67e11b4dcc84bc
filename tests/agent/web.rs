//! A web server for imports.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use crate::harness::Scratch;

/// Serves the scratch directory's files, and ranges of them.
pub struct WebServer {
    pub url: String,
    /// A response that is no range stalls after this many bytes.
    pub stall_at: Arc<AtomicUsize>,
}

/// Gives the URL of its root.
pub fn web_server(here: &Scratch) -> String {
    WebServer::start(here).url
}

impl WebServer {
    /// With the query `?no-ranges`, a file has no validator. The file `NAME.headers` adds headers.
    pub fn start(here: &Scratch) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, stall_at: Arc::new(usize::MAX.into()) };
        let root = here.path("");
        let stall_at = Arc::clone(&server.stall_at);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let root = root.clone();
                let stall_at = stall_at.load(SeqCst);
                thread::spawn(move || answer(&socket, &root, stall_at).ok());
            }
        });
        server
    }
}

fn answer(mut socket: &TcpStream, root: &Path, stall_at: usize) -> io::Result<()> {
    let lines = BufReader::new(socket).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let name = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
    let path = root.join(name.trim_start_matches('/'));
    let Ok(file) = fs::read(&path) else {
        return socket.write_all(b"HTTP/1.1 404 \r\nContent-Length: 0\r\n\r\n");
    };
    let mut headers = fs::read_to_string(path.with_extension("headers")).unwrap_or_default();
    if !head[0].contains("?no-ranges") {
        let found = path.metadata()?;
        headers += &format!("ETag: \"{}.{}\"\n", found.mtime(), found.mtime_nsec());
    }
    let range = head.iter().find_map(|line| line.strip_prefix("Range: bytes=")?.split_once('-'));
    let (status, body) = match range {
        Some((first, last)) => {
            let last = last.parse().unwrap_or(file.len() - 1);
            headers += &format!("Content-Range: bytes {first}-{last}/{}\n", file.len());
            (206, &file[first.parse().unwrap()..=last])
        }
        None => (200, &file[..]),
    };
    headers += &format!("Connection: close\nContent-Length: {}\n\n", body.len());
    write!(socket, "HTTP/1.1 {status} \r\n{}", headers.replace('\n', "\r\n"))?;
    if status == 200 && stall_at < body.len() {
        socket.write_all(&body[..stall_at])?;
        return io::copy(&mut socket, &mut io::sink()).map(drop);
    }
    socket.write_all(body)
}
