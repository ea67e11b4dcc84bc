//! The TLS settings of both ends.

use std::sync::Arc;

use rustls::{
    CipherSuite, ClientConfig, ServerConfig,
    client::{Resumption, WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::{CryptoProvider, aws_lc_rs},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    sign::SingleCertAndKey,
    version::{TLS12, TLS13},
};

use super::{identity::Credentials, verify::SkewTolerant};
use crate::error::{Error, Result, failure};

/// Sessions are never resumed, so that every connection shows a certificate that is valid now.
pub(crate) fn client_config(credentials: Credentials) -> Result<ClientConfig> {
    let verifier: Arc<dyn ServerCertVerifier> =
        WebPkiServerVerifier::builder_with_provider(credentials.roots, provider())
            .build()
            .map_err(unusable)?;
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(unusable)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(SkewTolerant(verifier)))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(credentials.key)));
    config.resumption = Resumption::disabled();
    Ok(config)
}

pub(crate) fn server_config(credentials: Credentials) -> Result<ServerConfig> {
    server_config_allowing(credentials, &[])
}

/// Speaks TLS 1.2 as well, if any of its cipher suites is named.
pub(crate) fn server_config_allowing(
    credentials: Credentials,
    tls12_suites: &[CipherSuite],
) -> Result<ServerConfig> {
    let mut allowed = Arc::unwrap_or_clone(provider());
    allowed
        .cipher_suites
        .retain(|suite| suite.tls13().is_some() || tls12_suites.contains(&suite.suite()));
    let versions = if tls12_suites.is_empty() { &[&TLS13][..] } else { &[&TLS13, &TLS12] };
    let verifier = WebPkiClientVerifier::builder_with_provider(credentials.roots, provider());
    let mut config = ServerConfig::builder_with_provider(Arc::new(allowed))
        .with_protocol_versions(versions)
        .map_err(unusable)?
        .with_client_cert_verifier(Arc::new(SkewTolerant(verifier.build().map_err(unusable)?)))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(credentials.key)));
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// AES-128-GCM comes first: it takes fewer rounds than AES-256.
fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    failure!(Identity, "cannot set up TLS: {cause}; check the certificates")
}
