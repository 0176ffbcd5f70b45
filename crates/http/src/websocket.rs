//! The frames of a WebSocket (RFC 6455), as a client writes and reads them. A message is passed on in pieces, so its
//! length takes no memory.

const FINAL: u8 = 0x80;
const RESERVED_BITS: u8 = 0x70;
const MASKED: u8 = 0x80;
const MAX_CONTROL_BYTES: u64 = 125;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server violated the WebSocket protocol")]
pub struct BadFrame;

/// Appends a whole message or a control frame. `mask` must be one that the server cannot predict.
pub fn write_frame(opcode: Opcode, payload: &[u8], mask: [u8; 4], out: &mut Vec<u8>) {
    out.push(FINAL | opcode as u8);
    match u16::try_from(payload.len()) {
        Ok(length @ ..126) => out.push(MASKED | length as u8),
        Ok(length) => out.extend([MASKED | 126].into_iter().chain(length.to_be_bytes())),
        Err(_) => out.extend([MASKED | 127].into_iter().chain((payload.len() as u64).to_be_bytes())),
    }
    out.extend(mask);
    let start = out.len();
    out.extend_from_slice(payload);
    let (words, rest) = out[start..].as_chunks_mut();
    words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes());
    rest.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

/// Something that the server has sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    /// The next piece of a message, and whether the message ends with it.
    Data(&'a [u8], bool),
    Ping(&'a [u8]),
    /// It holds the close code, if there is one.
    Close(Option<u16>),
}

#[derive(Debug, Default)]
pub struct FrameReader {
    /// The frame's header while that is incomplete, and then a control frame's payload.
    kept: Vec<u8>,
    frame: Option<Header>,
    /// Whether a message has begun, and its last frame has not.
    is_fragmented: bool,
}

#[derive(Clone, Copy, Debug)]
struct Header {
    opcode: Opcode,
    is_final: bool,
    /// The bytes of the payload that are still to come.
    left: u64,
}

impl FrameReader {
    pub fn feed(&mut self, mut input: &[u8], mut each: impl FnMut(Part)) -> Result<(), BadFrame> {
        while !input.is_empty() {
            while self.frame.is_none() {
                let Some(&byte) = input.split_off_first() else { return Ok(()) };
                self.kept.push(byte);
                self.frame = self.header()?;
            }
            let Some(frame) = &mut self.frame else { break };
            let piece = input.split_off(..frame.left.min(input.len() as u64) as usize).unwrap_or_default();
            frame.left -= piece.len() as u64;
            let is_whole = frame.left == 0;
            match frame.opcode {
                Opcode::Continuation | Opcode::Text | Opcode::Binary => {
                    each(Part::Data(piece, is_whole && frame.is_final))
                }
                Opcode::Close | Opcode::Ping | Opcode::Pong => self.kept.extend_from_slice(piece),
            }
            if is_whole {
                match frame.opcode {
                    Opcode::Ping => each(Part::Ping(&self.kept)),
                    Opcode::Close => each(Part::Close(self.kept.first_chunk().map(|&code| u16::from_be_bytes(code)))),
                    _ => {}
                }
                self.kept.clear();
                self.frame = None;
            }
        }
        Ok(())
    }

    /// Takes the header out of the kept bytes, once it is complete.
    fn header(&mut self) -> Result<Option<Header>, BadFrame> {
        let (first, left) = match self.kept[..] {
            [_, second] if second & MASKED != 0 => return Err(BadFrame),
            [first, length @ ..126] => (first, length.into()),
            [first, 126, high, low] => (first, u16::from_be_bytes([high, low]).into()),
            [first, 127, a, b, c, d, e, f, g, h] => (first, u64::from_be_bytes([a, b, c, d, e, f, g, h])),
            _ => return Ok(None),
        };
        let is_final = first & FINAL != 0;
        let is_control = is_final && left <= MAX_CONTROL_BYTES;
        // No extension is offered, so none of the reserved bits may be set.
        let opcode = match first & (RESERVED_BITS | 0xf) {
            0 if self.is_fragmented => Opcode::Continuation,
            1 if !self.is_fragmented => Opcode::Text,
            2 if !self.is_fragmented => Opcode::Binary,
            8 if is_control => Opcode::Close,
            9 if is_control => Opcode::Ping,
            10 if is_control => Opcode::Pong,
            _ => return Err(BadFrame),
        };
        if matches!(opcode, Opcode::Continuation | Opcode::Text | Opcode::Binary) {
            self.is_fragmented = !is_final;
        }
        self.kept.clear();
        Ok(Some(Header { opcode, is_final, left }))
    }
}
