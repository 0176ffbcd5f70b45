//! Frames (RFC 9113, section 4): their heads, and cutting a byte stream into them.

use super::Broken;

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

/// What every peer takes, and all that corewise says it takes.
pub const MOST_PAYLOAD: usize = 16_384;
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
    pub fn content(&self) -> Result<&'a [u8], Broken> {
        let mut content = self.payload;
        let has = |flag| self.flags & flag != 0 && self.kind != CONTINUATION;
        let padding = if has(PADDED) { usize::from(*content.split_off_first().ok_or(Broken)?) } else { 0 };
        let priority = if has(PRIORITY) && self.kind == HEADERS { 5 } else { 0 };
        content.get(priority..content.len().checked_sub(padding).ok_or(Broken)?).ok_or(Broken)
    }

    /// The 31-bit number at the start of the payload.
    pub fn number(&self) -> Result<u32, Broken> {
        Ok(u32::from_be_bytes(*self.payload.first_chunk().ok_or(Broken)?) & !(1 << 31))
    }
}

/// Copies only a frame that comes in more than one piece.
#[derive(Debug, Default)]
pub struct Cutter {
    partial: Vec<u8>,
}

impl Cutter {
    pub fn feed(&mut self, mut input: &[u8], mut each: impl FnMut(Frame) -> Result<(), Broken>) -> Result<(), Broken> {
        while !input.is_empty() {
            if self.partial.is_empty()
                && let Some(bytes) = input.split_off(..size(input)?)
            {
                each(whole(bytes)?)?;
                continue;
            }
            let missing = size(&self.partial)? - self.partial.len();
            self.partial.extend_from_slice(input.split_off(..missing.min(input.len())).unwrap_or_default());
            if self.partial.len() == size(&self.partial)? {
                each(whole(&self.partial)?)?;
                self.partial.clear();
            }
        }
        Ok(())
    }
}

/// How long the frame at the start of `bytes` is, as far as they tell.
fn size(bytes: &[u8]) -> Result<usize, Broken> {
    let length = bytes.first_chunk().map_or(0, |&[a, b, c]| u32::from_be_bytes([0, a, b, c]) as usize);
    if length > MOST_PAYLOAD { Err(Broken) } else { Ok(HEAD_BYTES + length) }
}

fn whole(bytes: &[u8]) -> Result<Frame<'_>, Broken> {
    let (&[_, _, _, kind, flags, a, b, c, d], payload) = bytes.split_first_chunk().ok_or(Broken)?;
    Ok(Frame { kind, flags, stream: u32::from_be_bytes([a & 0x7f, b, c, d]), payload })
}
