//! URLs: parsing them, and naming them without their secrets.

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

pub(super) fn bad_redirect() -> Failure {
    Failure::Redirect("redirects to something other than an http or https URL of at most 16 KiB")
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

    /// Credentials that a server wrote in the URL are dropped.
    pub(super) fn redirected_to(url: &str) -> Result<Self, Failure> {
        Url::parse(url).ok().and_then(Self::checked).ok_or_else(bad_redirect)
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

    /// All that may be logged of a URL that a server chose: its path can hold a token.
    pub(super) fn origin(&self) -> &str {
        &self.url[..Position::AfterPort]
    }

    pub(super) fn without_query(&self) -> &str {
        &self.url[..Position::AfterPath]
    }

    /// What tells one object from another. The query does too, unless it holds a signature: that
    /// differs each time, and the stores that sign URLs name an object by its path.
    pub(super) fn resource(&self) -> &str {
        let is_signature = |name: &str| name == "sig" || name.ends_with("signature");
        match self.url.query_pairs().any(|(name, _)| is_signature(&name.to_ascii_lowercase())) {
            true => self.without_query(),
            false => self.url.as_str(),
        }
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
