//! Large downloads in parallel parts, and reads of any range, against scripted servers.

use super::server::{Exchange, Server};
use super::*;

const LARGE_BYTES: usize = 50 << 20;
const ETAG: &str = "ETag: \"1\"\n";

/// Fetches a large object from a server that answers its ranges as `answer` says.
fn fetch_large(
    answer: impl Fn(&mut Exchange, &[u8]) + Send + Sync + 'static,
) -> (Result<(), Error>, Server) {
    let data = Arc::new(object(1, LARGE_BYTES));
    let served = Arc::clone(&data);
    let server = Server::http(move |x| match x.request.range() {
        Some((_, Some(_))) => answer(x, &served),
        _ => x.serve(ETAG, &served, usize::MAX),
    });
    let (bytes, outcome) = drain(open(&quick(&server.url("/a"))).unwrap());
    assert!(data.starts_with(&bytes) && (outcome.is_err() || bytes.len() == LARGE_BYTES));
    (outcome, server)
}

#[test]
fn a_large_object_comes_in_parts_that_are_put_in_order() {
    let (outcome, server) = fetch_large(|x, data| {
        std::thread::sleep(Duration::from_millis(x.index as u64 % 3 * 20));
        x.serve(ETAG, data, usize::MAX);
    });
    outcome.unwrap();
    assert!(server.requests().len() > 8);
}

#[test]
fn a_server_that_ignores_refuses_or_cuts_parts_still_gives_the_object() {
    let answers: [fn(&mut Exchange, &[u8]); 4] = [
        |x, data| x.reply(200, ETAG, data),
        |x, _| x.reply(403, "", b""),
        |x, data| if x.index < 3 { x.serve(ETAG, data, usize::MAX) } else { x.reply(429, "", b"") },
        |x, data| x.serve(ETAG, data, if x.index == 4 { 1000 } else { usize::MAX }),
    ];
    for answer in answers {
        fetch_large(answer).0.unwrap();
    }
}

#[test]
fn a_part_of_another_version_fails_the_download() {
    let (outcome, _) = fetch_large(|x, data| match x.index {
        ..4 => x.serve(ETAG, data, usize::MAX),
        _ => x.serve("ETag: \"2\"\n", &vec![7; data.len()], usize::MAX),
    });
    assert_eq!(outcome.unwrap_err().failure(), &Failure::Changed("ETag"));
}

#[test]
fn ranges_need_a_validator_and_go_where_the_redirect_ended() {
    let data = object(2, 1000);
    let served = data.clone();
    let server = Server::http(move |x| match x.request.target() {
        "/moved" => x.redirect("/a"),
        "/a" => x.serve(ETAG, &served, if x.index == 2 { 1 } else { usize::MAX }),
        _ => x.serve("", &served, usize::MAX),
    });
    let ranges = open(&quick(&server.url("/moved"))).unwrap().ranges().unwrap();
    assert_eq!(ranges.read(10..20).unwrap(), data[10..20]);
    assert_eq!(drain(ranges.download_from(990, None)).0, data[990..]);
    assert_eq!(server.requests()[2].target(), "/a");
    assert!(open(&quick(&server.url("/bare"))).unwrap().ranges().is_none());
}
