//! FastCGI records, against a plain reading of the specification.
#![cfg(test)]

use corewise_http::cgi::ScriptHead;
use corewise_http::fastcgi::{self, BadRecord, ParamsWriter, RecordReader};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn record(kind: u8, content: &[u8], padding: u8) -> Vec<u8> {
    [&[1, kind, 0, 1][..], &(content.len() as u16).to_be_bytes(), &[padding, 0], content, &vec![9; padding.into()]]
        .concat()
}

/// The standard output, and whether it ended.
fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<(Vec<u8>, bool), BadRecord> {
    let (mut reader, mut output) = (RecordReader::default(), Vec::new());
    pieces.into_iter().try_for_each(|piece| reader.feed(piece, |content| output.extend_from_slice(content)))?;
    Ok((output, reader.has_ended()))
}

/// The content of the stream of this kind that `bytes` starts with.
fn stream(kind: u8, bytes: &mut &[u8]) -> Vec<u8> {
    let mut content = Vec::new();
    loop {
        let header = bytes.split_off(..8).unwrap();
        assert_eq!((&header[..4], header[6]), (&[1, kind, 0, 1][..], 0));
        match usize::from(u16::from_be_bytes([header[4], header[5]])) {
            0 => return content,
            length => content.extend(bytes.split_off(..length).unwrap()),
        }
    }
}

fn length(bytes: &mut &[u8]) -> usize {
    let size = bytes.split_off(..if bytes[0] < 128 { 1 } else { 4 }).unwrap();
    size.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)) & 0x7fff_ffff
}

#[test]
fn a_refusal_and_a_record_of_another_request_are_errors() {
    assert_eq!(read([&record(3, &[0, 0, 0, 0, 2, 0, 0, 0], 0)[..]]), Err(BadRecord));
    assert_eq!(read([&[1, 6, 0, 2, 0, 0, 0, 0][..]]), Err(BadRecord));
}

#[test]
fn a_script_cannot_frame_the_response_or_have_an_endless_head() {
    let head = ScriptHead::parse(b"Status: 404 Gone\nConnection: close\nA: b\nTransfer-Encoding: chunked\n\ntext")
        .unwrap()
        .unwrap();
    assert_eq!((head.status, head.headers.len(), head.headers[0].name, head.content), (404, 1, "A", &b"text"[..]));
    assert!(ScriptHead::parse(b"Content-Length: 1\nContent-Length: 2\n\n").is_err());
    assert!(ScriptHead::parse(&[b'a'; 70_000]).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn output_is_the_same_wherever_the_records_are_cut(
        records in vec((6u8..=7, vec(any::<u8>(), 0..300), 0u8..9), 0..5),
        exit in any::<[u8; 4]>(),
    ) {
        let mut bytes: Vec<u8> = records.iter().flat_map(|(kind, content, padding)| record(*kind, content, *padding)).collect();
        bytes.extend(record(3, &[exit, [0; 4]].concat(), 0));
        let output: Vec<u8> = records.iter().filter(|(kind, ..)| *kind == 6).flat_map(|(_, content, _)| content.clone()).collect();
        for cut in 0..bytes.len() {
            prop_assert!(!read([&bytes[..cut]]).unwrap().1);
            prop_assert_eq!(read([&bytes[..cut], &bytes[cut..], b"after the end"]), Ok((output.clone(), true)));
        }
    }

    #[test]
    fn any_bytes_are_read_alike_whole_and_one_by_one(bytes in vec(prop::sample::select(&[0u8, 0, 1, 1, 3, 6, 7, 8, 255]), 0..60), kind in 0u8..9) {
        let bytes = [&[1, kind, 0, 1, 0], &bytes[..]].concat();
        prop_assert_eq!(read([&bytes[..]]), read(bytes.chunks(1)));
    }

    #[test]
    fn a_request_decodes_to_what_was_put_in(
        sizes in vec((1usize..200, prop_oneof![0usize..300, 30_000usize..70_000]), 0..6),
        body in prop_oneof![1usize..100, 65_530usize..140_000],
    ) {
        let pairs: Vec<_> = sizes.iter().map(|&(name, value)| (vec![b'N'; name], vec![b'v'; value])).collect();
        let (mut bytes, body) = (Vec::new(), (0..body).map(|at| at as u8).collect::<Vec<_>>());
        let mut begin = ParamsWriter::new(&mut bytes);
        pairs.iter().for_each(|(name, value)| begin.variable(name, value));
        begin.end();
        fastcgi::stdin(&body, &mut bytes);
        fastcgi::stdin(&[], &mut bytes);
        let mut rest = bytes.strip_prefix(&record(1, &[0, 1, 0, 0, 0, 0, 0, 0], 0)[..]).unwrap();
        let mut variables = &stream(4, &mut rest)[..];
        for (name, value) in &pairs {
            prop_assert_eq!([length(&mut variables), length(&mut variables)], [name.len(), value.len()]);
            variables = variables.strip_prefix(&[&name[..], value].concat()[..]).unwrap();
        }
        prop_assert!(variables.is_empty() && stream(5, &mut rest) == body && rest.is_empty());
    }
}
