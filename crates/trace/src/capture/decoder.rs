//! Finds the TCP segment in a packet, within any tunnels and across IP fragments. Any other packet is counted.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;

use corewise_model::skip::{PacketKind, SkipReason};
use corewise_model::text::BadInput;
use etherparse::defrag::IpDefragBuf;
use etherparse::{IpFragOffset, IpNumber, Ipv6ExtensionSlice, LaxNetSlice, LaxSlicedPacket, TcpSlice};
use jiff::Timestamp;

use super::layers::{self, NextLayer, PacketLayer};
use super::packets::Packet;
use super::sink::CaptureSink;
use super::stream::Segment;
use super::table::ConnectionTable;

/// A mirror of an overlay network has three, and MPLS or PPPoE adds one.
const MAX_LAYERS: usize = 8;
/// Fragments arrive close together, so once this many packets are incomplete the old ones are dropped.
const MAX_FRAGMENTED: usize = 256;

/// The source, destination, protocol and identifier of a fragmented packet.
type FragmentKey = (IpAddr, IpAddr, IpNumber, u32);

/// What is known of a packet at one of its layers.
#[derive(Clone, Copy)]
struct LayerContext {
    time: Timestamp,
    /// The bytes at its end that the capture cut off.
    missing: u32,
    depth: usize,
}

#[derive(Default)]
pub struct Decoder {
    table: ConnectionTable,
    fragmented: HashMap<FragmentKey, IpDefragBuf>,
}

impl Decoder {
    /// Gives the packet's segment to the table, or counts the packet as skipped.
    pub fn decode(&mut self, packet: &Packet, sink: &mut CaptureSink) -> Result<(), BadInput> {
        let context = LayerContext { time: packet.time, missing: packet.missing, depth: 0 };
        self.descend(layers::of_link(packet.link, packet.data)?, OuterLayer::Link, context, sink)
    }

    /// Closes every connection at the end of the capture.
    pub fn finish(&mut self, sink: &mut CaptureSink) {
        self.drop_fragments(sink);
        self.table.close_where(|_| true, sink);
    }

    /// Counts the packets that still lack fragments as skipped, and forgets them.
    fn drop_fragments(&mut self, sink: &mut CaptureSink) {
        let mut keys: Vec<_> = self.fragmented.drain().map(|(key, _)| key).collect();
        // The same capture must always give the same example.
        keys.sort_unstable();
        for (from, to, ..) in keys {
            sink.skip(SkipReason::Packets(PacketKind::Fragment), format!("{from} to {to}").as_bytes());
        }
    }

    fn descend(
        &mut self,
        next: NextLayer,
        outer: OuterLayer,
        context: LayerContext,
        sink: &mut CaptureSink,
    ) -> Result<(), BadInput> {
        let context = LayerContext { depth: context.depth + 1, ..context };
        let sliced = next.and_then(|layer| match layer {
            _ if context.depth > MAX_LAYERS => Err(PacketKind::Tunnel),
            PacketLayer::Typed(kind, data) => Ok(LaxSlicedPacket::from_ether_type(kind, data)),
            PacketLayer::Ip(data) => LaxSlicedPacket::from_ip(data).or(Err(PacketKind::Other)),
        });
        let sliced = match sliced {
            Ok(sliced) => sliced,
            Err(kind) => {
                sink.skip(SkipReason::Packets(kind), outer.to_string().as_bytes());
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
                sink.skip(SkipReason::CutPackets, b"(cut within its IP header)");
                return Ok(());
            }
            Some(LaxNetSlice::Arp(_)) | None => {
                let frame = sliced.ether_payload();
                let kind = frame.as_ref().map_or(0, |frame| frame.ether_type.0);
                let next =
                    frame.map_or(Err(PacketKind::Tunnel), |frame| layers::in_frame(frame.ether_type, frame.payload));
                return self.descend(next, OuterLayer::Frame(kind), context, sink);
            }
        };
        // If the IP packet is complete, the snapshot length cut off only link-layer padding.
        let whole = !payload.incomplete && payload.len_source != etherparse::LenSource::Slice;
        let (missing, protocol) = (if whole { 0 } else { context.missing }, payload.ip_number);
        let joined;
        let bytes = match sliced.net.as_ref().and_then(fragment).filter(|_| payload.fragmented) {
            Some(_) if missing > 0 => {
                sink.skip(SkipReason::CutPackets, b"(a fragment that is cut)");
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
        let outer = OuterLayer::Ip(from, to, protocol);
        match (protocol == IpNumber::TCP).then(|| TcpSlice::from_slice(bytes)) {
            None => self.descend(layers::in_ip(protocol, bytes), outer, LayerContext { missing, ..context }, sink)?,
            Some(Err(_)) if missing > 0 => sink.skip(SkipReason::CutPackets, b"(cut within its TCP header)"),
            Some(Err(_)) => sink.skip(SkipReason::Packets(PacketKind::Other), outer.to_string().as_bytes()),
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
                self.table.take(&segment, sink)?;
            }
        }
        Ok(())
    }

    /// The packet's payload, if this fragment completes it.
    fn join(
        &mut self,
        key: FragmentKey,
        offset: IpFragOffset,
        more: bool,
        bytes: &[u8],
        sink: &mut CaptureSink,
    ) -> Option<Vec<u8>> {
        if self.fragmented.len() >= MAX_FRAGMENTED {
            self.drop_fragments(sink);
        }
        let buffer = self.fragmented.entry(key).or_insert_with(|| IpDefragBuf::new(key.2, vec![], vec![]));
        let is_complete = buffer.add(offset, more, bytes).is_ok() && buffer.is_complete();
        is_complete.then(|| self.fragmented.remove(&key))?.map(|buffer| buffer.take_bufs().0)
    }
}

/// The layer that encloses a skipped payload, for the example in the report.
#[derive(Clone, Copy)]
enum OuterLayer {
    Link,
    Frame(u16),
    Ip(IpAddr, IpAddr, IpNumber),
}

impl fmt::Display for OuterLayer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Link => out.write_str("a frame with no valid header"),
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
