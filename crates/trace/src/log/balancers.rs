//! The logs of load balancers: HAProxy's HTTP log, and AWS's application and classic balancers.

use corewise_http::field::decimal;

use super::Reading;
use crate::entry::{Entry, Field, Slot};
use crate::text::{bracketed_time, hex, quoted, unescape, word};
use crate::time;

/// `[prefix] client:port [time] frontend backend/server timers status bytes ... "request"`
pub fn haproxy(line: &[u8]) -> Reading {
    let (before, time, mut rest) = bracketed_time(line)?;
    let [_frontend, _server, timers, status, size] = [(); 5].map(|()| word(&mut rest));
    if timers.iter().filter(|&&byte| byte == b'/').count() != 4 {
        return None;
    }
    // Quotes in the captured headers are written as #22, so the first is that of the request.
    let request = quoted(&mut &rest[memchr::memchr(b'"', rest)?..])?;
    let mut entry = with_peer(before.trim_ascii_end().rsplit(|&byte| byte == b' ').next()?)?;
    entry.time = Some(time);
    entry.set(Slot::Status, status);
    entry.set(Slot::Size, size);
    entry.set(Slot::RequestLine, without_hashes(request));
    Some(("haproxy", entry.finish()))
}

/// `[type] time balancer client:port target:port` three timers `status target-status received sent "request" "agent"`
pub fn aws(mut line: &[u8]) -> Reading {
    let time = time::parse(word(&mut line)).or_else(|| time::parse(word(&mut line)))?;
    let [_balancer, peer, _target, _, _, _, status, _, _received, size] = [(); 10].map(|()| word(&mut line));
    let mut entry = with_peer(peer)?;
    entry.time = Some(time);
    entry.set(Slot::Status, status);
    entry.set(Slot::Size, size);
    entry.set(Slot::RequestLine, unescape(quoted(&mut line)?));
    entry.set(Field::header(b"User-Agent"), unescape(quoted(&mut line).unwrap_or_default()));
    Some(("aws", entry.finish()))
}

/// Both write an IPv6 address and its port with no brackets.
fn with_peer(peer: &[u8]) -> Option<Entry<'_>> {
    let colon = memchr::memrchr(b':', peer).filter(|&colon| decimal(&peer[colon + 1..]).is_some())?;
    let mut entry = Entry::default();
    entry.set(Slot::Client, &peer[..colon]);
    entry.set(Slot::Connection, &peer[colon + 1..]);
    Some(entry)
}

/// HAProxy writes an awkward byte as `#` and two hexadecimal digits.
fn without_hashes(text: &[u8]) -> Vec<u8> {
    let mut pieces = text.split(|&byte| byte == b'#');
    let mut plain = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (byte, digits) = hex(piece, 2).map_or((b'#', 0), |byte| (byte as u8, 2));
        plain.push(byte);
        plain.extend_from_slice(&piece[digits..]);
    }
    plain
}
