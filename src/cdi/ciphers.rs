//! The TLS versions and cipher suites that CDI's security profile allows.

use rustls::CipherSuite::{self, *};

/// Every TLS 1.2 suite that rustls has, and its name in OpenSSL.
const SUITES: [(CipherSuite, &str); 6] = [
    (TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256"),
    (TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256"),
    (TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384"),
    (TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384"),
    (TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305"),
    (TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305"),
];

/// From `TLS_MIN_VERSION` and `TLS_CIPHERS`. None of them means TLS 1.3 only.
pub(super) fn tls12_suites(least_version: &str, ciphers: &str) -> Vec<CipherSuite> {
    let is_listed = |(suite, openssl): &(CipherSuite, &str)| {
        ciphers.is_empty()
            || ciphers
                .split(',')
                .map(str::trim)
                .any(|name| name == *openssl || Some(name) == suite.as_str())
    };
    let allowed =
        SUITES.into_iter().filter(|suite| least_version != "VersionTLS13" && is_listed(suite));
    allowed.map(|(suite, _)| suite).collect()
}
