//! The Common and Combined layouts, with a virtual host before them or more fields after. This is the fast path.

use std::borrow::Cow;

use corewise_http::field::{decimal, members};
use memchr::{memchr, memchr_iter};

use super::Reading;
use crate::record::is_address;
use crate::text::{bracketed_time, is_escaped, method_and_target, quoted, stated, status, unescape, word};
use crate::{Parts, Record};

pub fn read(line: &[u8]) -> Reading {
    let (before, (time, precision), rest) = bracketed_time(line)?;
    let (request, mut rest) = request_line(rest.strip_prefix(b" \"")?)?;
    let (status, size) = (status(word(&mut rest)), word(&mut rest));
    let size = match size {
        // The line is cut short.
        [] => return None,
        // Apache writes this for an empty body.
        b"-" => Some(0),
        digits => decimal(digits),
    };
    let escaped = memchr(b'\\', line).is_some();
    let plain = |text| if escaped { unescape(text) } else { Cow::Borrowed(text) };
    let (request, (host, client)) = (plain(request), host_and_client(before));
    let (method, target) = method_and_target(&request);

    let (referer, agent) = (quoted(&mut rest), quoted(&mut rest));
    let forwarded = quoted(&mut rest).filter(|extra| members(extra).next().is_some_and(is_address));
    let values = [referer.and_then(stated).map(plain), agent.and_then(stated).map(plain), forwarded.map(plain)];
    let (mut headers, mut count): ([(&[u8], &[u8]); 3], _) = (Default::default(), 0);
    for (name, value) in ["Referer", "User-Agent", "X-Forwarded-For"].iter().zip(&values) {
        if let Some(value) = value {
            headers[count] = (name.as_bytes(), value);
            count += 1;
        }
    }
    let parts =
        Parts { time, client, method, host, target, headers: &headers[..count], status, size, ..Parts::default() };
    let record = Record::new(parts.with_forwarded_client()).map(|record| record.known_to(precision));
    Some((if agent.is_some() { "combined" } else { "common" }, record))
}

/// The request ends at the quote that the status follows, for old servers did not escape those within it.
fn request_line(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let before_status = |&at: &usize| {
        matches!(text[at + 1..], [b' ', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ', ..] | [b' ', b'-', b' ', ..])
    };
    let ends = || memchr_iter(b'"', text).filter(before_status);
    let end = ends().find(|&at| !is_escaped(text, at)).or_else(|| ends().next())?;
    Some((&text[..end], &text[end + 1..]))
}

/// The words before the time are `[prefix or host] client identity user`. The identity is nearly always `-`, and
/// the user may have spaces.
fn host_and_client(before: &[u8]) -> (&[u8], &[u8]) {
    if let Some(client) = before.strip_suffix(b" - - ").filter(|client| !client.contains(&b' ')) {
        return (b"", stated(client).unwrap_or_default());
    }
    let mut rest = before;
    let words = [(); 12].map(|()| word(&mut rest));
    let count = words.iter().take_while(|word| !word.is_empty()).count();
    let identity = (1..count).find(|&at| words[at] == b"-").unwrap_or(count.saturating_sub(2).max(1));
    match words[..identity] {
        [first, _, ..] if first.ends_with(b",") => (b"", &first[..first.len() - 1]),
        [host, client] => (host, client),
        _ => (b"", stated(words[identity - 1]).unwrap_or_default()),
    }
}
