//! Whatever the network does to segments, a request comes out once and whole, or not at all.

use corewise_trace::{ReadOptions, Record};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::support::{read, seeded, try_read};
use crate::wire::{Packet, Wire, pcap};

/// The bodies of the requests on a connection. Request `n` is for `/n`, and its response has status 400 + n and size n.
fn bodies() -> impl Strategy<Value = Vec<(Vec<u8>, bool)>> {
    prop::collection::vec((prop::collection::vec(any::<u8>(), 1..80), any::<bool>()), 1..6)
}

fn request(index: usize, (body, chunked): &(Vec<u8>, bool)) -> Vec<u8> {
    let (framing, end) = match chunked {
        true => (format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n", body.len()), "\r\n0\r\n\r\n"),
        false => (format!("Content-Length: {}\r\n\r\n", body.len()), ""),
    };
    [format!("POST /{index} HTTP/1.1\r\nHost: h\r\n{framing}").as_bytes(), body, end.as_bytes()].concat()
}

fn response(index: usize) -> Vec<u8> {
    format!("HTTP/1.1 {} X\r\nContent-Length: {index}\r\n\r\n{:index$}", 400 + index, "").into_bytes()
}

/// The sequence numbers wrap within the first requests.
fn wire(before_wrap: u32) -> Wire {
    Wire { next: [u32::MAX - before_wrap, u32::MAX - before_wrap / 2], ..Wire::new(5000) }
}

/// Splits bytes into segments, adds repeats that overlap them at will, and shuffles all by `keys`.
fn scattered(wire: &mut Wire, side: usize, bytes: &[u8], (cuts, repeats, keys): &Scatter) -> Vec<Packet> {
    let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len())).chain([0, bytes.len()]).collect();
    cuts.sort_unstable();
    let repeats = repeats.iter().map(|ends| ends.map(|end| end.index(bytes.len()))).map(|[a, b]| a.min(b)..a.max(b));
    let segment = |range: std::ops::Range<usize>| {
        let mut wire = *wire;
        wire.next[side] = wire.next[side].wrapping_add(range.start as u32);
        wire.send(side, &bytes[range], ' ')
    };
    let ranges = cuts.windows(2).map(|pair| pair[0]..pair[1]).chain(repeats);
    let mut keyed: Vec<_> = keys.iter().zip(ranges.map(segment)).collect();
    keyed.sort();
    wire.send(side, bytes, ' ');
    keyed.into_iter().map(|(_, packet)| packet).collect()
}

type Scatter = (Vec<Index>, Vec<[Index; 2]>, [u8; 32]);

fn scatter() -> impl Strategy<Value = Scatter> {
    (prop::collection::vec(any::<Index>(), 0..20), prop::collection::vec(any::<[Index; 2]>(), 0..10), any::<[u8; 32]>())
}

fn number(record: &Record) -> usize {
    record.target()[1..].parse().unwrap()
}

#[test]
fn with_no_handshake_segments_that_overtook_the_first_wait_for_it() {
    let mut wire = wire(0);
    let [a, b, c] = ["POST /0 HTTP/1.1\r\n", "Content-Length: 2\r\n", "\r\nab"].map(|bytes| wire.request(bytes));
    let records = read(pcap(&[c.clone(), b, a.clone(), c, a])).records;
    assert_eq!(records.iter().map(Record::body).collect::<Vec<_>>(), [b"ab"]);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn split_repeated_and_reordered_segments_give_each_request_once(
        bodies in bodies(), before_wrap in 0..300_u32, request_scatter in scatter(), response_scatter in scatter(),
    ) {
        let mut wire = wire(before_wrap);
        let request_bytes: Vec<_> = bodies.iter().enumerate().flat_map(|(index, body)| request(index, body)).collect();
        let responded: Vec<_> = (0..bodies.len()).flat_map(response).collect();
        let packets = [wire.open(), scattered(&mut wire, 0, &request_bytes, &request_scatter), scattered(&mut wire, 1, &responded, &response_scatter), wire.close()];
        let mut read = read(pcap(&packets.concat()));
        read.records.sort_by_key(number);
        let found: Vec<_> = read.records.iter().map(|record| (record.body(), record.status, record.size)).collect();
        let sent = bodies.iter().zip(0..).map(|((body, _), index)| (&body[..], Some(400 + index), Some(index.into())));
        prop_assert_eq!(found, sent.collect::<Vec<_>>());
        prop_assert_eq!(read.skipped(), []);
    }

    #[test]
    fn lost_segments_affect_only_their_own_requests(
        bodies in bodies(), before_wrap in 0..300_u32, size in 10..120_usize, lost in prop::collection::vec(prop::bool::weighted(0.15), 200),
    ) {
        let (mut wire, mut lost, mut whole) = (wire(before_wrap), lost.into_iter(), Vec::new());
        let mut packets = wire.open();
        for (index, body) in bodies.iter().enumerate() {
            let intact = [request(index, body), response(index)].iter().enumerate().map(|(side, bytes)| {
                let sent: Vec<_> = bytes.chunks(size).map(|chunk| wire.send(side, chunk, ' ')).collect();
                let (count, before) = (sent.len(), packets.len());
                packets.extend(sent.into_iter().filter(|_| lost.next() == Some(false)));
                packets.len() - before == count
            }).collect::<Vec<_>>();
            whole.extend(intact[0].then_some((index, intact[1])));
        }
        packets.extend(wire.close());
        let Ok(read) = try_read(pcap(&packets), &ReadOptions::default()) else {
            prop_assert_eq!(whole, []);
            return Ok(());
        };
        prop_assert_eq!(read.records.len(), whole.len());
        prop_assert_eq!(read.skipped().is_empty(), whole.len() == bodies.len());
        for (record, (index, responded)) in read.records.iter().zip(whole) {
            prop_assert_eq!((number(record), record.body()), (index, &bodies[index].0[..]));
            let response = record.status.zip(record.size);
            prop_assert!(response == Some((400 + index as u16, index as u64)) || (response.is_none() && !responded), "{record:?}");
        }
    }
}
