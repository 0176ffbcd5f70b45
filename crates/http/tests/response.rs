#![cfg(test)]
//! The response reader gives one result however its input is split.

use corewise_http::response::{BadResponse, Head, MAX_HEAD_BYTES, ResponseReader};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The head if the response is whole, its content, and the bytes used.
type Read = Result<(Option<Head>, Vec<u8>, usize), BadResponse>;

fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Read {
    let (mut reader, mut content, mut used) = (ResponseReader::new(false), Vec::new(), 0);
    for piece in pieces {
        used += reader.feed(piece, &mut content)?;
    }
    Ok((reader.complete(), content, used))
}

fn response() -> impl Strategy<Value = (Vec<u8>, Vec<u8>)> {
    let interim = prop::sample::select(&["", "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 Hints\r\nLink: a\r\n\r\n"]);
    let trailer = prop::option::of(prop::sample::select(&["", "Sum: 1\r\n", "A: 1\r\nB: 2\r\n"]));
    (interim, "(X-[a-z]{1,8}: [ -~]{0,20}\r\n){0,3}", vec(vec(any::<u8>(), 1..40), 0..4), trailer).prop_map(
        |(interim, headers, chunks, trailer)| {
            let content = chunks.concat();
            let mut wire = format!("{interim}HTTP/1.1 200 OK\r\n{headers}").into_bytes();
            if let Some(trailer) = trailer {
                wire.extend(b"transfer-ENCODING: gzip, Chunked\r\n\r\n");
                for chunk in chunks {
                    let extension = if chunk[0] % 2 == 0 { ";a=b" } else { "" };
                    wire.extend([format!("{:X}{extension}\r\n", chunk.len()).as_bytes(), &chunk, b"\r\n"].concat());
                }
                wire.extend(format!("0\r\n{trailer}\r\n").bytes());
            } else {
                wire.extend([format!("Content-Length: {}\r\n\r\n", content.len()).as_bytes(), &content].concat());
            }
            (wire, content)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_split_gives_the_whole_response_and_no_prefix_does((wire, content) in response()) {
        let expected = Ok((Some(Head { status: 200, keep_alive: true, grpc_status: None }), content, wire.len()));
        let followed = [&wire[..], b"HTTP/1.1 500"].concat();
        for at in 0..wire.len() {
            prop_assert_eq!(&read([&followed[..at], &followed[at..]]), &expected);
            prop_assert_eq!(read([&wire[..at]]).unwrap().0, None);
        }
        prop_assert_eq!(&read(followed.chunks(1)), &expected);
    }

    #[test]
    fn skipping_content_ends_at_the_same_byte((wire, content) in response()) {
        let (mut reader, mut at, mut skipped) = (ResponseReader::new(false), 0, 0);
        while reader.complete().is_none() {
            let ahead = reader.content_ahead().min(7);
            reader.skip(ahead);
            at += if ahead > 0 { ahead as usize } else { reader.feed(&wire[at..=at], &mut ()).unwrap() };
            skipped += ahead as usize;
        }
        prop_assert_eq!((at, skipped), (wire.len(), content.len()));
    }

    #[test]
    fn a_damaged_response_reads_the_same_at_every_split(
        (mut wire, _) in response(), place: prop::sample::Index, byte: u8
    ) {
        *place.get_mut(&mut wire) = byte;
        for at in 0..wire.len() {
            prop_assert_eq!(read([&wire[..at], &wire[at..]]), read([&wire[..]]));
        }
    }
}

#[test]
fn the_head_decides_the_body_and_the_connection() {
    for (wire, whole, keep_alive) in [
        ("HTTP/1.1 204 No Content\r\n\r\n", true, true),
        ("HTTP/1.1 304\r\nContent-Length: 9\r\n\r\n", true, true),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1, 1\r\nConnection: x, Close\r\n\r\na", true, false),
        ("HTTP/1.0 200 OK\nContent-Length: 0\n\n", true, false),
        ("HTTP/1.0 200 OK\r\nContent-Length: 0\r\nConnection: Keep-Alive\r\n\r\n", true, true),
        ("HTTP/1.1 200 OK\r\n\r\nends by closing", false, false),
    ] {
        let mut reader = ResponseReader::new(false);
        assert_eq!(reader.feed(wire.as_bytes(), &mut ()), Ok(wire.len()), "{wire}");
        assert_eq!(reader.complete().is_some(), whole, "{wire}");
        assert_eq!(reader.complete_at_close().unwrap().keep_alive, keep_alive, "{wire}");
    }
}

#[test]
fn what_cannot_be_framed_is_refused() {
    for wire in [
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 99999999999999999999\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nfffffffffffffffff\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab",
    ] {
        assert_eq!(read([wire.as_bytes()]), Err(BadResponse::Malformed), "{wire}");
    }
    let endless = format!("HTTP/1.1 200 OK\r\nA: {}", "a".repeat(MAX_HEAD_BYTES));
    assert_eq!(read(endless.as_bytes().chunks(1000)), Err(BadResponse::HeadTooLarge));
}

#[test]
fn the_status_of_a_grpc_call_is_found_wherever_it_is_and_however_it_is_split() {
    let web = "4\r\n\0\0\0\0\r\n9\r\ngrpc-stat\r\n8\r\nus: 13\r\n\r\n0\r\n";
    for (content_type, body, status) in [
        ("application/grpc", "1\r\nx\r\n0\r\nGrpc-Status: 13\r\n", Some(13)),
        ("application/grpc+proto", "d\r\ngrpc-status:7\r\n0\r\ngrpc-status: 0\r\n", Some(0)),
        ("application/grpc", "1\r\nx\r\n0\r\n", Some(2)),
        ("application/grpc-web+proto", web, Some(13)),
        ("text/plain", web, None),
    ] {
        let wire =
            format!("HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nTransfer-Encoding: chunked\r\n\r\n{body}\r\n");
        for size in [1, 7, 1000] {
            assert_eq!(read(wire.as_bytes().chunks(size)).unwrap().0.unwrap().grpc_status, status, "{wire}");
        }
    }
}
