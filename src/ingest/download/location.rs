//! URLs: parsing them, following a redirect, and naming them without their secrets.

use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use super::{Credentials, Error, Failure};

const MAX_URL_BYTES: usize = 16 * 1024;

/// An `http` or `https` URL with no user, password or fragment. Its query may be a secret, so it
/// has neither `Debug` nor `Display`.
#[derive(Clone)]
pub(super) struct Location {
    url: Url,
}

/// Parses a URL of any scheme. The error does not quote it.
pub(super) fn parse_url(subject: &str, text: &str) -> Result<Url, Error> {
    let remedy = "write SCHEME://HOST/PATH, with special characters percent-encoded";
    if text.len() > MAX_URL_BYTES {
        return Err(Error::setting(subject, "longer than 16 KiB", remedy));
    }
    Url::parse(text).map_err(|error| Error::setting(subject, error, remedy))
}

impl Location {
    /// Splits `url` into where it points and the credentials written in it.
    pub(super) fn new(subject: &str, url: Url) -> Result<(Self, Option<Credentials>), Error> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        let credentials = has_credentials.then(|| Credentials {
            id: decode(url.username()).into(),
            secret: decode(url.password().unwrap_or_default()).into(),
        });
        let location = Self::checked(url).ok_or_else(|| {
            let cause = "not an http or https URL of at most 16 KiB";
            Error::setting(subject, cause, "correct it")
        })?;
        Ok((location, credentials))
    }

    /// Where a `Location` header leads from here. Credentials written in it are dropped.
    pub(super) fn follow(&self, header: &[u8]) -> Result<Self, Failure> {
        std::str::from_utf8(header)
            .ok()
            .and_then(|text| self.url.join(text).ok())
            .and_then(Self::checked)
            .ok_or(Failure::Redirect(
                "redirects to something other than an http or https URL of at most 16 KiB",
            ))
    }

    /// Whether secrets meant for here may go to `next`: only to the same scheme, host and port, or
    /// from a host's standard HTTP port to its standard HTTPS port.
    pub(super) fn shares_secrets_with(&self, next: &Self) -> bool {
        let ends = |location: &Self| (location.is_tls(), location.port());
        self.host() == next.host()
            && (ends(self) == ends(next) || (ends(self), ends(next)) == ((false, 80), (true, 443)))
    }

    pub(super) fn is_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub(super) fn host(&self) -> Host<&str> {
        // Neither scheme parses without a host.
        self.url.host().unwrap_or(Host::Domain(""))
    }

    pub(super) fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or_default()
    }

    /// The host, and the port unless it is the scheme's own.
    pub(super) fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    /// All that may be logged of a URL that a server chose: its path can hold a token.
    pub(super) fn origin(&self) -> &str {
        &self.url[..Position::AfterPort]
    }

    pub(super) fn without_query(&self) -> &str {
        &self.url[..Position::AfterPath]
    }

    pub(super) fn path_and_query(&self) -> &str {
        &self.url[Position::BeforePath..]
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    fn checked(mut url: Url) -> Option<Self> {
        if !matches!(url.scheme(), "http" | "https") || url.as_str().len() > MAX_URL_BYTES {
            return None;
        }
        url.set_password(None).ok()?;
        url.set_username("").ok()?;
        url.set_fragment(None);
        Some(Self { url })
    }
}
