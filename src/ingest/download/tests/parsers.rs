//! Examples and seeded properties for each parser and rule. Nothing here opens a socket.

use std::time::SystemTime;

use hyper::header::{HeaderMap, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use url::Host;

use super::super::location::{Location, parse_url};
use super::super::proxy::Proxies;
use super::super::retry::{Retries, retry_after};
use super::super::version::{Version, parse_content_range};
use super::super::{Checksum, Protocol, S3Settings, headers, s3};
use super::*;

const URLISH: &str =
    "(https?://|s3://|s3:|//|)([a-c0-9.:@/?#%&=+\\[\\]\\\\ é\t-]|%2[Ff5e]|\\.\\.){0,24}";

fn at(url: &str) -> Location {
    Location::new("", parse_url("", url).unwrap()).unwrap().0
}

fn edge() -> impl Strategy<Value = u64> {
    prop_oneof![0..4_u64, u64::MAX - 2..=u64::MAX]
}

fn is_proxied(no_proxy: &str, url: &str) -> bool {
    let mut settings = Settings::new("");
    settings.http_proxy = Some("proxy.test".into());
    settings.no_proxy = no_proxy.into();
    let proxies = Proxies::new(&settings).unwrap();
    proxies.route(&at(url)).unwrap().is_some()
}

#[test]
fn only_amazons_endpoints_are_moved_to_another_region() {
    for (from, to) in [
        ("s3.amazonaws.com/b/k", Some("s3.eu-west-1.amazonaws.com")),
        ("s3-us-west-2.amazonaws.com/b/k", Some("s3.eu-west-1.amazonaws.com")),
        ("s3.dualstack.us-west-2.amazonaws.com/b/k", Some("s3.dualstack.eu-west-1.amazonaws.com")),
        ("s3.amazonaws.com/b/k?X-Amz-Signature=1", None),
        ("s3.amazonaws.com.storage.test/b/k", None),
        ("storage.test/b/k", None),
    ] {
        let moved = s3::in_region(&at(&format!("https://{from}")), "eu-west-1");
        let expected = to.map(|host| format!("https://{host}/b/k"));
        assert_eq!(moved.map(|it| it.url().to_string()), expected, "{from}");
    }
}

#[test]
fn the_region_comes_from_the_endpoints_name() {
    for (name, region) in [
        ("s3.eu-west-1.amazonaws.com", "eu-west-1"),
        ("s3-eu-west-1.amazonaws.com", "eu-west-1"),
        ("s3.dualstack.eu-west-1.amazonaws.com", "eu-west-1"),
        ("s3.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("s3.amazonaws.com", "us-east-1"),
        ("nyc3.storage.test", "nyc3"),
    ] {
        assert_eq!(s3::region_of(&Host::Domain(name)), region);
    }
}

#[test]
fn secrets_are_shared_only_with_the_same_server_or_its_https_port() {
    for (from, to, shared) in [
        ("https://a.test/x", "https://A.test:443/y", true),
        ("http://a.test", "https://a.test", true),
        ("https://a.test", "http://a.test", false),
        ("https://a.test", "http://a.test:443", false),
        ("https://a.test", "https://a.test:444", false),
        ("https://a.test", "https://b.a.test", false),
        ("https://a.test", "https://a.test@b.test", false),
    ] {
        assert_eq!(at(from).shares_secrets_with(&at(to)), shared, "{from} {to}");
    }
}

#[test]
fn no_proxy_covers_names_addresses_networks_and_ports() {
    for (list, host, proxied) in [
        ("", "a.test", true),
        ("*", "a.test", false),
        ("x, A.test", "b.a.test", false),
        ("a.test", "ba.test", true),
        (".a.test", "a.test", true),
        ("*.a.test", "b.a.test", false),
        ("a.test:81", "a.test", true),
        ("a.test:81", "a.test:81", false),
        ("10.0.0.0/8", "10.1.2.3", false),
        ("2.3", "10.1.2.3", true),
        ("::1", "[::1]", false),
        ("[::1]:80", "[::1]", false),
        ("fd00::/8", "[fd00::1]", false),
    ] {
        assert_eq!(is_proxied(list, &format!("http://{host}")), proxied, "{list} {host}");
    }
}

#[test]
fn pauses_double_up_to_a_limit_and_start_over_on_progress() {
    let offset = 0;
    let waited = Duration::ZERO;
    let stalled = Failure::Stalled { offset, waited };
    let mut retries = Retries::new(Limits::default());
    for offset in [1, 2] {
        for millis in [500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000, 30_000, 30_000] {
            let pause = retries.pause(&stalled, Some(offset)).unwrap().as_millis();
            assert!((millis * 3 / 4..=millis).contains(&pause));
        }
        assert_eq!(retries.pause(&stalled, Some(offset)), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn checksums_round_trip_at_the_right_length(
        which in 0..4_usize,
        extra in "[0-9a-fg:é]?",
        seed: u64,
    ) {
        let (name, bytes) = [("md5", 16), ("sha1", 20), ("sha256", 32), ("sha512", 64)][which];
        let text = format!("{name}:{}{extra}", hex::encode(object(seed, bytes)));
        let parsed = text.parse::<Checksum>().ok().map(|checksum| checksum.to_string());
        prop_assert_eq!(parsed, extra.is_empty().then_some(text));
    }

    #[test]
    fn content_ranges_parse_only_when_ordered(first in edge(), last in edge(), length in edge()) {
        let expected = (first <= last && last < length).then(|| (first, last + 1, length));
        prop_assert_eq!(parse_content_range(&format!("bytes {first}-{last}/{length}")), expected);
    }

    #[test]
    fn a_header_never_spans_lines(line in "[a-c: \r\n\0é]{0,12}") {
        if let Ok((name, value)) = headers::parse("", line.as_bytes()) {
            prop_assert!(line.trim_start().starts_with(name.as_str()) && value.is_sensitive());
            prop_assert!(!value.as_bytes().iter().any(|byte| b"\r\n\0".contains(byte)));
        }
    }

    #[test]
    fn a_redirect_leads_to_a_bare_http_url(header in URLISH) {
        if let Ok(next) = Location::redirected_to(&header) {
            let url = next.url();
            prop_assert!(url.scheme().starts_with("http") && url.has_host());
            prop_assert!(url.username().is_empty() && url.password().is_none());
            prop_assert!(!next.without_query().contains(['?', '#']));
        }
    }

    #[test]
    fn any_url_is_taken_or_refused_without_its_query(url in URLISH, other in URLISH, s3: bool) {
        let mut settings = Settings::new(format!("{url}?signature=hunter2"));
        settings.protocol = if s3 { Protocol::S3 } else { Protocol::Http };
        settings.credentials = credentials("user", "hunter2");
        settings.s3.endpoint = Some(other.as_str().into());
        settings.http_proxy = Some(format!("http://user:hunter2{other}@proxy.test").into());
        let name = name_of(&settings);
        let proxies = Proxies::new(&settings).unwrap();
        let proxy = proxies.route(&at("http://a.test"));
        let proxy = proxy.map(|proxy| proxy.unwrap().location.origin());
        let shown = format!("{name:?} {proxy:?}");
        prop_assert!(!shown.contains("hunter2"), "{}", shown);
    }

    #[test]
    fn s3_keys_keep_their_bytes(key in "k[ -~é]{0,20}") {
        let escaped = utf8_percent_encode(&key, NON_ALPHANUMERIC);
        prop_assume!(!key.split(['/', '\\']).any(|part| part == "." || part == ".."));
        let url = parse_url("", &format!("s3://bucket/{escaped}")).unwrap();
        let url = s3::object_url(url, &S3Settings::default()).unwrap();
        let path = percent_decode_str(url.path()).decode_utf8().unwrap();
        prop_assert_eq!(path, format!("/bucket/{key}"));
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~/%".contains(&byte);
        prop_assert!(url.path().bytes().all(is_plain));
    }

    #[test]
    fn no_proxy_entries_act_alone(list in "[a-c0-9.:/*\\[\\], é]{0,20}") {
        let longer = format!("{list},a.test");
        prop_assert!(!is_proxied(&longer, "http://a.test"));
        prop_assert!(is_proxied(&list, "http://x.test") || list.contains('*'));
        prop_assert!(is_proxied(&list, "http://[ffff::f]") || list.contains(['*', '/']));
    }

    #[test]
    fn error_documents_yield_only_tame_words(
        document in "(<Code>|<Region>|</|NoSuchKey|[a\n/é<]){0,8}",
    ) {
        prop_assert!(matches!(s3::error_code(&document), None | Some("NoSuchKey")));
        let map = HeaderMap::new();
        let region = s3::wanted_region(&map, &document).unwrap_or("a");
        prop_assert!(region.bytes().all(|byte| byte.is_ascii_alphabetic()));
    }

    #[test]
    fn retry_after_takes_seconds_or_a_date(seconds: u32, as_date: bool) {
        let wait = Duration::from_secs(seconds.into());
        let now = SystemTime::UNIX_EPOCH;
        let text = if as_date { httpdate::fmt_http_date(now + wait) } else { seconds.to_string() };
        let mut map = HeaderMap::new();
        map.insert("retry-after", text.parse().unwrap());
        prop_assert_eq!(retry_after(&map, now), Some(wait));
    }

    #[test]
    fn no_text_panics_a_parser(
        text in "\\PC{0,40}|Mon, [0-9]{2} Feb [0-9]{4} [0-9:]{8} GMT|bytes [0-9+*/-]{0,50}",
        offset: u64,
        length: Option<u64>,
    ) {
        let _ = (text.parse::<Checksum>(), parse_content_range(&text));
        let _ = s3::region_of(&Host::Domain(&text));
        let mut map = HeaderMap::new();
        if let Ok(value) = HeaderValue::from_bytes(text.as_bytes()) {
            for name in ["etag", "date", "last-modified", "content-range", "retry-after"] {
                map.insert(name, value.clone());
            }
        }
        let _ = retry_after(&map, SystemTime::UNIX_EPOCH);
        if let Some(resume) = Version::new(&at("http://a.test"), &map, length).resume(offset) {
            let _ = resume.accept(&map);
        }
    }
}
