//! The request headers that come from the user, and which of them may leave the first server.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::{Credentials, Error, Settings, mounted};

pub(crate) const MAX_HEADERS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 * 1024;

/// Any other header may hold a token, even one that did not come from a Secret.
const HARMLESS: [HeaderName; 3] = [header::ACCEPT, header::ACCEPT_LANGUAGE, header::USER_AGENT];
/// Headers that would change the framing, the routing or which bytes come back.
const RESERVED: [HeaderName; 10] = [
    header::ACCEPT_ENCODING,
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::EXPECT,
    header::HOST,
    header::IF_RANGE,
    header::RANGE,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];

#[derive(Default)]
pub(super) struct Headers {
    /// For the server that the user named.
    pub(super) all: HeaderMap,
    /// For wherever else a redirect leads.
    pub(super) harmless: HeaderMap,
}

impl Headers {
    pub(super) fn load(
        settings: &Settings,
        credentials: Option<&Credentials>,
    ) -> Result<Self, Error> {
        let files = match &settings.secret_header_dir {
            Some(dir) if !matches!(dir.try_exists(), Ok(false)) => mounted::files(dir, 2)?,
            _ => Vec::new(),
        };
        if settings.headers.len() + files.len() > MAX_HEADERS {
            let cause = format!("more than {MAX_HEADERS}");
            return Err(Error::setting("the extra headers", cause, "remove some"));
        }
        let mut headers = Self::default();
        for (index, line) in settings.headers.iter().enumerate() {
            let (name, value) = parse(&format!("extra header {index}"), line.expose().as_bytes())?;
            if HARMLESS.contains(&name) {
                headers.harmless.append(&name, value.clone());
            }
            headers.all.append(name, value);
        }
        for path in files {
            let line = mounted::read(&path, MAX_HEADER_BYTES)?;
            let (name, value) = parse(&path.display().to_string(), &line)?;
            headers.all.append(name, value);
        }
        for name in RESERVED {
            if headers.all.remove(&name).is_some() {
                tracing::warn!("ignoring the extra header {name}, which the download controls");
            }
        }
        if let Some(credentials) = credentials {
            let value = basic(credentials)?;
            headers.all.insert(header::AUTHORIZATION, value);
        }
        Ok(headers)
    }
}

/// The value that presents `credentials` by HTTP Basic authentication.
pub(super) fn basic(credentials: &Credentials) -> Result<HeaderValue, Error> {
    let user = credentials.id.expose();
    let password = credentials.secret.expose();
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    sensitive(format!("Basic {encoded}").as_bytes()).ok_or_else(|| {
        let remedy = "check the user and password";
        Error::setting("the credentials", "longer than 16 KiB", remedy)
    })
}

/// A value that `Debug` hides, if `bytes` make a valid one.
pub(super) fn sensitive(bytes: &[u8]) -> Option<HeaderValue> {
    if bytes.len() > MAX_HEADER_BYTES {
        return None;
    }
    let mut value = HeaderValue::from_bytes(bytes).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub(super) fn parse(subject: &str, line: &[u8]) -> Result<(HeaderName, HeaderValue), Error> {
    let mut parts = line.splitn(2, |&byte| byte == b':').map(<[u8]>::trim_ascii);
    let name = parts.next().and_then(|name| name.try_into().ok());
    let value = parts.next().and_then(sensitive);
    name.zip(value).filter(|_| line.len() <= MAX_HEADER_BYTES).ok_or_else(|| {
        let remedy = "write one line of `Name: value`, of at most 16 KiB";
        Error::setting(subject, "not an HTTP header", remedy)
    })
}
