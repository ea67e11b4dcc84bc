//! CDI's upload routes: users' images and archives, and clones in CDI's own format.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    HeaderMap, Request, Response, StatusCode,
    body::{Body as _, Incoming},
    header::{CONNECTION, CONTENT_TYPE, HeaderValue},
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{
    Received,
    body::{self, Body, Event},
};
use crate::{
    error::{Error, ErrorKind, Result, bail},
    ingest::{
        self, Arrival, CLONE_HEADER, Content, DEVICE_CLONE, DIRECTORY_CLONE, Stream, multipart,
    },
    net::listener::{Peer, Reply, text},
    threads::cannot_spawn,
    transfer::receive::Receiver,
};

/// How long the last answer may take to leave before the server exits.
const FAREWELL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct Route {
    /// The answer comes once the image is checked, and before it is converted.
    pub(super) is_async: bool,
    is_form: bool,
    is_archive: bool,
}

impl Route {
    pub(super) fn at(path: &str) -> Option<Self> {
        let rest = path.strip_prefix("/v1beta1/upload").or(path.strip_prefix("/v1alpha1/upload"))?;
        ["", "-async", "-form", "-form-async", "-archive"].contains(&rest).then(|| Self {
            is_async: rest.ends_with("-async"),
            is_form: rest.starts_with("-form"),
            is_archive: rest == "-archive",
        })
    }

    fn content(self, headers: &HeaderMap) -> Result<Content> {
        let content = match headers.get(CLONE_HEADER) {
            Some(kind) if kind == DEVICE_CLONE => Content::ClonedDevice,
            Some(kind) if kind == DIRECTORY_CLONE => Content::ClonedDirectory,
            _ => return Ok(if self.is_archive { Content::Archive } else { Content::Image }),
        };
        if self.is_async {
            bail!(Protocol, "async clone not supported; send it to /v1beta1/upload");
        }
        Ok(content)
    }
}

pub(super) struct Uploads {
    receiver: Arc<Receiver>,
    ending: Mutex<Option<Ending>>,
}

/// The upload after which the server takes no other.
struct Ending {
    outcome: Result<Received>,
    client: Arc<Peer>,
    at: Instant,
}

struct Upload {
    route: Route,
    headers: HeaderMap,
    length: Option<u64>,
    events: mpsc::Receiver<Event>,
    client: Arc<Peer>,
}

impl Uploads {
    pub(super) fn new(receiver: &Arc<Receiver>) -> Arc<Self> {
        Arc::new(Self { receiver: Arc::clone(receiver), ending: Mutex::new(None) })
    }

    /// The result of the last upload, once its client has had the answer. Waits for that.
    pub(super) fn outcome(&self) -> Option<Result<Received>> {
        let Ending { outcome, client, at } = self.ending.lock().take()?;
        while !client.closed.load(Relaxed) && at.elapsed() < FAREWELL {
            thread::sleep(Duration::from_millis(5));
        }
        Some(outcome)
    }

    pub(super) fn take(
        self: &Arc<Self>,
        route: Route,
        request: Request<Incoming>,
        client: Arc<Peer>,
    ) -> Reply {
        let (head, body) = request.into_parts();
        let length = body.size_hint().exact();
        let upload =
            Upload { route, headers: head.headers, length, events: body::start(body), client };
        let uploads = Arc::clone(self);
        let (answer, answered) = oneshot::channel();
        let started = thread::Builder::new()
            .name("upload".into())
            .spawn(move || uploads.serve(upload, answer));
        Box::pin(async move {
            let mut response = match started {
                Ok(_) => answered.await.unwrap_or_else(|_| {
                    text(StatusCode::INTERNAL_SERVER_ERROR, "the upload crashed, which is a bug")
                }),
                Err(cause) => failure(&cannot_spawn(&cause)),
            };
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            response
        })
    }

    fn serve(&self, upload: Upload, answer: oneshot::Sender<Response<Full<Bytes>>>) {
        let Upload { route, headers, length, events, client } = upload;
        let receiver = &self.receiver;
        let answer = Mutex::new(Some(answer));
        let say = |response| answer.lock().take().map(|answer| answer.send(response));
        let checked = || drop(route.is_async.then(|| say(text(StatusCode::OK, ""))));
        let lent = receiver.lend(|group, ours| {
            let content = route.content(&headers)?;
            let is_clone = content.is_clone();
            tracing::info!(
                "receiving {}",
                if is_clone { "a clone in CDI's format" } else { "an upload" }
            );
            let mut stream: Stream<'_> = Box::new(Body::new(events, group, &receiver.gate.wanted));
            if route.is_form {
                let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
                stream = Box::new(multipart::file_part(stream, kind.unwrap_or_default())?);
            }
            let length = length.filter(|_| !route.is_form);
            let arrival = Arrival { stream, length, content, checked: &checked };
            let outcome = ingest::land(arrival, &receiver.target, &receiver.options, ours);
            // A client that was told of success will not try again, so only our exit can show a failure.
            if let (Err(error), true) = (&outcome, answer.lock().is_some()) {
                return Err(error.clone());
            }
            let outcome = outcome.map(|summary| Received { summary, is_clone });
            *self.ending.lock() = Some(Ending { outcome, client, at: Instant::now() });
            Ok(())
        });
        say(match lent {
            Ok(Some(())) => text(StatusCode::OK, ""),
            Ok(None) => text(StatusCode::CONFLICT, "this server has received its volume already"),
            Err(error) => {
                tracing::warn!("an upload failed, and the server stays up: {error}");
                failure(&error)
            }
        });
    }
}

/// In the words and with the codes that CDI's clients know.
fn failure(error: &Error) -> Response<Full<Bytes>> {
    let (status, preface) = match error.kind() {
        ErrorKind::NoSpace => (
            StatusCode::BAD_REQUEST,
            "effective image size is larger than the reported available storage: ",
        ),
        ErrorKind::Refused | ErrorKind::Metadata | ErrorKind::NeedsScratch => {
            (StatusCode::BAD_REQUEST, "")
        }
        ErrorKind::Busy => (StatusCode::SERVICE_UNAVAILABLE, ""),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, ""),
    };
    text(status, format!("Saving stream failed: {preface}{error}\n"))
}
