//! What both directions share: the static table, integers and strings.

use httlib_huffman::DecoderSpeed;
use httlib_huffman::encoder::table::ENCODE_TABLE;

use crate::h2::frame::{ProtocolError, Result};

/// The default size of a dynamic table, which corewise never raises.
pub const TABLE_BYTES: usize = 4096;
/// What an entry counts for in a dynamic table, besides its name and value.
pub const ENTRY_OVERHEAD: usize = 32;

/// The static table, from index 1.
#[rustfmt::skip]
pub const STATIC_TABLE: [(&str, &str); 61] = [
    (":authority", ""), (":method", "GET"), (":method", "POST"), (":path", "/"), (":path", "/index.html"),
    (":scheme", "http"), (":scheme", "https"), (":status", "200"), (":status", "204"), (":status", "206"),
    (":status", "304"), (":status", "400"), (":status", "404"), (":status", "500"), ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"), ("accept-language", ""), ("accept-ranges", ""), ("accept", ""),
    ("access-control-allow-origin", ""), ("age", ""), ("allow", ""), ("authorization", ""), ("cache-control", ""),
    ("content-disposition", ""), ("content-encoding", ""), ("content-language", ""), ("content-length", ""),
    ("content-location", ""), ("content-range", ""), ("content-type", ""), ("cookie", ""), ("date", ""), ("etag", ""),
    ("expect", ""), ("expires", ""), ("from", ""), ("host", ""), ("if-match", ""), ("if-modified-since", ""),
    ("if-none-match", ""), ("if-range", ""), ("if-unmodified-since", ""), ("last-modified", ""), ("link", ""),
    ("location", ""), ("max-forwards", ""), ("proxy-authenticate", ""), ("proxy-authorization", ""), ("range", ""),
    ("referer", ""), ("refresh", ""), ("retry-after", ""), ("server", ""), ("set-cookie", ""),
    ("strict-transport-security", ""), ("transfer-encoding", ""), ("user-agent", ""), ("vary", ""), ("via", ""),
    ("www-authenticate", ""),
];

/// Writes a number in the low `bits` of a byte whose other bits are `prefix`, and in further bytes as needed.
pub fn put_integer(prefix: u8, bits: u32, number: usize, out: &mut Vec<u8>) {
    let full = (1 << bits) - 1;
    out.push(prefix | number.min(full) as u8);
    if let Some(mut rest) = number.checked_sub(full) {
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

#[inline]
pub fn take_integer(block: &mut &[u8], bits: u32) -> Result<usize> {
    let full = (1 << bits) - 1;
    let mut number = usize::from(*block.split_off_first().ok_or(ProtocolError)?) & full;
    if number < full {
        return Ok(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = usize::from(*block.split_off_first().ok_or(ProtocolError)?);
        number += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(ProtocolError)
}

/// Writes a string, in the Huffman code if that is shorter.
pub fn put_string(text: &[u8], out: &mut Vec<u8>) {
    let codes = text.iter().map(|&byte| ENCODE_TABLE[usize::from(byte)]);
    let length = codes.clone().map(|(bits, _)| usize::from(bits)).sum::<usize>().div_ceil(8);
    if length >= text.len() {
        put_integer(0, 7, text.len(), out);
        return out.extend_from_slice(text);
    }
    put_integer(0x80, 7, length, out);
    let (mut pending, mut count) = (0_u64, 0);
    for (bits, code) in codes {
        (pending, count) = (pending << bits | u64::from(code), count + bits);
        while count >= 8 {
            count -= 8;
            out.push((pending >> count) as u8);
        }
    }
    out.extend((count > 0).then(|| (pending << (8 - count)) as u8 | 0xff >> count));
}

#[derive(Clone, Copy, PartialEq)]
pub struct StringLiteral<'a> {
    pub bytes: &'a [u8],
    pub is_compressed: bool,
}

impl<'a> StringLiteral<'a> {
    #[inline]
    pub fn take(block: &mut &'a [u8]) -> Result<Self> {
        let is_compressed = *block.first().ok_or(ProtocolError)? >= 0x80;
        let length = take_integer(block, 7)?;
        Ok(Self { bytes: block.split_off(..length).ok_or(ProtocolError)?, is_compressed })
    }

    pub fn plain(self, space: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if !self.is_compressed {
            return Ok(self.bytes);
        }
        space.clear();
        httlib_huffman::decode(self.bytes, space, DecoderSpeed::FourBits).or(Err(ProtocolError))?;
        Ok(space)
    }
}
