//! Finds the TCP segment in a packet, under any common link layer and across IP fragments.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use corewise_model::refuse;
use corewise_model::text::BadInput;
use etherparse::defrag::IpDefragBuf;
use etherparse::{EtherType, IpFragOffset, IpNumber, Ipv6ExtensionSlice, LaxNetSlice, LaxSlicedPacket, TcpSlice};
use jiff::Timestamp;
use pcap_parser::Linktype;

use super::packets::Packet;

/// Fragments follow each other closely, so with this many packets unfinished the old ones never will be.
const MOST_FRAGMENTED: usize = 256;

#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub time: Timestamp,
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// That of its first byte of data, even in a SYN.
    pub sequence: u32,
    pub acknowledged: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub reset: bool,
    pub data: &'a [u8],
    /// The bytes of data after these that the capture cut off.
    pub missing: u32,
}

pub enum Content<'a> {
    Segment(Segment<'a>),
    /// TCP, cut off within its header.
    Cut,
    Other,
}

#[derive(Default)]
pub struct Decoder {
    fragmented: HashMap<(IpAddr, IpAddr, u32), IpDefragBuf>,
    joined: Vec<u8>,
}

impl Decoder {
    pub fn decode<'a>(&'a mut self, packet: &Packet<'a>) -> Result<Content<'a>, BadInput> {
        let Some(net) = network(packet)? else { return Ok(Content::Other) };
        let (from, to, payload): (IpAddr, IpAddr, _) = match &net {
            LaxNetSlice::Ipv4(ip) => (ip.header().source().into(), ip.header().destination().into(), ip.payload()),
            LaxNetSlice::Ipv6(ip) => (ip.header().source().into(), ip.header().destination().into(), ip.payload()),
            LaxNetSlice::Arp(_) => return Ok(Content::Other),
        };
        // What a capture cuts off a whole IP packet is only the link's padding.
        let whole = !payload.incomplete && payload.len_source != etherparse::LenSource::Slice;
        let missing = if whole { 0 } else { packet.missing };
        let bytes = match fragment(&net).filter(|_| payload.fragmented) {
            _ if payload.ip_number != IpNumber::TCP => return Ok(Content::Other),
            Some(_) if missing > 0 => return Ok(Content::Cut),
            Some((id, offset, more)) if self.join((from, to, id), offset, more, payload.payload) => &self.joined[..],
            Some(_) => return Ok(Content::Other),
            None => payload.payload,
        };
        let Ok(tcp) = TcpSlice::from_slice(bytes) else {
            return Ok(if missing > 0 { Content::Cut } else { Content::Other });
        };
        Ok(Content::Segment(Segment {
            time: packet.time,
            from: (from, tcp.source_port()).into(),
            to: (to, tcp.destination_port()).into(),
            sequence: tcp.sequence_number().wrapping_add(tcp.syn().into()),
            acknowledged: tcp.ack().then(|| tcp.acknowledgment_number()),
            syn: tcp.syn(),
            fin: tcp.fin(),
            reset: tcp.rst(),
            data: &bytes[tcp.header_len()..],
            missing,
        }))
    }

    /// Whether this fragment completes its packet, which is then in `joined`.
    fn join(&mut self, key: (IpAddr, IpAddr, u32), offset: IpFragOffset, more: bool, bytes: &[u8]) -> bool {
        if self.fragmented.len() >= MOST_FRAGMENTED {
            self.fragmented.clear();
        }
        let mut buffer = self.fragmented.remove(&key).unwrap_or(IpDefragBuf::new(IpNumber::TCP, vec![], vec![]));
        let added = buffer.add(offset, more, bytes).is_ok();
        let complete = added && buffer.is_complete();
        if complete {
            self.joined = buffer.take_bufs().0;
        } else if added {
            self.fragmented.insert(key, buffer);
        }
        complete
    }
}

fn network<'a>(packet: &Packet<'a>) -> Result<Option<LaxNetSlice<'a>>, BadInput> {
    let data = packet.data;
    let typed = |type_at: usize, header: usize| {
        let (kind, rest) = (data.get(type_at..)?.first_chunk()?, data.get(header..)?);
        Some(LaxSlicedPacket::from_ether_type(EtherType(u16::from_be_bytes(*kind)), rest))
    };
    let bare = |header: usize| LaxSlicedPacket::from_ip(data.get(header..)?).ok();
    let sliced = match packet.link {
        Linktype::ETHERNET => typed(12, 14),
        Linktype::LINUX_SLL => typed(14, 16),
        Linktype::LINUX_SLL2 => typed(0, 20),
        Linktype::NULL | Linktype::LOOP => bare(4),
        // Systems once had numbers of their own for raw IP.
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | Linktype(12 | 14) => bare(0),
        Linktype(other) => {
            return refuse!("its link type is {other}; only Ethernet, Linux cooked, loopback and raw IP can be read");
        }
    };
    Ok(sliced.and_then(|sliced| sliced.net))
}

/// The identifier of the packet, this fragment's place in it, and whether more follow.
fn fragment(net: &LaxNetSlice) -> Option<(u32, IpFragOffset, bool)> {
    match net {
        LaxNetSlice::Ipv4(ip) => {
            Some((ip.header().identification().into(), ip.header().fragments_offset(), ip.header().more_fragments()))
        }
        LaxNetSlice::Ipv6(ip) => ip.extensions().clone().into_iter().find_map(|extension| match extension {
            Ipv6ExtensionSlice::Fragment(it) => Some((it.identification(), it.fragment_offset(), it.more_fragments())),
            _ => None,
        }),
        LaxNetSlice::Arp(_) => None,
    }
}
