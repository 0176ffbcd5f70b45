//! Finds the TCP segment in a packet, within any tunnels and across IP fragments. Any other packet is counted.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use corewise_model::text::BadInput;
use corewise_model::trace::{Carried, Skip};
use etherparse::defrag::IpDefragBuf;
use etherparse::{IpFragOffset, IpNumber, Ipv6ExtensionSlice, LaxNetSlice, LaxSlicedPacket, TcpSlice};
use jiff::Timestamp;

use super::Sink;
use super::layers::{self, Layer, Next};
use super::packets::Packet;
use super::table::Table;

/// A mirror of an overlay network has three, and MPLS or PPPoE adds one.
const MOST_LAYERS: usize = 8;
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

/// The ends of a fragmented packet, its protocol and its identifier.
type Fragmented = (IpAddr, IpAddr, IpNumber, u32);

/// What holds for a packet at one of its layers.
#[derive(Clone, Copy)]
struct Context {
    time: Timestamp,
    /// The bytes at its end that the capture cut off.
    missing: u32,
    depth: usize,
}

#[derive(Default)]
pub struct Decoder {
    fragmented: HashMap<Fragmented, IpDefragBuf>,
}

impl Decoder {
    /// Gives the packet's segment to the table, or counts the packet as skipped.
    pub fn decode(&mut self, packet: &Packet, table: &mut Table, sink: &mut Sink) -> Result<(), BadInput> {
        let context = Context { time: packet.time, missing: packet.missing, depth: 0 };
        self.descend(layers::of_link(packet.link, packet.data)?, Outer::Link, context, table, sink)
    }

    /// Counts the packets whose fragments are not all there, and forgets them.
    pub fn drop_fragments(&mut self, sink: &mut Sink) {
        let mut keys: Vec<_> = self.fragmented.drain().map(|(key, _)| key).collect();
        // The same capture must always give the same example.
        keys.sort_unstable();
        for (from, to, ..) in keys {
            sink.skip(Skip::Packets(Carried::Fragment), format!("{from} to {to}").as_bytes());
        }
    }

    fn descend(
        &mut self,
        next: Next,
        outer: Outer,
        context: Context,
        table: &mut Table,
        sink: &mut Sink,
    ) -> Result<(), BadInput> {
        let context = Context { depth: context.depth + 1, ..context };
        let sliced = next.and_then(|layer| match layer {
            _ if context.depth > MOST_LAYERS => Err(Carried::Tunnel),
            Layer::Typed(kind, data) => Ok(LaxSlicedPacket::from_ether_type(kind, data)),
            Layer::Ip(data) => LaxSlicedPacket::from_ip(data).or(Err(Carried::Other)),
        });
        let sliced = match sliced {
            Ok(sliced) => sliced,
            Err(carried) => {
                sink.skip(Skip::Packets(carried), outer.to_string().as_bytes());
                return Ok(());
            }
        };
        let (from, to, payload): (IpAddr, IpAddr, _) = match &sliced.net {
            Some(LaxNetSlice::Ipv4(ip)) => {
                (ip.header().source().into(), ip.header().destination().into(), ip.payload())
            }
            Some(LaxNetSlice::Ipv6(ip)) => {
                (ip.header().source().into(), ip.header().destination().into(), ip.payload())
            }
            None if context.missing > 0 && sliced.stop_err.is_some() => {
                sink.skip(Skip::CutPackets, b"(cut within its IP header)");
                return Ok(());
            }
            Some(LaxNetSlice::Arp(_)) | None => {
                let frame = sliced.ether_payload();
                let kind = frame.as_ref().map_or(0, |frame| frame.ether_type.0);
                let next =
                    frame.map_or(Err(Carried::Tunnel), |frame| layers::in_frame(frame.ether_type, frame.payload));
                return self.descend(next, Outer::Frame(kind), context, table, sink);
            }
        };
        // What a capture cuts off a whole IP packet is only the link's padding.
        let whole = !payload.incomplete && payload.len_source != etherparse::LenSource::Slice;
        let (missing, protocol) = (if whole { 0 } else { context.missing }, payload.ip_number);
        let joined;
        let bytes = match sliced.net.as_ref().and_then(fragment).filter(|_| payload.fragmented) {
            Some(_) if missing > 0 => {
                sink.skip(Skip::CutPackets, b"(a fragment that is cut)");
                return Ok(());
            }
            Some((id, offset, more)) => {
                let Some(bytes) = self.join((from, to, protocol, id), offset, more, payload.payload, sink) else {
                    return Ok(());
                };
                joined = bytes;
                &joined[..]
            }
            None => payload.payload,
        };
        let outer = Outer::Ip(from, to, protocol);
        match (protocol == IpNumber::TCP).then(|| TcpSlice::from_slice(bytes)) {
            None => {
                return self.descend(
                    layers::in_ip(protocol, bytes),
                    outer,
                    Context { missing, ..context },
                    table,
                    sink,
                );
            }
            Some(Err(_)) if missing > 0 => sink.skip(Skip::CutPackets, b"(cut within its TCP header)"),
            Some(Err(_)) => sink.skip(Skip::Packets(Carried::Other), outer.to_string().as_bytes()),
            Some(Ok(tcp)) => {
                let segment = Segment {
                    time: context.time,
                    from: (from, tcp.source_port()).into(),
                    to: (to, tcp.destination_port()).into(),
                    sequence: tcp.sequence_number().wrapping_add(tcp.syn().into()),
                    acknowledged: tcp.ack().then(|| tcp.acknowledgment_number()),
                    syn: tcp.syn(),
                    fin: tcp.fin(),
                    reset: tcp.rst(),
                    data: &bytes[tcp.header_len()..],
                    missing,
                };
                table.take(&segment, sink)?;
            }
        }
        Ok(())
    }

    /// The packet's payload, if this fragment completes it.
    fn join(
        &mut self,
        key: Fragmented,
        offset: IpFragOffset,
        more: bool,
        bytes: &[u8],
        sink: &mut Sink,
    ) -> Option<Vec<u8>> {
        if self.fragmented.len() >= MOST_FRAGMENTED {
            self.drop_fragments(sink);
        }
        let buffer = self.fragmented.entry(key).or_insert_with(|| IpDefragBuf::new(key.2, vec![], vec![]));
        let is_complete = buffer.add(offset, more, bytes).is_ok() && buffer.is_complete();
        is_complete.then(|| self.fragmented.remove(&key))?.map(|buffer| buffer.take_bufs().0)
    }
}

/// The layer around what is skipped, for its example.
#[derive(Clone, Copy)]
enum Outer {
    Link,
    Frame(u16),
    Ip(IpAddr, IpAddr, IpNumber),
}

impl fmt::Display for Outer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Link => out.write_str("a frame with no sound header"),
            Self::Frame(kind) => write!(out, "a frame of type {kind:#06x}"),
            Self::Ip(from, to, protocol) => write!(out, "{from} to {to}, IP protocol {}", protocol.0),
        }
    }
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
