//! Joins the responses of one download into one stream, all of one version of the object.
//!
//! A broken download goes on in one of two ways. A range is taken if its validator proves that the
//! object is unchanged. Failing that, the object is fetched from its start and the part already
//! delivered is compared by hash, which needs nothing from the server.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::body::Body as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Failure;
use super::body::{Body, is_chunked};
use super::checksum::Verifier;
use super::client::{Answer, Client};
use super::parts::{MIN_PARALLEL_BYTES, PARALLEL_AFTER_BYTES, Parts, affordable_connections};
use super::ranges::Object;
use super::retry::Retries;
use super::version::Version;
use crate::ingest::ContentCodings;

/// Pieces of the body that may wait for the reader. Each pins at most one read buffer.
const QUEUE_PIECES: usize = 16;
const MAX_PIECE_BYTES: usize = 512 << 10;
/// Parts that fail before this many have arrived suggest that the server limits connections.
const SURE_AFTER_PARTS: usize = 16;

/// What the reader is told: `Opened` once, then pieces, then one of the two endings.
pub(super) enum Event {
    Opened(Opened),
    /// With its place in the queue.
    Piece(Bytes, OwnedSemaphorePermit),
    Complete,
    Failed(Failure),
}

#[derive(Default)]
pub(super) struct Opened {
    pub(super) length: Option<u64>,
    pub(super) codings: ContentCodings,
    pub(super) object: Option<Arc<Object>>,
}

pub(super) struct Transfer {
    client: Arc<Client>,
    events: Sender<Event>,
    queue: Arc<Semaphore>,
    verifier: Option<Verifier>,
    /// The version that the delivered bytes are known to belong to.
    version: Option<Version>,
    /// The length that the reader was told.
    promised: Option<u64>,
    /// The offset of the next byte for the reader.
    delivered_bytes: u64,
    /// None if the download did not begin at the object's start.
    delivered_hash: Option<blake3::Hasher>,
    /// Cleared once the server has answered a range with something unusable.
    ranges_work: bool,
    connections: u64,
}

impl Transfer {
    pub(super) fn new(
        client: Arc<Client>,
        verifier: Option<Verifier>,
        events: Sender<Event>,
    ) -> Self {
        Self {
            client,
            events,
            queue: Arc::new(Semaphore::new(QUEUE_PIECES)),
            verifier,
            version: None,
            promised: None,
            delivered_bytes: 0,
            delivered_hash: Some(blake3::Hasher::new()),
            ranges_work: true,
            connections: affordable_connections(),
        }
    }

    /// For the bytes of a known version from `offset` on.
    pub(super) fn resumed(
        object: &Object,
        offset: u64,
        verifier: Option<Verifier>,
        events: Sender<Event>,
    ) -> Self {
        Self {
            version: Some(object.version.clone()),
            promised: Some(object.length),
            delivered_bytes: offset,
            delivered_hash: None,
            ..Self::new(Arc::clone(&object.client), verifier, events)
        }
    }

    pub(super) async fn run(mut self, name: String) {
        let ending = self.deliver_all(&name).await.map_or_else(Event::Failed, |()| Event::Complete);
        // A reader that has gone wants no answer.
        self.events.send(ending).ok();
    }

    async fn deliver_all(&mut self, name: &str) -> Result<(), Failure> {
        let mut retries = Retries::new(self.client.transport.limits);
        while self.promised != Some(self.delivered_bytes)
            && let Err(failure) = self.attempt().await
        {
            let offset = self.version.is_some().then_some(self.delivered_bytes);
            retries.wait(name, failure, offset).await?;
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

    async fn take_whole(&mut self, Answer { response, route }: Answer) -> Result<(), Failure> {
        let (head, incoming) = response.into_parts();
        let length = incoming.size_hint().exact();
        if !is_chunked(&head.headers)?
            && length.or(self.promised).is_none()
            && self.verifier.is_none()
        {
            return Err(Failure::Unframed);
        }
        let version = Version::new(&route.location, &head.headers, length);
        let object = Object::new(&self.client, &version, route);
        match &self.version {
            Some(earlier) => earlier.rule_out_change(&version)?,
            None => {
                self.promised = length;
                let codings = ContentCodings::of(&head.headers);
                self.send(Event::Opened(Opened { length, codings, object: object.clone() }))?;
            }
        }
        let mut body = Body::new(incoming, 0, self.client.transport.limits.stall_timeout);
        let rest = self.compare_delivered(&mut body).await?;
        self.version = Some(version);
        self.deliver(rest, length).await?;
        self.take_body(body, length, u64::MAX, object).await
    }

    async fn take_range(&mut self, answer: Answer, end: u64) -> Result<(), Failure> {
        let (head, incoming) = answer.response.into_parts();
        is_chunked(&head.headers)?;
        let version = self.version.as_ref();
        let length = version.and_then(|version| version.length);
        let object = version.and_then(|version| Object::new(&self.client, version, answer.route));
        let stall_timeout = self.client.transport.limits.stall_timeout;
        let body = Body::new(incoming, self.delivered_bytes, stall_timeout);
        self.take_body(body, length, end, object).await?;
        if Some(self.delivered_bytes) != length {
            let cause = "the range ended before the object".into();
            return Err(Failure::Truncated { offset: self.delivered_bytes, cause });
        }
        Ok(())
    }

    /// Delivers a body that may not pass `end`, or changes over to parallel parts on the way.
    async fn take_body(
        &mut self,
        mut body: Body,
        length: Option<u64>,
        end: u64,
        mut object: Option<Arc<Object>>,
    ) -> Result<(), Failure> {
        let parallel_at = body.offset.saturating_add(PARALLEL_AFTER_BYTES);
        while Some(body.offset) != length
            && let Some(piece) = body.next().await?
        {
            if body.offset > end {
                return Err(Failure::Protocol("sent more than the range it announced"));
            }
            self.deliver(piece, length).await?;
            if let Some(object) = object.take_if(|_| body.offset >= parallel_at)
                && self.ranges_work
                && self.connections > 1
                && object.length.saturating_sub(body.offset) >= MIN_PARALLEL_BYTES
                // The body is given up only once a range has worked: some URLs are good only once.
                && object.fetch(body.offset..body.offset + 1).await.is_ok()
            {
                drop(body);
                return self.take_parts(&object).await;
            }
        }
        Ok(())
    }

    async fn take_parts(&mut self, object: &Arc<Object>) -> Result<(), Failure> {
        let mut parts = Parts::new(object, self.delivered_bytes);
        let mut count = 0;
        loop {
            match parts.next(self.connections).await {
                Ok(Some(part)) => self.deliver(part, Some(object.length)).await?,
                Ok(None) => return Ok(()),
                Err(failure @ Failure::Changed(_)) => return Err(failure),
                // Whatever the failure, the next attempt's single request decides if it is final.
                Err(failure) => {
                    if count < SURE_AFTER_PARTS {
                        self.connections /= 2;
                    }
                    let offset = self.delivered_bytes;
                    return Err(Failure::Truncated { offset, cause: failure.to_string() });
                }
            }
            count += 1;
        }
    }

    /// Reads past the bytes already delivered, checks that they are the same again, and returns
    /// what followed them in the last piece.
    async fn compare_delivered(&self, body: &mut Body) -> Result<Bytes, Failure> {
        let delivered_hash = self.delivered_hash.as_ref().ok_or(Failure::NoRanges)?;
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
        if hash.finalize() != delivered_hash.finalize() {
            return Err(Failure::Changed("content"));
        }
        Ok(piece)
    }

    /// `length` is that of the whole object, according to the response that `bytes` are from.
    async fn deliver(&mut self, mut bytes: Bytes, length: Option<u64>) -> Result<(), Failure> {
        while !bytes.is_empty() {
            let piece = bytes.split_to(bytes.len().min(MAX_PIECE_BYTES));
            self.delivered_bytes = self.delivered_bytes.saturating_add(piece.len() as u64);
            if self.promised.is_some_and(|promised| self.delivered_bytes > promised) {
                return Err(Failure::Changed("length"));
            }
            if let Some(hash) = &mut self.delivered_hash {
                hash.update(&piece);
            }
            if let Some(verifier) = &mut self.verifier {
                verifier.update(&piece);
            }
            // Checked before the last piece goes, so that a reader who stops at the length learns.
            if Some(self.delivered_bytes) == length {
                self.verify()?;
            }
            let place = Arc::clone(&self.queue).acquire_owned().await;
            self.send(Event::Piece(piece, place.map_err(|_| Failure::Cancelled)?))?;
        }
        Ok(())
    }

    fn verify(&mut self) -> Result<(), Failure> {
        self.verifier.take().map_or(Ok(()), Verifier::finish)
    }

    fn send(&self, event: Event) -> Result<(), Failure> {
        self.events.send(event).map_err(|_| Failure::Cancelled)
    }
}
