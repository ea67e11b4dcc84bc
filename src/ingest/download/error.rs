//! Why a download failed, what to do about it, and whether trying again can help.
//!
//! No message quotes a response's text, or the value of a setting that may be secret.

use std::io;
use std::time::Duration;

use hyper::StatusCode;

use crate::ErrorKind;

/// A failure, and the URL, variable or file that it is about.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{subject}: {failure}; {}", failure.remedy())]
pub(crate) struct Error {
    subject: String,
    failure: Failure,
}

impl Error {
    /// The error inside one that `Download::read` returned, even if decoders have wrapped it.
    pub(crate) fn from_io(error: &io::Error) -> Option<&Self> {
        find(error)
    }

    pub(crate) fn failure(&self) -> &Failure {
        &self.failure
    }

    /// Whether the same import, started afresh, may succeed.
    pub(crate) fn is_transient(&self) -> bool {
        self.failure.is_transient()
    }

    pub(crate) fn new(subject: impl Into<String>, failure: Failure) -> Self {
        let subject = subject.into();
        Self { subject, failure }
    }

    /// This error as the cause of another, its subject kept in the text.
    pub(super) fn into_failure(self) -> Failure {
        match self.failure {
            Failure::Setting { cause, remedy } => {
                Failure::Setting { cause: format!("{}: {cause}", self.subject), remedy }
            }
            failure => failure,
        }
    }

    pub(crate) fn setting(
        subject: impl Into<String>,
        cause: impl ToString,
        remedy: &'static str,
    ) -> Self {
        let cause = cause.to_string();
        Self::new(subject, Failure::Setting { cause, remedy })
    }
}

impl From<Error> for io::Error {
    /// The kind is always `Other`: callers retry `Interrupted`, and some decoders take
    /// `UnexpectedEof` for the end of their input.
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// The cause of an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{cause}")]
    Setting { cause: String, remedy: &'static str },
    #[error("{host} is, or resolves to, an instance metadata or link-local address")]
    Metadata { host: String },
    #[error("the connection to {peer} failed: {cause}")]
    Network { peer: String, cause: String },
    #[error("TLS with {peer} failed: {cause}")]
    Tls { peer: String, cause: String },
    #[error("{peer} does not speak TLS")]
    NotTls { peer: String },
    #[error("the proxy {proxy} answered 407 Proxy Authentication Required")]
    ProxyLogin { proxy: String },
    #[error("the proxy {proxy} did not connect us to the server")]
    ProxyTunnel { proxy: String },
    #[error("{peer} answered {status}{}", status_details(*code, region.as_deref()))]
    Status {
        peer: String,
        status: StatusCode,
        /// The S3 error code, if it is a well-known one.
        code: Option<&'static str>,
        /// Where S3 says that the bucket is.
        region: Option<String>,
        retry_after: Option<Duration>,
        /// A redirect led to where the credentials may not follow.
        credentials_withheld: bool,
    },
    #[error("the server {0}")]
    Redirect(&'static str),
    #[error("the server {0}")]
    Protocol(&'static str),
    #[error("the server marks the end only by closing, which a cut connection would look like")]
    Unframed,
    #[error("the body broke off at byte {offset}: {cause}")]
    Truncated { offset: u64, cause: String },
    #[error("the server stalled at byte {offset} for {waited:?}")]
    Stalled { offset: u64, waited: Duration },
    #[error("the server no longer answers requests for ranges")]
    NoRanges,
    #[error("the image cannot be pulled: {0}")]
    Registry(&'static str),
    #[error("the image is not built for {wanted}, but for: {offered}")]
    Architecture { wanted: String, offered: String },
    #[error("the object changed during the download (its {0} changed)")]
    Changed(&'static str),
    #[error("the checksum is {actual}, not the expected {expected}")]
    Checksum { expected: String, actual: String },
    #[error("the download was cancelled")]
    Cancelled,
    #[error("cannot run the download thread: {0}")]
    Local(String),
}

impl Failure {
    pub(super) fn is_transient(&self) -> bool {
        self.is_worth_retrying()
            || matches!(self, Self::Changed(_) | Self::NoRanges | Self::Cancelled | Self::Local(_))
    }

    /// Whether another request may carry this same download on.
    pub(super) fn is_worth_retrying(&self) -> bool {
        match self {
            Self::Network { .. } | Self::Truncated { .. } | Self::Stalled { .. } => true,
            // The proxy's status is not known, and it may only have failed to reach the server.
            Self::ProxyTunnel { .. } => true,
            Self::Status { status, code, .. } => {
                is_busy(*status) || *code == Some("RequestTimeout")
            }
            _ => false,
        }
    }

    fn remedy(&self) -> &'static str {
        match self {
            Self::Setting { remedy, .. } => remedy,
            Self::Metadata { .. } => "use another URL, or add --allow-metadata if you mean it",
            Self::Network { .. } => "check the address, the network and the proxy settings",
            Self::Tls { .. } => {
                "check the host name and port, or supply the CA that signed the certificate"
            }
            Self::NotTls { .. } => {
                "check the scheme and port; a registry on plain HTTP needs INSECURE_TLS=true"
            }
            Self::Status { .. } if self.is_transient() => "try again later",
            Self::ProxyLogin { .. } | Self::ProxyTunnel { .. } => {
                "check the proxy's credentials and rules, or set no_proxy"
            }
            Self::Status { status, code, credentials_withheld, .. } => {
                match (status.as_u16(), *code) {
                    (_, Some("RequestTimeTooSkewed")) => "correct this machine's clock",
                    (_, Some("InvalidObjectState")) => "restore the object from its archive tier",
                    (_, Some("PermanentRedirect" | "AuthorizationHeaderMalformed")) => {
                        "use the endpoint and region of the bucket"
                    }
                    (_, Some("InvalidIdentityToken" | "IDPRejectedClaim")) => {
                        "check the token's audience, and that the role trusts its issuer"
                    }
                    (_, Some("ExpiredToken" | "ExpiredTokenException" | "InvalidToken")) => {
                        "supply a fresh token"
                    }
                    (401 | 403, _) if *credentials_withheld => {
                        "credentials do not follow a redirect to another server, so give its URL"
                    }
                    (401 | 403, _) => {
                        "check the credentials, and that a signed URL has not expired"
                    }
                    _ => "check the URL",
                }
            }
            Self::Redirect(_) => "give the URL of the object itself",
            Self::Protocol(_) => "check the scheme and port, and any proxy on the way",
            Self::Unframed => "give an expected checksum",
            Self::Truncated { .. } | Self::Stalled { .. } => {
                "check the server and the network, then try again"
            }
            Self::Changed(_) => "import it again once it is no longer being replaced",
            Self::Checksum { .. } => "check the URL and the checksum, and do not use the target",
            Self::Registry(_) => "check the image's name, or push it again with a current tool",
            Self::Architecture { .. } => "choose one of those with --architecture",
            Self::NoRanges | Self::Cancelled => "run the import again",
            Self::Local(_) => "check the limits on processes, open files and memory",
        }
    }
}

fn status_details(code: Option<&str>, region: Option<&str>) -> String {
    let code = code.map(|code| format!(" ({code})"));
    let region = region.map(|region| format!(", and says that the bucket is in {region}"));
    code.into_iter().chain(region).collect()
}

fn is_busy(status: StatusCode) -> bool {
    matches!(
        status.as_u16(),
        408 | 425 | 429 | 500 | 502..=504 | 520..=524
    )
}

/// The innermost cause of `error`, which is the one that says something.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// The first `T` among `error` and its causes.
pub(super) fn find<'a, T: std::error::Error + 'static>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a T> {
    causes(error).find_map(|error| error.downcast_ref())
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    const MAX_DEPTH: usize = 16;
    // `io::Error::source` skips the error that it wraps.
    std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
    .take(MAX_DEPTH)
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        let kind = match error.failure() {
            Failure::Setting { .. } => ErrorKind::Usage,
            Failure::Checksum { .. } => ErrorKind::Mismatch,
            Failure::Tls { .. } | Failure::NotTls { .. } => ErrorKind::Identity,
            Failure::Cancelled => ErrorKind::Interrupted,
            _ if error.is_transient() => ErrorKind::Connection,
            _ => ErrorKind::Refused,
        };
        Self::new(kind, error.to_string())
    }
}

/// Gives a download's failure one of the library's kinds, and passes any other on.
pub(crate) fn with_our_error(cause: io::Error) -> io::Error {
    match Error::from_io(&cause) {
        Some(error) => io::Error::other(crate::Error::from(error.clone())),
        None => cause,
    }
}
