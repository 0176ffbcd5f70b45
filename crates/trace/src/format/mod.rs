//! The trace format, which docs/trace-format.md describes: packed blocks of records, each behind a small header.

mod reader;
mod writer;

pub(crate) use reader::Reader;
pub use writer::Writer;

pub(crate) const MAGIC: &[u8] = b"\x89CWTRACE";
const VERSION: u32 = 1;
/// A full block and then the largest record fit in this.
const MOST_BLOCK_BYTES: usize = 17 << 20;

/// The bits of a record's first byte.
const SPREAD: u8 = 1;
const HAS_CONNECTION: u8 = 2;
const HAS_STATUS: u8 = 4;
const HAS_SIZE: u8 = 8;

/// One with no bytes ends the trace.
#[derive(Clone, Copy, Default)]
struct BlockHeader {
    packed_bytes: u32,
    plain_bytes: u32,
    /// The times of its first and last records, in microseconds since 1970.
    first: i64,
    last: i64,
}

impl BlockHeader {
    const BYTES: usize = 28;

    fn encode(self) -> Vec<u8> {
        let sizes = [self.packed_bytes, self.plain_bytes].map(u32::to_le_bytes);
        let mut bytes = [sizes.as_flattened(), [self.first, self.last].map(i64::to_le_bytes).as_flattened()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// None if it fails its check.
    fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let size = |at: usize| bytes[at..].first_chunk().copied().map(u32::from_le_bytes);
        let time = |at: usize| bytes[at..].first_chunk().copied().map(i64::from_le_bytes);
        let header = Self { packed_bytes: size(0)?, plain_bytes: size(4)?, first: time(8)?, last: time(16)? };
        let bounded = header.packed_bytes.max(header.plain_bytes) as usize <= MOST_BLOCK_BYTES;
        (bounded && size(24)? == crc32fast::hash(&bytes[..24])).then_some(header)
    }
}
