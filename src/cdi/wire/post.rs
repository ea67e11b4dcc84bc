//! The one request that carries a clone to CDI's server.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use hyper::{
    Request,
    body::{Body, Frame},
};
use tokio::sync::mpsc;

use super::frames::Frames;
use crate::{
    cdi::CLONE_HEADER,
    error::{Error, Result, bail, failure},
    monitor::{Counter, Monitor},
    net::{
        dial::{Destination, Dialer},
        throttle::Throttle,
    },
    options::SendOptions,
};

/// Each is at most a block.
const QUEUED: usize = 4;
/// The format has no keepalive, and the server is silent while it fills holes or syncs.
const MAX_STALL: Duration = Duration::from_secs(3600);

pub(super) struct Post {
    dialer: Dialer,
    body: Queue,
    monitor: Monitor,
}

/// Dropping it before [`Self::finish`] breaks the request off, so that the server cannot take a
/// part for the whole.
pub(super) struct Outlet {
    queue: mpsc::Sender<Option<Bytes>>,
    throttle: Option<Throttle>,
    monitor: Monitor,
}

struct Queue(mpsc::Receiver<Option<Bytes>>);

impl Post {
    pub(super) fn new(destination: &Destination, options: &SendOptions) -> Result<(Self, Outlet)> {
        let (queue, body) = mpsc::channel(QUEUED);
        let monitor = &options.shared.monitor;
        let throttle = options.bandwidth_limit.map(|limit| Throttle::new(limit, 1));
        let post =
            Self { dialer: Dialer::new(destination)?, body: Queue(body), monitor: monitor.clone() };
        Ok((post, Outlet { queue, throttle, monitor: monitor.clone() }))
    }

    pub(super) fn send(self, route: &str, kind: &str) -> Result<()> {
        let Self { dialer, body, monitor } = self;
        let mut moved = (0, Instant::now());
        let (status, reason) =
            dialer.request(Request::post(route).header(CLONE_HEADER, kind), body, || {
                if moved.0 != monitor.get(Counter::Wire) {
                    moved = (monitor.get(Counter::Wire), Instant::now());
                } else if moved.1.elapsed() > MAX_STALL {
                    bail!(
                        Connection,
                        "CDI's server has taken nothing for {MAX_STALL:?}; check its pod"
                    );
                }
                monitor.check()
            })?;
        Err(match status.as_u16() {
            200..300 => return Ok(()),
            400 => failure!(NoSpace, "CDI's server says: {reason}; use a larger volume"),
            401 => {
                failure!(Identity, "CDI's server refused our certificate; check its CLIENT_NAME")
            }
            404 => failure!(
                Protocol,
                "the server at {} has no such route; check UPLOAD_URL",
                dialer.address
            ),
            409 => failure!(Refused, "CDI's server has received a volume already; start a new one"),
            500 if reason.contains("invalid tar header") || reason.contains("no disk image") => {
                failure!(
                    Refused,
                    "the source has no disk.img to write to a device; clone it to a Filesystem volume"
                )
            }
            500 => failure!(Storage, "CDI's server says: {reason}; see its log"),
            _ => dialer.refusal(status, &reason),
        })
    }
}

impl Outlet {
    pub(super) fn send(&self, frames: Frames) -> Result<()> {
        for bytes in frames.into_bytes() {
            if let Some(throttle) = &self.throttle {
                self.monitor.pause(throttle.book(bytes.len()))?;
            }
            self.monitor.add(Counter::Wire, bytes.len() as u64);
            self.queue.blocking_send(Some(bytes)).map_err(|_| broken_off())?;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        self.queue.blocking_send(None).map_err(|_| broken_off())
    }
}

impl Body for Queue {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        self.0
            .poll_recv(context)
            .map(|next| next.ok_or_else(broken_off).transpose().map(|bytes| bytes.map(Frame::data)))
    }
}

fn broken_off() -> Error {
    failure!(Connection, "the request to CDI's server broke off; run again")
}
