//! The metadata guard as a pure function. No address here is ever given to a download.

use std::net::{IpAddr, Ipv4Addr};

use url::Host;

use super::super::guard::Guard;

const REFUSED: [&str; 15] = [
    "169.254.169.254",
    "169.254.170.2",
    "169.254.0.0",
    "100.100.100.200",
    "168.63.129.16",
    "192.0.0.192",
    "fd00:ec2::254",
    "fd20:ce::254",
    "fe80::a9fe:a9fe",
    "::ffff:169.254.169.254",
    "::ffff:100.100.100.200",
    "::ffff:0:169.254.169.254",
    "::169.254.169.254",
    "64:ff9b::169.254.169.254",
    "2002:a9fe:a9fe::1",
];

fn allows_answer(guard: Guard, address: IpAddr) -> bool {
    let answers = [Ipv4Addr::LOCALHOST.into(), address];
    guard.check(&Host::Domain("images.test"), &answers).is_ok()
}

#[test]
fn metadata_addresses_are_refused_unless_allowed() {
    for text in REFUSED {
        let address = text.parse().unwrap();
        assert!(!allows_answer(Guard::new(false), address), "{text}");
        assert!(allows_answer(Guard::new(true), address), "{text}");
    }
}

#[test]
fn private_and_public_addresses_are_allowed() {
    for text in [
        "10.0.0.1",
        "169.253.255.255",
        "169.255.0.0",
        "100.100.100.201",
        "::1",
        "fd00::1",
        "2001:db8::a9fe:a9fe",
        "64:ff9b::192.0.2.1",
    ] {
        assert!(allows_answer(Guard::new(false), text.parse().unwrap()), "{text}");
    }
}

#[test]
fn no_spelling_of_a_host_gets_past() {
    for text in [
        "169.254.169.254.",
        "2852039166",
        "0xa9fea9fe",
        "0251.0376.0251.0376",
        "169.254.43518",
        "%31%36%39.254.169.254",
        "[::ffff:a9fe:a9fe]",
        "METADATA.google.internal.",
    ] {
        let url = url::Url::parse(&format!("http://{text}/")).unwrap();
        let host = url.host().unwrap();
        assert!(Guard::new(false).check(&host, &[]).is_err(), "{text}");
        assert!(Guard::new(true).check(&host, &[]).is_ok(), "{text}");
    }
}
