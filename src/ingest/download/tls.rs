//! Whom a download trusts: the system's roots and the user's own certificates.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{Error, Settings, mounted};

const MAX_CA_FILE_BYTES: usize = 4 * 1024 * 1024;
const MAX_CERTIFICATES: usize = 4096;

pub(super) fn config(settings: &Settings) -> Result<ClientConfig, Error> {
    let mut own = Vec::new();
    for path in &settings.ca_paths {
        load(path, &mut own)?;
    }
    if settings.insecure_tls {
        tracing::warn!("certificates are not checked: anyone on the path can pose as the server");
    }
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        own,
        roots: OnceLock::new(),
        insecure: settings.insecure_tls,
        algorithms: provider.signature_verification_algorithms,
    };
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::setting("TLS", error, "report this as a bug"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

fn load(path: &Path, own: &mut Vec<CertificateDer<'static>>) -> Result<(), Error> {
    let bad = |cause: &str| {
        let remedy = "supply the CA's certificate in PEM form";
        Error::setting(path.display().to_string(), cause, remedy)
    };
    let at_start = own.len();
    for file in mounted::files(path, 1)? {
        let before = own.len();
        let pem = mounted::read(&file, MAX_CA_FILE_BYTES)?;
        own.extend(
            CertificateDer::pem_slice_iter(&pem)
                .map_while(Result::ok)
                .filter(|der| RootCertStore::empty().add(der.clone()).is_ok()),
        );
        if own.len() > MAX_CERTIFICATES {
            return Err(bad(&format!("over {MAX_CERTIFICATES} certificates")));
        }
        if own.len() == before {
            tracing::warn!("{} holds no usable certificate", file.display());
        }
    }
    // A mounted ConfigMap may be empty, or hold other things; a file was named for its content.
    if own.len() == at_start && !path.is_dir() {
        return Err(bad("holds no usable certificate"));
    }
    Ok(())
}

#[derive(Debug)]
struct Verifier {
    own: Vec<CertificateDer<'static>>,
    /// Filled at the first handshake, so that plain HTTP does not pay for reading them.
    roots: OnceLock<RootCertStore>,
    insecure: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn roots(&self) -> &RootCertStore {
        self.roots.get_or_init(|| {
            let system = rustls_native_certs::load_native_certs();
            if let Some(error) = system.errors.first() {
                tracing::warn!("cannot read all of the system's root certificates: {error}");
            }
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(system.certs.into_iter().chain(self.own.clone()));
            if roots.is_empty() {
                tracing::warn!("no root certificates: the system has none, and no CA was given");
            }
            roots
        })
    }

    /// Whether the user supplied this very certificate, and it is in date. `openssl req -x509`
    /// marks a self-signed server certificate as a CA, which path building refuses as a leaf.
    fn is_pinned(&self, leaf: &CertificateDer<'_>, now: UnixTime) -> bool {
        self.own.iter().any(|own| own.as_ref() == leaf.as_ref())
            && x509_parser::parse_x509_certificate(leaf).is_ok_and(|(_, parsed)| {
                let validity = parsed.validity();
                let seconds = validity.not_before.timestamp()..=validity.not_after.timestamp();
                i64::try_from(now.as_secs()).is_ok_and(|now| seconds.contains(&now))
            })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(leaf)?;
        if !self.is_pinned(leaf, now) {
            let roots = self.roots();
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
