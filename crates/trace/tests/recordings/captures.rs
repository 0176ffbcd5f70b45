//! Packet captures: their formats, what HTTP does on a connection, and what cannot be read.

use corewise_trace::ReadOptions;
use proptest::prelude::*;

use crate::support::{Read, assert_refused, describe, read, seeded, try_read};
use crate::wire::{OK, Packet, RAW_IP, Wire, pcap, pcap_of, pcapng};

fn responses(read: &Read) -> Vec<(&str, Option<u16>, Option<u64>)> {
    read.records.iter().map(|record| (record.target(), record.status, record.size)).collect()
}

fn exchange(mut wire: Wire, target: &str) -> Vec<Packet> {
    [wire.open(), vec![wire.get(target), wire.respond(OK)], wire.close()].concat()
}

#[test]
fn each_link_type_is_read_over_both_versions_of_ip() {
    for (ipv6, kind, client) in [(false, [8, 0], "10.0.0.1"), (true, [0x86, 0xdd], "::1")] {
        let packets = exchange(Wire { ipv6, ..Wire::new(5000) }, "/");
        for (link, header) in [
            (RAW_IP, vec![]),
            (0, vec![2, 0, 0, 0]),
            (1, [&[0; 12][..], &kind].concat()),
            (1, [&[0; 12][..], &[0x81, 0, 0, 7], &kind].concat()),
            (113, [&[0; 14][..], &kind].concat()),
            (276, [&kind, &[0; 18][..]].concat()),
        ] {
            let framed: Vec<_> = packets.iter().map(|packet| [&header[..], packet, &[0; 6]].concat()).collect();
            let records = read(pcap_of(link, usize::MAX, &framed)).records;
            let expected = format!("2026-03-01T00:00:00.000002Z {client}#1 GET h/ 200 2");
            assert_eq!(records.iter().map(describe).collect::<Vec<_>>(), [expected], "{link}");
        }
    }
    assert_refused(pcap_of(105, usize::MAX, &[vec![0; 60]]), "link type is 105");
}

#[test]
fn pcapng_times_follow_their_interface() {
    let read = read(pcapng(&exchange(Wire::new(5000), "/")));
    assert_eq!(
        (describe(&read.records[0]), read.notes.format()),
        ("2026-03-01T00:00:01Z 10.0.0.1#1 GET h/ 200 2".into(), "pcapng".into())
    );
}

#[test]
fn ip_fragments_are_joined_in_any_order() {
    let whole = Wire::new(5000).get("/fragments");
    let fragment = |range: std::ops::Range<usize>, flags: u16| {
        let mut packet = [&whole[..20], &whole[range]].concat();
        packet[3] = packet.len() as u8;
        packet[6..8].copy_from_slice(&flags.to_be_bytes());
        packet
    };
    assert_eq!(read(pcap(&[fragment(44..whole.len(), 3), fragment(20..44, 0x2000)])).targets(), ["/fragments"]);
}

#[test]
fn pipelined_requests_get_their_own_bodies_and_responses() {
    let mut wire = Wire::new(5000);
    let packets = vec![
        wire.request(
            "HEAD /1 HTTP/1.1\r\n\r\nPUT /2 HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n",
        ),
        wire.respond("HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n"),
        wire.request("2\r\nab\r\n1\r\nc\r\n0\r\n\r\n\r\nGET /3 HTTP/1.0\r\n\r\n"),
        wire.respond(
            "HTTP/1.1 201 Made\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\nHTTP/1.0 404 No\r\n\r\nnone",
        ),
    ];
    let read = read(pcap(&[packets, wire.close()].concat()));
    assert_eq!(responses(&read), [("/1", Some(200), Some(0)), ("/2", Some(201), Some(3)), ("/3", Some(404), Some(4))]);
    assert_eq!((read.records[1].body(), read.records[1].headers().count()), (&b"abc"[..], 0));
}

#[test]
fn a_reused_port_is_a_new_connection_and_a_late_retransmission_is_ignored() {
    let (first, second) = (exchange(Wire::new(5000), "/1"), exchange(Wire::new(5000), "/2"));
    let unclosed = &exchange(Wire { next: [77, 88], ..Wire::new(5000) }, "/3")[..4];
    let read = read(pcap(&[&first[..], &first[2..4], &second, unclosed, &first].concat()));
    let found: Vec<_> = read.records.iter().map(|record| (record.target(), record.connection.unwrap())).collect();
    assert_eq!(found, [("/1", 1), ("/2", 2), ("/3", 3), ("/1", 4)]);
}

#[test]
fn a_hole_in_a_body_skips_that_request_and_injects_none() {
    let (mut wire, smuggled) = (Wire::new(5000), "GET /smuggled HTTP/1.1\r\n\r\n");
    let head = wire.request(format!("POST /holed HTTP/1.1\r\nContent-Length: {}\r\n\r\n", 4 + smuggled.len()));
    wire.request("lost");
    let mut packets = vec![head, wire.request(smuggled), wire.respond(OK), wire.get("/next")];
    packets.push(wire.respond("HTTP/1.1 404 No\r\nContent-Length: 6\r\n\r\n"));
    wire.respond("lost");
    packets.push(wire.respond("ok"));
    let read = read(pcap(&packets));
    assert_eq!((responses(&read), read.skipped()), (vec![("/next", Some(404), Some(6))], vec![("incomplete", 1)]));
}

#[test]
fn packets_cut_at_96_bytes_are_reported_and_give_no_partial_body() {
    let mut wire = Wire::new(5000);
    let post = wire.request(format!("POST / HTTP/1.1\r\nContent-Length: 99\r\n\r\n{:99}", ""));
    let packets = [post, wire.get(&"/long".repeat(20)), wire.get("/short")];
    let read = read(pcap_of(RAW_IP, 96, &packets));
    assert_eq!((read.targets(), read.skipped()), (vec!["/short"], vec![("truncated_packets", 2)]));
    assert_eq!(read.doubts(), ["truncated_packets"]);
    for snap in [30, 40, 42, 96] {
        assert_refused(pcap_of(RAW_IP, snap, &packets[..2]), "tcpdump -s 0");
    }
}

#[test]
fn a_capture_of_other_protocols_says_what_they_are() {
    let of = |port, first: &[u8], handshake| {
        let mut wire = Wire::new(port);
        [
            if handshake { wire.open() } else { vec![] },
            vec![wire.request(first), wire.respond(first), wire.request(first)],
        ]
        .concat()
    };
    for handshake in [true, false] {
        let (tls, ssh) = (of(1, b"\x16\x03\x01\x00\x05hello", handshake), of(2, b"SSH-2.0-x\r\n", handshake));
        assert_refused(
            pcap(&[&tls[..], &ssh].concat()),
            "TLS connections, which are encrypted. Use the server's access log",
        );
        assert_refused(pcap(&of(3, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", handshake)), "HTTP/2");
        let read = read(pcap(&[tls, ssh, exchange(Wire::new(4), "/")].concat()));
        assert_eq!((read.skipped(), read.doubts()[0].as_str()), (vec![("tls", 1), ("not_http", 1)], "tls"));
    }
}

#[test]
fn a_truncated_capture_is_read_as_far_as_it_goes() {
    let packets = [exchange(Wire::new(1), "/1"), exchange(Wire::new(2), "/2")[..3].to_vec()].concat();
    for file in [pcap(&packets), pcapng(&packets)] {
        let read = read(&file[..file.len() - 9]);
        assert_eq!((read.targets(), read.doubts()), (vec!["/1"], vec!["truncated".into()]));
    }
}

#[test]
fn a_body_or_head_past_its_limit_is_left_out_and_the_rest_is_read() {
    let mut wire = Wire::new(5000);
    let mut packets = vec![wire.request("PUT /big HTTP/1.1\r\nContent-Length: 18000000\r\n\r\n")];
    packets.extend((0..300).map(|_| wire.request([0; 60_000])));
    packets.extend([
        wire.request("GET / HTTP/1.1\r\nA: "),
        wire.request([b'a'; 60_000]),
        wire.request([b'a'; 60_000]),
        wire.get("/"),
    ]);
    let read = read(pcap(&packets));
    assert_eq!((read.targets(), read.skipped()), (vec!["/"], vec![("head_too_large", 1), ("body_too_large", 1)]));
    assert_eq!(read.doubts()[0], "body_too_large");
}

#[test]
fn too_many_busy_connections_are_refused_and_idle_ones_are_forgotten() {
    let many_connections = |bytes: &str| {
        let wire = |index: u32| Wire { ipv6: index >= 40_000, ..Wire::new((1000 + index % 40_000) as u16) };
        pcap(&(0..70_000).map(|index| wire(index).request(bytes)).collect::<Vec<_>>())
    };
    assert_refused(many_connections("GET / HT"), "65,536 connections open at once");
    assert_eq!(read(many_connections("GET / HTTP/1.0\r\n\r\n")).records.len(), 70_000);
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_mangled_capture_gives_no_more_requests(is_pcapng: bool, changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let packets = [exchange(Wire::new(1), "/1"), exchange(Wire { ipv6: true, ..Wire::new(2) }, "/2")].concat();
        let mut file = if is_pcapng { pcapng(&packets) } else { pcap(&packets) };
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut file) = *byte);
        prop_assert!(try_read(file, &ReadOptions::default()).ok().is_none_or(|read| read.records.len() <= 2));
    }
}
