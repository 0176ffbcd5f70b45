//! Tries each text layout on a line.

use corewise_model::skip::SkipReason;

use super::line_start::LineStart;
use super::{aws, combined, envoy, haproxy, heroku};
use crate::entry::ParsedLine;
use crate::time;

const ESCAPE: u8 = 0x1b;

/// Parses a line in any of the text layouts that need no header.
#[inline]
pub fn read(line: &[u8]) -> Option<ParsedLine> {
    let has_escapes = memchr::memchr2(ESCAPE, b'\\', line).is_some();
    let uncoloured = has_escapes.then(|| without_colours(line));
    let line = uncoloured.as_deref().unwrap_or(line);
    let opened = LineStart::of(line)
        .and_then(|line_start| envoy::read(&line_start).or_else(|| combined::read(&line_start, has_escapes)));
    opened.or_else(|| {
        [haproxy::read, aws::balancer, aws::s3, heroku::read, ambiguous_date].iter().find_map(|read| read(line))
    })
}

/// A line with `[03/04/2026 10:00:01] "request"`, whose date could have the day or the month first.
fn ambiguous_date(line: &[u8]) -> Option<ParsedLine> {
    let before = &line[..memchr::memmem::find(line, b"] \"")?];
    let time = &before[memchr::memrchr(b'[', before)? + 1..];
    (time::read(time) == Err(SkipReason::AmbiguousDate))
        .then(|| ParsedLine::new("other", Err(SkipReason::AmbiguousDate)))
}

/// Development servers and `docker compose logs` colour their lines, even in a file.
fn without_colours(line: &[u8]) -> Vec<u8> {
    let mut pieces = line.split(|&byte| byte == ESCAPE);
    let mut plain = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let code = piece.iter().take_while(|byte| matches!(byte, b'[' | b';' | b'0'..=b'9')).count();
        match piece[code..].strip_prefix(b"m") {
            Some(text) => plain.extend_from_slice(text),
            None => plain.extend([ESCAPE].iter().chain(piece)),
        }
    }
    plain
}
