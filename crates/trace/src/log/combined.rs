//! The Common and Combined log formats, optionally with a virtual host before or more fields after, and the similar
//! logs of Python's servers. This is the fast path. From a line that only resembles them, only unambiguous fields are
//! taken.

use std::borrow::Cow;

use corewise_http::field::decimal;
use corewise_model::skip::MissingData;

use super::line_start::LineStart;
use super::names;
use crate::client::Address;
use crate::entry::{EntryField, ParsedLine};
use crate::text::{method_and_target, present, quoted, unescape, word};
use crate::{Record, RecordParts};

/// The style of a line's time, which hints at the server that wrote it.
#[derive(Clone, Copy, PartialEq)]
enum TimeStyle {
    /// `01/Mar/2026:10:00:00 +0100`
    Common,
    /// `01/Mar/2026 10:00:00`: Django, Flask and `http.server`.
    Python,
    Other,
}

/// Values are unescaped only if the line `has_escapes`.
pub fn read(line_start: &LineStart, has_escapes: bool) -> Option<ParsedLine> {
    let &LineStart { before, time: (time, precision), time_text, request, status, mut rest } = line_start;
    let style = match (time_text.get(2), time_text.get(11)) {
        (Some(b'/'), Some(b':')) => TimeStyle::Common,
        (Some(b'/'), Some(b' ')) => TimeStyle::Python,
        _ => TimeStyle::Other,
    };
    let origin = host_and_client(before);
    // Django logs no client.
    let has_known_start = origin.is_some() || style == TimeStyle::Python;
    let size_word = Some(word(&mut rest)).filter(|word| !word.is_empty())?;
    let stated_size = decimal(size_word);
    let further_counts = skip_numbers(&mut rest);
    let (referer, agent, forwarded) = trailing_headers(rest);
    let is_size_certain = match (size_word, further_counts) {
        (b"-", _) if style == TimeStyle::Other => false,
        (b"-", 2..) if status == Some(200) => false,
        (word, _) if stated_size.is_none() && word != b"-" => false,
        (_, 0) => true,
        // A duration may follow the size in a Common line. Anywhere else, either number could be the size.
        _ => style == TimeStyle::Common && has_known_start && !rest.starts_with(b"\""),
    };
    // `-` means an empty body to Apache, but Python's servers write it for any size.
    let size = if size_word == b"-" && style == TimeStyle::Common { Some(0) } else { stated_size };
    let size = size.filter(|_| is_size_certain);

    let plain = |text| if has_escapes { unescape(text) } else { Cow::Borrowed(text) };
    let (request, (host, client)) = (plain(request), origin.unwrap_or_else(|| (b"", any_address(before))));
    let (method, target) = method_and_target(&request);
    let values = [referer.and_then(present).map(plain), agent.and_then(present).map(plain), forwarded.map(plain)];
    let (mut headers, mut count): ([(&[u8], &[u8]); 3], _) = (Default::default(), 0);
    for (name, value) in ["Referer", "User-Agent", "X-Forwarded-For"].iter().zip(&values) {
        if let Some(value) = value {
            headers[count] = (name.as_bytes(), value);
            count += 1;
        }
    }
    let parts = RecordParts {
        time,
        client,
        method,
        host,
        target,
        headers: &headers[..count],
        status,
        size,
        ..RecordParts::default()
    };
    let (layout, missing) = match (has_known_start && is_size_certain, style, agent) {
        (false, ..) => ("other", Some(MissingData::Fields)),
        (true, TimeStyle::Python, None) => ("python", None),
        (true, _, None) => ("common", None),
        (true, _, Some(_)) => ("combined", None),
    };
    let record = Record::new(parts.with_real_client());
    Some(ParsedLine::new(layout, record.map(|record| (record.with_precision(precision), [missing, None]))))
}

/// Skips numbers and dashes, and returns how many were integers.
#[inline]
fn skip_numbers(rest: &mut &[u8]) -> usize {
    let mut integers = 0;
    loop {
        *rest = rest.trim_ascii_start();
        if !matches!(rest, [b'0'..=b'9' | b'-', ..]) {
            return integers;
        }
        let mut after = *rest;
        match word(&mut after) {
            number if decimal(number).is_some() => integers += 1,
            number if number.iter().filter(|byte| !byte.is_ascii_digit()).eq(b".") || number == b"-" => {}
            _ => return integers,
        }
        *rest = after;
    }
}

type HeaderValue<'a> = Option<&'a [u8]>;

/// Finds Referer, User-Agent and X-Forwarded-For. They usually come in that order, but a value's form overrides its
/// position.
#[inline]
fn trailing_headers(mut rest: &[u8]) -> (HeaderValue<'_>, HeaderValue<'_>, HeaderValue<'_>) {
    let (first, second) = (quoted(&mut rest), quoted(&mut rest));
    let is_client = |value: &&[u8]| {
        matches!(value, [b'0'..=b'9' | b'a'..=b'f' | b'[' | b':' | b'u', ..])
            && Address::first(value).is_some_and(Address::may_be_client)
    };
    let (referer, agent) = match (first, second) {
        (Some(first), _) if is_agent(first) && !second.is_some_and(is_agent) => {
            (second.filter(|second| second.starts_with(b"http")), Some(first))
        }
        _ => (first, second.filter(|second| !is_client(second))),
    };
    if rest.is_empty() && agent.is_some() && referer.is_some() {
        return (referer, agent, None);
    }
    let next = if agent == second { quoted(&mut rest).or_else(|| present(rest.trim_ascii())) } else { second };
    (referer, agent, next.filter(is_client).filter(|list| !list.contains(&b'"')).or_else(|| labelled_forwarding(rest)))
}

/// Whether it starts as `Mozilla/5.0` and `curl/8` do.
#[inline]
fn is_agent(value: &[u8]) -> bool {
    let name = value.iter().take_while(|byte| byte.is_ascii_alphabetic() || **byte == b'-').count();
    name > 0 && matches!(value[name..], [b'/', b'0'..=b'9', ..])
}

/// The value of a further field such as `xff="192.0.2.1"`.
#[inline]
fn labelled_forwarding(fields: &[u8]) -> HeaderValue<'_> {
    memchr::memchr_iter(b'=', fields).take(32).find_map(|at| {
        let EntryField::Header(name) = names::field(fields[..at].rsplit(|&byte| byte == b' ').next()?)? else {
            return None;
        };
        let mut after = &fields[at + 1..];
        let value = quoted(&mut after).unwrap_or_else(|| word(&mut after));
        Some(value)
            .filter(|value| (name.ends_with(b"-For") || name.ends_with(b"-IP")) && Address::first(value).is_some())
    })
}

/// Parses the words before the time as `[prefix or host] client identity user`. The identity is nearly always `-`, and
/// the user may have spaces.
#[inline]
fn host_and_client(before: &[u8]) -> Option<(&[u8], &[u8])> {
    if let Some(client) = before.strip_suffix(b" - - ").filter(|client| !client.contains(&b' ')) {
        return Some((b"", present(client).unwrap_or_default()));
    }
    let mut rest = before;
    let words = [(); 24].map(|()| word(&mut rest));
    let words = &words[..words.iter().take_while(|word| !word.is_empty()).count()];
    let is_address = |word: &[u8]| Address::parse(word).is_some();
    let dashes = || (1..words.len()).filter(|&at| words[at] == b"-");
    // Syslog's prefix may have dashes of its own.
    let after_address = dashes().find(|&at| is_address(words[at - 1]));
    let second_last = words.len().saturating_sub(2).max(1);
    let identity = after_address
        .or_else(|| words.get(second_last - 1).filter(|word| is_address(word)).map(|_| second_last))
        .or_else(|| dashes().next())
        .or_else(|| (words.len() == 3 && is_host(words[0])).then_some(1))?;
    // X-Forwarded-For may be logged beside the peer: as a list, in brackets, or as a public address before a private
    // one.
    let listed = words[..identity].iter().find(|word| word.ends_with(b",") && is_address(word));
    let is_public = |word| Address::parse(word).map(|address| address.is_public() && address.port.is_none());
    let (host, client): (&[u8], _) = match (listed, &words[..identity]) {
        (Some(first), _) => (b"", *first),
        (_, &[.., peer, b"(-)"]) => (b"", peer),
        (_, &[.., forwarded @ [b'(' | b'"', ..]]) => (b"", forwarded),
        (_, &[.., forwarded, peer]) if (is_public(forwarded), is_public(peer)) == (Some(true), Some(false)) => {
            (b"", forwarded)
        }
        (_, &[host, client]) if is_host(host) => (host, client),
        _ => (b"", words[identity - 1]),
    };
    let is_wrapped = matches!(client, [b'(' | b'"', ..] | [.., b',']);
    let address = is_wrapped.then(|| Address::parse(client)).flatten();
    Some((host, address.map_or(present(client).unwrap_or_default(), |address| address.text)))
}

/// A name or address, perhaps with a port, rather than a prefix such as `nginx:` or a time.
fn is_host(word: &[u8]) -> bool {
    let name =
        memchr::memrchr(b':', word).filter(|&at| decimal(&word[at + 1..]).is_some()).map_or(word, |at| &word[..at]);
    name != b"-" && (name.starts_with(b"[") || !name.contains(&b':'))
}

fn any_address(before: &[u8]) -> &[u8] {
    before.split(u8::is_ascii_whitespace).find_map(Address::parse).map_or(b"", |address| address.text)
}
