//! The default text log of Envoy, and that of Istio, which has more fields after the flags and at the end.

use corewise_http::field::decimal;
use corewise_model::skip::SkipReason;

use super::line_start::LineStart;
use crate::client::Address;
use crate::entry::{EntryField, EntrySlot, ParsedLine, RequestEntry};
use crate::text::{field, quoted, word};

/// Istio has up to this many fields between the flags and the bytes received.
const MAX_DETAILS: usize = 4;

/// `[time] "request" status flags [details] received sent duration upstream-time "forwarded" "agent" "id" "authority"
/// "upstream" [cluster upstream-local downstream-local downstream-remote ...]`
#[inline]
pub fn read(line_start: &LineStart) -> Option<ParsedLine> {
    let mut rest = line_start.rest.trim_ascii_start();
    if !matches!(rest, [b'-' | b'A'..=b'Z', ..]) || line_start.time_text.get(4) != Some(&b'-') {
        return None;
    }
    let _flags = word(&mut rest);
    let is_count = |word: &[u8]| decimal(word).is_some();
    let _received = (0..=MAX_DETAILS).map(|_| field(&mut rest)).find(|word| is_count(word))?;
    let [sent, duration, upstream_time] = [(); 3].map(|()| field(&mut rest));
    let [forwarded, agent, _id, authority] = [(); 4].map(|()| quoted(&mut rest));
    let (forwarded, agent, authority) = (forwarded?, agent?, authority.filter(|name| !name.contains(&b' '))?);
    if !(is_count(sent) && is_count(duration) && (is_count(upstream_time) || upstream_time == b"-")) {
        return None;
    } else if line_start.request == b"- - -" {
        // A connection that was proxied as TCP.
        return Some(ParsedLine::new("envoy", Err(SkipReason::NotHttp)));
    }
    let [_upstream, _cluster, _upstream_local, local, remote] = [(); 5].map(|()| field(&mut rest));
    let mut entry = RequestEntry::default();
    entry.time = Some(line_start.time);
    if Address::parse(local).and(Address::parse(remote)).is_some() {
        entry.set(EntrySlot::Client, remote);
    }
    entry.set(EntrySlot::RequestLine, line_start.request);
    entry.set(EntrySlot::Host, authority);
    entry.set(EntrySlot::Status, line_start.status.map(|status| status.to_string()).unwrap_or_default().into_bytes());
    entry.set(EntrySlot::Size, sent);
    entry.set(EntryField::header(b"User-Agent"), agent);
    entry.set(EntryField::header(b"X-Forwarded-For"), forwarded);
    Some(ParsedLine::new("envoy", entry.finish()))
}
