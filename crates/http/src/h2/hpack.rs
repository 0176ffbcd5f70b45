//! Header blocks (RFC 7541) without a dynamic table: corewise indexes nothing, and asks the server not to.

use crate::grpc::{self, Trailers};
use httlib_huffman::DecoderSpeed;

use super::frame::{ProtocolError, Result};

/// The names of the static table, from index 1.
const NAMES: &str = ":authority :method :method :path :path :scheme :scheme :status :status :status :status :status \
    :status :status accept-charset accept-encoding accept-language accept-ranges accept access-control-allow-origin \
    age allow authorization cache-control content-disposition content-encoding content-language content-length \
    content-location content-range content-type cookie date etag expect expires from host if-match if-modified-since \
    if-none-match if-range if-unmodified-since last-modified link location max-forwards proxy-authenticate \
    proxy-authorization range referer refresh retry-after server set-cookie strict-transport-security \
    transfer-encoding user-agent vary via www-authenticate";
const STATIC_ENTRIES: usize = 61;
const AUTHORITY: usize = 1;
const METHOD: usize = 2;
const PATH: usize = 4;
const SCHEME_HTTP: u8 = 6;
const STATUS: std::ops::RangeInclusive<usize> = 8..=14;
const STATUSES: [u64; 7] = [200, 204, 206, 304, 400, 404, 500];
const CONTENT_LENGTH: usize = 28;
const CONTENT_TYPE: usize = 31;
/// The instruction that sets the size of the dynamic table to zero. It is allowed only at the start of a block.
pub const EMPTY_TABLE: u8 = 0x20;

/// A field name, plain and Huffman-coded, so that it is recognised without decompressing every name.
type Name = [&'static [u8]; 2];
const STATUS_NAME: Name = [b":status", b"\xb8\x84\x8d\x36\xa3"];
const LENGTH_NAME: Name = [b"content-length", b"\x21\xea\x49\x6a\x4a\xd4\x16\xa9\x93\x3f"];
const GRPC_STATUS_NAME: Name = [b"grpc-status", b"\x9a\xca\xc8\xb2\x12\x34\xda\x8f"];
/// How `application/grpc` begins, so that no other content type needs decompressing.
const GRPC_TYPE_PREFIX: Name = [b"application/grpc", b"\x1d\x75\xd0\x62\x0d\x26\x3d\x4c\x4d\x65"];

/// Fields that belong to an HTTP/1.1 connection, and make an HTTP/2 request malformed.
const HOP_BY_HOP: [&str; 5] = ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

/// Writes the head of an HTTP/1.1 request, whose first field is Host, as a header block. Returns its body.
pub fn encode<'a>(request: &'a [u8], secure: bool, out: &mut Vec<u8>) -> &'a [u8] {
    let mut rest = request;
    let mut line = || {
        let end = memchr::memchr(b'\n', rest)?;
        let line = rest[..end].trim_ascii_end();
        rest = &rest[end + 1..];
        (!line.is_empty()).then_some(line)
    };
    let mut words = line().unwrap_or_default().split(|&byte| byte == b' ');
    match words.next().unwrap_or_default() {
        b"GET" => out.push(0x80 | METHOD as u8),
        method => literal(METHOD, method, out),
    }
    out.push(0x80 | (SCHEME_HTTP + u8::from(secure)));
    literal(PATH, words.next().unwrap_or_default(), out);
    while let Some((name, value)) = line().and_then(|line| line.split_at_checked(memchr::memchr(b':', line)?)) {
        if name.eq_ignore_ascii_case(b"host") {
            literal(AUTHORITY, value[1..].trim_ascii(), out);
        } else if !HOP_BY_HOP.iter().any(|hop| name.eq_ignore_ascii_case(hop.as_bytes())) {
            out.push(0);
            put_integer(name.len(), 7, out);
            out.extend(name.iter().map(u8::to_ascii_lowercase));
            put_string(value[1..].trim_ascii(), out);
        }
    }
    rest
}

fn literal(name: usize, value: &[u8], out: &mut Vec<u8>) {
    put_integer(name, 4, out);
    put_string(value, out);
}

fn put_string(text: &[u8], out: &mut Vec<u8>) {
    put_integer(text.len(), 7, out);
    out.extend_from_slice(text);
}

fn put_integer(number: usize, bits: u32, out: &mut Vec<u8>) {
    let full = (1 << bits) - 1;
    out.push(number.min(full) as u8);
    if let Some(mut rest) = number.checked_sub(full) {
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

/// The fields that frame a response or decide whether it succeeded.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct FramingFields {
    pub status: Option<u64>,
    pub length: Option<u64>,
    pub grpc_status: Option<u16>,
    pub grpc_trailers: Option<Trailers>,
}

/// Decodes a header block, and passes its fields to `each`. Without `each`, only the framing fields are decompressed.
pub fn decode(mut block: &[u8], mut each: Option<impl FnMut(&str, &[u8])>) -> Result<FramingFields> {
    let (mut framing, mut name_space, mut value_space) = (FramingFields::default(), Vec::new(), Vec::new());
    while let Some(&first) = block.first() {
        let index = match first {
            0x80.. => {
                let index =
                    integer(&mut block, 7).filter(|index| (1..=STATIC_ENTRIES).contains(index)).ok_or(ProtocolError)?;
                framing.status = framing.status.or(STATUS.contains(&index).then(|| STATUSES[index - STATUS.start()]));
                continue;
            }
            0x40.. => integer(&mut block, 6),
            0x20.. => {
                integer(&mut block, 5).ok_or(ProtocolError)?;
                continue;
            }
            _ => integer(&mut block, 4),
        };
        let index = index.filter(|&index| index <= STATIC_ENTRIES).ok_or(ProtocolError)?;
        let name = if index == 0 { Some(StringLiteral::take(&mut block)?) } else { None };
        let value = StringLiteral::take(&mut block)?;
        let is = |known: Name| name.is_some_and(|name| name.bytes == known[usize::from(name.is_compressed)]);
        if STATUS.contains(&index) || is(STATUS_NAME) {
            framing.status = crate::field::decimal(value.plain(&mut value_space)?);
            continue;
        } else if index == CONTENT_LENGTH || is(LENGTH_NAME) {
            framing.length = crate::field::decimal(value.plain(&mut value_space)?);
        } else if is(GRPC_STATUS_NAME) {
            framing.grpc_status = Some(grpc::status(value.plain(&mut value_space)?));
        } else if index == CONTENT_TYPE && value.bytes.starts_with(GRPC_TYPE_PREFIX[usize::from(value.is_compressed)]) {
            framing.grpc_trailers = Trailers::of(value.plain(&mut value_space)?);
        }
        if let Some(each) = &mut each {
            let name = match name {
                Some(name) => str::from_utf8(name.plain(&mut name_space)?).ok(),
                None => NAMES.split(' ').nth(index - 1),
            };
            each(name.ok_or(ProtocolError)?, value.plain(&mut value_space)?);
        }
    }
    Ok(framing)
}

#[derive(Clone, Copy)]
struct StringLiteral<'a> {
    bytes: &'a [u8],
    is_compressed: bool,
}

impl<'a> StringLiteral<'a> {
    fn take(block: &mut &'a [u8]) -> Result<Self> {
        let is_compressed = *block.first().ok_or(ProtocolError)? >= 0x80;
        let length = integer(block, 7).ok_or(ProtocolError)?;
        Ok(Self { bytes: block.split_off(..length).ok_or(ProtocolError)?, is_compressed })
    }

    fn plain(self, space: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if !self.is_compressed {
            return Ok(self.bytes);
        }
        space.clear();
        httlib_huffman::decode(self.bytes, space, DecoderSpeed::FourBits).or(Err(ProtocolError))?;
        Ok(space)
    }
}

fn integer(block: &mut &[u8], bits: u32) -> Option<usize> {
    let full = (1 << bits) - 1;
    let mut number = usize::from(*block.split_off_first()?) & full;
    if number < full {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = usize::from(*block.split_off_first()?);
        number += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(block: &[u8]) -> (FramingFields, Vec<String>) {
        let mut fields = Vec::new();
        let each = |name: &str, value: &[u8]| fields.push(format!("{name}: {}", String::from_utf8_lossy(value)));
        (decode(block, Some(each)).unwrap(), fields)
    }

    #[test]
    fn compressed_fields_are_read() {
        // The first two fields of RFC 7541, C.6.1.
        let (framing, fields) = fields(b"\x48\x82\x64\x02\x58\x85\xae\xc3\x77\x1a\x4b");
        assert_eq!((framing.status, fields), (Some(302), vec!["cache-control: private".to_owned()]));
        assert_eq!(NAMES.split(' ').count(), STATIC_ENTRIES);
    }

    #[test]
    fn the_compressed_names_are_those_of_the_plain_ones() {
        for [plain, compressed] in [STATUS_NAME, LENGTH_NAME, GRPC_STATUS_NAME] {
            let mut expected = Vec::new();
            httlib_huffman::encode(plain, &mut expected).unwrap();
            assert_eq!(compressed, expected);
        }
    }

    #[test]
    fn a_request_keeps_its_fields_and_loses_those_of_the_connection() {
        let long = "v".repeat(20_000);
        let request = format!("PUT /a HTTP/1.1\r\nHost: h:1\r\nConnection: close\r\nX-Long: {long}\r\n\r\nbody\n");
        let mut block = Vec::new();
        assert_eq!(encode(request.as_bytes(), true, &mut block), b"body\n");
        assert_eq!(fields(&block).1, [":method: PUT", ":path: /a", ":authority: h:1", &format!("x-long: {long}")]);
    }
}
