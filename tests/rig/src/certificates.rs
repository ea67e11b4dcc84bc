//! A certificate authority such as a cluster has.

use std::{fs, ops::Range, path::Path, time::Duration};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use time::OffsetDateTime;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes its certificate to `file`.
    pub fn new(file: impl AsRef<Path>) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, file.as_ref().to_str().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(file, issuer.pem()).unwrap();
        Self(issuer)
    }

    /// Writes `STEM.crt` and `STEM.key` for 127.0.0.1, valid for `seconds` counted from now.
    pub fn issue(&self, stem: impl AsRef<Path>, name: &str, seconds: Range<i64>) {
        let at = |seconds: i64| match Duration::from_secs(seconds.unsigned_abs()) {
            span if seconds < 0 => OffsetDateTime::now_utc() - span,
            span => OffsetDateTime::now_utc() + span,
        };
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = at(seconds.start);
        params.not_after = at(seconds.end);
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        fs::write(stem.as_ref().with_extension("crt"), certificate.pem()).unwrap();
        fs::write(stem.as_ref().with_extension("key"), key.serialize_pem()).unwrap();
    }
}
