//! Reads a `Set-Cookie` header, and rejects what a browser rejects (RFC 6265bis, sections 5.6 and 5.7).

use jiff::{SignedDuration, Timestamp};

use super::{RequestUrl, date};

/// The limit for a cookie's name and value together.
const MAX_BYTES: usize = 4096;
const MAX_ATTRIBUTE_BYTES: usize = 1024;

pub struct SetCookie<'a> {
    /// Empty for a cookie that is only a value.
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub domain: &'a [u8],
    /// Whether it is withheld from subdomains.
    pub is_host_only: bool,
    pub path: &'a [u8],
    pub is_secure: bool,
    pub expires: Option<Timestamp>,
}

impl<'a> SetCookie<'a> {
    /// Parses `header` from the response to a request for `url`.
    pub fn parse(header: &'a [u8], url: &RequestUrl<'a>, now: Timestamp) -> Option<Self> {
        let mut fields = header.split(|&byte| byte == b';');
        let (name, value) = fields.next().map(|first| pair(first).unwrap_or((b"", first.trim_ascii())))?;
        let has_control = header.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t');
        if has_control || !(1..=MAX_BYTES).contains(&(name.len() + value.len())) {
            return None;
        }

        let (mut domain, mut path): (&[u8], &[u8]) = (b"", b"");
        let (mut max_age, mut expires, mut is_secure, mut is_cross_site) = (None, None, false, false);
        for (key, text) in fields.map(|field| pair(field).unwrap_or((field.trim_ascii(), b""))) {
            let is = |attribute: &str| key.eq_ignore_ascii_case(attribute.as_bytes());
            match text {
                _ if text.len() > MAX_ATTRIBUTE_BYTES => {}
                _ if is("path") => path = text,
                _ if is("max-age") => max_age = seconds(text).or(max_age),
                _ if is("expires") => expires = date::parse(text).or(expires),
                _ if is("secure") => is_secure = true,
                _ if is("samesite") => is_cross_site = text.eq_ignore_ascii_case(b"none"),
                _ if is("domain") => domain = text.strip_prefix(b".").unwrap_or(text),
                _ => {}
            }
        }

        // A single label, such as `com` or `localhost`, is a public suffix: only that very host may name it.
        let is_host_only = !domain.contains(&b'.');
        let is_own_domain = if is_host_only {
            domain.is_empty() || domain.eq_ignore_ascii_case(url.host)
        } else {
            url.is_within(domain)
        };
        let has_prefix = |prefix: &str| {
            let start = if name.is_empty() { value } else { name }.get(..prefix.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        let keeps_its_prefix = match (has_prefix("__Secure-"), has_prefix("__Host-")) {
            (false, false) => true,
            (_, for_host) => is_secure && !name.is_empty() && (!for_host || (domain.is_empty() && path == b"/")),
        };
        let is_safe = if is_secure { url.is_secure() } else { !is_cross_site };
        let after = |age| now.checked_add(SignedDuration::from_secs(age)).unwrap_or(Timestamp::MAX);
        (is_own_domain && keeps_its_prefix && is_safe).then(|| Self {
            name,
            value,
            domain: if is_host_only { url.host } else { domain },
            is_host_only,
            path: if path.starts_with(b"/") { path } else { url.folder() },
            is_secure,
            expires: max_age.map(|age| if age > 0 { after(age) } else { Timestamp::MIN }).or(expires),
        })
    }
}

fn pair(field: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(b'=', field)?;
    Some((field[..at].trim_ascii(), field[at + 1..].trim_ascii()))
}

/// The value of `Max-Age`, which may have any number of digits.
fn seconds(text: &[u8]) -> Option<i64> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let add = |sum: i64, digit: &u8| {
        digit.is_ascii_digit().then(|| sum.saturating_mul(10).saturating_add(i64::from(digit - b'0')))
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty()).map(|seconds| sign * seconds)
}
