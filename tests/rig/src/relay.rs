//! A TCP relay on loopback that can cut, stall and swallow what passes.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

/// What happens to one read's worth of bytes.
#[derive(Clone, Copy)]
pub enum Verdict {
    Pass,
    /// Held for so long, and then passed.
    Stall(Duration),
    /// The connection stays open, and nothing more passes this way.
    Swallow,
    Cut,
}

pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    judge: Box<dyn Fn(u64) -> Verdict + Send + Sync>,
    idle_limit: Option<Duration>,
    bytes: AtomicU64,
    closed: AtomicBool,
}

impl Relay {
    /// `judge` sees how many bytes have passed, both ways and over all connections.
    pub fn start(
        server: SocketAddr,
        judge: impl Fn(u64) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        Self::with_idle_limit(server, None, judge)
    }

    /// Also cuts a connection that is silent in either direction for `idle_limit`.
    pub fn with_idle_limit(
        server: SocketAddr,
        idle_limit: Option<Duration>,
        judge: impl Fn(u64) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let bytes = Default::default();
        let closed = Default::default();
        let shared = Arc::new(Shared { judge: Box::new(judge), idle_limit, bytes, closed });
        let relay = Self { address: listener.local_addr().unwrap(), shared: Arc::clone(&shared) };
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.closed.load(SeqCst)) {
                let Ok(far) = TcpStream::connect(server) else { continue };
                let near = Arc::new(near);
                let far = Arc::new(far);
                for (from, to) in [(near.clone(), far.clone()), (far, near)] {
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || shared.pump(&from, &to));
                }
            }
        });
        relay
    }

    pub fn bytes(&self) -> u64 {
        self.shared.bytes.load(SeqCst)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        TcpStream::connect(self.address).ok();
    }
}

impl Shared {
    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) {
        to.set_nodelay(true).ok();
        from.set_read_timeout(self.idle_limit).ok();
        let mut buffer = vec![0; 64 << 10];
        let mut swallowing = false;
        loop {
            let count = match from.read(&mut buffer) {
                Ok(0) if swallowing => return,
                Ok(0) => return drop(to.shutdown(Shutdown::Write)),
                Ok(count) => count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(_) => break,
            };
            match (self.judge)(self.bytes.load(SeqCst)) {
                Verdict::Pass => {}
                Verdict::Stall(pause) => thread::sleep(pause),
                Verdict::Swallow => swallowing = true,
                Verdict::Cut => break,
            }
            if !swallowing {
                self.bytes.fetch_add(count as u64, SeqCst);
                if to.write_all(&buffer[..count]).is_err() {
                    break;
                }
            }
        }
        from.shutdown(Shutdown::Both).ok();
        to.shutdown(Shutdown::Both).ok();
    }
}
