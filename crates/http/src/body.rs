//! Finds the end of a message body incrementally, without buffering it.

/// The part of a body that has not been read yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Length(u64),
    Chunked(Chunk),
    UntilClose,
}

/// The state of the parser for the chunked transfer coding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chunk {
    SizeStart,
    Size(u64),
    Extension(u64),
    SizeLineFeed(u64),
    Data(u64),
    DataReturn,
    DataLineFeed,
    TrailerStart,
    Trailer,
    LastLineFeed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the chunked coding is broken")]
pub struct BadChunk;

impl Body {
    pub const CHUNKED: Self = Self::Chunked(Chunk::SizeStart);
    pub const DONE: Self = Self::Length(0);

    /// Passes the content within `input` to `content`, and returns how many bytes of `input` belong to this body.
    #[inline]
    pub fn feed(&mut self, input: &[u8], mut content: impl FnMut(&[u8])) -> Result<usize, BadChunk> {
        let mut rest = input;
        while let (false, Some((&byte, after))) = (self.is_done(), rest.split_first()) {
            match (self.content_ahead(), *self) {
                (0, Self::Chunked(chunk)) => (*self, rest) = (chunk.after(byte)?, after),
                (ahead, _) => {
                    let (data, after) = rest.split_at(ahead.min(rest.len() as u64) as usize);
                    content(data);
                    self.skip(data.len() as u64);
                    rest = after;
                }
            }
        }
        Ok(input.len() - rest.len())
    }

    /// How many of the next bytes are content, which a reader may discard unread and report to [`Self::skip`].
    #[inline]
    pub fn content_ahead(&self) -> u64 {
        match *self {
            Self::Length(left) | Self::Chunked(Chunk::Data(left)) => left,
            Self::Chunked(_) => 0,
            Self::UntilClose => u64::MAX,
        }
    }

    #[inline]
    pub fn skip(&mut self, bytes: u64) {
        match self {
            Self::Chunked(Chunk::Data(left)) if *left <= bytes => *self = Self::Chunked(Chunk::DataReturn),
            Self::Length(left) | Self::Chunked(Chunk::Data(left)) => *left = left.saturating_sub(bytes),
            Self::Chunked(_) | Self::UntilClose => {}
        }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        *self == Self::DONE
    }
}

impl Chunk {
    fn after(self, byte: u8) -> Result<Body, BadChunk> {
        let digit = char::from(byte).to_digit(16).map(u64::from);
        Ok(Body::Chunked(match (self, byte, digit) {
            (Self::SizeStart, _, Some(digit)) => Self::Size(digit),
            (Self::Size(size), _, Some(digit)) => Self::Size(size.checked_mul(16).ok_or(BadChunk)? + digit),
            (Self::Size(size) | Self::Extension(size), b'\r', _) => Self::SizeLineFeed(size),
            (Self::Size(size), b';' | b' ' | b'\t', _) => Self::Extension(size),
            (Self::Extension(_), b'\n', _) => return Err(BadChunk),
            (Self::Extension(size), ..) => Self::Extension(size),
            (Self::SizeLineFeed(0) | Self::Trailer, b'\n', _) => Self::TrailerStart,
            (Self::SizeLineFeed(size), b'\n', _) => Self::Data(size),
            (Self::DataReturn, b'\r', _) => Self::DataLineFeed,
            (Self::DataLineFeed, b'\n', _) => Self::SizeStart,
            (Self::TrailerStart, b'\r', _) => Self::LastLineFeed,
            (Self::TrailerStart, b'\n', _) => return Err(BadChunk),
            (Self::TrailerStart | Self::Trailer, ..) => Self::Trailer,
            (Self::LastLineFeed, b'\n', _) => return Ok(Body::DONE),
            _ => return Err(BadChunk),
        }))
    }
}
