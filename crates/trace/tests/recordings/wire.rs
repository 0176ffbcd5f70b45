//! Builds packet captures of synthetic TCP connections.

use etherparse::PacketBuilder;

pub const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// An IP packet.
pub type Packet = Vec<u8>;

/// A connection to port 80, and the next sequence numbers of its client and its server.
#[derive(Clone, Copy)]
pub struct Wire {
    pub port: u16,
    pub next: [u32; 2],
    pub ipv6: bool,
}

impl Wire {
    pub fn new(port: u16) -> Self {
        Self { port, next: [1000, 9000], ipv6: false }
    }

    pub fn open(&mut self) -> Vec<Packet> {
        vec![self.send(0, b"", 'S'), self.send(1, b"", 'S')]
    }

    pub fn request(&mut self, bytes: impl AsRef<[u8]>) -> Packet {
        self.send(0, bytes.as_ref(), ' ')
    }

    pub fn get(&mut self, target: &str) -> Packet {
        self.request(format!("GET {target} HTTP/1.1\r\nHost: h\r\n\r\n"))
    }

    pub fn respond(&mut self, bytes: impl AsRef<[u8]>) -> Packet {
        self.send(1, bytes.as_ref(), ' ')
    }

    pub fn close(&mut self) -> Vec<Packet> {
        vec![self.send(1, b"", 'F'), self.send(0, b"", 'F')]
    }

    /// Side 0 is the client. `flag` is S for SYN and F for FIN.
    pub fn send(&mut self, side: usize, bytes: &[u8], flag: char) -> Packet {
        let (from, to, ports) = (side as u8 + 1, 2 - side as u8, [self.port, 80]);
        let ip = match self.ipv6 {
            true => PacketBuilder::ipv6(u128::from(from).to_be_bytes(), u128::from(to).to_be_bytes(), 64),
            false => PacketBuilder::ipv4([10, 0, 0, from], [10, 0, 0, to], 64),
        };
        let tcp = ip.tcp(ports[side], ports[1 - side], self.next[side], 65_535);
        let tcp = match (flag, side) {
            ('S', 0) => tcp.syn(),
            ('S', _) => tcp.syn().ack(self.next[0]),
            ('F', _) => tcp.fin().ack(self.next[1 - side]),
            _ => tcp.ack(self.next[1 - side]),
        };
        self.next[side] = self.next[side].wrapping_add(bytes.len() as u32 + u32::from(flag != ' '));
        let mut packet = Vec::new();
        tcp.write(&mut packet, bytes).unwrap();
        packet
    }
}

pub const RAW_IP: u32 = 101;
/// 1 March 2026.
const START: u32 = 1_772_323_200;

pub fn pcap(packets: &[Packet]) -> Vec<u8> {
    pcap_of(RAW_IP, usize::MAX, packets)
}

/// The packets are a microsecond apart, and cut to `snap` bytes.
pub fn pcap_of(link: u32, snap: usize, packets: &[Packet]) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 262_144, link].map(u32::to_le_bytes).concat();
    for (index, packet) in packets.iter().enumerate() {
        let kept = &packet[..packet.len().min(snap)];
        file.extend([START, index as u32, kept.len() as u32, packet.len() as u32].map(u32::to_le_bytes).concat());
        file.extend(kept);
    }
    file
}

/// Big-endian, with times in 1,024ths of a second that count from an offset. The packets are half a second apart.
pub fn pcapng(packets: &[Packet]) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], data: &[u8]| {
        let length = (12 + 4 * words.len() + data.len().next_multiple_of(4)) as u32;
        let mut block: Vec<u8> = [kind, length].iter().chain(words).flat_map(|word| word.to_be_bytes()).collect();
        block.extend(data);
        block.resize(length as usize - 4, 0);
        [block, length.to_be_bytes().into()].concat()
    };
    let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 0x0001_0000, u32::MAX, u32::MAX], b"");
    file.extend(block(1, &[RAW_IP << 16, 0, 0x0009_0001, 0x8a00_0000, 0x000e_0008, 0, START, 0], b""));
    for (index, packet) in packets.iter().enumerate() {
        file.extend(block(6, &[0, 0, index as u32 * 512, packet.len() as u32, packet.len() as u32], packet));
    }
    file
}
