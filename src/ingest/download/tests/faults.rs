//! Dropped, stalled, changed and malformed downloads.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use super::server::{Exchange, Pki, Server};
use super::*;

const BYTES: usize = 100_000;
const ALL: usize = usize::MAX;
const V1: &str = "ETag: \"1\"\n";
const V2: &str = "ETag: \"2\"\n";
const WEAK: &str = "ETag: W/\"1\"\n";
const OLD: &str =
    "Date: Tue, 02 Jan 2024 00:00:00 GMT\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\n";
const TOUCHED: &str =
    "Date: Tue, 02 Jan 2024 00:00:00 GMT\nLast-Modified: Mon, 01 Jan 2024 12:00:00 GMT\n";
const FRESH: &str = "ETag: \"1\"\nDate: Tue, 02 Jan 2024 00:00:00 GMT\n\
                     Last-Modified: Tue, 02 Jan 2024 00:00:00 GMT\n";
const ABC_SHA1: &str = "sha1:a9993e364706816aba3e25717850c26c9cd0d89d";

fn first() -> Vec<u8> {
    object(1, BYTES)
}

/// Breaks off after 40,000 bytes, and leaves later requests to `then`.
fn dropping(headers: &'static str, then: impl Fn(&mut Exchange) + Send + Sync + 'static) -> Server {
    Server::http(move |x| match x.index {
        0 => x.serve(headers, &first(), 40_000),
        _ => then(x),
    })
}

#[test]
fn an_object_of_any_length_arrives_with_its_length() {
    for bytes in [0, 1, 5_000_000] {
        let server = Server::http(move |x| x.serve("", &object(1, bytes), ALL));
        let download = open(&quick(&server.url("/a"))).unwrap();
        assert_eq!(download.length(), Some(bytes as u64));
        let (data, outcome) = drain(download);
        outcome.unwrap();
        assert!(data == object(1, bytes));
    }
}

#[test]
fn a_dropped_download_resumes_by_range() {
    for (headers, validator) in [(V1, "\"1\""), (OLD, "Mon, 01 Jan 2024 00:00:00 GMT")] {
        let server = Server::http(move |x| x.serve(headers, &first(), 40_000));
        assert_fetches(&quick(&server.url("/a")), &first());
        assert_eq!(server.offsets(), [None, Some(40_000), Some(80_000)]);
        assert_eq!(server.requests()[1].header("if-range"), Some(validator));
    }
}

#[test]
fn a_dropped_tls_download_resumes() {
    let pki = Pki::new();
    let server = Server::https(&pki, |x| x.serve(V1, &first(), 40_000));
    let mut settings = quick(&server.url("/a"));
    settings.ca_paths = vec![pki.path("ca.pem")];
    assert_fetches(&settings, &first());
}

#[test]
fn without_a_sure_validator_the_start_is_read_again() {
    for headers in ["", WEAK, FRESH] {
        let server = dropping(headers, move |x| x.serve(headers, &first(), ALL));
        assert_fetches(&quick(&server.url("/a")), &first());
        assert_eq!(server.offsets(), [None, None]);
    }
}

#[test]
fn a_server_that_ignores_or_botches_ranges_still_delivers() {
    for (status, headers) in [
        (200, V1),
        (416, V1),
        (206, V1),
        (206, "Content-Range: bytes 40000-99999/100000\n"),
        (206, "ETag: \"1\"\nContent-Range: bytes 0-99999/100000\n"),
    ] {
        let server = dropping(V1, move |x| match x.request.offset() {
            Some(_) => x.reply(status, headers, &first()),
            None => x.serve(V1, &first(), ALL),
        });
        assert_fetches(&quick(&server.url("/a")), &first());
    }
}

#[test]
fn short_ranges_are_joined_and_overlong_ones_refused() {
    let ranges = |extra: usize| {
        dropping(V1, move |x| {
            let start = x.request.offset().unwrap();
            let range = format!("bytes {start}-{}/{BYTES}", start + 19_999);
            let headers = format!("{V1}Content-Range: {range}\n");
            x.reply(206, &headers, &first()[start..start + 20_000 + extra]);
        })
    };
    assert_fetches(&quick(&ranges(0).url("/a")), &first());
    assert_says(&error(&quick(&ranges(1).url("/a"))), "more than the range");
}

#[test]
fn a_changed_object_is_noticed_before_any_of_it_is_delivered() {
    for (before, after, bytes, sign) in [
        (V1, V2, BYTES, "ETag"),
        (V1, V1, BYTES + 1, "length"),
        (V1, V2, 10, "length"),
        (OLD, TOUCHED, BYTES, "modification time"),
        ("", "", BYTES, "content"),
        (WEAK, WEAK, BYTES, "content"),
        (FRESH, FRESH, BYTES, "content"),
    ] {
        let server = dropping(before, move |x| x.serve(after, &object(2, bytes), ALL));
        let (data, outcome) = drain(open(&quick(&server.url("/a"))).unwrap());
        let error = outcome.unwrap_err();
        assert_eq!(error.failure(), &Failure::Changed(sign));
        assert!(error.is_transient());
        assert!(data == first()[..40_000]);
    }
}

#[test]
fn another_mirror_is_judged_by_its_bytes_and_not_its_etag() {
    let mirrors = |headers, seed| {
        Server::http(move |x| match x.request.target() {
            "/a" => x.redirect(&format!("/mirror{}", x.index)),
            "/mirror0" => x.serve(V1, &first(), 40_000),
            _ => x.serve(headers, &object(seed, BYTES), ALL),
        })
    };
    assert_fetches(&quick(&mirrors(V2, 1).url("/a")), &first());
    let changed = failure(&quick(&mirrors(V1, 2).url("/a")));
    assert_eq!(changed, Failure::Changed("content"));
}

#[test]
fn seeded_faults_give_one_whole_version_or_an_error() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let changes_at = rng.usize(1..12);
        let tags = [[V1, V2], [OLD, TOUCHED], [WEAK, WEAK], ["", ""]][rng.usize(..4)];
        let mut versions = [first(), first()];
        for _ in 0..2 {
            versions[1][rng.usize(..BYTES)] ^= 1;
        }
        let served = versions.clone();
        let server = Server::http(move |x| {
            let mut rng = fastrand::Rng::with_seed(seed << 16 | x.index as u64);
            let which = usize::from(x.index >= changes_at);
            let tag = tags[which];
            let data = &served[which];
            match rng.u8(..6) {
                _ if x.index > 3 && x.index % 4 == 0 => x.serve(tag, data, ALL),
                0 => {}
                1 => x.reply(503, "", b""),
                2 => {
                    x.head(200, &format!("{tag}Content-Length: {BYTES}\n"));
                    x.write(&data[..rng.usize(..BYTES)]);
                }
                _ => x.serve(tag, data, rng.usize(..BYTES / 2)),
            }
        });
        let (data, outcome) = drain(open(&quick(&server.url("/a"))).unwrap());
        match outcome {
            Ok(()) => assert!(versions.contains(&data), "seed {seed}"),
            Err(error) => {
                assert!(matches!(error.failure(), Failure::Changed(_)), "seed {seed}");
                assert!(server.requests().len() > changes_at, "seed {seed}");
                assert!(versions.iter().any(|v| v.starts_with(&data)), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_stall_or_a_trickle_is_resumed() {
    for trickle in [false, true] {
        let server = Server::http(move |x| {
            x.serve(V1, &first(), if x.index == 0 { 40_000 } else { ALL });
            if trickle && x.index == 0 {
                for byte in &first()[40_000..41_000] {
                    thread::sleep(Duration::from_millis(50));
                    if !x.write(&[*byte]) {
                        return;
                    }
                }
            }
            x.stall();
        });
        let mut settings = quick(&server.url("/a"));
        settings.limits.stall_timeout = Duration::from_secs(1);
        assert_fetches(&settings, &first());
        assert!(matches!(server.offsets()[1], Some(40_000..40_500)));
    }
}

#[test]
fn a_slow_reader_holds_the_server_back_and_is_not_a_stall() {
    const MIB: usize = 1 << 20;
    let sent = Arc::new(AtomicUsize::new(0));
    let count = sent.clone();
    let server = Server::http(move |x| {
        x.head(200, &format!("Content-Length: {}\n", 128 * MIB));
        while x.write(&vec![0; MIB]) && count.fetch_add(1, Ordering::SeqCst) < 127 {}
    });
    let mut settings = quick(&server.url("/a"));
    settings.limits.stall_timeout = Duration::from_secs(2);
    let mut download = open(&settings).unwrap();
    thread::sleep(Duration::from_millis(2500));
    assert!(sent.load(Ordering::SeqCst) < 64);
    let bytes = io::copy(&mut download, &mut io::sink()).unwrap();
    assert_eq!((bytes, server.requests().len()), (128 << 20, 1));
}

#[test]
fn a_body_that_stays_truncated_fails_for_good() {
    let server = dropping(V1, |x| x.serve(V1, &first(), 0));
    let mut download = open(&quick(&server.url("/a"))).unwrap();
    for _ in 0..2 {
        let error = download.read_to_end(&mut Vec::new()).unwrap_err();
        let wrapped = io::Error::new(io::ErrorKind::InvalidData, error);
        let error = Error::from_io(&wrapped).unwrap();
        assert_says(error, "broke off at byte 40000");
        assert!(error.is_transient());
    }
    assert_eq!(server.requests().len(), 11);
}

#[test]
fn retries_are_bounded_even_while_bytes_arrive() {
    let server = Server::http(|x| x.serve(V1, &first(), 1));
    let mut settings = quick(&server.url("/a"));
    settings.limits.total_retries = 20;
    assert_says(&error(&settings), "broke off at byte 21");
}

#[test]
fn a_cut_chunked_body_is_fetched_again() {
    let server = Server::http(|x| {
        x.head(200, "Transfer-Encoding: chunked\n");
        x.write(b"2\r\nab\r\n");
        if x.index > 0 {
            x.write(b"1\r\nc\r\n0\r\nTrailer: 1\r\n\r\n");
        }
    });
    let download = open(&quick(&server.url("/a"))).unwrap();
    assert_eq!(download.length(), None);
    assert_eq!(drain(download).0, b"abc");
}

#[test]
fn a_body_that_ends_only_by_closing_needs_a_checksum() {
    let server = Server::http(|x| {
        x.head(200, "");
        x.write(if x.index < 2 { b"abc" } else { b"ab" });
    });
    let mut settings = quick(&server.url("/a"));
    assert_eq!(failure(&settings), Failure::Unframed);
    settings.checksum = Some(ABC_SHA1.parse().unwrap());
    assert_fetches(&settings, b"abc");
    assert!(matches!(failure(&settings), Failure::Checksum { .. }));
}

#[test]
fn every_algorithm_is_checked_across_a_resume() {
    for checksum in [
        "md5:900150983cd24fb0d6963f7d28e17f72",
        ABC_SHA1,
        "SHA256:BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD",
        "sha512:ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a\
         2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f",
    ] {
        let server = Server::http(|x| {
            let data = x.request.target()[1..].to_owned();
            x.serve(V1, data.as_bytes(), 2);
        });
        let mut settings = quick(&server.url("/abc"));
        settings.checksum = Some(checksum.parse().unwrap());
        assert_fetches(&settings, b"abc");

        settings.url = server.url("/abd").into();
        let error = open(&settings).unwrap().read_exact(&mut [0; 3]).unwrap_err();
        let error = Error::from_io(&error).unwrap();
        assert_says(error, &checksum.to_lowercase());
        assert!(!error.is_transient());
    }
}

#[test]
fn only_transient_statuses_are_retried() {
    for (status, tries) in [(204, 1), (206, 1), (302, 1), (404, 1), (429, 5), (503, 5)] {
        let server = Server::http(move |x| x.reply(status, "Retry-After: 9999\n", b""));
        let error = error(&quick(&server.url("/a")));
        assert_says(&error, &format!("answered {status}"));
        assert_eq!(error.is_transient(), tries > 1);
        assert_eq!(server.requests().len(), tries);
    }
}

#[test]
fn malformed_responses_are_permanent_errors() {
    for response in [
        "SSH-2.0-server\r\n\r\n".to_owned(),
        "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n".to_owned(),
        "HTTP/1.1 200 OK\r\nContent-Length: 18446744073709551615\r\n\r\n".to_owned(),
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab".to_owned(),
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n".to_owned(),
        format!("HTTP/1.1 200 OK\r\nA: {}", "a".repeat(1 << 20)),
    ] {
        let server = Server::http(move |x| {
            x.write(response.as_bytes());
        });
        let failure = failure(&quick(&server.url("/a")));
        assert!(matches!(failure, Failure::Protocol(_)), "{failure}");
    }
}

#[test]
fn mutated_responses_never_end_the_thread() {
    const RESPONSE: &[u8] = b"HTTP/1.1 206 X\r\nETag: \"1\"\r\nTransfer-Encoding: chunked\r\n\
                              Content-Range: bytes 1-2/3\r\n\r\n2\r\nbc\r\n0\r\n\r\n";
    for seed in 0..200 {
        let server = Server::http(move |x| {
            if x.index == 0 {
                return x.serve(V1, b"abc", 1);
            }
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut response = RESPONSE.to_vec();
            response[rng.usize(..RESPONSE.len())] = b"09f-/ \r\n\0\xff"[rng.usize(..10)];
            x.write(&response);
        });
        let mut settings = quick(&server.url("/a"));
        settings.limits.total_retries = 1;
        match fetch(&settings) {
            Ok(data) => assert_eq!(data.len(), 3, "seed {seed}"),
            Err(error) => assert!(!matches!(error.failure(), Failure::Local(_)), "seed {seed}"),
        }
    }
}

#[test]
fn cancelling_interrupts_every_kind_of_wait() {
    let scripts: [fn(&mut Exchange); 3] =
        [|_| {}, |x| x.serve(V1, &first(), 10), |x| x.reply(503, "Retry-After: 30\n", b"")];
    for script in scripts {
        let cancel = Arc::new(AtomicBool::new(false));
        let flag = cancel.clone();
        let (closed, hung_up) = mpsc::channel();
        let server = Server::http(move |x| {
            script(x);
            thread::sleep(Duration::from_millis(100));
            flag.store(true, Ordering::SeqCst);
            x.stall();
            closed.send(()).unwrap();
        });
        let started = Instant::now();
        let outcome = Download::open(&Settings::new(server.url("/a")), cancel)
            .and_then(|download| drain(download).1);
        assert_eq!(outcome.unwrap_err().failure(), &Failure::Cancelled);
        hung_up.recv_timeout(Duration::from_secs(5)).unwrap();
        assert!(started.elapsed() < Duration::from_secs(5));
    }
}

#[test]
fn a_download_works_from_inside_an_async_runtime() {
    let server = Server::http(|x| x.reply(200, "", b"abc"));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async { assert_fetches(&quick(&server.url("/a")), b"abc") });
}
