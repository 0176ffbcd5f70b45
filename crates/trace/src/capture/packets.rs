//! Reads the packets of a pcap or pcapng file.

use corewise_model::text::BadInput;
use jiff::Timestamp;
use pcap_parser::{Block, Linktype, parse_block_be, parse_block_le, parse_pcap_header};

use crate::input::Input;
use crate::time::from_nanos;

/// Several times the largest packet that segmentation offload makes.
const MAX_BLOCK_BYTES: usize = 4 << 20;
const MAX_INTERFACES: usize = 65_536;
const FILE_HEADER_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 16;
const OBSOLETE_PACKET: u32 = 2;
const SECTION: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

pub struct Packet<'a> {
    pub time: Timestamp,
    pub link: Linktype,
    pub data: &'a [u8],
    /// How many bytes the snapshot length cut off.
    pub missing: u32,
}

#[derive(Clone, Copy)]
struct CaptureInterface {
    link: Linktype,
    ticks_per_second: u64,
    offset_seconds: i64,
}

impl CaptureInterface {
    fn packet(self, ticks: u64, data: &[u8], length: u32) -> Option<Packet<'_>> {
        let nanos = i128::from(ticks) * 1_000_000_000 / i128::from(self.ticks_per_second);
        let time = from_nanos(nanos + i128::from(self.offset_seconds) * 1_000_000_000)?;
        Some(Packet { time, link: self.link, data, missing: length.saturating_sub(data.len() as u32) })
    }
}

pub fn detect(start: &[u8]) -> bool {
    let is_pcap = |magic| matches!(magic, 0xa1b2_c3d4_u32 | 0xa1b2_3c4d);
    match start.first_chunk() {
        // A text file could start with these bytes too, but would lack the byte-order magic.
        Some(&SECTION) => matches!(start.get(8..12), Some([0x1a, 0x2b, 0x3c, 0x4d] | [0x4d, 0x3c, 0x2b, 0x1a])),
        Some(&magic) => is_pcap(u32::from_le_bytes(magic)) || is_pcap(u32::from_be_bytes(magic)),
        None => false,
    }
}

pub struct PacketReader {
    input: Input,
    /// Whether the file ended within a packet.
    pub is_truncated: bool,
    count: u64,
    /// The single interface of a pcap file; None for pcapng.
    classic: Option<CaptureInterface>,
    interfaces: Vec<CaptureInterface>,
    big_endian: bool,
}

impl PacketReader {
    pub fn new(input: Input) -> Result<Self, BadInput> {
        let mut packets =
            Self { input, count: 0, is_truncated: false, classic: None, interfaces: Vec::new(), big_endian: false };
        let start = packets.input.peek(FILE_HEADER_BYTES)?;
        if !start.starts_with(&SECTION) {
            let Ok((_, header)) = parse_pcap_header(start) else { return Err(packets.damaged()) };
            let ticks_per_second = if header.is_nanosecond_precision() { 1_000_000_000 } else { 1_000_000 };
            // The upper bits say whether frames end in a checksum.
            let link = Linktype(header.network.0 & 0xffff);
            packets.classic = Some(CaptureInterface { link, ticks_per_second, offset_seconds: 0 });
            packets.big_endian = header.is_bigendian();
            packets.input.consume(FILE_HEADER_BYTES);
        }
        Ok(packets)
    }

    pub fn format(&self) -> &'static str {
        if self.classic.is_some() { "pcap" } else { "pcapng" }
    }

    /// Reads one block, and passes its packet, if any, to `take` with the packet's number. False at the end of the
    /// file.
    pub fn advance(&mut self, take: impl FnOnce(Packet, u64) -> Result<(), BadInput>) -> Result<bool, BadInput> {
        let Some(length) = self.next_length()? else {
            self.is_truncated = self.input.is_truncated || !self.input.buffered().is_empty();
            return Ok(false);
        };
        let block = &self.input.buffered()[..length];
        let packet = if let Some(interface) = self.classic {
            let ticks = u64::from(self.u32_at(0)) * interface.ticks_per_second + u64::from(self.u32_at(4));
            Some(interface.packet(ticks, &block[FRAME_HEADER_BYTES..], self.u32_at(12)))
        } else {
            match if self.big_endian { parse_block_be(block) } else { parse_block_le(block) }.map(|(_, block)| block) {
                Ok(Block::EnhancedPacket(found)) => {
                    Some(self.interfaces.get(found.if_id as usize).and_then(|interface| {
                        let ticks = u64::from(found.ts_high) << 32 | u64::from(found.ts_low);
                        interface.packet(ticks, found.data.get(..found.caplen as usize)?, found.origlen)
                    }))
                }
                Ok(Block::InterfaceDescription(found)) if self.interfaces.len() < MAX_INTERFACES => {
                    let ticks_per_second = ticks_per_second(found.if_tsresol).ok_or_else(|| self.damaged())?;
                    // The parser reads this option as little-endian in any file.
                    let offset_seconds =
                        if self.big_endian { found.ts_offset().swap_bytes() } else { found.ts_offset() };
                    self.interfaces.push(CaptureInterface { link: found.linktype, ticks_per_second, offset_seconds });
                    None
                }
                Ok(Block::SectionHeader(_)) => {
                    self.interfaces.clear();
                    None
                }
                Ok(Block::SimplePacket(_)) => return Err(self.input.refusal("its packets were stored without times")),
                Ok(Block::Unknown(found)) if found.block_type == OBSOLETE_PACKET => {
                    return Err(self.input.refusal("its packets are in an obsolete form; convert it with editcap"));
                }
                Ok(_) => None,
                Err(_) => return Err(self.damaged()),
            }
        };
        if let Some(packet) = packet {
            let packet = packet.ok_or_else(|| self.damaged())?;
            take(packet, self.count + 1).map_err(|refusal| refusal.within(&self.input.name))?;
            self.count += 1;
        }
        self.input.consume(length);
        Ok(true)
    }

    /// The length of the next block, if the input holds all of it.
    fn next_length(&mut self) -> Result<Option<usize>, BadInput> {
        let Some(start) = self.input.peek(12)?.get(..12) else { return Ok(None) };
        if self.classic.is_none() && start.starts_with(&SECTION) {
            self.big_endian = start[8] == 0x1a;
        }
        let length = match self.classic {
            Some(_) => FRAME_HEADER_BYTES + self.u32_at(8) as usize,
            None => self.u32_at(4) as usize,
        };
        if !(12..=MAX_BLOCK_BYTES).contains(&length) {
            return Err(self.damaged());
        }
        Ok((self.input.peek(length)?.len() >= length).then_some(length))
    }

    fn u32_at(&self, at: usize) -> u32 {
        let bytes = self.input.buffered()[at..].first_chunk().copied().unwrap_or_default();
        if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }

    fn damaged(&self) -> BadInput {
        self.input.refusal(format!("the capture is damaged after packet {}", self.count))
    }
}

/// A power of ten, or of two if the top bit is set.
fn ticks_per_second(resolution: u8) -> Option<u64> {
    if resolution < 0x80 { 10_u64 } else { 2 }.checked_pow(u32::from(resolution & 0x7f))
}
