#![cfg(test)]
//! The HTTP/2 client gives one result however its input is split, and survives any input.

use corewise_http::h2::{Client, Listener, StreamEnd};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Debug, Default, PartialEq)]
struct Received {
    headers: Vec<String>,
    content: Vec<u8>,
    ends: Vec<(char, StreamEnd)>,
    broken: bool,
}

impl Listener<char> for Received {
    fn reads_headers(&self) -> bool {
        true
    }

    fn header(&mut self, _: &char, name: &str, value: &[u8]) {
        self.headers.push(format!("{name}={}", String::from_utf8_lossy(value)));
    }

    fn content(&mut self, _: &char, bytes: &[u8]) {
        self.content.extend(bytes);
    }

    fn ended(&mut self, tag: char, end: StreamEnd) {
        self.ends.push((tag, end));
    }
}

/// What a client with the streams a to d makes of these pieces.
fn receive(pieces: [&[u8]; 2]) -> Received {
    let (mut client, mut received) = (Client::new(false, 9), Received::default());
    "abcd".chars().for_each(|tag| client.request(tag, b"GET / HTTP/1.1\r\nHost: h\r\n\r\n", false));
    received.broken = pieces.iter().any(|piece| client.feed(piece, &mut received).is_err());
    received
}

fn conversation() -> Vec<u8> {
    let frames: [(u8, u8, u8, &[u8]); 10] = [
        (4, 0, 0, b""),
        (1, 0x4, 1, b"\x08\x03103"),
        (1, 0x28, 1, b"\x02\0\0\0\0\0\x88\x0f\0\0"),
        (9, 0x4, 1, b"\x28\x03a=b"),
        (0, 0x8, 1, b"\x01hi\0"),
        (1, 0x4, 3, b"\x88\x0f\x0d\x019"),
        (0, 0x1, 3, b"!"),
        (1, 0x5, 1, b""),
        (3, 0, 5, b"\0\0\0\x02"),
        (7, 0, 0, b"\0\0\0\x05\0\0\0\0"),
    ];
    frames.map(frame).concat()
}

fn frame((kind, flags, stream, payload): (u8, u8, u8, &[u8])) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
}

#[test]
fn a_goaway_with_an_error_fails_every_stream_at_once() {
    let received = receive([&frame((4, 0, 0, b"")), &frame((7, 0, 0, b"\0\0\0\x03\0\0\0\x09"))]);
    assert_eq!(received.ends, ['a', 'b', 'c', 'd'].map(|tag| (tag, StreamEnd::ConnectionError)));
}

#[test]
fn an_early_success_counts_as_uploaded_only_if_the_server_takes_the_rest() {
    let window = b"\0\x10\0\0";
    let takes_it = [frame((8, 0, 0, window)), frame((8, 0, 1, window))].concat();
    for (then, is_uploaded) in [(takes_it, true), (frame((3, 0, 1, b"\0\0\0\0")), false)] {
        let (mut client, mut received) = (Client::new(false, 9), Received::default());
        client.request('a', &[&b"PUT / HTTP/1.1\r\nHost: h\r\n\r\n"[..], &[0; 100_000]].concat(), false);
        client.frame_bodies(&mut received);
        client.feed(&[frame((4, 0, 0, b"")), frame((1, 0x5, 1, b"\x88"))].concat(), &mut received).unwrap();
        assert_eq!(received.ends, []);
        client.feed(&then, &mut received).unwrap();
        client.output.clear();
        client.frame_bodies(&mut received);
        assert_eq!(
            received.ends,
            [('a', StreamEnd::Response { status: 200, bytes: 1, grpc_status: None, is_uploaded })]
        );
    }
}

#[test]
fn padding_continuations_trailers_resets_and_goaway_are_read_at_every_split() {
    let wire = conversation();
    let expected = Received {
        headers: vec!["set-cookie=a=b".to_owned(), "content-length=9".to_owned()],
        content: b"hi!".to_vec(),
        ends: vec![
            ('b', StreamEnd::Truncated),
            ('a', StreamEnd::Response { status: 200, bytes: 16, grpc_status: None, is_uploaded: true }),
            ('c', StreamEnd::NoResponse),
            ('d', StreamEnd::Unprocessed),
        ],
        broken: false,
    };
    (0..wire.len()).for_each(|at| assert_eq!(receive(wire.split_at(at).into()), expected));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damage_reads_the_same_at_any_split(damage: [(prop::sample::Index, u8); 2], at: prop::sample::Index) {
        let mut wire = conversation();
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut wire) = *byte);
        let (split, whole) = (receive(wire.split_at(at.index(wire.len())).into()), receive([&wire, b""]));
        prop_assert_eq!((split.ends, split.content), (whole.ends, whole.content));
    }
}
