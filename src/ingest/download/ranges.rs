//! Fetches any range of one version of an object.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use hyper::StatusCode;
use parking_lot::Mutex;

use super::body::{Body, is_chunked};
use super::checksum::{Checksum, Verifier};
use super::client::{Answer, Client, Route};
use super::retry::Retries;
use super::transfer::Transfer;
use super::version::{Resume, Version};
use super::worker::Worker;
use super::{Download, Error, Failure};

/// A version of an object that has a length and a validator, and so may be read in ranges.
pub(super) struct Object {
    pub(super) client: Arc<Client>,
    pub(super) version: Version,
    pub(super) length: u64,
    /// Where the redirects last ended. A mirror or a CDN may be reached only so.
    route: Mutex<Route>,
}

/// The same, for threads that block.
#[derive(Clone)]
pub(crate) struct Ranges {
    pub(super) worker: Arc<Worker>,
    pub(super) object: Arc<Object>,
    pub(super) checksum: Option<Checksum>,
    /// For errors.
    pub(super) name: String,
}

impl Object {
    pub(super) fn new(client: &Arc<Client>, version: &Version, route: Route) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            client: Arc::clone(client),
            length: version.ranged_length()?,
            version: version.clone(),
            route: Mutex::new(route),
        }))
    }

    /// Tries once. The range must lie within the object, and fit in memory.
    pub(super) async fn fetch(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        let resume = self.version.part(range.clone()).ok_or(Failure::NoRanges)?;
        let Answer { response, .. } = self.request(&resume).await?;
        let (head, incoming) = response.into_parts();
        if head.status != StatusCode::PARTIAL_CONTENT
            || resume.accept(&head.headers)? != Some(range.end)
        {
            return Err(Failure::NoRanges);
        }
        is_chunked(&head.headers)?;
        let length = usize::try_from(range.end - range.start).map_err(|_| Failure::NoRanges)?;
        let mut body = Body::new(incoming, range.start, self.client.transport.limits.stall_timeout);
        let mut bytes = Vec::with_capacity(length);
        if !body.append_to(&mut bytes, length).await? {
            return Err(Failure::Protocol("sent more than the range it announced"));
        }
        if bytes.len() < length {
            return Err(body.truncated("the range ended early".into()));
        }
        Ok(bytes.into())
    }

    async fn request(&self, resume: &Resume) -> Result<Answer, Failure> {
        let shortcut = self.route.lock().clone();
        match self.client.fetch_by(Some(&shortcut), Some(resume)).await {
            // A signed URL has expired, and the user's URL leads to a new one.
            Err(refusal @ Failure::Status { .. }) if !refusal.is_worth_retrying() => {
                let answer = self.client.fetch(Some(resume)).await?;
                if resume.applies_to(&answer.route.location) {
                    *self.route.lock() = answer.route.clone();
                }
                Ok(answer)
            }
            outcome => outcome,
        }
    }
}

impl Ranges {
    pub(crate) fn length(&self) -> u64 {
        self.object.length
    }

    /// What the whole object must hash to. A range alone cannot be checked against it.
    pub(crate) fn checksum(&self) -> Option<&Checksum> {
        self.checksum.as_ref()
    }

    /// Equal for two downloads only if the server says that they are of the same bytes.
    pub(crate) fn identity(&self) -> [u8; 32] {
        self.object.version.identity()
    }

    /// Whether the server really answers a request for a range.
    pub(crate) fn work(&self) -> bool {
        let object = Arc::clone(&self.object);
        self.worker.run(async move { object.fetch(object.length - 1..object.length).await }).is_ok()
    }

    /// Retries as a download does. The range must lie within the object, and fit in memory.
    pub(crate) fn read(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let object = Arc::clone(&self.object);
        let name = self.name.clone();
        let fetching = async move {
            let mut retries = Retries::new(object.client.transport.limits);
            loop {
                match object.fetch(range.clone()).await {
                    Ok(bytes) => return Ok(bytes),
                    Err(failure) => retries.wait(&name, failure, Some(range.start)).await?,
                }
            }
        };
        self.worker.run(fetching).map_err(|failure| Error::new(&self.name, failure))
    }

    /// The bytes from `offset` on. `verifier` has seen those before, if they are to be checked.
    pub(crate) fn download_from(&self, offset: u64, verifier: Option<Verifier>) -> Download {
        Download::start(&self.worker, self.name.clone(), |events| {
            Transfer::resumed(&self.object, offset, verifier, events)
        })
    }
}
