//! Variables, and settings that are refused. Nothing here opens a socket.

use std::path::PathBuf;

use super::super::Protocol;
use super::super::client::Client;
use super::super::guard::Guard;
use super::*;

fn read(url: &str, variables: &[(&str, &str)]) -> Result<Settings, Error> {
    Settings::from_variables(url, |name| {
        let found = variables.iter().find(|variable| variable.0 == name);
        found.map(|variable| variable.1.to_owned())
    })
}

#[test]
fn the_importers_variables_are_read() {
    let variables = [
        ("IMPORTER_SOURCE", "http"),
        ("IMPORTER_ACCESS_KEY_ID", "user"),
        ("IMPORTER_SECRET_KEY", "hunter2"),
        ("IMPORTER_CERT_DIR", "/certs"),
        ("IMPORTER_PROXY_CERT_DIR", "/proxycerts/"),
        ("INSECURE_TLS", "true"),
        ("IMPORTER_CHECKSUM", "md5:900150983cd24fb0d6963f7d28e17f72"),
        ("IMPORTER_EXTRA_HEADER_0", "A: 1"),
        ("IMPORTER_EXTRA_HEADER_2", "B: 2"),
        ("http_proxy", "lower"),
        ("HTTP_PROXY", "upper"),
        ("https_proxy", ""),
        ("HTTPS_PROXY", "upper"),
        ("no_proxy", ".test"),
    ];
    let settings = read("https://images.test/a", &variables).unwrap();
    assert_eq!(settings.url.expose(), "https://images.test/a");
    assert_eq!(settings.credentials.unwrap().secret.expose(), "hunter2");
    assert_eq!(settings.ca_paths, ["/certs", "/proxycerts"].map(PathBuf::from));
    assert!(settings.insecure_tls && settings.checksum.is_some() && !settings.allow_metadata);
    assert_eq!(settings.headers.len(), 2);
    assert_eq!(settings.http_proxy.unwrap().expose(), "lower");
    assert_eq!(settings.https_proxy.unwrap().expose(), "upper");
    assert_eq!(settings.no_proxy, ".test");

    let settings = read("s3://b/k", &variables).unwrap();
    assert_eq!(settings.url.expose(), "s3://b/k");
    assert!(!settings.insecure_tls);
}

#[test]
fn empty_variables_and_half_a_credential_count_as_unset() {
    let variables = [
        ("IMPORTER_SOURCE", "s3"),
        ("IMPORTER_CHECKSUM", ""),
        ("IMPORTER_CERT_DIR", ""),
        ("IMPORTER_ACCESS_KEY_ID", "user"),
    ];
    let settings = read("https://images.test/b/k", &variables).unwrap();
    assert_eq!(settings.protocol, Protocol::S3);
    assert!(settings.credentials.is_none() && settings.ca_paths.is_empty());
}

#[test]
fn a_bad_variable_is_named() {
    for name in ["IMPORTER_SOURCE", "INSECURE_TLS", "IMPORTER_CHECKSUM"] {
        assert_says(&read("x", &[(name, "bad")]).unwrap_err(), name);
    }
}

#[test]
fn a_bad_setting_is_named_but_not_quoted() {
    type Spoil = fn(&mut Settings);
    let cases: [(&str, Spoil); 10] = [
        ("the URL", |s| s.url = "hunter2".into()),
        ("the URL", |s| s.url = "ftp://u:hunter2@localhost/".into()),
        ("the URL", |s| s.url = "http://u:hunter2/x@localhost/".into()),
        ("bucket or a key", |s| s.protocol = Protocol::S3),
        ("the S3 URL", |s| s.url = "s3://u:hunter2@b/k".into()),
        ("header 0", |s| s.headers = vec!["hunter2".into()]),
        ("header 0", |s| s.headers = vec!["A: hunter2\r\nB: 1".into()]),
        ("more than 64", |s| s.headers = vec!["A: 1".into(); 65]),
        ("/nowhere", |s| s.ca_paths = vec!["/nowhere".into()]),
        ("no usable", |s| s.ca_paths = vec!["/dev/zero".into()]),
    ];
    for (words, spoil) in cases {
        let mut settings = Settings::new("http://localhost/a");
        spoil(&mut settings);
        let error = Client::new(&settings, Guard::new(false)).err().unwrap();
        assert_says(&error, words);
        assert!(!error.is_transient() && !format!("{error:?}").contains("hunter2"));
    }
}
