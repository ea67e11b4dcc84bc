//! What a `Content-Encoding` header says was done to a body.

use hyper::header::{CONTENT_ENCODING, HeaderMap};

use crate::{
    error::{Result, bail},
    text::printable,
};

/// S3 keeps `aws-chunked` as a label on objects that it has decoded itself.
const HARMLESS: [&str; 3] = ["", "identity", "aws-chunked"];
const MAX_CODINGS: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct ContentCodings(Vec<String>);

impl ContentCodings {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let values = headers.get_all(CONTENT_ENCODING).iter();
        let names = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let names = names.map(|name| String::from_utf8_lossy(name).trim().to_ascii_lowercase());
        Self(names.filter(|name| !HARMLESS.contains(&name.as_str())).take(MAX_CODINGS).collect())
    }

    /// For bytes that look like nothing known, after `layers` of compression were taken off.
    /// Brotli has no magic number, so only the header can tell it from a disk.
    pub(super) fn check_undone(&self, layers: usize) -> Result<()> {
        if self.0.len() > layers {
            bail!(
                Refused,
                "the body has the Content-Encoding \"{}\", which cannot be undone; have it sent \
                 without that, or with gzip or zstd",
                printable(&self.0.join(", "))
            );
        }
        Ok(())
    }
}
