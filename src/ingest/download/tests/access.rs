//! Credentials, redirects, certificates, proxies and S3, against scripted servers.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr};

use super::super::{Protocol, WebIdentity};
use super::server::{Exchange, Pki, Request, Server, tunnel};
use super::*;

/// `user:hunter2` for HTTP Basic.
const BASIC: &str = "Basic dXNlcjpodW50ZXIy";

fn ok(x: &mut Exchange) {
    x.reply(200, "", b"abc");
}

fn redirecting(to: String) -> impl Fn(&mut Exchange) + Send + Sync {
    move |x| x.redirect(&to)
}

fn with_secrets(url: &str) -> Settings {
    Settings {
        credentials: credentials("user", "hunter2"),
        headers: vec!["X-Token: hunter2".into(), "User-Agent: mine".into()],
        ..quick(url)
    }
}

fn has_secrets(request: &Request) -> bool {
    request.0.contains("hunter2") || request.header("authorization").is_some()
}

#[test]
fn credentials_and_headers_follow_a_redirect_on_the_same_server() {
    let server = Server::http(|x| match x.request.target() {
        "/dir/a" => x.redirect("b c?d#e"),
        _ => ok(x),
    });
    let mut settings = with_secrets(&server.url("/dir/a"));
    settings.headers.push("Range: bytes=1-".into());
    assert_fetches(&settings, b"abc");
    let last = &server.requests()[1];
    assert_eq!(last.target(), "/dir/b%20c?d");
    assert_eq!(last.header("authorization"), Some(BASIC));
    assert_eq!(last.header("x-token"), Some("hunter2"));
    assert_eq!(last.header("range"), None);
}

#[test]
fn credentials_in_the_url_are_decoded_and_sent() {
    let server = Server::http(ok);
    let url = format!("http://user:hunter%32@{}/a", server.address);
    assert_fetches(&quick(&url), b"abc");
    assert_eq!(server.requests()[0].header("authorization"), Some(BASIC));
}

#[test]
fn secrets_stay_behind_when_a_redirect_leaves_the_server_or_tls() {
    let pki = Pki::new();
    for (ip, protocol) in [("127.0.0.1", Protocol::Http), ("127.0.0.2", Protocol::S3)] {
        let other = Server::start(ip, None, ok);
        let to = other.url("/b");
        for first in [Server::http(redirecting(to.clone())), Server::https(&pki, redirecting(to))] {
            let mut settings = with_secrets(&first.url("/bucket/a"));
            settings.protocol = protocol;
            settings.ca_paths = vec![pki.path("ca.pem")];
            assert_fetches(&settings, b"abc");
            assert!(has_secrets(&first.requests()[0]));
        }
        assert!(!other.requests().iter().any(has_secrets));
    }
}

#[test]
fn secrets_do_not_come_back_once_they_have_been_left_behind() {
    let other = Server::http(|x| {
        let back = x.request.target()[1..].to_owned();
        x.redirect(&format!("http://{back}/private"));
    });
    let away = other.url("/");
    let server = Server::http(move |x| match x.index {
        0 => x.redirect(&format!("{away}{}", x.request.header("host").unwrap())),
        _ => x.reply(401, "", b""),
    });
    let error = error(&with_secrets(&server.url("/a")));
    assert_says(&error, "credentials do not follow a redirect");
    assert!(!has_secrets(&server.requests()[1]));
    assert_eq!(other.requests()[0].header("user-agent"), Some("mine"));
}

#[test]
fn mounted_headers_are_sent_once_and_only_to_the_first_server() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("0/..data")).unwrap();
    fs::write(dir.path().join("0/..data/h"), "Accept: hunter2\n").unwrap();
    std::os::unix::fs::symlink("..data/h", dir.path().join("0/h")).unwrap();
    let other = Server::http(ok);
    let first = Server::http(redirecting(other.url("/b")));
    let mut settings = quick(&first.url("/a"));
    settings.secret_header_dir = Some(dir.path().into());
    assert_fetches(&settings, b"abc");
    assert_eq!(first.requests()[0].0.matches("hunter2").count(), 1);
    assert!(!has_secrets(&other.requests()[0]));
}

#[test]
fn endless_and_foreign_redirects_are_refused() {
    for (to, requests) in [("/again", 11), ("file:///nothing", 1), ("http://[", 1)] {
        let server = Server::http(redirecting(to.into()));
        let failure = failure(&quick(&server.url("/a")));
        assert!(matches!(failure, Failure::Redirect(_)), "{failure}");
        assert_eq!(server.requests().len(), requests);
    }
}

/// The guard's rule is swapped for one about loopback, to show that every path consults it.
#[test]
fn the_guard_sees_urls_lookups_redirects_and_proxies() {
    fn refused(settings: &Settings, rule: fn(IpAddr) -> bool) {
        let refuses = Some(rule);
        let error =
            Download::open_guarded(settings, Guard { refuses }, Arc::default()).unwrap_err();
        assert!(matches!(error.failure(), Failure::Metadata { .. }), "{error}");
        assert!(!error.is_transient());
    }
    let second = |address| address == Ipv4Addr::new(127, 0, 0, 2);
    let barred = Server::start("127.0.0.2", None, ok);
    let allowed = Server::http(ok);
    let redirector = Server::http(redirecting(barred.url("/a")));
    let via = |proxy: &Server, url: &str| Settings {
        http_proxy: Some(proxy.url("").into()),
        ..quick(url)
    };
    let port = barred.address.port();
    refused(&quick(&barred.url("/a")), second);
    refused(&quick(&format!("http://0x7f000002:{port}/a")), second);
    refused(&quick(&redirector.url("/a")), second);
    refused(&via(&allowed, &barred.url("/a")), second);
    refused(&via(&barred, &allowed.url("/a")), second);
    let by_name = format!("http://localhost:{}/a", allowed.address.port());
    refused(&quick(&by_name), |address| address.is_loopback());
    refused(&via(&barred, &by_name), |address| address == Ipv4Addr::LOCALHOST);
    assert!(barred.requests().is_empty() && allowed.requests().is_empty());
}

#[test]
fn a_certificate_needs_a_trusted_ca_and_the_right_name() {
    let pki = Pki::new();
    let stranger = Pki::new();
    let server = Server::https(&pki, ok);
    let mut settings = quick(&server.url("/a"));
    settings.ca_paths = vec![stranger.path("ca.pem")];
    let untrusted = error(&settings);
    assert_says(&untrusted, "supply the CA");
    assert!(!untrusted.is_transient());

    fs::remove_file(pki.path("server.pem")).unwrap();
    settings.ca_paths.push(pki.path(""));
    assert_fetches(&settings, b"abc");

    settings.url = format!("https://localhost:{}/a", server.address.port()).into();
    assert!(matches!(failure(&settings), Failure::Tls { .. }));
    settings.insecure_tls = true;
    settings.ca_paths = Vec::new();
    assert_fetches(&settings, b"abc");
}

#[test]
fn a_self_signed_certificate_is_trusted_if_supplied_named_and_in_date() {
    for (last_year, supplied, host, trusted) in [
        (3000, true, "127.0.0.1", true),
        (3000, true, "localhost", false),
        (3000, false, "127.0.0.1", false),
        (2001, true, "127.0.0.1", false),
    ] {
        let pki = Pki::self_signed(last_year);
        let other = Pki::self_signed(3000);
        let server = Server::https(&pki, ok);
        let mut settings = quick(&format!("https://{host}:{}/a", server.address.port()));
        settings.ca_paths = vec![if supplied { &pki } else { &other }.path("ca.pem")];
        assert_eq!(fetch(&settings).is_ok(), trusted);
    }
}

#[test]
fn plain_requests_go_whole_to_the_proxy_unless_exempt() {
    let pki = Pki::new();
    for proxy in [Server::http(ok), Server::https(&pki, ok)] {
        let server = Server::http(ok);
        let mut settings = quick(&server.url("/a?b"));
        settings.ca_paths = vec![pki.path("ca.pem")];
        settings.http_proxy = Some(proxy.url("").replace("//", "//user:hunter2@").into());
        settings.https_proxy = Some("socks5://unused".into());
        assert_fetches(&settings, b"abc");
        settings.no_proxy = "127.0.0.0/8".into();
        assert_fetches(&settings, b"abc");
        let proxied = proxy.requests();
        let direct = server.requests();
        assert_eq!((proxied.len(), direct.len()), (1, 1));
        assert_eq!(proxied[0].target(), server.url("/a?b"));
        assert_eq!(proxied[0].header("proxy-authorization"), Some(BASIC));
        assert_eq!(direct[0].header("proxy-authorization"), None);
    }
}

#[test]
fn a_tunnel_keeps_the_proxys_and_the_servers_secrets_apart() {
    let pki = Pki::new();
    let server = Server::https(&pki, ok);
    let (proxy, relay) = tunnel(server.address);
    let mut settings = with_secrets(&server.url("/a"));
    settings.ca_paths = vec![pki.path("ca.pem")];
    settings.https_proxy = Some(format!("a:b@{proxy}").into());
    assert_fetches(&settings, b"abc");
    let connect = relay.join().unwrap();
    assert_eq!(connect.target(), server.address.to_string());
    assert_eq!(connect.header("proxy-authorization"), Some("Basic YTpi"));
    assert!(!has_secrets(&connect));
    assert_eq!(server.requests()[0].header("proxy-authorization"), None);
}

#[test]
fn a_proxys_refusal_names_the_proxy() {
    let proxy = Server::http(|x| x.reply(407, "", b""));
    for scheme in ["http", "https"] {
        let mut settings = quick(&format!("{scheme}://{}/a", proxy.address));
        settings.http_proxy = Some(proxy.url("").into());
        settings.https_proxy = settings.http_proxy.clone();
        let error = error(&settings);
        assert_says(&error, &format!("proxy {} answered 407", proxy.url("")));
        assert!(!error.is_transient());
    }
}

#[test]
fn s3_takes_the_servers_region_once() {
    let server = Server::http(|x| {
        let region = format!("<Region>r{}</Region>", x.index);
        let document = format!("<Code>AuthorizationHeaderMalformed</Code>{region}");
        x.reply(400, "", document.as_bytes());
    });
    let mut settings = with_secrets("s3://bucket/a+b c?versionId=1");
    settings.s3.endpoint = Some(server.url("").into());
    assert_says(&error(&settings), "region of the bucket");
    let [before, after] = server.requests().try_into().unwrap();
    assert_eq!(before.target(), "/bucket/a%2Bb%20c?versionId=1");
    assert!(before.0.contains("/us-east-1/s3/") && after.0.contains("/r0/s3/"));
    assert!(!before.0.contains("hunter2"));
}

#[test]
fn a_session_token_is_signed_and_sent_only_with_its_own_key() {
    let server = Server::http(ok);
    let mut settings = quick("s3://bucket/a");
    settings.s3.endpoint = Some(server.url("").into());
    settings.s3.keys = credentials("temporary", "hunter2");
    settings.s3.session_token = Some("token".into());
    assert_fetches(&settings, b"abc");
    settings.credentials = credentials("own", "hunter2");
    assert_fetches(&settings, b"abc");
    let [temporary, own] = server.requests().try_into().unwrap();
    let signature = temporary.header("authorization").unwrap();
    assert!(signature.contains("=temporary/") && signature.contains("x-amz-security-token"));
    assert_eq!(temporary.header("x-amz-security-token"), Some("token"));
    assert!(own.0.contains("=own/") && !own.0.contains("token"));
}

#[test]
fn a_web_identity_is_exchanged_for_keys_and_its_refusal_is_explained() {
    let sts = Server::http(|x| {
        if !(x.form() + x.request.target()).contains("WebIdentityToken=good") {
            return x.reply(400, "", b"<Code>InvalidIdentityToken</Code> hunter2");
        }
        let keys = "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult>\
            <Credentials><AccessKeyId>assumed</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
            <SessionToken>token</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>\
            </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>";
        x.reply(200, "", keys.as_bytes());
    });
    let server = Server::http(|x| if x.index == 0 { x.reply(503, "", b"") } else { ok(x) });
    let token = tempfile::NamedTempFile::new().unwrap();
    fs::write(&token, "good\n").unwrap();
    let mut settings = quick("s3://bucket/a");
    settings.s3.endpoint = Some(server.url("").into());
    settings.s3.web_identity = Some(WebIdentity {
        token_file: token.path().into(),
        role: "arn:aws:iam::1:role/import".into(),
        session_name: "pvclone".into(),
        endpoint: Some(sts.url("").into()),
    });
    assert_fetches(&settings, b"abc");
    assert_eq!(sts.requests().len(), 1);
    assert!(server.requests()[1].0.contains("Credential=assumed/"));
    assert_eq!(server.requests()[1].header("x-amz-security-token"), Some("token"));

    fs::write(&token, "hunter2").unwrap();
    let error = error(&settings);
    assert_says(&error, "the token's audience");
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[test]
fn a_presigned_s3_url_is_sent_as_it_is() {
    let server = Server::http(ok);
    let target = "/bucket/a?z=1&X-Amz-Signature=1";
    let mut settings = with_secrets(&server.url(target));
    settings.protocol = Protocol::S3;
    assert_fetches(&settings, b"abc");
    assert_eq!(server.requests()[0].target(), target);
    assert!(!has_secrets(&server.requests()[0]));
}

#[test]
fn no_secret_reaches_a_log_an_error_or_debug_output() {
    let pki = Pki::new();
    let other = Server::http(|x| {
        x.head(200, "Content-Length: 2\n");
        x.write(b"a");
    });
    let signed = other.url("/hunter2?signature=hunter2");
    let server = Server::https(&pki, move |x| match x.index {
        0 => x.redirect(&signed.replace("//", "//user:hunter2@")),
        _ => x.reply(503, "", b"<Code>hunter2</Code><Message>hunter2</Message>"),
    });
    let url = server.url("/a?signature=hunter2#hunter2");
    let mut settings = with_secrets(&url.replace("//", "//user:hunter2@"));
    settings.ca_paths = vec![pki.path("ca.pem")];
    settings.http_proxy = Some("http://user:hunter2@127.0.0.1:1".into());
    settings.no_proxy = "*".into();

    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(Arc::new(File::create(&log).unwrap()))
        .finish();
    // With one subscriber alive, `tracing` caches the interest of whichever thread logs first.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let shown = tracing::subscriber::with_default(subscriber, || {
        let download = open(&settings).unwrap();
        let shown = format!("{settings:?} {download:?}");
        let error = drain(download).1.unwrap_err();
        format!("{shown} {error} {error:?}")
    });
    let all = shown + &fs::read_to_string(&log).unwrap();
    assert!(all.contains("trying again") && all.contains("unencrypted"), "{all}");
    assert!(!all.contains("hunter2") && !all.contains(&BASIC[6..]), "{all}");
}
