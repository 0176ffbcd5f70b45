//! The logs of AWS: application and classic load balancers, and S3.

use corewise_model::skip::SkipReason;

use crate::entry::{EntryField, EntrySlot, ParsedLine, RequestEntry};
use crate::text::{bracketed_time, field, is_count_or_dash, quoted, unescape, word};
use crate::time;

/// `[type] time balancer client:port target:port` three timers `status target-status received sent "request" "agent"`
/// and in an application balancer's log seven more fields, of which the last is when the request came.
pub fn balancer(mut line: &[u8]) -> Option<ParsedLine> {
    let logged = time::parse(word(&mut line)).or_else(|| time::parse(word(&mut line)))?;
    let [_balancer, peer, _target, timers @ .., status, target_status, received, size] =
        [(); 10].map(|()| word(&mut line));
    let is_timer = |timer: &&[u8]| timer.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'));
    if !(timers.iter().all(is_timer) && [status, target_status, received, size].into_iter().all(is_count_or_dash)) {
        return None;
    }
    let mut entry = RequestEntry::with_peer(peer)?;
    entry.set(EntrySlot::Status, status);
    entry.set(EntrySlot::Size, size);
    entry.set(EntrySlot::RequestLine, unescape(quoted(&mut line)?));
    entry.set(EntryField::header(b"User-Agent"), unescape(quoted(&mut line).unwrap_or_default()));
    let [_cipher, _protocol, _group, _trace, _domain, _certificate, _priority, created] =
        [(); 8].map(|()| field(&mut line));
    entry.time = time::parse(created).or(Some(logged));
    Some(ParsedLine::new("aws", entry.finish()))
}

/// `owner bucket [time] client requester id operation key "request" status error sent object-size` two timers
/// `"referer" "agent" version host-id signature cipher authentication host`
pub fn s3(line: &[u8]) -> Option<ParsedLine> {
    let (_, time, mut rest) = bracketed_time(line)?;
    let [client, _requester, _id, operation, _key] = [(); 5].map(|()| word(&mut rest));
    let [request, status, _error, sent, object_size, _, _, referer, agent, .., host] =
        [(); 15].map(|()| field(&mut rest));
    let is_operation = operation.first().is_some_and(u8::is_ascii_uppercase) && operation.contains(&b'.');
    if !(is_operation && [status, sent, object_size].into_iter().all(is_count_or_dash)) {
        return None;
    } else if request == b"-" {
        // An internal operation of S3, such as expiring an object.
        return Some(ParsedLine::new("s3", Err(SkipReason::NotHttp)));
    }
    let mut entry = RequestEntry::default();
    entry.time = Some(time);
    entry.set(EntrySlot::Client, client);
    entry.set(EntrySlot::RequestLine, request);
    entry.set(EntrySlot::Host, host);
    entry.set(EntrySlot::Status, status);
    entry.set(EntrySlot::Size, if sent == b"-" { b"0" } else { sent });
    entry.set(EntryField::header(b"Referer"), referer);
    entry.set(EntryField::header(b"User-Agent"), agent);
    Some(ParsedLine::new("s3", entry.finish()))
}
