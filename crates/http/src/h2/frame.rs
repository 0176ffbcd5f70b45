//! Frames (RFC 9113, section 4): writing them, and splitting a byte stream into them.

/// The server violated the protocol, so the connection is unusable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server violated the HTTP/2 protocol")]
pub struct ProtocolError;

pub type Result<T> = std::result::Result<T, ProtocolError>;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x1;
pub const ACK: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// The default SETTINGS_MAX_FRAME_SIZE, which every peer accepts and corewise never raises.
pub const MAX_PAYLOAD: usize = 16_384;
const HEAD_BYTES: usize = 9;

pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.payload.len() as u32).to_be_bytes()[1..]);
        out.extend_from_slice(&[self.kind, self.flags]);
        out.extend_from_slice(&self.stream.to_be_bytes());
        out.extend_from_slice(self.payload);
    }

    /// The payload without padding or priority.
    pub fn content(&self) -> Result<&'a [u8]> {
        let mut content = self.payload;
        let has = |flag| self.flags & flag != 0 && self.kind != CONTINUATION;
        let padding = if has(PADDED) { usize::from(*content.split_off_first().ok_or(ProtocolError)?) } else { 0 };
        let priority = if has(PRIORITY) && self.kind == HEADERS { 5 } else { 0 };
        content.get(priority..content.len().checked_sub(padding).ok_or(ProtocolError)?).ok_or(ProtocolError)
    }

    /// The 31-bit number at the start of the payload.
    pub fn number(&self) -> Result<u32> {
        Ok(u32::from_be_bytes(*self.payload.first_chunk().ok_or(ProtocolError)?) & !(1 << 31))
    }
}

/// Splits a byte stream into frames. It copies only a frame that arrives in several pieces.
#[derive(Debug, Default)]
pub struct FrameReader {
    partial: Vec<u8>,
}

impl FrameReader {
    pub fn feed(&mut self, mut input: &[u8], mut each: impl FnMut(Frame) -> Result<()>) -> Result<()> {
        while !input.is_empty() {
            if self.partial.is_empty()
                && let Some(bytes) = input.split_off(..size(input)?)
            {
                each(parse_frame(bytes)?)?;
                continue;
            }
            let missing = size(&self.partial)? - self.partial.len();
            self.partial.extend_from_slice(input.split_off(..missing.min(input.len())).unwrap_or_default());
            if self.partial.len() == size(&self.partial)? {
                each(parse_frame(&self.partial)?)?;
                self.partial.clear();
            }
        }
        Ok(())
    }
}

/// The length of the frame at the start of `bytes`, or of a frame header if they are too short to tell.
fn size(bytes: &[u8]) -> Result<usize> {
    let length = bytes.first_chunk().map_or(0, |&[a, b, c]| u32::from_be_bytes([0, a, b, c]) as usize);
    if length > MAX_PAYLOAD { Err(ProtocolError) } else { Ok(HEAD_BYTES + length) }
}

fn parse_frame(bytes: &[u8]) -> Result<Frame<'_>> {
    let (&[_, _, _, kind, flags, a, b, c, d], payload) = bytes.split_first_chunk().ok_or(ProtocolError)?;
    Ok(Frame { kind, flags, stream: u32::from_be_bytes([a & 0x7f, b, c, d]), payload })
}
