//! A request's body as a blocking reader, with bounded waits.

use std::{
    io::{self, Read},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::{sync::mpsc, time::timeout};

use crate::{
    error::{Result, bail},
    net::link::LinkGroup,
};

/// Each has at most 64 KiB.
const QUEUED_FRAMES: usize = 128;
const TICK: Duration = Duration::from_millis(100);
/// HTTP has no keepalive, and CDI's cloner may search a large file for holes before it sends more.
const MAX_STALL: Duration = Duration::from_secs(600);
/// Closing on unread data sends a reset, which could overtake the answer that says why.
const DRAIN_FOR_CLIENT: Duration = Duration::from_secs(30);
const DRAIN_FOR_STRANGER: Duration = Duration::from_secs(2);

pub(crate) enum Event {
    Data(Bytes),
    Idle,
    End,
}

pub(crate) struct Body<'a> {
    events: mpsc::Receiver<Event>,
    group: &'a LinkGroup,
    /// Set while someone else waits for the target.
    wanted: &'a AtomicBool,
    data: Bytes,
    ended: bool,
}

/// Reads a body in the background. If the queue is dropped, the rest is read and thrown away.
pub(crate) fn start(mut body: Incoming) -> mpsc::Receiver<Event> {
    let (queue, events) = mpsc::channel(QUEUED_FRAMES);
    tokio::spawn(async move {
        loop {
            let event = match timeout(TICK, body.frame()).await {
                Ok(Some(Ok(frame))) => Event::Data(frame.into_data().unwrap_or_default()),
                Ok(Some(Err(_))) => return,
                Ok(None) => return drop(queue.send(Event::End).await),
                Err(_) => Event::Idle,
            };
            if queue.send(event).await.is_err() {
                return drain(body, DRAIN_FOR_CLIENT).await;
            }
        }
    });
    events
}

pub(crate) fn discard(body: Incoming) {
    if !body.is_end_stream() {
        tokio::spawn(drain(body, DRAIN_FOR_STRANGER));
    }
}

async fn drain(mut body: Incoming, limit: Duration) {
    timeout(limit, async { while let Some(Ok(_)) = body.frame().await {} }).await.ok();
}

impl<'a> Body<'a> {
    pub(crate) fn new(
        events: mpsc::Receiver<Event>,
        group: &'a LinkGroup,
        wanted: &'a AtomicBool,
    ) -> Self {
        Self { events, group, wanted, data: Bytes::new(), ended: false }
    }

    fn wait(&mut self) -> Result<()> {
        let start = Instant::now();
        while self.data.is_empty() && !self.ended {
            self.group.check()?;
            match self.events.blocking_recv() {
                Some(Event::Data(data)) => self.data = data,
                Some(Event::End) => self.ended = true,
                Some(Event::Idle) => {
                    let timeout = if self.wanted.swap(false, Relaxed) {
                        self.group.silence
                    } else {
                        MAX_STALL
                    };
                    if start.elapsed() > timeout {
                        bail!(Connection, "the client sent nothing for {timeout:?}; send it again");
                    }
                }
                None => bail!(Connection, "the upload broke off before its end; send it again"),
            }
        }
        Ok(())
    }
}

impl Read for Body<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.wait().map_err(io::Error::other)?;
        let count = into.len().min(self.data.len());
        self.data.copy_to_slice(&mut into[..count]);
        Ok(count)
    }
}
