//! CDI's upload routes: users' images and archives, and clones in CDI's own format.

use std::{sync::Arc, thread};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::{Body as _, Incoming},
    header::{CONNECTION, CONTENT_TYPE, HeaderValue},
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{CLONE_HEADER, DEVICE_CLONE, DIRECTORY_CLONE, snappy};
use crate::{
    error::{Error, ErrorKind, Result, bail},
    ingest::{
        self, Content, ContentCodings, Delivery, Encoding, Payload, multipart, stream::Stream,
    },
    limits::out_of_threads,
    net::listener::{Peer, Reply, ready, text},
    server::{
        Routes,
        body::{self, Body, Event},
    },
    transfer::receive::{Ending, Received, Receiver},
};

/// The order of the checks is CDI's, and `virtctl` relies on the answers to HEAD.
pub(crate) fn answer(routes: &Routes, request: Request<Incoming>, client: Arc<Peer>) -> Reply {
    let response = match (Route::at(request.uri().path()), request.method()) {
        (Some(route), &Method::HEAD) if route.is_async => text(StatusCode::OK, ""),
        (Some(route), &Method::POST) => match routes.refusal(&client) {
            Some(refusal) => refusal,
            None => return take(Arc::clone(&routes.receiver), route, request, client),
        },
        _ => text(StatusCode::NOT_FOUND, "no such route; uploads are POSTed to /v1beta1/upload\n"),
    };
    body::discard(request.into_body());
    ready(response)
}

#[derive(Clone, Copy)]
struct Route {
    /// The answer comes once the image is checked, and before it is converted.
    is_async: bool,
    is_form: bool,
    is_archive: bool,
}

impl Route {
    fn at(path: &str) -> Option<Self> {
        let rest = path.strip_prefix("/v1beta1/upload").or(path.strip_prefix("/v1alpha1/upload"))?;
        ["", "-async", "-form", "-form-async", "-archive"].contains(&rest).then(|| Self {
            is_async: rest.ends_with("-async"),
            is_form: rest.starts_with("-form"),
            is_archive: rest == "-archive",
        })
    }

    /// None for a user's upload.
    fn cloned_content(self, headers: &HeaderMap) -> Result<Option<Content>> {
        let content = match headers.get(CLONE_HEADER) {
            Some(kind) if kind == DEVICE_CLONE => Content::ClonedDevice,
            Some(kind) if kind == DIRECTORY_CLONE => Content::ClonedDirectory,
            _ => return Ok(None),
        };
        if self.is_async {
            bail!(Protocol, "async clone not supported; send it to /v1beta1/upload");
        }
        Ok(Some(content))
    }

    /// What a user's upload holds, and which member of it is the disk. CDI's clients add other
    /// parameters, which mean nothing here.
    fn choices(self, query: &str) -> (Content, Option<String>) {
        let parameter = |wanted: &str| {
            let mut pairs = url::form_urlencoded::parse(query.as_bytes());
            pairs.find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned())
        };
        let content = match parameter("content").as_deref() {
            Some("raw") => Content::RawBytes,
            _ if self.is_archive => Content::Archive,
            _ => Content::Image,
        };
        (content, parameter("member"))
    }
}

struct Upload {
    route: Route,
    query: String,
    headers: HeaderMap,
    length: Option<u64>,
    events: mpsc::Receiver<Event>,
    client: Arc<Peer>,
}

fn take(
    receiver: Arc<Receiver>,
    route: Route,
    request: Request<Incoming>,
    client: Arc<Peer>,
) -> Reply {
    let (head, body) = request.into_parts();
    let length = body.size_hint().exact();
    let query = head.uri.query().unwrap_or_default().to_owned();
    let upload =
        Upload { route, query, headers: head.headers, length, events: body::start(body), client };
    let (answer, answered) = oneshot::channel();
    let started = thread::Builder::new()
        .name("upload".into())
        .spawn(move || serve(&receiver, upload, answer));
    Box::pin(async move {
        let mut response = match started {
            Ok(_) => answered.await.unwrap_or_else(|_| {
                text(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "the upload crashed; report the server's log",
                )
            }),
            Err(cause) => failure(&out_of_threads(&cause)),
        };
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        response
    })
}

fn serve(receiver: &Receiver, upload: Upload, answer: oneshot::Sender<Response<Full<Bytes>>>) {
    let Upload { route, query, headers, length, events, client } = upload;
    let answer = Mutex::new(Some(answer));
    let respond = |response| answer.lock().take().map(|answer| answer.send(response));
    let checked = || drop(route.is_async.then(|| respond(text(StatusCode::OK, ""))));
    let was_taken = receiver.lend(|group| {
        let cloned = route.cloned_content(&headers)?;
        let is_clone = cloned.is_some();
        tracing::info!(
            "receiving {}",
            if is_clone { "a clone in CDI's format" } else { "an upload" }
        );
        let mut stream: Stream<'_> =
            Box::new(Body::new(events, group, &receiver.lifecycle.is_wanted));
        if route.is_form {
            let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
            stream = Box::new(multipart::file_part(stream, kind.unwrap_or_default())?);
        }
        let payload = Payload {
            stream,
            length: length.filter(|_| !route.is_form),
            encoding: match is_clone {
                true => Encoding::Known(snappy::unframe),
                false => Encoding::Detected(ContentCodings::of(&headers)),
            },
            random_access: None,
        };
        let (content, member) =
            cloned.map_or_else(|| route.choices(&query), |content| (content, None));
        let incoming = ingest::Incoming { delivery: Delivery::One(payload), content, member };
        match ingest::write_stream(incoming, &receiver.target, &receiver.options, &checked) {
            Err(error) if answer.lock().is_some() => Err(error),
            // A client that was told of success will not try again, so only our exit can show a failure.
            outcome => {
                let outcome = outcome.map(|summary| Received { summary, is_clone });
                Ok(Ending { outcome, client: Some(client) })
            }
        }
    });
    respond(match was_taken {
        Ok(true) => text(StatusCode::OK, ""),
        Ok(false) => text(StatusCode::CONFLICT, "this server has received its volume already"),
        Err(error) => {
            tracing::warn!("an upload failed, and the server stays up: {error}");
            failure(&error)
        }
    });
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
