//! What to download and how.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::Checksum;

/// Everything about a download. `Download::open` checks it before it opens a socket.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    /// `http://…`, `https://…`, `s3://BUCKET/KEY` or `docker://REGISTRY/NAME`.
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
    pub(crate) s3: S3Settings,
    pub(crate) registry: RegistrySettings,
    /// Allow instance metadata and link-local addresses.
    pub(crate) allow_metadata: bool,
    pub(crate) limits: Limits,
}

impl Settings {
    /// An anonymous, direct download of `url`.
    pub(crate) fn new(url: impl Into<Secret>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }
}

/// What the `AWS_` variables say.
#[derive(Clone, Debug, Default)]
pub(crate) struct S3Settings {
    /// The region to sign for, if not the one in the endpoint's name.
    pub(crate) region: Option<String>,
    /// The server behind `s3://` URLs, if not Amazon's.
    pub(crate) endpoint: Option<Secret>,
    pub(crate) keys: Option<Credentials>,
    pub(crate) session_token: Option<Secret>,
    pub(crate) web_identity: Option<WebIdentity>,
}

/// A service account's token, and the role that it may assume.
#[derive(Clone, Debug)]
pub(crate) struct WebIdentity {
    pub(crate) token_file: PathBuf,
    pub(crate) role: String,
    pub(crate) session_name: String,
    /// The token service, if not Amazon's.
    pub(crate) endpoint: Option<Secret>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RegistrySettings {
    /// The file, or a directory that holds it.
    pub(crate) docker_config: Option<PathBuf>,
    /// None for this machine's.
    pub(crate) architecture: Option<String>,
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
    /// For the name look-up, connecting and the TLS handshake together.
    pub(crate) connect_timeout: Duration,
    /// For a response's head, and for each KiB of its body.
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
            connect_timeout: Duration::from_secs(30),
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
    pub(crate) fn expose(&self) -> &str {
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
