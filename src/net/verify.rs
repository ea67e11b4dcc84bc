//! rustls's certificate checks, with room for a slow clock and reasons that name the certificate.

use std::{sync::Arc, time::Duration};

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

use super::certificate::{self, CLOCK_SKEW};

#[derive(Debug)]
pub(super) struct SkewTolerant<V: ?Sized>(pub(super) Arc<V>);

fn allowing_skew<T>(
    now: UnixTime,
    verify: impl Fn(UnixTime) -> Result<T, Error>,
) -> Result<T, Error> {
    use CertificateError::{NotValidYet, NotValidYetContext};
    match verify(now) {
        Err(Error::InvalidCertificate(NotValidYetContext { not_before, .. }))
            if not_before.as_secs() <= now.as_secs() + CLOCK_SKEW.as_secs() =>
        {
            verify(not_before)
        }
        Err(Error::InvalidCertificate(NotValidYet)) => {
            verify(UnixTime::since_unix_epoch(Duration::from_secs(now.as_secs()) + CLOCK_SKEW))
        }
        outcome => outcome,
    }
}

/// The three methods that both verifier traits have, passed through.
macro_rules! delegate_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.0.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.0.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.supported_verify_schemes()
        }
    };
}

impl ServerCertVerifier for SkewTolerant<dyn ServerCertVerifier> {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        allowing_skew(now, |now| self.0.verify_server_cert(leaf, chain, name, ocsp, now)).map_err(
            |error| {
                // Any other error keeps its own kind, which decides the alert that the server sees.
                match certificate::out_of_date(leaf) {
                    Some(problem) => Error::General(format!(
                        "its certificate {} {problem}",
                        certificate::describe(leaf)
                    )),
                    None => error,
                }
            },
        )
    }

    delegate_signatures!();
}

impl ClientCertVerifier for SkewTolerant<dyn ClientCertVerifier> {
    /// `/healthz` needs no certificate. Every other route checks that there is one.
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        allowing_skew(now, |now| self.0.verify_client_cert(leaf, chain, now)).inspect_err(|error| {
            let problem = certificate::out_of_date(leaf)
                .unwrap_or_else(|| format!("is not trusted ({error})"));
            tracing::warn!(
                "refused a client: its certificate {} {problem}",
                certificate::describe(leaf)
            );
        })
    }

    delegate_signatures!();
}
