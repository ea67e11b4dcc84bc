//! Reads a response's body within limits of time and size.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::header::{HeaderMap, TRANSFER_ENCODING};

use super::Failure;
use super::error::root_cause;

/// A server must send this much within each stall timeout, or a trickle could last for ever.
const MIN_PROGRESS_BYTES: usize = 1024;
const MAX_ERROR_DOCUMENT_BYTES: usize = 16 * 1024;
const ERROR_DOCUMENT_TIMEOUT: Duration = Duration::from_secs(2);

/// A body that is watched for stalls. Only time spent waiting for the server counts.
pub(super) struct Body {
    incoming: reqwest::Body,
    /// The offset in the object of the next byte.
    pub(super) offset: u64,
    stall_timeout: Duration,
    waited: Duration,
    progress_bytes: usize,
}

impl Body {
    pub(super) fn new(incoming: reqwest::Body, offset: u64, stall_timeout: Duration) -> Self {
        Self { incoming, offset, stall_timeout, waited: Duration::ZERO, progress_bytes: 0 }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        let started = Instant::now();
        let patience = self.stall_timeout.saturating_sub(self.waited);
        let piece = match tokio::time::timeout(patience, self.incoming.frame()).await {
            Ok(None) => return Ok(None),
            // Trailers count as an empty piece.
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(Some(Err(error))) => return Err(self.truncated(root_cause(&error))),
            Err(_) => {
                return Err(Failure::Stalled { offset: self.offset, waited: self.stall_timeout });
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

    /// Adds the rest to `bytes`. False if that would make them more than `most`.
    pub(super) async fn append_to(
        &mut self,
        bytes: &mut Vec<u8>,
        most: usize,
    ) -> Result<bool, Failure> {
        while let Some(piece) = self.next().await? {
            let room = most.saturating_sub(bytes.len());
            bytes.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.len() > room {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// All of a small body, such as a manifest or a token.
    pub(super) async fn document(mut self, most_bytes: usize) -> Result<Bytes, Failure> {
        let mut bytes = Vec::new();
        if !self.append_to(&mut bytes, most_bytes).await? {
            return Err(Failure::Protocol("sent a manifest or a token that is far too large"));
        }
        Ok(bytes.into())
    }

    pub(super) fn truncated(&self, cause: String) -> Failure {
        Failure::Truncated { offset: self.offset, cause }
    }
}

/// As much of a refusal's body as is small and prompt. The status is the news; this is detail.
pub(super) async fn error_document(incoming: reqwest::Body) -> String {
    let mut body = Body::new(incoming, 0, ERROR_DOCUMENT_TIMEOUT);
    let mut bytes = Vec::new();
    let reading = body.append_to(&mut bytes, MAX_ERROR_DOCUMENT_BYTES);
    tokio::time::timeout(ERROR_DOCUMENT_TIMEOUT, reading).await.ok();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub(super) fn is_chunked(map: &HeaderMap) -> Result<bool, Failure> {
    let mut codings = map.get_all(TRANSFER_ENCODING).iter();
    match (codings.next(), codings.next()) {
        (None, _) => Ok(false),
        (Some(only), None) if only.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(true),
        _ => Err(Failure::Protocol("uses a transfer coding other than chunked")),
    }
}
