//! Finds the status of a gRPC call, which is independent of the HTTP status.

use crate::field;

/// The status that gRPC's own clients give a call whose `grpc-status` is malformed or missing.
pub const UNKNOWN: u16 = 2;
const STATUS_FIELD: &[u8] = b"grpc-status:";

/// Parses the value of a `grpc-status` field.
pub fn status(value: &[u8]) -> u16 {
    field::decimal(value).and_then(|code| code.try_into().ok()).unwrap_or(UNKNOWN)
}

/// Where a response of some content type must have its `grpc-status`, unless that is in its head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trailers {
    /// In HTTP's trailers.
    Http,
    /// In the last frame of the content, as in gRPC-Web.
    Content,
}

impl Trailers {
    pub fn of(content_type: &[u8]) -> Option<Self> {
        match content_type.strip_prefix(b"application/grpc")? {
            [] | [b'+' | b';', ..] => Some(Self::Http),
            b"-web" | [b'-', b'w', b'e', b'b', b'+' | b';', ..] => Some(Self::Content),
            _ => None,
        }
    }
}

/// Finds the last `grpc-status` field in bytes that arrive in pieces. Trailers come last, so that one is theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatusScanner {
    trailers: Trailers,
    /// How many bytes of the field's name have just been seen.
    matched: usize,
    code: Option<u16>,
}

impl StatusScanner {
    pub fn new(trailers: Trailers) -> Self {
        Self { trailers, matched: 0, code: None }
    }

    /// Scans `bytes`, which are of the kind that `place` names, if this response has its trailers there.
    #[inline]
    pub fn feed(&mut self, place: Trailers, bytes: &[u8]) {
        if place != self.trailers {
            return;
        }
        for byte in bytes.iter().map(u8::to_ascii_lowercase) {
            match (STATUS_FIELD.get(self.matched), byte) {
                (Some(&expected), _) if byte == expected => self.matched += 1,
                (None, b' ') => continue,
                (None, b'0'..=b'9') => {
                    self.code = Some(self.code.unwrap_or(0).saturating_mul(10).saturating_add((byte - b'0').into()));
                    continue;
                }
                _ => self.matched = usize::from(byte == STATUS_FIELD[0]),
            }
            self.code = self.code.filter(|_| self.matched < STATUS_FIELD.len());
        }
    }

    pub fn status(&self) -> u16 {
        self.code.unwrap_or(UNKNOWN)
    }
}
