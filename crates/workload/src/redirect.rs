//! Makes the request that follows a redirect, as a browser does (RFC 9110, section 15.4), but only within the target.

use percent_encoding::percent_encode;
use url::{Position, Url};

use crate::request::{EncodedRequest, NOT_IN_TARGET, split_request};

/// A request fails if it is redirected more often than this.
pub const MAX_REDIRECTS: u8 = 10;

pub fn is_redirect(status: u16) -> bool {
    matches!(status, 301..=303 | 307 | 308)
}

/// The request to send next, still without its cookies and its body, and that body if it has one. None if `location` is on
/// another site, since load goes only to the target.
pub fn next_request<'a>(
    sent: &'a EncodedRequest,
    status: u16,
    location: &[u8],
    is_tls: bool,
) -> Option<(EncodedRequest, Option<&'a [u8]>)> {
    let (line, headers, body) = split_request(&sent.bytes);
    let is_named =
        |header: &[u8], name: &str| header.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes()));
    let mut words = str::from_utf8(line).ok()?.split(' ');
    let (method, target) = words.next().zip(words.next())?;
    let host = str::from_utf8(headers.clone().next()?.strip_prefix(b"Host: ")?).ok()?;
    let is_https = is_tls || headers.clone().any(|header| is_named(header, "x-forwarded-proto: https"));
    let here = Url::parse(&format!("http{}://{host}{target}", if is_https { "s" } else { "" })).ok()?;
    let there = here.join(&percent_encode(location.trim_ascii(), NOT_IN_TARGET).to_string()).ok()?;
    if there.origin() != here.origin() {
        return None;
    }
    let becomes_get = (status == 303 && !sent.is_head) || (status < 303 && method == "POST");
    let method = if becomes_get { "GET" } else { method };
    let mut bytes =
        format!("{method} {} HTTP/1.1\r\n", &there[Position::BeforePath..Position::AfterQuery]).into_bytes();
    let has_body = !becomes_get && headers.clone().any(|header| is_named(header, "content-length:"));
    let dropped = ["cookie:", if becomes_get { "content-" } else { "content-length:" }];
    for header in headers.filter(|header| !dropped.iter().any(|name| is_named(header, name))) {
        bytes.extend([header, b"\r\n"].concat());
    }
    Some((
        EncodedRequest { bytes, is_idempotent: sent.is_idempotent || becomes_get, ..*sent },
        has_body.then_some(body),
    ))
}
