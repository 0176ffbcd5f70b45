#![cfg(test)]
//! A stream gives the same events however its content is split.

use corewise_http::events::{Event, EventKind, EventReader, Framing};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The events, with a `!` before each error, and whether the content ended between two.
fn read<'a>(framing: Framing, pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<String>, bool) {
    let (mut reader, mut events) = (EventReader::new(framing), Vec::new());
    let mut each = |Event { data, kind }: Event| {
        events.push(format!("{}{}", if kind == EventKind::Error { "!" } else { "" }, String::from_utf8_lossy(data)));
    };
    pieces.into_iter().for_each(|piece| reader.feed(piece, &mut each));
    let is_whole = reader.finish(each);
    (events, is_whole)
}

#[track_caller]
fn assert_events(framing: Framing, content: &[u8], events: &[&str], is_whole: bool) {
    for at in 0..=content.len() {
        let (found, found_whole) = read(framing, <[_; 2]>::from(content.split_at(at)));
        assert!(found == events && found_whole == is_whole, "split at {at}: {found:?} {found_whole}");
    }
}

#[test]
fn server_sent_events_follow_the_standard() {
    let content =
        "\u{feff}data: a\r\ndata:b\r\n\r\n: ping\n\nid: 1\nretry: 5\n\nevent: error\rdata:  c\r\rdata\n\ndata: d\n";
    assert_events(Framing::ServerSent, content.as_bytes(), &["a\nb", "! c", "", "d"], true);
    assert_events(Framing::ServerSent, b"data: a\n\ndata: b", &["a"], false);
}

#[test]
fn each_json_line_that_is_not_blank_is_an_event() {
    assert_events(Framing::JsonLines, b"{\"a\":1}\r\n\n  \n [2]\n{}", &["{\"a\":1}", "[2]", "{}"], true);
    assert_events(Framing::JsonLines, b"1\n{\"a\":", &["1"], false);
}

#[test]
fn each_grpc_message_is_an_event_even_if_it_is_empty() {
    assert_events(Framing::Grpc, b"\0\0\0\0\x02\n\n\0\0\0\0\0", &["", ""], true);
    assert_events(Framing::Grpc, b"\0\0\0\0\0\0\xff\xff\xff\xffab", &[""], false);
}

#[test]
fn only_the_start_of_an_endless_event_is_kept() {
    for piece in [&[b'x'; 4096][..], b"\ndata: xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"] {
        let pieces = [&b"data: "[..]].into_iter().chain(std::iter::repeat_n(piece, 10_000)).chain([&b"\n\n"[..]]);
        let (events, _) = read(Framing::ServerSent, pieces);
        assert!(events.len() == 1 && events[0].len() <= 256 << 10);
    }
}

#[test]
fn the_content_type_tells_the_framing() {
    let types =
        ["Text/Event-Stream; charset=utf-8", "application/x-ndjson", "application/grpc+proto", "application/json"];
    let expected = [Some(Framing::ServerSent), Some(Framing::JsonLines), Some(Framing::Grpc), None];
    assert_eq!(types.map(|name| Framing::of(name.as_bytes())), expected);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_content_reads_the_same_at_every_split(content in "(data:|event:error|[ }\r\n:\0\x01]|\0\0\0\0){0,24}") {
        for framing in [Framing::ServerSent, Framing::JsonLines, Framing::Grpc] {
            let (events, is_whole) = read(framing, content.as_bytes().chunks(1));
            assert_events(framing, content.as_bytes(), &Vec::from_iter(events.iter().map(String::as_str)), is_whole);
        }
    }
}
