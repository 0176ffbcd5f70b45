//! The start that many text layouts share: `... [time] "request" status`.

use memchr::memchr_iter;

use crate::text::{bracketed_time, is_escaped, status, word};
use crate::time::ParsedTime;

/// The parsed start of a line.
pub struct LineStart<'a> {
    /// What precedes the time.
    pub before: &'a [u8],
    pub time: ParsedTime,
    /// The time as it is written.
    pub time_text: &'a [u8],
    /// The request line, still escaped.
    pub request: &'a [u8],
    pub status: Option<u16>,
    /// What follows the status.
    pub rest: &'a [u8],
}

impl<'a> LineStart<'a> {
    #[inline]
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let (before, time, rest) = bracketed_time(line)?;
        let time_text = &line[before.len() + 1..line.len() - rest.len() - 1];
        let (request, mut rest) = request_line(rest.trim_ascii_start().strip_prefix(b"\"")?)?;
        Some(Self { before, time, time_text, request, status: status(word(&mut rest)), rest })
    }
}

/// Splits after the request line. It ends at the quote before the status, since old servers did not escape quotes
/// within it.
fn request_line(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let before_status = |&at: &usize| {
        matches!(
            text[at + 1..],
            [b' ' | b'\t', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ' | b'\t', ..]
                | [b' ' | b'\t', b'-' | b'0', b' ' | b'\t', ..]
        )
    };
    let ends = || memchr_iter(b'"', text).filter(before_status);
    let end = ends().find(|&at| !is_escaped(text, at)).or_else(|| ends().next())?;
    Some((&text[..end], &text[end + 1..]))
}
