//! Reads names and dates from certificates, and issues one-off ones.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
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

/// A certificate authority that lives only long enough to sign. Its key is never stored.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    lifetime: Duration,
}

impl Authority {
    /// It and its certificates last for `lifetime`.
    pub fn new(lifetime: Duration) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        // A name of its own makes another ticket's certificate an unknown issuer, not a forgery.
        let unique = hex::encode(key.public_key_raw().last_chunk::<8>().unwrap_or(&[0; 8]));
        let mut params = parameters(&format!("pvclone ticket {unique}"), Vec::new(), lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { issuer: CertifiedIssuer::self_signed(params, key)?, lifetime })
    }

    /// Its own certificate.
    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A certificate and its key, as PEM. With `hosts` it is a server's, and without a client's.
    pub fn issue(&self, name: &str, hosts: Vec<String>) -> Result<(String, String), rcgen::Error> {
        let purpose = match hosts.is_empty() {
            true => ExtendedKeyUsagePurpose::ClientAuth,
            false => ExtendedKeyUsagePurpose::ServerAuth,
        };
        let mut params = parameters(name, hosts, self.lifetime)?;
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()))
    }
}

fn parameters(
    name: &str,
    hosts: Vec<String>,
    lifetime: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = OffsetDateTime::now_utc() - Duration::from_secs(3600);
    params.not_after = OffsetDateTime::now_utc() + lifetime;
    Ok(params)
}
