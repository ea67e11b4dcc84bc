//! Reads names and dates from certificates.

use std::time::{Duration, SystemTime};

use time::OffsetDateTime;
use x509_parser::prelude::{GeneralName, X509Certificate};

use crate::text::printable;

/// How far this machine's clock may be behind that of whoever issued a certificate.
pub(super) const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// Whether a certificate has `name` as its common name or among its DNS names.
pub(crate) fn has_name(der: &[u8], name: &str) -> bool {
    parse(der).is_some_and(|certificate| {
        let alternatives = certificate.subject_alternative_name().ok().flatten();
        let mut alternatives = alternatives.iter().flat_map(|found| &found.value.general_names);
        common_name(&certificate) == Some(name)
            || alternatives.any(|found| *found == GeneralName::DNSName(name))
    })
}

/// The common name, quoted for a message.
pub(crate) fn describe(der: &[u8]) -> String {
    let certificate = parse(der);
    format!("\"{}\"", printable(certificate.as_ref().and_then(common_name).unwrap_or("")))
}

/// "expired at TIME" or "is not valid until TIME", if either is so.
pub(super) fn out_of_date(der: &[u8]) -> Option<String> {
    let validity = parse(der)?.validity().clone();
    let from = validity.not_before.to_datetime();
    let until = validity.not_after.to_datetime();
    let show = |time: OffsetDateTime| {
        humantime::format_rfc3339_seconds(SystemTime::from(time.max(OffsetDateTime::UNIX_EPOCH)))
    };
    let now = OffsetDateTime::now_utc();
    if until.unix_timestamp() < now.unix_timestamp() {
        return Some(format!("expired at {}", show(until)));
    }
    (from > now + CLOCK_SKEW).then(|| format!("is not valid until {}", show(from)))
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

fn common_name<'a>(certificate: &'a X509Certificate<'_>) -> Option<&'a str> {
    certificate.subject().iter_common_name().next()?.as_str().ok()
}
