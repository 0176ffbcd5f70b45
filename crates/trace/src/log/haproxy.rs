//! HAProxy's HTTP log.

use crate::client::Address;
use crate::entry::{EntryField, EntrySlot, ParsedLine, RequestEntry};
use crate::text::{bracketed_time, hex, is_count_or_dash, quoted, word};

/// `[prefix] client:port [time] frontend backend/server timers status bytes ... {captured|headers} "request"`
pub fn read(line: &[u8]) -> Option<ParsedLine> {
    let (before, time, mut rest) = bracketed_time(line)?;
    let [_frontend, _server, timers, status, size] = [(); 5].map(|()| word(&mut rest));
    if timers.iter().filter(|&&byte| byte == b'/').count() != 4 || !(is_count_or_dash(status) || status == b"-1") {
        return None;
    }
    // Quotes in the captured headers are written as #22, so the first is that of the request.
    let (captures, mut request) = rest.split_at(memchr::memchr(b'"', rest)?);
    let mut entry = RequestEntry::with_peer(before.trim_ascii_end().rsplit(|&byte| byte == b' ').next()?)?;
    entry.time = Some(time);
    entry.set(EntrySlot::Status, status);
    entry.set(EntrySlot::Size, size);
    entry.set(EntrySlot::RequestLine, unescape_hashes(quoted(&mut request)?));
    entry.set(EntryField::header(b"X-Forwarded-For"), forwarded(captures).unwrap_or_default());
    Some(ParsedLine::new("haproxy", entry.finish()))
}

/// Captured headers have no names. One that begins with a public address is taken for X-Forwarded-For.
fn forwarded(captures: &[u8]) -> Option<&[u8]> {
    let of_request = captures.split(|byte| b"{}".contains(byte)).nth(1)?;
    let is_client = |address: Address| address.is_public() && address.port.is_none();
    of_request.split(|&byte| byte == b'|').find(|value| Address::first(value).is_some_and(is_client))
}

/// Decodes HAProxy's escapes, which are `#` and two hexadecimal digits.
fn unescape_hashes(text: &[u8]) -> Vec<u8> {
    let mut pieces = text.split(|&byte| byte == b'#');
    let mut plain = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (byte, digits) = hex(piece, 2).map_or((b'#', 0), |byte| (byte as u8, 2));
        plain.push(byte);
        plain.extend_from_slice(&piece[digits..]);
    }
    plain
}
