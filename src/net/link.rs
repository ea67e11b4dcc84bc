//! One upgraded connection, used from a blocking thread: frames, keepalives and bounded waits.

use std::{
    fmt,
    io::{self, BufRead, BufReader, ErrorKind::WouldBlock, IoSlice, Write},
    net::{Shutdown, TcpStream},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::throttle::Throttle;
use crate::{
    error::{Error, Result, bail, failure},
    monitor::{Counter, Monitor},
    wire::{
        Revision,
        codec::Codec,
        frame::{HEADER_BYTES, Header, KEEPALIVE, Kind},
    },
};

/// Well under the idle timeouts of proxies.
const KEEPALIVE_EVERY: Duration = Duration::from_millis(400);
/// How soon a blocked thread notices that it should stop.
const TICK: Duration = Duration::from_millis(100);
/// rustls asks the socket for one record at a time; this makes that one call in four.
const READ_BUFFER_BYTES: usize = 64 << 10;
/// Encrypted at a time, so that the records are still in the CPU's cache when they are sent. rustls
/// allocates each record, and from 128 KiB on glibc would give that memory back after every slice.
const WRITE_SLICE_BYTES: usize = 64 << 10;
/// What may wait unsent in the kernel. More would only delay the news that the link is full.
const UNSENT_BYTES: u32 = 128 << 10;

/// What the links of one attempt share.
pub(crate) struct LinkGroup {
    pub(crate) monitor: Monitor,
    /// "sender" or "receiver".
    pub(crate) peer: &'static str,
    pub(crate) silence: Duration,
    cancelled: AtomicBool,
    /// Time spent waiting for the network to take data, and to bring data.
    pub(crate) blocked_micros: AtomicU64,
    pub(crate) starved_micros: AtomicU64,
}

impl LinkGroup {
    pub(crate) fn new(monitor: &Monitor, peer: &'static str, silence: Duration) -> Arc<Self> {
        Arc::new(Self {
            monitor: monitor.clone(),
            peer,
            silence,
            cancelled: AtomicBool::new(false),
            blocked_micros: AtomicU64::new(0),
            starved_micros: AtomicU64::new(0),
        })
    }

    /// Makes every wait of the attempt fail.
    pub(crate) fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.monitor.check()?;
        match self.cancelled.load(Relaxed) {
            true => Err(self.lost("the attempt was cancelled")),
            false => Ok(()),
        }
    }

    fn lost(&self, cause: impl fmt::Display) -> Error {
        let peer = self.peer;
        failure!(Connection, "lost the connection to the {peer}: {cause}; run again to resume")
    }
}

pub(crate) struct Link {
    socket: BufReader<TcpStream>,
    tls: rustls::Connection,
    /// What the HTTP layer had already read.
    early: Bytes,
    pub(crate) group: Arc<LinkGroup>,
    pub(crate) peer_revision: Revision,
    /// Keepalives do not extend this.
    pub(crate) deadline: Option<Instant>,
    heard: Instant,
    spoke: Instant,
}

impl Link {
    pub(crate) fn new(
        socket: tokio::net::TcpStream,
        mut tls: rustls::Connection,
        early: Bytes,
        peer_revision: Revision,
        group: &Arc<LinkGroup>,
    ) -> io::Result<Self> {
        let socket = socket.into_std()?;
        socket2::SockRef::from(&socket).set_tcp_notsent_lowat(UNSENT_BYTES).ok();
        tls.set_buffer_limit(None);
        let socket = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
        let now = Instant::now();
        Ok(Self {
            socket,
            tls,
            early,
            group: Arc::clone(group),
            peer_revision,
            deadline: None,
            heard: now,
            spoke: now,
        })
    }

    pub(crate) fn send_message(&mut self, kind: Kind, message: &[u8]) -> Result<()> {
        self.send(kind, message, Codec::Raw, &[], None)
    }

    /// Sends one frame, whose payload is the given parts one after another.
    pub(crate) fn send(
        &mut self,
        kind: Kind,
        message: &[u8],
        codec: Codec,
        payload: &[&[u8]],
        throttle: Option<&Throttle>,
    ) -> Result<()> {
        let payload_bytes = payload.iter().map(|part| part.len()).sum();
        let header = Header { kind, codec, message_bytes: message.len(), payload_bytes }.encode();
        let limit = throttle
            .map_or(WRITE_SLICE_BYTES, |throttle| throttle.slice_bytes.min(WRITE_SLICE_BYTES));
        let mut slice = Vec::new();
        let mut room = limit;
        for mut part in [&header[..], message].into_iter().chain(payload.iter().copied()) {
            while !part.is_empty() {
                let (now, later) = part.split_at(part.len().min(room));
                slice.push(IoSlice::new(now));
                part = later;
                room -= now.len();
                if room == 0 {
                    self.send_slice(&slice, limit, throttle)?;
                    slice.clear();
                    room = limit;
                }
            }
        }
        self.send_slice(&slice, limit - room, throttle)
    }

    /// Waits for the next frame, and reads its header and message. Its payload must be read next.
    /// A kind that is not `expected` is refused before any memory is taken for it.
    pub(crate) fn receive(&mut self, expected: impl Fn(Kind) -> bool) -> Result<(Header, Vec<u8>)> {
        while !self.skip_keepalives()? {
            self.wait_to_read()?;
        }
        let mut header = [0; HEADER_BYTES];
        self.read_exact(&mut header)?;
        let header = Header::decode(header)?;
        if !expected(header.kind) {
            let peer = self.group.peer;
            bail!(
                Protocol,
                "the {peer} sent a {:?} frame out of turn; upgrade both ends",
                header.kind
            );
        }
        let mut message = vec![0; header.message_bytes];
        self.read_exact(&mut message)?;
        Ok((header, message))
    }

    /// Whether a frame has begun to arrive within `timeout`.
    pub(crate) fn has_frame(&mut self, timeout: Duration) -> Result<bool> {
        if self.skip_keepalives()? {
            return Ok(true);
        }
        self.send_keepalive()?;
        self.wait(PollFlags::POLLIN, timeout)?;
        self.skip_keepalives()
    }

    pub(crate) fn read_exact(&mut self, mut into: &mut [u8]) -> Result<()> {
        while !into.is_empty() {
            let available = self.available()?;
            let count = available.len().min(into.len());
            into[..count].copy_from_slice(&available[..count]);
            into = &mut into[count..];
            self.consume(count);
            if count == 0 {
                self.wait_to_read()?;
            }
        }
        Ok(())
    }

    /// Sends a keepalive if one is due. Never blocks. Only between the frames that we send.
    pub(crate) fn send_keepalive(&mut self) -> Result<()> {
        if self.spoke.elapsed() >= KEEPALIVE_EVERY.min(self.group.silence / 4)
            && !self.tls.wants_write()
        {
            self.tls.writer().write_all(&[KEEPALIVE]).map_err(|cause| self.group.lost(cause))?;
        }
        self.try_flush().map(drop)
    }

    /// Discards keepalives, and says whether a frame is next. Only between the frames that we read.
    pub(crate) fn skip_keepalives(&mut self) -> Result<bool> {
        loop {
            let available = self.available()?;
            let keepalives = available.iter().take_while(|&&byte| byte == KEEPALIVE).count();
            if keepalives == 0 {
                return Ok(!available.is_empty());
            }
            self.consume(keepalives);
            // A flood of them must not outlast a deadline or a stop.
            self.check_wanted()?;
        }
    }

    /// Keeps an idle link alive, and fails if it is dead. Only between frames, both ways.
    pub(crate) fn keep_alive(&mut self) -> Result<()> {
        self.send_keepalive()?;
        if self.skip_keepalives()? { Ok(()) } else { self.check_waiting() }
    }

    /// Waits briefly for the peer to close first, so that no reset overtakes our last words.
    pub(crate) fn linger(&mut self) {
        self.tls.send_close_notify();
        self.try_flush().ok();
        let socket = self.socket.get_mut();
        // The peer may be lingering too.
        socket.shutdown(Shutdown::Write).ok();
        if socket.set_nonblocking(false).and(socket.set_read_timeout(Some(TICK))).is_err() {
            return;
        }
        let start = Instant::now();
        let mut unread = [0; 4096];
        while start.elapsed() < Duration::from_secs(1) {
            match io::Read::read(socket, &mut unread) {
                Ok(1..) => {}
                Err(cause) if cause.kind() == WouldBlock => {}
                _ => return,
            }
        }
    }

    pub(crate) fn send_slice(
        &mut self,
        slice: &[IoSlice<'_>],
        bytes: usize,
        throttle: Option<&Throttle>,
    ) -> Result<()> {
        if let Some(throttle) = throttle {
            let start = Instant::now();
            let pause = throttle.book(bytes);
            while let Some(left) = pause.checked_sub(start.elapsed()) {
                self.group.check()?;
                std::thread::sleep(left.min(TICK));
            }
            self.group.blocked_micros.fetch_add(micros(pause), Relaxed);
        }
        // With no buffer limit, rustls takes all that it is given.
        let taken =
            self.tls.writer().write_vectored(slice).map_err(|cause| self.group.lost(cause))?;
        if taken != bytes {
            return Err(self.group.lost("TLS took only part of a frame"));
        }
        while !self.try_flush()? {
            // The peer's keepalives tell a slow target from a dead one.
            let listen =
                if self.skip_keepalives()? { PollFlags::empty() } else { PollFlags::POLLIN };
            let waited = self.wait(PollFlags::POLLOUT | listen, TICK)?;
            self.group.blocked_micros.fetch_add(micros(waited), Relaxed);
        }
        Ok(())
    }

    fn try_flush(&mut self) -> Result<bool> {
        while self.tls.wants_write() {
            match self.tls.write_tls(self.socket.get_mut()) {
                Ok(written) => self.group.monitor.add(Counter::Wire, written as u64),
                Err(cause) if cause.kind() == WouldBlock => return Ok(false),
                Err(cause) => return Err(self.group.lost(cause)),
            }
            self.spoke = Instant::now();
        }
        Ok(true)
    }

    /// Plaintext that can be had without waiting; empty if there is none.
    fn available(&mut self) -> Result<&[u8]> {
        if !self.early.is_empty() {
            return Ok(&self.early);
        }
        while self.tls.wants_read() {
            match self.tls.read_tls(&mut self.socket) {
                Ok(0) => return Err(self.group.lost("it closed the connection")),
                Ok(read) => self.group.monitor.add(Counter::Wire, read as u64),
                Err(cause) if cause.kind() == WouldBlock => return Ok(&[]),
                Err(cause) => return Err(self.group.lost(cause)),
            }
            self.heard = Instant::now();
            self.tls.process_new_packets().map_err(|cause| self.group.lost(cause))?;
        }
        match self.tls.reader().into_first_chunk() {
            Ok([]) => Err(self.group.lost("it closed the connection")),
            outcome => outcome.map_err(|cause| self.group.lost(cause)),
        }
    }

    fn consume(&mut self, count: usize) {
        match self.early.is_empty() {
            true => self.tls.reader().consume(count),
            false => self.early.advance(count),
        }
    }

    fn wait_to_read(&mut self) -> Result<()> {
        self.send_keepalive()?;
        let waited = self.wait(PollFlags::POLLIN, TICK)?;
        self.group.starved_micros.fetch_add(micros(waited), Relaxed);
        Ok(())
    }

    fn wait(&mut self, events: PollFlags, timeout: Duration) -> Result<Duration> {
        self.check_waiting()?;
        let start = Instant::now();
        let mut socket = [PollFd::new(self.socket.get_ref().as_fd(), events)];
        // A failed poll is an early return; the next read or write reports any real trouble.
        poll(&mut socket, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::ZERO)).ok();
        Ok(start.elapsed())
    }

    /// Silence counts only once the socket has been found empty.
    fn check_waiting(&self) -> Result<()> {
        self.check_wanted()?;
        if self.heard.elapsed() > self.group.silence {
            return Err(self
                .group
                .lost(format_args!("it was silent for {:?}", self.group.silence)));
        }
        Ok(())
    }

    fn check_wanted(&self) -> Result<()> {
        self.group.check()?;
        match self.deadline {
            Some(deadline) if Instant::now() > deadline => {
                Err(self.group.lost("it did not answer in time"))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn micros(time: Duration) -> u64 {
    u64::try_from(time.as_micros()).unwrap_or(u64::MAX)
}
