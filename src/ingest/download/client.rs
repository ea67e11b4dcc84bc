//! From the user's URL to a response with the object in it: authentication, redirects, refusals.

use std::time::{Duration, SystemTime};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use time::OffsetDateTime;

use super::connect::{AGENT, Connector, host_header};
use super::guard::Guard;
use super::headers::Headers;
use super::location::{Location, parse_url};
use super::s3::{self, Signer};
use super::version::Resume;
use super::{Error, Failure, Protocol, Settings, retry};

const MAX_REDIRECTS: usize = 10;
const MAX_ERROR_DOCUMENT_BYTES: usize = 16 * 1024;
const ERROR_DOCUMENT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Client {
    start: Location,
    headers: Headers,
    signer: Option<Signer>,
    connector: Connector,
    region_corrected: bool,
}

/// A 200 response, or any that answers a request for a range: 206, 412 or 416.
pub(super) struct Answer {
    pub(super) response: Response<Incoming>,
    /// Where the redirects ended.
    pub(super) location: Location,
}

impl Client {
    pub(super) fn new(settings: &Settings, guard: Guard) -> Result<Self, Error> {
        let mut url = parse_url("the URL", settings.url.expose())?;
        let is_s3 = settings.protocol == Protocol::S3 || url.scheme() == "s3";
        if is_s3 {
            url = s3::object_url(url, settings)?;
        }
        let (start, in_url) = Location::new("the URL", url)?;
        let credentials = settings.credentials.clone().or(in_url);
        let (headers, signer) = if is_s3 {
            let signer = credentials.map(|keys| Signer::new(keys, &start, settings));
            (Headers::default(), signer.transpose()?)
        } else {
            let headers = Headers::load(settings, credentials.as_ref())?;
            if credentials.is_some() && !start.is_tls() {
                tracing::warn!("the password goes to {} unencrypted", start.origin());
            }
            (headers, None)
        };
        Ok(Self {
            start,
            headers,
            signer,
            connector: Connector::new(settings, guard)?,
            region_corrected: false,
        })
    }

    pub(super) fn name(&self) -> String {
        self.start.without_query().to_owned()
    }

    /// Always begins at the user's URL, since a signed URL that it once led to may have expired.
    pub(super) async fn fetch(&mut self, resume: Option<&Resume>) -> Result<Answer, Failure> {
        let mut location = self.start.clone();
        // Once lost, never regained: another server must not pick what is fetched with our secrets.
        let mut trusted = true;
        let mut redirects = 0;
        loop {
            let resume = resume.filter(|resume| resume.applies_to(&location));
            let headers = self.request_headers(&location, trusted, resume)?;
            let response = self.connector.get(&location, headers).await?;
            let status = response.status();
            match (status.as_u16(), response.headers().get(header::LOCATION)) {
                (200, _) => return Ok(Answer { response, location }),
                (206 | 412 | 416, _) if resume.is_some() => {
                    return Ok(Answer { response, location });
                }
                (301..=303 | 307 | 308, Some(_)) if redirects == MAX_REDIRECTS => {
                    return Err(Failure::Redirect("redirects more than 10 times"));
                }
                (301..=303 | 307 | 308, Some(header)) => {
                    let next = location.follow(header.as_bytes())?;
                    if location.is_tls() && !next.is_tls() {
                        tracing::warn!("redirected from https to unencrypted {}", next.origin());
                    }
                    tracing::debug!("redirected to {}", next.origin());
                    trusted &= location.shares_secrets_with(&next);
                    location = next;
                    redirects += 1;
                    continue;
                }
                _ => {}
            }
            let (head, body) = response.into_parts();
            let document = error_document(body).await;
            if trusted && self.correct_region(status, &head.headers, &document) {
                continue;
            }
            let has_secrets =
                self.signer.is_some() || self.headers.all.len() > self.headers.harmless.len();
            return Err(Failure::Status {
                peer: location.origin().to_owned(),
                status,
                code: s3::error_code(&document),
                retry_after: retry::retry_after(&head.headers, SystemTime::now()),
                credentials_withheld: has_secrets && !trusted,
            });
        }
    }

    fn request_headers(
        &self,
        location: &Location,
        trusted: bool,
        resume: Option<&Resume>,
    ) -> Result<HeaderMap, Failure> {
        let mut map = HeaderMap::new();
        map.insert(header::HOST, host_header(location.authority())?);
        map.insert(header::USER_AGENT, AGENT);
        map.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        // Offsets and checksums are those of the stored bytes.
        let identity = HeaderValue::from_static("identity");
        map.insert(header::ACCEPT_ENCODING, identity);
        map.extend(if trusted { self.headers.all.clone() } else { self.headers.harmless.clone() });
        if let Some(resume) = resume {
            resume.ask(&mut map);
        }
        if trusted && let Some(signer) = &self.signer {
            signer.sign(location, &mut map, OffsetDateTime::now_utc());
        }
        Ok(map)
    }

    /// Takes the server's word for its region, once in a download.
    fn correct_region(&mut self, status: StatusCode, map: &HeaderMap, document: &str) -> bool {
        let (Some(signer), Some(region)) = (&mut self.signer, s3::wanted_region(map, document))
        else {
            return false;
        };
        if self.region_corrected || region == signer.region || !status.is_client_error() {
            return false;
        }
        tracing::info!("the server refused the region {}; using its own", signer.region);
        signer.region = region.to_owned();
        self.region_corrected = true;
        true
    }
}

/// As much of a refusal's body as is small and prompt. The status is the news; this is detail.
async fn error_document(mut body: Incoming) -> String {
    let mut bytes = Vec::new();
    let _ = tokio::time::timeout(ERROR_DOCUMENT_TIMEOUT, async {
        while bytes.len() < MAX_ERROR_DOCUMENT_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            let room = MAX_ERROR_DOCUMENT_BYTES - bytes.len();
            bytes.extend(frame.into_data().unwrap_or_default().iter().take(room));
        }
    })
    .await;
    String::from_utf8_lossy(&bytes).into_owned()
}
