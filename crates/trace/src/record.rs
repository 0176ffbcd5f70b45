//! One recorded request. Its only constructor ensures that no recorded text can inject a header or another request.

use std::fmt;

use corewise_model::skip::SkipReason;
use jiff::Timestamp;

const MAX_BODY_BYTES: usize = 16 << 20;
pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_METHOD_BYTES: usize = 32;
const MAX_NAME_BYTES: usize = 255;
/// The client of every request in a HAR file.
pub(crate) const BROWSER: &[u8] = b"browser";

/// Hop-by-hop and framing headers. They are dropped, since the sender of a record writes its own.
const FRAMING_HEADERS: [&str; 11] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "keep-alive",
    "proxy-connection",
    "upgrade",
    "http2-settings",
    "expect",
    "te",
    "trailer",
];

/// The unchecked parts of a request, as a recording has them. Unknown parts are empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordParts<'a> {
    pub time: Timestamp,
    pub client: &'a [u8],
    pub connection: Option<u64>,
    pub method: &'a [u8],
    pub host: &'a [u8],
    /// A path or a whole URL.
    pub target: &'a [u8],
    pub headers: &'a [(&'a [u8], &'a [u8])],
    pub body: &'a [u8],
    pub status: Option<u16>,
    pub size: Option<u64>,
}

/// The resolution of a record's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimePrecision {
    Exact,
    /// Recorded to the second, and not yet spread.
    Second,
    /// Recorded to the second, and given a random offset within it.
    Spread,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    /// In whole microseconds.
    pub time: Timestamp,
    /// Distinguishes the connections of one client.
    pub connection: Option<u64>,
    /// The status of the recorded response.
    pub status: Option<u16>,
    /// The size of the recorded response's body, in bytes.
    pub size: Option<u64>,
    pub(crate) precision: TimePrecision,
    /// Client, method, host, target, header lines and body in one allocation, and where the first five end.
    text: Vec<u8>,
    ends: [u32; 5],
}

impl Record {
    /// Percent-encodes what a target may not hold, blanks control characters in header values, and leaves out
    /// framing headers and those with no valid name.
    pub fn new(parts: RecordParts) -> Result<Self, SkipReason> {
        let method = parts.method;
        let (authority, target) = split_url(parts.target);
        let header_bytes: usize = parts.headers.iter().map(|(name, value)| name.len() + value.len() + 4).sum();
        if !is_token(method) || method.len() > MAX_METHOD_BYTES || method == b"PRI" || parts.target.is_empty() {
            return Err(SkipReason::BadRequest);
        } else if method.eq_ignore_ascii_case(b"CONNECT") {
            return Err(SkipReason::Tunnel);
        } else if target.len() + header_bytes > MAX_HEAD_BYTES {
            return Err(SkipReason::HeadTooLarge);
        } else if parts.body.len() > MAX_BODY_BYTES {
            return Err(SkipReason::BodyTooLarge);
        }
        let client = &parts.client[..parts.client.len().min(MAX_NAME_BYTES)];
        let host = plain_host(authority.unwrap_or(parts.host));
        let length = client.len() + method.len() + host.len() + target.len() + header_bytes + parts.body.len();
        let (mut text, mut ends) = (Vec::with_capacity(length), [0; 5]);
        for (end, piece) in ends.iter_mut().zip([client, method, host]) {
            text.extend_from_slice(piece);
            *end = text.len() as u32;
        }
        push_target(&mut text, method, target);
        ends[3] = text.len() as u32;
        parts.headers.iter().for_each(|(name, value)| push_header(&mut text, name, value));
        ends[4] = text.len() as u32;
        if (ends[4] - ends[2]) as usize > MAX_HEAD_BYTES {
            return Err(SkipReason::HeadTooLarge);
        }
        text.extend_from_slice(parts.body);
        let status = parts.status.filter(|status| (100..1000).contains(status));
        let RecordParts { time, connection, size, .. } = parts;
        Ok(Self { time, connection, status, size, precision: TimePrecision::Exact, text, ends })
    }

    /// The client's address or name; empty if unknown.
    pub fn client(&self) -> &[u8] {
        &self.text[..self.ends[0] as usize]
    }

    /// Whether it is from a HAR file, which holds a browser's requests to every site.
    pub fn is_from_browser(&self) -> bool {
        self.client() == BROWSER
    }

    pub fn method(&self) -> &str {
        ascii(self.piece(1))
    }

    /// The host, with its port unless that is 80 or 443; empty if unknown.
    pub fn host(&self) -> &str {
        ascii(self.piece(2))
    }

    /// Path and query in visible ASCII. It starts with `/`, unless it is the `*` of OPTIONS.
    pub fn target(&self) -> &str {
        ascii(self.piece(3))
    }

    /// Names and values. Host, Content-Length and the other framing headers are never among them.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let mut rest = self.piece(4);
        std::iter::from_fn(move || {
            let (line, after) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
            let colon = memchr::memchr(b':', line)?;
            rest = after;
            Some((ascii(&line[..colon]), &line[colon + 2..line.len() - 2]))
        })
    }

    /// The value of the first header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn body(&self) -> &[u8] {
        &self.text[self.ends[4] as usize..]
    }

    /// The time as the recording gave it, before it was spread within its second.
    pub fn recorded_time(&self) -> Timestamp {
        match self.precision {
            TimePrecision::Spread => Timestamp::from_second(self.time.as_second()).unwrap_or(self.time),
            TimePrecision::Exact | TimePrecision::Second => self.time,
        }
    }

    pub(crate) fn with_precision(self, precision: TimePrecision) -> Self {
        Self { precision, ..self }
    }

    pub(crate) fn push_body(&mut self, bytes: &[u8]) -> Result<(), SkipReason> {
        if self.body().len() + bytes.len() > MAX_BODY_BYTES {
            return Err(SkipReason::BodyTooLarge);
        }
        self.text.extend_from_slice(bytes);
        Ok(())
    }

    /// The client, method, host, target, header lines and body.
    #[inline]
    pub(crate) fn pieces(&self) -> [&[u8]; 6] {
        [self.client(), self.piece(1), self.piece(2), self.piece(3), self.piece(4), self.body()]
    }

    /// Its approximate memory use, including the allocator's overhead.
    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.text.capacity() + 16
    }

    #[inline]
    fn piece(&self, index: usize) -> &[u8] {
        &self.text[self.ends[index - 1] as usize..self.ends[index] as usize]
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {:?} {:?} {:?}", self.time, self.connection, self.status, self.size)?;
        self.pieces().iter().try_for_each(|piece| write!(out, " \"{}\"", piece.escape_ascii()))
    }
}

fn ascii(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

fn is_token(word: &[u8]) -> bool {
    const ALLOWED: [bool; 256] = {
        let (mut allowed, mut byte) = ([false; 256], b'!');
        while byte <= b'~' {
            allowed[byte as usize] =
                !matches!(byte, b'"' | b'(' | b')' | b',' | b'/' | b':'..=b'@' | b'['..=b']' | b'{' | b'}');
            byte += 1;
        }
        allowed
    };
    !word.is_empty() && word.iter().all(|&byte| ALLOWED[usize::from(byte)])
}

/// Like `Iterator::all`, but without an early exit so that it is vectorised.
fn every(bytes: &[u8], holds: impl Fn(u8) -> bool) -> bool {
    bytes.iter().fold(0, |failed, &byte| failed | u8::from(!holds(byte))) == 0
}

/// The host of a whole URL, without any user and password, and what follows it.
pub(crate) fn split_url(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let scheme = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let Some(rest) = target[scheme..].strip_prefix(b"://") else { return (None, target) };
    let (authority, rest) = rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len()));
    (authority.rsplit(|&byte| byte == b'@').next(), rest)
}

/// The host without the ports 80 and 443; empty if it is not a valid host.
pub(crate) fn plain_host(host: &[u8]) -> &[u8] {
    let valid = host.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(byte));
    if valid && host.len() <= MAX_NAME_BYTES {
        host.strip_suffix(b":80").or(host.strip_suffix(b":443")).map_or(host, plain_host)
    } else {
        b""
    }
}

fn push_target(text: &mut Vec<u8>, method: &[u8], target: &[u8]) {
    if !(target.starts_with(b"/") || (target == b"*" && method == b"OPTIONS")) {
        text.push(b'/');
    }
    if every(target, |byte| byte.is_ascii_graphic()) {
        return text.extend_from_slice(target);
    }
    for &byte in target {
        if byte.is_ascii_graphic() {
            text.push(byte);
        } else {
            text.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
        }
    }
}

fn push_header(text: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    if !is_token(name) || FRAMING_HEADERS.iter().any(|framing| name.eq_ignore_ascii_case(framing.as_bytes())) {
        return;
    }
    text.extend_from_slice(name);
    text.extend_from_slice(b": ");
    if every(value, |byte| !byte.is_ascii_control()) {
        text.extend_from_slice(value.trim_ascii());
    } else {
        let blanked = value.iter().map(|&byte| if byte.is_ascii_control() && byte != b'\t' { b' ' } else { byte });
        text.extend_from_slice(blanked.collect::<Vec<_>>().trim_ascii());
    }
    text.extend_from_slice(b"\r\n");
}

pub(crate) fn is_address(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| text.parse::<std::net::IpAddr>().is_ok())
}
