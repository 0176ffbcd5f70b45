//! Requests, their targets and their ranges.
#![cfg(test)]

use corewise_http::body::Body;
use corewise_http::range::{ByteRange, parse};
use corewise_http::request::{BadRequest, Request, header_buffer};
use corewise_http::target;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn body_of(head: &str) -> Result<Option<Body>, BadRequest> {
    Request::parse(head.as_bytes(), &mut header_buffer()).map(|request| request.map(|request| request.body))
}

#[test]
fn a_head_that_two_parsers_could_frame_differently_is_refused() {
    for headers in [
        "Host: b",
        "Content-Length: +1",
        "Content-Length: 1, 2",
        "Content-Length:",
        "Content-Length: 99999999999999999999",
        "Content-Length : 1",
        "A: b\r\n Content-Length: 1",
        "A: b\rContent-Length: 1",
        "A: \0",
        "Transfer-Encoding:",
        "Transfer-Encoding: xchunked",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 0",
    ] {
        assert_eq!(
            body_of(&format!("POST / HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n")),
            Err(BadRequest::Malformed),
            "{headers}"
        );
    }
    for head in ["POST / HTTP/1.0\r\nTransfer-Encoding: chunked", "GET /a b HTTP/1.1", "GET / HTTP/1.1\r\nHost: a/b"] {
        assert_eq!(body_of(&format!("{head}\r\n\r\n")), Err(BadRequest::Malformed), "{head}");
    }
    assert_eq!(body_of(&format!("GET / HTTP/1.0\r\n{}\r\n", "A: b\r\n".repeat(129))), Err(BadRequest::HeadTooLarge));
}

#[test]
fn ranges_are_cut_to_the_length() {
    for (value, expected) in [
        ("bytes=0-0", ByteRange::Part(0..1)),
        ("Bytes=5-18446744073709551615", ByteRange::Part(5..10)),
        ("bytes=-99", ByteRange::Part(0..10)),
        ("bytes=10-", ByteRange::Unsatisfiable),
        ("bytes=-0", ByteRange::Unsatisfiable),
        ("bytes=5-4", ByteRange::Whole),
        ("bytes=0-1,3-4", ByteRange::Whole),
        ("bytes=-", ByteRange::Whole),
        ("lines=0-1", ByteRange::Whole),
    ] {
        assert_eq!(parse(value.as_bytes(), 10), expected, "{value}");
    }
}

/// The path that a walk through the segments ends at.
fn walked(decoded: &str) -> Option<String> {
    let mut stack = Vec::new();
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(stack.pop()?),
            name => stack.push(name),
        }
    }
    if matches!(decoded.rsplit('/').next(), Some("" | "." | "..")) {
        stack.push("");
    }
    Some(format!("/{}", stack.join("/")))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_head_is_whole_at_its_last_byte_and_not_before(
        method in "[A-Z]{1,8}",
        target in "/[!-~]{0,30}",
        headers in prop::collection::vec(("x-[a-z]{1,8}", "([!-~][ -~]{0,20}[!-~])?"), 0..6),
        length in any::<Option<u64>>(),
        after in any::<Vec<u8>>(),
    ) {
        let framing = length.map_or("transfer-ENCODING: Chunked".into(), |length| format!("Content-Length: {length}"));
        let lines: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("{method} {target} HTTP/1.1\r\n{lines}Host: a\r\n{framing}\r\n\r\n");
        for cut in 0..head.len() {
            prop_assert_eq!(body_of(&head[..cut]), Ok(None));
        }
        let (input, mut room) = ([head.as_bytes(), &after].concat(), header_buffer());
        let request = Request::parse(&input, &mut room).unwrap().unwrap();
        prop_assert_eq!((request.method, request.target, request.head), (&*method, &*target, head.as_bytes()));
        prop_assert_eq!(request.body, length.map_or(Body::CHUNKED, Body::Length));
        for (header, (name, value)) in request.headers.iter().zip(&headers) {
            prop_assert_eq!((header.name, header.value), (&**name, value.as_bytes()));
        }
    }

    #[test]
    fn whether_a_damaged_head_is_taken_does_not_depend_on_what_follows(damage in prop::collection::vec(any::<(usize, u8)>(), 1..3)) {
        let mut input = b"POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 12\r\n\r\nGET / HTTP/1.0\r\n\r\n".to_vec();
        let length = input.len();
        damage.into_iter().for_each(|(at, byte)| input[at % length] = byte);
        let parse = |input| Request::parse(input, &mut header_buffer()).map(|request| request.map(|request| (request.head.len(), request.body))).ok();
        let first = (0..=length).map(|cut| parse(&input[..cut])).find(|outcome| *outcome != Some(None));
        prop_assert_eq!(first.unwrap_or(Some(None)), parse(&input));
    }

    #[test]
    fn a_path_is_normalised_as_a_walk_through_it_would(path in "/(/|\\.|\\.|%2e|%2F|a|%20){0,14}") {
        let mut plain = Vec::new();
        let normalised = target::normalise(&path, &mut plain).ok().map(|()| String::from_utf8(plain).unwrap());
        prop_assert_eq!(normalised, walked(&path.replace("%2e", ".").replace("%2F", "/").replace("%20", " ")));
    }

    #[test]
    fn any_name_survives_encoding(name in prop::collection::vec(1u8.., 0..20)) {
        let (path, mut plain) = ([b"/a", &name[..]].concat().split(|&byte| byte == b'/').take(2).collect::<Vec<_>>().join(&b'/'), Vec::new());
        let encoded = target::encode(&path).to_string();
        prop_assert_eq!(target::split(&encoded), Ok((&*encoded, None)));
        target::normalise(&encoded, &mut plain).unwrap();
        prop_assert_eq!(plain, path);
    }
}
