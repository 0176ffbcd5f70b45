//! A recorded request as stored in a playlist: ready to send, except for the target's own headers and cookies.

use std::time::Duration;

/// The size of an entry's fixed part: four 8-byte numbers and four 4-byte lengths.
pub const FIXED_BYTES: usize = 48;
const NUMBERS: usize = 4;

const STATUS: u64 = 0x3ff;
const TAKES_ANY_STATUS: u64 = 1 << 10;
const SIZE_SHIFT: u32 = 11;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Entry<'a> {
    /// The recorded time, from the start of its segment.
    pub micros: u64,
    /// Hashes that identify the client (for its cookies) and its connection.
    pub client: u64,
    pub connection: u64,
    pub expected: RecordedResponse,
    /// The request line and the header lines, each with its CRLF.
    pub line: &'a [u8],
    pub headers: &'a [u8],
    pub cookie: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RecordedResponse {
    pub status: Option<u16>,
    pub size: Option<u64>,
    /// A stand-in site cannot give the recorded response, so only a failure of the server counts against it.
    pub takes_any_status: bool,
}

/// An entry whose scheduled time has come.
pub struct ScheduledEntry<'a> {
    pub scheduled_at: Duration,
    /// The slot whose connections it uses.
    pub slot: usize,
    /// The key of its cookie jar.
    pub jar: u64,
    pub entry: Entry<'a>,
}

impl<'a> Entry<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let RecordedResponse { status, size, takes_any_status } = self.expected;
        let size = size.map_or(0, |size| size.min(1 << 50) + 1) << SIZE_SHIFT;
        let expected = size | (u64::from(takes_any_status) * TAKES_ANY_STATUS) | u64::from(status.unwrap_or(0));
        let pieces = [self.line, self.headers, self.cookie, self.body];
        out.extend([self.micros, self.client, self.connection, expected].map(u64::to_ne_bytes).as_flattened());
        out.extend(pieces.map(|piece| (piece.len() as u32).to_ne_bytes()).as_flattened());
        pieces.iter().for_each(|piece| out.extend_from_slice(piece));
    }

    /// The length of the entry at the start of `bytes`, once they hold its fixed part.
    #[inline]
    pub fn length(bytes: &[u8]) -> Option<usize> {
        Some(FIXED_BYTES + lengths(bytes)?.iter().sum::<usize>())
    }

    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let [micros, client, connection, expected] = bytes.as_chunks().0.first_chunk()?.map(u64::from_ne_bytes);
        let mut rest = bytes.get(FIXED_BYTES..)?;
        let [Some(line), Some(headers), Some(cookie), Some(body)] =
            lengths(bytes)?.map(|length| rest.split_off(..length))
        else {
            return None;
        };
        let expected = RecordedResponse {
            status: Some((expected & STATUS) as u16).filter(|&status| status > 0),
            size: (expected >> SIZE_SHIFT).checked_sub(1),
            takes_any_status: expected & TAKES_ANY_STATUS != 0,
        };
        Some(Self { micros, client, connection, expected, line, headers, cookie, body })
    }
}

#[inline]
fn lengths(bytes: &[u8]) -> Option<[usize; 4]> {
    Some(bytes.get(8 * NUMBERS..)?.as_chunks().0.first_chunk()?.map(|length| u32::from_ne_bytes(length) as usize))
}
