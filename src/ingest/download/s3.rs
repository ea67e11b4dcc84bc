//! S3: where an object lives, Signature Version 4, and the reading of an error document.
//!
//! Keys come from the settings alone. There is no chain of providers, so nothing asks a metadata
//! service for them.

use aws_lc_rs::{digest, hmac};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use time::OffsetDateTime;
use url::{Host, Url};

use super::location::{Location, parse_url};
use super::{Credentials, Error, Secret, Settings, headers};

const DEFAULT_REGION: &str = "us-east-1";
const MAX_KEY_ID_BYTES: usize = 1024;
const EMPTY_SHA256: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Only these are repeated to the user: an error document can echo the request's secrets.
const KNOWN_CODES: [&str; 13] = [
    "AccessDenied",
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "InternalError",
    "InvalidAccessKeyId",
    "InvalidObjectState",
    "NoSuchBucket",
    "NoSuchKey",
    "PermanentRedirect",
    "RequestTimeTooSkewed",
    "RequestTimeout",
    "SignatureDoesNotMatch",
    "SlowDown",
];

/// The path-style URL of the object, escaped just as it is signed.
pub(super) fn object_url(url: Url, settings: &Settings) -> Result<Url, Error> {
    let bad = |cause| {
        let remedy = "write s3://BUCKET/KEY or https://ENDPOINT/BUCKET/KEY";
        Error::setting("the S3 URL", cause, remedy)
    };
    let (mut object, path) = if url.scheme() == "s3" {
        if !url.username().is_empty() || url.password().is_some() || url.port().is_some() {
            return Err(bad("the bucket has a user, password or port"));
        }
        let mut endpoint = endpoint(settings)?;
        endpoint.set_query(url.query());
        let bucket = url.host_str().unwrap_or_default();
        (endpoint, format!("/{bucket}{}", url.path()))
    } else {
        let path = url.path().to_owned();
        (url, path)
    };
    let parts = path.strip_prefix('/').and_then(|path| path.split_once('/'));
    if parts.is_none_or(|(bucket, key)| bucket.is_empty() || key.is_empty()) {
        return Err(bad("lacks a bucket or a key"));
    }
    object.set_path(&canonical_path(&path));
    if object.query().is_some() && !is_presigned(&object) {
        object.set_query(Some(&canonical_query(&object)));
    }
    Ok(object)
}

/// Signs requests with one key for one region.
pub(super) struct Signer {
    credentials: Credentials,
    pub(super) region: String,
}

impl Signer {
    pub(super) fn new(
        credentials: Credentials,
        endpoint: &Location,
        settings: &Settings,
    ) -> Result<Self, Error> {
        // A Secret made with `echo` ends in a newline, which no S3 key does.
        let trim = |text: &Secret| Secret::from(text.expose().trim());
        let id = trim(&credentials.id);
        let secret = trim(&credentials.secret);
        let text = id.expose();
        if text.len() > MAX_KEY_ID_BYTES || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            let cause = "not printable ASCII of at most 1 KiB";
            return Err(Error::setting("the access key ID", cause, "correct it"));
        }
        let region = chosen_region(settings)?.unwrap_or_else(|| region_of(&endpoint.host()));
        Ok(Self { credentials: Credentials { id, secret }, region: region.to_owned() })
    }

    /// Signs a GET of `target` and its `host` and `range` headers. A URL that carries a signature
    /// is left alone, since S3 refuses two.
    pub(super) fn sign(&self, target: &Location, map: &mut HeaderMap, now: OffsetDateTime) {
        if is_presigned(target.url()) {
            return;
        }
        let (year, month, day) = now.to_calendar_date();
        let (hour, minute, second) = now.to_hms();
        let date = format!("{year:04}{:02}{day:02}", u8::from(month));
        let stamp = format!("{date}T{hour:02}{minute:02}{second:02}Z");
        let scope = format!("{date}/{}/s3/aws4_request", self.region);

        let payload = HeaderValue::from_static(EMPTY_SHA256);
        map.insert("x-amz-content-sha256", payload);
        if let Ok(stamp) = HeaderValue::from_str(&stamp) {
            map.insert("x-amz-date", stamp);
        }
        let (names, lines): (Vec<_>, String) =
            ["host", "range", "x-amz-content-sha256", "x-amz-date"]
                .into_iter()
                .filter_map(|name| Some((name, map.get(name)?.to_str().ok()?)))
                .map(|(name, value)| (name, format!("{name}:{value}\n")))
                .unzip();
        let names = names.join(";");
        let path = canonical_path(target.url().path());
        let query = canonical_query(target.url());
        let request = format!("GET\n{path}\n{query}\n{lines}\n{names}\n{EMPTY_SHA256}");
        let request = hex::encode(digest::digest(&digest::SHA256, request.as_bytes()));
        let text = format!("AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{request}");

        // Each result keys the next step: the first four derive the key, and the last signs.
        let secret = format!("AWS4{}", self.credentials.secret.expose()).into_bytes();
        let signature = [&date, &self.region, "s3", "aws4_request", &text].into_iter().fold(
            secret,
            |key, step: &str| {
                let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
                hmac::sign(&key, step.as_bytes()).as_ref().to_vec()
            },
        );
        let value = format!(
            "AWS4-HMAC-SHA256 Credential={}/{scope}, SignedHeaders={names}, Signature={}",
            self.credentials.id.expose(),
            hex::encode(signature),
        );
        // The key ID and the region have been checked, so the value is a valid one.
        map.extend(headers::sensitive(value.as_bytes()).map(|value| (AUTHORIZATION, value)));
    }
}

/// The code in an S3 error document, if it is a well-known one.
pub(super) fn error_code(document: &str) -> Option<&'static str> {
    let code = element(document, "Code")?;
    KNOWN_CODES.into_iter().find(|known| *known == code)
}

/// The region that a refusal says the request should have been signed for.
pub(super) fn wanted_region<'a>(map: &'a HeaderMap, document: &'a str) -> Option<&'a str> {
    map.get("x-amz-bucket-region")
        .and_then(|value| value.to_str().ok())
        .or_else(|| element(document, "Region"))
        .filter(|region| is_region(region))
}

/// The region in an Amazon endpoint's name; for other servers the first label, as CDI has it.
pub(super) fn region_of<'a>(host: &Host<&'a str>) -> &'a str {
    let Host::Domain(name) = *host else {
        return DEFAULT_REGION;
    };
    let amazon = name.trim_end_matches(".cn").strip_suffix(".amazonaws.com");
    let label = match amazon {
        Some(labels) => labels
            .trim_end_matches(".vpce")
            .rsplit('.')
            .next()
            .map(|label| label.trim_start_matches("s3-"))
            .filter(|label| !matches!(*label, "s3" | "external-1")),
        None => name.split('.').next(),
    };
    label.filter(|label| is_region(label)).unwrap_or(DEFAULT_REGION)
}

fn endpoint(settings: &Settings) -> Result<Url, Error> {
    if let Some(endpoint) = &settings.s3_endpoint {
        let url = parse_url("the S3 endpoint", endpoint.expose())?;
        if url.path() != "/" || !matches!(url.scheme(), "http" | "https") {
            let cause = "not a server's URL";
            let remedy = "write https://HOST[:PORT]";
            return Err(Error::setting("the S3 endpoint", cause, remedy));
        }
        return Ok(url);
    }
    let region = chosen_region(settings)?.unwrap_or(DEFAULT_REGION);
    let china = if region.starts_with("cn-") { ".cn" } else { "" };
    let url = format!("https://s3.{region}.amazonaws.com{china}");
    parse_url("the S3 region", &url)
}

fn chosen_region(settings: &Settings) -> Result<Option<&str>, Error> {
    match settings.s3_region.as_deref() {
        Some(region) if !is_region(region) => {
            let remedy = "write it like eu-west-1";
            Err(Error::setting("the S3 region", "not a region", remedy))
        }
        region => Ok(region),
    }
}

fn is_region(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    (1..=63).contains(&text.len()) && text.bytes().all(allowed)
}

fn is_presigned(url: &Url) -> bool {
    url.query_pairs().any(|(name, _)| name == "X-Amz-Signature" || name == "Signature")
}

fn canonical_path(path: &str) -> String {
    // Every `%` that `escape` writes starts an escape, so this finds only slashes.
    escape(path).replace("%2F", "/")
}

fn canonical_query(url: &Url) -> String {
    let mut pairs: Vec<_> = (url.query().unwrap_or_default().split('&'))
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(name, value)| [escape(name), escape(value)])
        .collect();
    pairs.sort();
    let pairs: Vec<_> = pairs.iter().map(|pair| pair.join("=")).collect();
    pairs.join("&")
}

fn escape(text: &str) -> String {
    let bytes: Vec<u8> = percent_decode_str(text).collect();
    percent_encode(&bytes, ESCAPED).to_string()
}

fn element<'a>(document: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = document.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0)
}
