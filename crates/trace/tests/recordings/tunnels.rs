//! Captures of mirrored and overlay traffic: every packet is read, or counted by what it carries.

use etherparse::{IpNumber, Ipv4Header};

use crate::support::{assert_refused, describe, read};
use crate::wire::{OK, Packet, Wire, pcap, pcap_of};

fn ip(protocol: u8, payload: &[&[u8]]) -> Packet {
    let payload = payload.concat();
    let header = Ipv4Header::new(payload.len() as u16, 64, IpNumber(protocol), [10, 9, 0, 1], [10, 9, 0, 2]).unwrap();
    [&header.to_bytes()[..], &payload].concat()
}

fn udp(port: u16, payload: &[&[u8]]) -> Packet {
    let payload = payload.concat();
    ip(17, &[[50_000, port, 8 + payload.len() as u16, 0].map(u16::to_be_bytes).as_flattened(), &payload])
}

fn frame(kind: u16, payload: &[u8]) -> Packet {
    [&[0; 12][..], &kind.to_be_bytes(), payload].concat()
}

fn vxlan(port: u16, inner: &[u8]) -> Packet {
    udp(port, &[&[8, 0, 0, 0, 0, 0, 7, 0], &frame(0x0800, inner)])
}

fn exchange() -> Vec<Packet> {
    let mut wire = Wire::new(5000);
    [wire.open(), vec![wire.get("/inner"), wire.respond(OK)], wire.close()].concat()
}

#[test]
fn requests_are_read_within_each_tunnel() {
    let tunnels: [fn(&[u8]) -> Packet; 9] = [
        |inner| vxlan(4789, inner),
        |inner| vxlan(12_345, inner),
        |inner| udp(6081, &[&[1, 0, 0x65, 0x58, 0, 0, 7, 0], &[9; 4], &frame(0x0800, inner)]),
        |inner| vxlan(4789, &udp(6081, &[&[0, 0, 8, 0, 0, 0, 7, 0], inner])),
        |inner| ip(4, &[inner]),
        |inner| ip(47, &[&[0x20, 0, 8, 0], &[9; 4], inner]),
        |inner| ip(47, &[&[0x10, 0, 0x88, 0xbe], &[9; 12], &frame(0x0800, inner)]),
        |inner| ip(47, &[&[0, 0, 0x22, 0xeb], &[0; 12], &frame(0x0800, inner)]),
        |inner| ip(47, &[&[0, 0, 0x88, 0x47], &[0, 1, 0, 64, 0, 2, 1, 64], inner]),
    ];
    for (index, wrap) in tunnels.iter().enumerate() {
        let read = read(pcap(&exchange().iter().map(|packet| wrap(packet)).collect::<Vec<_>>()));
        let found: Vec<_> = read.records.iter().map(describe).collect();
        assert_eq!(found, ["2026-03-01T00:00:00.000002Z 10.0.0.1#1 GET h/inner 200 2"], "{index}");
        assert_eq!(read.skipped(), [], "{index}");
    }
}

#[test]
fn tunnelled_fragments_are_joined_or_counted() {
    let whole = vxlan(4789, &Wire::new(5000).get("/long"));
    let fragment = |range: std::ops::Range<usize>, flags: u16| {
        let mut packet = ip(17, &[&whole[range]]);
        packet[6..8].copy_from_slice(&flags.to_be_bytes());
        packet
    };
    let halves = [fragment(20..100, 0x2000), fragment(100..whole.len(), 10)];
    assert_eq!(read(pcap(&halves)).targets(), ["/long"]);
    assert_refused(pcap(&halves[..1]), "fragments are missing");
    assert_eq!(read(pcap(&[&exchange(), &halves[..1]].concat())).doubts(), ["fragments"]);
}

#[test]
fn any_other_packet_is_counted_and_only_those_that_may_hide_requests_raise_a_doubt() {
    let too_deep = (0..20).fold(exchange().remove(2), |inner, _| ip(4, &[&inner]));
    for (other, code, is_doubted) in [
        (frame(0x0800, &udp(53, &[b"name"])), "udp", false),
        (frame(0x0800, &ip(1, &[&[8; 8]])), "other_packets", false),
        (frame(0x0806, &[0; 28]), "other_packets", false),
        (frame(0x0800, &udp(443, &[&[0xc0; 40]])), "quic", true),
        (frame(0x0800, &ip(50, &[&[1; 40]])), "ipsec", true),
        (frame(0x0800, &udp(51_820, &[&[4, 0, 0, 0], &[1; 44]])), "wireguard", true),
        (frame(0x0800, &udp(2152, &[&[0x30; 40]])), "encapsulated", true),
        (frame(0x0800, &udp(4789, &[&[8]])), "encapsulated", true),
        (frame(0x0800, &too_deep), "encapsulated", true),
    ] {
        let frames: Vec<_> = exchange().iter().map(|packet| frame(0x0800, packet)).chain([other]).collect();
        let read = read(pcap_of(1, usize::MAX, &frames));
        assert_eq!((read.targets(), read.skipped()), (vec!["/inner"], vec![(code, 1)]));
        assert_eq!(read.doubts(), Vec::from_iter(is_doubted.then_some(code)));
    }
}
