//! The trace format: compressed blocks of records, each after a small header.
//! docs/reference/trace-format.md specifies it.

mod reader;
mod writer;

pub(crate) use reader::TraceReader;
pub use writer::TraceWriter;

pub(crate) const MAGIC: &[u8] = b"\x89CWTRACE";
const VERSION: u32 = 1;
/// Enough for a full block plus the largest record.
const MAX_BLOCK_BYTES: usize = 17 << 20;

/// The bits of a record's first byte.
const SPREAD: u8 = 1;
const HAS_CONNECTION: u8 = 2;
const HAS_STATUS: u8 = 4;
const HAS_SIZE: u8 = 8;

/// The header of a block. An empty block marks the end of the trace.
#[derive(Clone, Copy, Default)]
struct BlockHeader {
    compressed_bytes: u32,
    uncompressed_bytes: u32,
    /// The times of its first and last records, in microseconds since 1970.
    first: i64,
    last: i64,
}

impl BlockHeader {
    const BYTES: usize = 28;

    fn encode(self) -> Vec<u8> {
        let sizes = [self.compressed_bytes, self.uncompressed_bytes].map(u32::to_le_bytes);
        let mut bytes = [sizes.as_flattened(), [self.first, self.last].map(i64::to_le_bytes).as_flattened()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// None if the checksum is wrong or a size is over the limit.
    fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let size = |at: usize| bytes[at..].first_chunk().copied().map(u32::from_le_bytes);
        let time = |at: usize| bytes[at..].first_chunk().copied().map(i64::from_le_bytes);
        let header =
            Self { compressed_bytes: size(0)?, uncompressed_bytes: size(4)?, first: time(8)?, last: time(16)? };
        let bounded = header.compressed_bytes.max(header.uncompressed_bytes) as usize <= MAX_BLOCK_BYTES;
        (bounded && size(24)? == crc32fast::hash(&bytes[..24])).then_some(header)
    }
}
