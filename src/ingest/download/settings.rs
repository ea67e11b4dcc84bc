//! What to download and how, and the reading of that from the variables of CDI's importer pod.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::headers::MAX_HEADERS;
use super::{Checksum, Error};

/// Everything about a download. `Download::open` checks it before it opens a socket.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    /// `http://…`, `https://…` or `s3://BUCKET/KEY`.
    pub(crate) url: Secret,
    pub(crate) protocol: Protocol,
    /// These take the place of any in the URL.
    pub(crate) credentials: Option<Credentials>,
    /// One `Name: value` each. Not sent to S3.
    pub(crate) headers: Vec<Secret>,
    /// Holds files, directly or one directory down, of one header each. It need not exist.
    pub(crate) secret_header_dir: Option<PathBuf>,
    /// PEM files, or directories of them, trusted beside the system's roots.
    pub(crate) ca_paths: Vec<PathBuf>,
    /// Accept any certificate.
    pub(crate) insecure_tls: bool,
    pub(crate) checksum: Option<Checksum>,
    pub(crate) http_proxy: Option<Secret>,
    pub(crate) https_proxy: Option<Secret>,
    pub(crate) no_proxy: String,
    /// The region to sign for, if not the one in the endpoint's name.
    pub(crate) s3_region: Option<String>,
    /// The server behind `s3://` URLs, if not Amazon's.
    pub(crate) s3_endpoint: Option<Secret>,
    /// Allow instance metadata and link-local addresses.
    pub(crate) allow_metadata: bool,
    pub(crate) limits: Limits,
}

impl Settings {
    /// An anonymous, direct download of `url`.
    pub(crate) fn new(url: impl Into<Secret>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// Reads the importer's variables through `lookup`. An empty one counts as unset, since CDI
    /// sets unused ones so.
    pub(crate) fn from_variables(
        url: &str,
        lookup: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        let get = |name: &str| lookup(name).filter(|value| !value.is_empty());
        let either_case = |name: &str| get(name).or_else(|| get(&name.to_ascii_uppercase()));
        let protocol = match get("IMPORTER_SOURCE").as_deref() {
            None | Some("http") => Protocol::Http,
            Some("s3") => Protocol::S3,
            Some(_) => {
                let cause = "unsupported kind of source";
                return Err(Error::setting("IMPORTER_SOURCE", cause, "use http or s3"));
            }
        };
        let credentials = match (get("IMPORTER_ACCESS_KEY_ID"), get("IMPORTER_SECRET_KEY")) {
            (Some(id), Some(secret)) => Some(Credentials { id: id.into(), secret: secret.into() }),
            (None, None) => None,
            _ => {
                tracing::warn!(
                    "using no credentials: only one of IMPORTER_ACCESS_KEY_ID and \
                     IMPORTER_SECRET_KEY is set"
                );
                None
            }
        };
        // The spellings of Go's `strconv.ParseBool`.
        let insecure_tls = match get("INSECURE_TLS").as_deref() {
            Some("1" | "t" | "T" | "true" | "True" | "TRUE") => true,
            None | Some("0" | "f" | "F" | "false" | "False" | "FALSE") => false,
            Some(_) => {
                let remedy = "use true or false";
                return Err(Error::setting("INSECURE_TLS", "not a boolean", remedy));
            }
        };
        let checksum = get("IMPORTER_CHECKSUM")
            .map(|text| Checksum::parse("IMPORTER_CHECKSUM", &text))
            .transpose()?;
        Ok(Self {
            credentials,
            // One past the limit, so that too many are refused and not dropped.
            headers: (0..=MAX_HEADERS)
                .filter_map(|index| get(&format!("IMPORTER_EXTRA_HEADER_{index}")))
                .map(Secret::from)
                .collect(),
            secret_header_dir: Some("/extraheaders".into()),
            ca_paths: ["IMPORTER_CERT_DIR", "IMPORTER_PROXY_CERT_DIR"]
                .into_iter()
                .filter_map(get)
                .map(PathBuf::from)
                .collect(),
            insecure_tls: insecure_tls
                && protocol == Protocol::Http
                && !url::Url::parse(url).is_ok_and(|url| url.scheme() == "s3"),
            checksum,
            http_proxy: either_case("http_proxy").map(Secret::from),
            https_proxy: either_case("https_proxy").map(Secret::from),
            no_proxy: either_case("no_proxy").unwrap_or_default(),
            s3_region: get("AWS_REGION"),
            s3_endpoint: get("AWS_ENDPOINT_URL").map(Secret::from),
            protocol,
            ..Self::new(url.to_owned())
        })
    }
}

/// What an `http://` or `https://` URL stands for. An `s3://` URL is always S3.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Http,
    /// The path is `/BUCKET/KEY`, and requests are signed.
    S3,
}

/// A user and password, or an S3 access key.
#[derive(Clone, Debug)]
pub(crate) struct Credentials {
    pub(crate) id: Secret,
    pub(crate) secret: Secret,
}

/// The bounds on waiting and retrying.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// For one name look-up, and for connecting to one address.
    pub(crate) connect_timeout: Duration,
    /// For each handshake, for a response's head, and for each KiB of its body.
    pub(crate) stall_timeout: Duration,
    /// The pause after a first failure. It doubles with each further one.
    pub(crate) first_pause: Duration,
    pub(crate) longest_pause: Duration,
    /// Retries before the object has begun to arrive. Few, as the cause is often a wrong URL.
    pub(crate) open_retries: u32,
    /// Retries in a row that bring no new byte.
    pub(crate) fruitless_retries: u32,
    /// Retries in the whole download.
    pub(crate) total_retries: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(10),
            stall_timeout: Duration::from_secs(60),
            first_pause: Duration::from_millis(500),
            longest_pause: Duration::from_secs(30),
            open_retries: 4,
            fruitless_retries: 10,
            total_retries: 1000,
        }
    }
}

/// Text that is, or may hold, a secret. It cannot be printed by accident.
#[derive(Clone, Default)]
pub(crate) struct Secret(String);

impl Secret {
    pub(super) fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}
