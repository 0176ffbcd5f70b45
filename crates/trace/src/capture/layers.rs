//! Decapsulates packets: link layers, and the tunnels of mirrored and overlay traffic.

use corewise_model::refuse;
use corewise_model::skip::PacketKind;
use corewise_model::text::BadInput;
use etherparse::{EtherType, IpNumber};
use pcap_parser::Linktype;

const VXLAN: [u16; 2] = [4789, 8472];
const VXLAN_GPE: u16 = 4790;
const GENEVE: u16 = 6081;
const GRE_IN_UDP: u16 = 4754;
const MPLS_IN_UDP: u16 = 6635;
const IPSEC_IN_UDP: u16 = 4500;
/// L2TP, OpenVPN, GTP-U, Teredo, CAPWAP and TZSP.
const OTHER_TUNNELS: [u16; 6] = [1701, 1194, 2152, 3544, 5247, 37008];

const ETHERNET_IN_TUNNEL: u16 = 0x6558;
const ERSPAN_2: u16 = 0x88be;
const ERSPAN_3: u16 = 0x22eb;
const MPLS: [u16; 2] = [0x8847, 0x8848];
const PPPOE: u16 = 0x8864;
/// MACsec, provider backbone bridging, the network service header and VN-Tag.
const OTHER_WRAPPERS: [u16; 4] = [0x88e5, 0x88e7, 0x894f, 0x8926];

/// The rest of a packet, starting at some layer.
#[derive(Clone, Copy)]
pub enum PacketLayer<'a> {
    Typed(EtherType, &'a [u8]),
    Ip(&'a [u8]),
}

/// The next layer, or else what the packet is counted as.
pub type NextLayer<'a> = Result<PacketLayer<'a>, PacketKind>;

pub fn of_link(link: Linktype, data: &[u8]) -> Result<NextLayer<'_>, BadInput> {
    let layer = match link {
        Linktype::ETHERNET => ethernet(data),
        Linktype::LINUX_SLL => typed(data, 14, 16),
        Linktype::LINUX_SLL2 => typed(data, 0, 20),
        Linktype::NULL | Linktype::LOOP => data.get(4..).map(PacketLayer::Ip),
        // Systems once had numbers of their own for raw IP.
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | Linktype(12 | 14) => Some(PacketLayer::Ip(data)),
        Linktype(other) => {
            return refuse!("its link type is {other}; only Ethernet, Linux cooked, loopback and raw IP can be read");
        }
    };
    Ok(layer.ok_or(PacketKind::Other))
}

/// The payload of a frame whose type is not IP.
pub fn in_frame(EtherType(kind): EtherType, data: &[u8]) -> NextLayer<'_> {
    let inner = match kind {
        _ if MPLS.contains(&kind) => mpls(data),
        PPPOE => data.get(8..).filter(|_| matches!(u16_at(data, 6), Some(0x21 | 0x57))).map(PacketLayer::Ip),
        _ if OTHER_WRAPPERS.contains(&kind) => None,
        _ => return Err(PacketKind::Other),
    };
    inner.ok_or(PacketKind::Tunnel)
}

/// The payload of an IP packet that is not TCP.
pub fn in_ip(protocol: IpNumber, data: &[u8]) -> NextLayer<'_> {
    let inner = match protocol {
        IpNumber::UDP => return in_udp(data),
        IpNumber::IPV4 | IpNumber::IPV6 => Some(PacketLayer::Ip(data)),
        IpNumber::GRE => gre(data),
        IpNumber::ENCAPSULATING_SECURITY_PAYLOAD => return Err(PacketKind::Ipsec),
        // EtherIP, L2TP, MPLS and Ethernet.
        IpNumber(97 | 115 | 137 | 143) => None,
        _ => return Err(PacketKind::Other),
    };
    inner.ok_or(PacketKind::Tunnel)
}

fn in_udp(datagram: &[u8]) -> NextLayer<'_> {
    let (Some(from), Some(to), Some(data)) = (u16_at(datagram, 0), u16_at(datagram, 2), datagram.get(8..)) else {
        return Err(PacketKind::Udp);
    };
    // Clusters use non-standard ports, so a valid header followed by an IP frame is accepted on any port.
    let holds_ip = |layer: &PacketLayer| matches!(layer, PacketLayer::Typed(EtherType::IPV4 | EtherType::IPV6, _));
    let unusual = || vxlan(data).filter(|_| data.starts_with(&[8, 0, 0, 0])).or_else(|| geneve(data)).filter(holds_ip);
    let inner = match to {
        _ if VXLAN.contains(&to) => vxlan(data),
        VXLAN_GPE if matches!(data.get(3), Some(1 | 2)) => data.get(8..).map(PacketLayer::Ip),
        VXLAN_GPE => vxlan(data).filter(|_| matches!(data[3], 0 | 3)),
        GENEVE => geneve(data),
        GRE_IN_UDP => gre(data),
        MPLS_IN_UDP => mpls(data),
        _ if let Some(inner) = unusual() => Some(inner),
        _ if [from, to].iter().any(|port| OTHER_TUNNELS.contains(port)) => None,
        _ if [from, to].contains(&443) => return Err(PacketKind::Quic),
        _ if [from, to].contains(&IPSEC_IN_UDP) => return Err(PacketKind::Ipsec),
        // WireGuard's data messages have type 4 and are padded to 16 bytes.
        _ if data.starts_with(&[4, 0, 0, 0]) && data.len() >= 32 => return Err(PacketKind::WireGuard),
        _ => return Err(PacketKind::Udp),
    };
    inner.ok_or(PacketKind::Tunnel)
}

/// RFC 7348.
fn vxlan(data: &[u8]) -> Option<PacketLayer<'_>> {
    ethernet(data.get(8..)?)
}

/// RFC 8926. The first byte has the version, which is 0, and the length of the options in words.
fn geneve(data: &[u8]) -> Option<PacketLayer<'_>> {
    let options = 4 * usize::from(*data.first().filter(|&&first| first < 0x40)?);
    in_tunnel(u16_at(data, 2)?, data.get(8 + options..)?)
}

/// RFC 2784 and 2890, with the ERSPAN headers that switches mirror ports in.
fn gre(data: &[u8]) -> Option<PacketLayer<'_>> {
    const CHECKSUM_KEY_SEQUENCE: u16 = 0xb000;
    const SEQUENCE: u16 = 0x1000;
    let flags = u16_at(data, 0).filter(|flags| flags & !CHECKSUM_KEY_SEQUENCE == 0)?;
    let inner = data.get(4 + 4 * flags.count_ones() as usize..)?;
    match u16_at(data, 2)? {
        // ERSPAN type I has no header of its own.
        ERSPAN_2 => ethernet(inner.get(if flags & SEQUENCE == 0 { 0 } else { 8 }..)?),
        ERSPAN_3 => ethernet(inner.get(12 + 8 * usize::from(inner.get(11)? & 1)..)?),
        kind => in_tunnel(kind, inner),
    }
}

/// IP follows the label that is marked as the last.
fn mpls(data: &[u8]) -> Option<PacketLayer<'_>> {
    let labels = 1 + data.as_chunks::<4>().0.iter().position(|label| label[2] & 1 == 1)?;
    Some(&data[4 * labels..])
        .filter(|inner| matches!(inner.first().map(|first| first >> 4), Some(4 | 6)))
        .map(PacketLayer::Ip)
}

fn in_tunnel(kind: u16, data: &[u8]) -> Option<PacketLayer<'_>> {
    match EtherType(kind) {
        EtherType(ETHERNET_IN_TUNNEL) => ethernet(data),
        kind if kind == EtherType::IPV4 || kind == EtherType::IPV6 || MPLS.contains(&kind.0) => {
            Some(PacketLayer::Typed(kind, data))
        }
        _ => None,
    }
}

fn ethernet(frame: &[u8]) -> Option<PacketLayer<'_>> {
    typed(frame, 12, 14)
}

fn typed(data: &[u8], type_at: usize, header: usize) -> Option<PacketLayer<'_>> {
    Some(PacketLayer::Typed(EtherType(u16_at(data, type_at)?), data.get(header..)?))
}

fn u16_at(data: &[u8], at: usize) -> Option<u16> {
    data.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}
