//! S3: where an object lives, how requests for it are signed, and what an error document says.

mod crypto;
mod keys;

use std::sync::Arc;

use hyper::Request;
use hyper::header::HeaderMap;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use reqsign_aws_v4::{EMPTY_STRING_SHA256, RequestSigner};
use reqsign_core::{Context, SignRequest};
use url::{Host, Url};

use self::crypto::Crypto;
use self::keys::Keys;
use super::location::{Location, parse_url};
use super::transport::{Transport, unsendable};
use super::{Credentials, Error, Failure, S3Settings};

const DEFAULT_REGION: &str = "us-east-1";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Only these are repeated to the user: an error document can echo the request's secrets.
const KNOWN_CODES: [&str; 17] = [
    "AccessDenied",
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "ExpiredTokenException",
    "IDPRejectedClaim",
    "InternalError",
    "InvalidAccessKeyId",
    "InvalidIdentityToken",
    "InvalidObjectState",
    "InvalidToken",
    "NoSuchBucket",
    "NoSuchKey",
    "PermanentRedirect",
    "RequestTimeTooSkewed",
    "RequestTimeout",
    "SignatureDoesNotMatch",
    "SlowDown",
];

/// The path-style URL of the object, escaped just as it is signed.
pub(super) fn object_url(url: Url, settings: &S3Settings) -> Result<Url, Error> {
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
    // Every `%` that `escape` writes starts an escape, so this finds only slashes.
    object.set_path(&escape(&path).replace("%2F", "/"));
    if object.query().is_some() && !is_presigned(&object) {
        object.set_query(Some(&escaped_query(&object)));
    }
    Ok(object)
}

/// Signs the requests for one object, and follows its bucket to another region.
pub(super) struct Bucket {
    keys: Option<Keys>,
    home: Mutex<Home>,
}

struct Home {
    object: Location,
    region: String,
    /// A server is believed once about the region.
    has_moved: bool,
}

impl Bucket {
    pub(super) fn new(
        object: &Location,
        credentials: Option<Credentials>,
        settings: &S3Settings,
        transport: &Arc<Transport>,
    ) -> Result<Self, Error> {
        let region = chosen_region(settings)?.unwrap_or_else(|| region_of(&object.host()));
        let home = Home { object: object.clone(), region: region.to_owned(), has_moved: false };
        // S3 refuses a request with two signatures.
        let keys = Keys::choose(credentials, settings, transport)?;
        Ok(Self { keys: keys.filter(|_| !is_presigned(object.url())), home: Mutex::new(home) })
    }

    pub(super) fn object(&self) -> Location {
        self.home.lock().object.clone()
    }

    pub(super) fn has_keys(&self) -> bool {
        self.keys.is_some()
    }

    /// The headers that sign a GET of `target`.
    pub(super) async fn sign(&self, target: &Location) -> Result<HeaderMap, Failure> {
        let Some(keys) = self.keys.as_ref().filter(|_| !is_presigned(target.url())) else {
            return Ok(HeaderMap::new());
        };
        let credential = keys.current().await?;
        let request = Request::get(target.url().as_str())
            .header("x-amz-content-sha256", EMPTY_STRING_SHA256)
            .body(());
        let (mut head, ()) = request.map_err(|_| unsendable())?.into_parts();
        let signer = RequestSigner::new("s3", &self.home.lock().region);
        let context = Context::new().with_crypto(Crypto);
        match signer.sign_request(&context, &mut head, Some(&credential), None).await {
            Ok(()) => Ok(head.headers),
            Err(_) => Err(Failure::Setting {
                cause: "the request cannot be signed".into(),
                remedy: "check that the keys are set and in date, and that the key is UTF-8",
            }),
        }
    }

    /// Takes the server's word for the bucket's region. False if that changes nothing.
    pub(super) fn move_to(&self, region: &str) -> bool {
        let mut home = self.home.lock();
        let moved = in_region(&home.object, region).filter(|to| to.url() != home.object.url());
        let signs_otherwise = self.has_keys() && home.region != region;
        if home.has_moved || (moved.is_none() && !signs_otherwise) {
            return false;
        }
        tracing::info!("the bucket is in the region {region}");
        let object = moved.unwrap_or_else(|| home.object.clone());
        *home = Home { object, region: region.to_owned(), has_moved: true };
        true
    }
}

/// The same object at Amazon's public endpoint for `region`. None for any other server, whose
/// names we cannot know, and for a presigned URL, whose signature covers the host.
pub(super) fn in_region(object: &Location, region: &str) -> Option<Location> {
    let name = object.url().domain().filter(|_| !is_presigned(object.url()))?;
    let (service, domain) = name.rsplit_once(".amazonaws.")?;
    let prefix = match service.split('.').collect::<Vec<&str>>()[..] {
        _ if !matches!(domain, "com" | "com.cn") => return None,
        [label @ "s3-fips", _] | [label @ "s3", _] | [label @ "s3"] => label,
        [old_style] if old_style.starts_with("s3-") => "s3",
        ["s3", "dualstack", _] => "s3.dualstack",
        _ => return None,
    };
    let mut url = object.url().clone();
    url.set_host(Some(&format!("{prefix}.{region}.amazonaws.{domain}"))).ok()?;
    Location::new("", url).ok().map(|(location, _)| location)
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

fn endpoint(settings: &S3Settings) -> Result<Url, Error> {
    if let Some(endpoint) = &settings.endpoint {
        let url = parse_url("the S3 endpoint", endpoint.expose())?;
        if url.path() != "/" || !matches!(url.scheme(), "http" | "https") {
            let cause = "not a server's URL";
            let remedy = "write https://HOST[:PORT]";
            return Err(Error::setting("the S3 endpoint", cause, remedy));
        }
        return Ok(url);
    }
    amazon_endpoint("s3", settings)
}

fn amazon_endpoint(service: &str, settings: &S3Settings) -> Result<Url, Error> {
    let region = chosen_region(settings)?.unwrap_or(DEFAULT_REGION);
    let china = if region.starts_with("cn-") { ".cn" } else { "" };
    let url = format!("https://{service}.{region}.amazonaws.com{china}");
    parse_url("the S3 region", &url)
}

fn chosen_region(settings: &S3Settings) -> Result<Option<&str>, Error> {
    match settings.region.as_deref() {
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

fn escaped_query(url: &Url) -> String {
    let pairs = (url.query().unwrap_or_default().split('&'))
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(name, value)| format!("{}={}", escape(name), escape(value)));
    pairs.collect::<Vec<String>>().join("&")
}

fn escape(text: &str) -> String {
    let bytes: Vec<u8> = percent_decode_str(text).collect();
    percent_encode(&bytes, ESCAPED).to_string()
}

fn element<'a>(document: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = document.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0)
}
