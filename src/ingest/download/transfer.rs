//! Joins the responses of one download into one stream, all of one version of the object.
//!
//! A broken download goes on in one of two ways. A range is taken if its validator proves that the
//! object is unchanged. Failing that, the object is fetched from its start and the part already
//! delivered is compared by hash, which needs nothing from the server.

use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body as _, Incoming};
use hyper::header::{HeaderMap, TRANSFER_ENCODING};

use super::checksum::Verifier;
use super::client::{Answer, Client};
use super::error::root_cause;
use super::retry::Retries;
use super::version::Version;
use super::{Failure, Limits, Settings};

/// A server must send this much within each stall timeout, or a trickle could last for ever.
const MIN_PROGRESS_BYTES: usize = 1024;

/// What the reader is told: `Opened` once, then pieces, then one of the two endings.
pub(super) enum Event {
    Opened { length: Option<u64> },
    Piece(Bytes),
    Complete,
    Failed(Failure),
}

pub(super) struct Transfer {
    client: Client,
    limits: Limits,
    events: SyncSender<Event>,
    verifier: Option<Verifier>,
    /// The version that the delivered bytes are known to belong to.
    version: Option<Version>,
    /// The length that the reader was told.
    promised: Option<u64>,
    delivered_bytes: u64,
    delivered_hash: blake3::Hasher,
    /// Cleared once the server has answered a range with something unusable.
    ranges_work: bool,
}

impl Transfer {
    pub(super) fn new(client: Client, settings: &Settings, events: SyncSender<Event>) -> Self {
        Self {
            client,
            limits: settings.limits,
            events,
            verifier: settings.checksum.clone().map(Verifier::new),
            version: None,
            promised: None,
            delivered_bytes: 0,
            delivered_hash: blake3::Hasher::new(),
            ranges_work: true,
        }
    }

    pub(super) async fn run(mut self) -> Result<(), Failure> {
        let mut retries = Retries::new(self.limits);
        while let Err(failure) = self.attempt().await {
            let offset = self.version.is_some().then_some(self.delivered_bytes);
            let Some(pause) = retries.pause(&failure, offset) else {
                return Err(failure);
            };
            let name = self.client.name();
            tracing::warn!("{name}: {failure}; trying again in {pause:.1?}");
            tokio::time::sleep(pause).await;
        }
        if self.promised.is_some_and(|length| length != self.delivered_bytes) {
            return Err(Failure::Changed("length"));
        }
        self.verify()
    }

    async fn attempt(&mut self) -> Result<(), Failure> {
        // At most twice round: without a range, the only answer is 200.
        loop {
            let resume = (self.version.as_ref())
                .filter(|_| self.ranges_work)
                .and_then(|version| version.resume(self.delivered_bytes));
            let answer = self.client.fetch(resume.as_ref()).await?;
            let status = answer.response.status();
            let headers = answer.response.headers();
            let end = match (status, resume) {
                (StatusCode::OK, _) | (_, None) => return self.take_whole(answer).await,
                (StatusCode::PARTIAL_CONTENT, Some(resume)) => resume.accept(headers)?,
                _ => None,
            };
            if let Some(end) = end {
                return self.take_range(answer, end).await;
            }
            tracing::warn!("the server's answer to a range is unusable; asking for no more");
            self.ranges_work = false;
        }
    }

    async fn take_whole(&mut self, answer: Answer) -> Result<(), Failure> {
        let (head, incoming) = answer.response.into_parts();
        let length = incoming.size_hint().exact();
        if !is_chunked(&head.headers)?
            && length.or(self.promised).is_none()
            && self.verifier.is_none()
        {
            return Err(Failure::Unframed);
        }
        let version = Version::new(&answer.location, &head.headers, length);
        match &self.version {
            Some(earlier) => earlier.rule_out_change(&version)?,
            None => {
                self.promised = length;
                self.send(Event::Opened { length })?;
            }
        }
        let mut body = Body::new(incoming, 0, self.limits.stall_timeout);
        let rest = self.compare_delivered(&mut body).await?;
        self.version = Some(version);
        self.deliver(rest, length)?;
        while let Some(piece) = body.next().await? {
            self.deliver(piece, length)?;
        }
        Ok(())
    }

    async fn take_range(&mut self, answer: Answer, end: u64) -> Result<(), Failure> {
        let (head, incoming) = answer.response.into_parts();
        is_chunked(&head.headers)?;
        let length = self.version.as_ref().and_then(|version| version.length);
        let mut body = Body::new(incoming, self.delivered_bytes, self.limits.stall_timeout);
        while let Some(piece) = body.next().await? {
            if body.offset > end {
                return Err(Failure::Protocol("sent more than the range it announced"));
            }
            self.deliver(piece, length)?;
            if Some(body.offset) == length {
                return Ok(());
            }
        }
        Err(body.truncated("the range ended before the object".into()))
    }

    /// Reads past the bytes already delivered, checks that they are the same again, and returns
    /// what followed them in the last piece.
    async fn compare_delivered(&self, body: &mut Body) -> Result<Bytes, Failure> {
        if self.delivered_bytes > 0 {
            let bytes = self.delivered_bytes;
            tracing::info!("cannot resume by range; reading the first {bytes} bytes again");
        }
        let mut hash = blake3::Hasher::new();
        let mut piece = Bytes::new();
        while body.offset < self.delivered_bytes {
            let missing = usize::try_from(self.delivered_bytes - body.offset).unwrap_or(usize::MAX);
            piece = body.next().await?.ok_or(Failure::Changed("length"))?;
            hash.update(&piece.split_to(missing.min(piece.len())));
        }
        if hash.finalize() != self.delivered_hash.finalize() {
            return Err(Failure::Changed("content"));
        }
        Ok(piece)
    }

    /// `length` is that of the whole object, according to the response that `piece` is from.
    fn deliver(&mut self, piece: Bytes, length: Option<u64>) -> Result<(), Failure> {
        if piece.is_empty() {
            return Ok(());
        }
        self.delivered_bytes = self.delivered_bytes.saturating_add(piece.len() as u64);
        if self.promised.is_some_and(|promised| self.delivered_bytes > promised) {
            return Err(Failure::Changed("length"));
        }
        self.delivered_hash.update(&piece);
        if let Some(verifier) = &mut self.verifier {
            verifier.update(&piece);
        }
        // Checked before the last piece goes, so that a reader who stops at the length learns too.
        if Some(self.delivered_bytes) == length {
            self.verify()?;
        }
        self.send(Event::Piece(piece))
    }

    fn verify(&mut self) -> Result<(), Failure> {
        self.verifier.take().map_or(Ok(()), Verifier::finish)
    }

    /// Blocks the whole runtime while the queue is full, which is the back-pressure wanted: it has
    /// no other work, and no timer is running.
    fn send(&self, event: Event) -> Result<(), Failure> {
        self.events.send(event).map_err(|_| Failure::Cancelled)
    }
}

fn is_chunked(map: &HeaderMap) -> Result<bool, Failure> {
    let mut codings = map.get_all(TRANSFER_ENCODING).iter();
    match (codings.next(), codings.next()) {
        (None, _) => Ok(false),
        (Some(only), None) if only.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(true),
        _ => Err(Failure::Protocol("uses a transfer coding other than chunked")),
    }
}

/// A response's body, watched for stalls. Only time spent waiting for the server counts.
struct Body {
    incoming: Incoming,
    /// The offset in the object of the next byte.
    offset: u64,
    stall_timeout: Duration,
    waited: Duration,
    progress_bytes: usize,
}

impl Body {
    fn new(incoming: Incoming, offset: u64, stall_timeout: Duration) -> Self {
        Self { incoming, offset, stall_timeout, waited: Duration::ZERO, progress_bytes: 0 }
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        let started = Instant::now();
        let patience = self.stall_timeout.saturating_sub(self.waited);
        let piece = match tokio::time::timeout(patience, self.incoming.frame()).await {
            Ok(None) => return Ok(None),
            // Trailers count as an empty piece.
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(Some(Err(error))) => return Err(self.truncated(root_cause(&error))),
            Err(_) => {
                let offset = self.offset;
                let waited = self.stall_timeout;
                return Err(Failure::Stalled { offset, waited });
            }
        };
        self.offset = self.offset.saturating_add(piece.len() as u64);
        self.waited += started.elapsed();
        self.progress_bytes += piece.len();
        if self.progress_bytes >= MIN_PROGRESS_BYTES {
            self.waited = Duration::ZERO;
            self.progress_bytes = 0;
        }
        Ok(Some(piece))
    }

    fn truncated(&self, cause: String) -> Failure {
        let offset = self.offset;
        Failure::Truncated { offset, cause }
    }
}
