//! From the user's URL to a response with the object in it: authentication, redirects, refusals.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, StatusCode};
use tower::{ServiceExt, service_fn};
use tower_http::follow_redirect::FollowRedirect;
use tower_http::follow_redirect::policy::{Action, Attempt, Policy};

use super::body::error_document;
use super::headers::Headers;
use super::location::{Location, bad_redirect, parse_url};
use super::registry::Login;
use super::s3::{self, Bucket};
use super::transport::{Response, Transport, unsendable};
use super::version::Resume;
use super::{Error, Failure, Protocol, Settings, retry};

const MAX_REDIRECTS: usize = 10;

/// Fetches one object.
pub(super) struct Client {
    pub(super) transport: Arc<Transport>,
    start: Location,
    headers: Headers,
    access: Access,
}

/// What proves our right to the object, beside fixed headers.
pub(super) enum Access {
    Headers,
    S3(Box<Bucket>),
    Registry(Arc<Login>),
}

/// Where a request goes.
#[derive(Clone)]
pub(super) struct Route {
    pub(super) location: Location,
    /// Whether secrets may go there. Once lost, this is never regained: another server must not
    /// pick what is fetched with them.
    trusted: bool,
}

/// A 200 response, or any that answers a request for a range: 206, 412 or 416.
pub(super) struct Answer {
    pub(super) response: Response,
    /// Where the redirects ended.
    pub(super) route: Route,
}

#[derive(Clone)]
struct Redirects {
    route: Route,
    count: usize,
}

impl Client {
    /// For an object on an HTTP or S3 server.
    pub(super) fn for_object(
        settings: &Settings,
        transport: Arc<Transport>,
    ) -> Result<Self, Error> {
        let mut url = parse_url("the URL", settings.url.expose())?;
        let is_s3 = settings.protocol == Protocol::S3 || url.scheme() == "s3";
        if is_s3 {
            url = s3::object_url(url, &settings.s3)?;
        }
        let (start, in_url) = Location::new("the URL", url)?;
        let credentials = settings.credentials.clone().or(in_url);
        if is_s3 {
            let bucket = Bucket::new(&start, credentials, &settings.s3, &transport)?;
            return Ok(Self::new(transport, start, Headers::default(), Access::S3(bucket.into())));
        }
        let headers = Headers::load(settings, credentials.as_ref())?;
        if credentials.is_some() && !start.is_tls() {
            tracing::warn!("the password goes to {} unencrypted", start.origin());
        }
        Ok(Self::new(transport, start, headers, Access::Headers))
    }

    pub(super) fn new(
        transport: Arc<Transport>,
        start: Location,
        headers: Headers,
        access: Access,
    ) -> Self {
        Self { transport, start, headers, access }
    }

    pub(super) fn name(&self) -> String {
        self.start.without_query().to_owned()
    }

    /// Begins at the user's URL, since a signed URL that it once led to may have expired.
    pub(super) async fn fetch(&self, resume: Option<&Resume>) -> Result<Answer, Failure> {
        self.fetch_by(None, resume).await
    }

    /// Begins at `shortcut`, where earlier redirects ended, if there is one.
    pub(super) async fn fetch_by(
        &self,
        shortcut: Option<&Route>,
        resume: Option<&Resume>,
    ) -> Result<Answer, Failure> {
        let mut may_adapt = true;
        loop {
            let first = shortcut.cloned().unwrap_or_else(|| self.first_route());
            let Answer { response, route } = self.follow(first, resume).await?;
            let is_ranged = resume.is_some_and(|resume| resume.applies_to(&route.location));
            match response.status().as_u16() {
                200 => return Ok(Answer { response, route }),
                206 | 412 | 416 if is_ranged => return Ok(Answer { response, route }),
                301..=303 | 307 | 308 if response.headers().contains_key(header::LOCATION) => {
                    return Err(bad_redirect());
                }
                _ => {}
            }
            let (head, body) = response.into_parts();
            let document = error_document(body).await;
            let region = s3::wanted_region(&head.headers, &document);
            if std::mem::take(&mut may_adapt)
                && route.trusted
                && self.adapt(head.status, &head.headers, region).await?
            {
                continue;
            }
            return Err(Failure::Status {
                peer: route.location.origin().to_owned(),
                status: head.status,
                code: s3::error_code(&document),
                region: region.filter(|_| head.status.is_redirection()).map(str::to_owned),
                retry_after: retry::retry_after(&head.headers, SystemTime::now()),
                credentials_withheld: self.has_secrets() && !route.trusted,
            });
        }
    }

    fn first_route(&self) -> Route {
        let location = match &self.access {
            Access::S3(bucket) => bucket.object(),
            Access::Headers | Access::Registry(_) => self.start.clone(),
        };
        Route { location, trusted: true }
    }

    async fn follow(&self, route: Route, resume: Option<&Resume>) -> Result<Answer, Failure> {
        let request = Request::get(route.location.url().as_str()).body(Empty::<Bytes>::new());
        let send = service_fn(|mut request: Request<Empty<Bytes>>| async move {
            let route: Route = request.extensions_mut().remove().ok_or_else(bad_redirect)?;
            let headers = self.request_headers(&route, resume).await?;
            let mut response = self.transport.send(&route.location, headers, None).await?;
            response.extensions_mut().insert(route);
            Ok::<Response, Failure>(response)
        });
        let redirected = FollowRedirect::with_policy(send, Redirects { route, count: 0 });
        let mut response = redirected.oneshot(request.map_err(|_| unsendable())?).await?;
        let route = response.extensions_mut().remove().ok_or_else(bad_redirect)?;
        Ok(Answer { response, route })
    }

    async fn request_headers(
        &self,
        route: &Route,
        resume: Option<&Resume>,
    ) -> Result<HeaderMap, Failure> {
        let mut map =
            if route.trusted { &self.headers.all } else { &self.headers.harmless }.clone();
        match &self.access {
            Access::S3(bucket) if route.trusted => map.extend(bucket.sign(&route.location).await?),
            Access::Registry(login) if route.trusted => map.extend(login.headers()),
            _ => {}
        }
        // Offsets and checksums are those of the stored bytes.
        map.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if let Some(resume) = resume.filter(|resume| resume.applies_to(&route.location)) {
            resume.ask(&mut map);
        }
        Ok(map)
    }

    /// Does what a refusal asks for. True if the request is then worth sending again.
    async fn adapt(
        &self,
        status: StatusCode,
        map: &HeaderMap,
        region: Option<&str>,
    ) -> Result<bool, Failure> {
        match (&self.access, region) {
            (Access::S3(bucket), Some(region)) if !status.is_server_error() => {
                Ok(bucket.move_to(region))
            }
            (Access::Registry(login), _) if status == StatusCode::UNAUTHORIZED => {
                login.answer_challenge(&self.start, map).await
            }
            _ => Ok(false),
        }
    }

    fn has_secrets(&self) -> bool {
        match &self.access {
            Access::Headers => self.headers.all.len() > self.headers.harmless.len(),
            Access::S3(bucket) => bucket.has_keys(),
            Access::Registry(_) => false,
        }
    }
}

impl Policy<Empty<Bytes>, Failure> for Redirects {
    fn redirect(&mut self, attempt: &Attempt<'_>) -> Result<Action, Failure> {
        if self.count == MAX_REDIRECTS {
            return Err(Failure::Redirect("redirects more than 10 times"));
        }
        let previous = &self.route.location;
        let next = Location::redirected_to(&attempt.location().to_string())?;
        if previous.is_tls() && !next.is_tls() {
            tracing::warn!("redirected from https to unencrypted {}", next.origin());
        }
        tracing::debug!("redirected to {}", next.origin());
        let trusted = self.route.trusted && previous.shares_secrets_with(&next);
        self.route = Route { location: next, trusted };
        self.count += 1;
        Ok(Action::Follow)
    }

    fn on_request(&mut self, request: &mut Request<Empty<Bytes>>) {
        request.extensions_mut().insert(self.route.clone());
    }
}
