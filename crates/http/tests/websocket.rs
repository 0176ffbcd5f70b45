#![cfg(test)]
//! A WebSocket's frames give the same messages however they are split.

use corewise_http::websocket::{FrameReader, Opcode, Part, write_frame};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The whole messages and control frames, and whether all was valid.
fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<String>, bool) {
    let (mut reader, mut message, mut seen) = (FrameReader::default(), Vec::new(), Vec::new());
    let mut each = |part: Part| match part {
        Part::Data(bytes, is_last) => {
            message.extend_from_slice(bytes);
            seen.extend(is_last.then(|| String::from_utf8_lossy(&std::mem::take(&mut message)).into_owned()));
        }
        control => seen.push(format!("{control:?}")),
    };
    let is_valid = pieces.into_iter().all(|piece| reader.feed(piece, &mut each).is_ok());
    (seen, is_valid)
}

const CONVERSATION: &[u8] =
    b"\x01\x03Hel\x89\x01\x07\x8a\x00\x00\x00\x80\x02lo\x81\x00\x82\x7e\0\x01a\x82\x7f\0\0\0\0\0\0\0\x01b\x88\x03\x03\xe9!";

#[test]
fn fragments_pings_long_lengths_and_closes_are_read_at_every_split() {
    let expected = ["Ping([7])", "Hello", "", "a", "b", "Close(Some(1001))"].map(str::to_owned).to_vec();
    for at in 0..CONVERSATION.len() {
        assert_eq!(read(<[_; 2]>::from(CONVERSATION.split_at(at))), (expected.clone(), true));
    }
}

#[test]
fn what_a_server_may_not_send_is_refused() {
    for frames in
        [&b"\x81\x80"[..], b"\xc1\x00", b"\x80\x00", b"\x01\x00\x81\x00", b"\x09\x00", b"\x89\x7e\0\x7e", b"\x83\x00"]
    {
        assert!(!read([frames]).1, "{frames:?}");
    }
}

#[test]
fn a_frame_is_masked_and_has_the_shortest_length() {
    let frame = |payload: &[u8]| {
        let mut out = Vec::new();
        write_frame(Opcode::Text, payload, [0x37, 0xfa, 0x21, 0x3d], &mut out);
        out
    };
    // RFC 6455, section 5.7.
    assert_eq!(frame(b"Hello"), b"\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58");
    assert_eq!([125, 126, 65_535, 65_536].map(|length| frame(&vec![0; length]).len() - length), [6, 8, 8, 14]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damage_reads_the_same_at_every_split(damage: [(prop::sample::Index, u8); 2]) {
        let mut wire = CONVERSATION.to_vec();
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut wire) = *byte);
        for at in 0..wire.len() {
            prop_assert_eq!(read(<[_; 2]>::from(wire.split_at(at))), read(wire.chunks(1)));
        }
    }
}
