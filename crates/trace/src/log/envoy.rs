//! The default text log of Envoy, and that of Istio, which has more fields after the flags and at the end.

use corewise_http::field::decimal;
use corewise_model::trace::Skip;

use super::Reading;
use super::opening::Opening;
use crate::client::Address;
use crate::entry::{Entry, Field, Slot};
use crate::text::{field, quoted, word};

/// Istio has up to this many fields between the flags and the bytes received.
const MOST_DETAILS: usize = 4;

/// `[time] "request" status flags [details] received sent duration upstream-time "forwarded" "agent" "id" "authority"
/// "upstream" [cluster upstream-local downstream-local downstream-remote ...]`
#[inline]
pub fn read(opening: &Opening) -> Option<Reading> {
    let mut rest = opening.rest.trim_ascii_start();
    if !matches!(rest, [b'-' | b'A'..=b'Z', ..]) || opening.time_text.get(4) != Some(&b'-') {
        return None;
    }
    let _flags = word(&mut rest);
    let is_count = |word: &[u8]| decimal(word).is_some();
    let _received = (0..=MOST_DETAILS).map(|_| field(&mut rest)).find(|word| is_count(word))?;
    let [sent, duration, upstream_time] = [(); 3].map(|()| field(&mut rest));
    let [forwarded, agent, _id, authority] = [(); 4].map(|()| quoted(&mut rest));
    let (forwarded, agent, authority) = (forwarded?, agent?, authority.filter(|name| !name.contains(&b' '))?);
    if !(is_count(sent) && is_count(duration) && (is_count(upstream_time) || upstream_time == b"-")) {
        return None;
    } else if opening.request == b"- - -" {
        // A connection that was proxied as TCP.
        return Some(Reading::new("envoy", Err(Skip::NotHttp)));
    }
    let [_upstream, _cluster, _upstream_local, local, remote] = [(); 5].map(|()| field(&mut rest));
    let mut entry = Entry::default();
    entry.time = Some(opening.time);
    if Address::parse(local).and(Address::parse(remote)).is_some() {
        entry.set(Slot::Client, remote);
    }
    entry.set(Slot::RequestLine, opening.request);
    entry.set(Slot::Host, authority);
    entry.set(Slot::Status, opening.status.map(|status| status.to_string()).unwrap_or_default().into_bytes());
    entry.set(Slot::Size, sent);
    entry.set(Field::header(b"User-Agent"), agent);
    entry.set(Field::header(b"X-Forwarded-For"), forwarded);
    Some(Reading::new("envoy", entry.finish()))
}
