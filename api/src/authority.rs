//! Issues the one-off certificates of a clone.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;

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
