//! Replaces what is personal or secret in a record, and keeps its shape: names, lengths, and which values are equal.

mod body;
mod hash;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use memchr::{memchr, memchr2, memchr3};

use self::hash::Hasher;
use crate::record::is_address;
use crate::{Parts, Record};

const LEAST_KEY_BYTES: usize = 16;

/// The headers that say what kind of answer is wanted. Any that is not known here may hold a secret.
const KEPT: [&str; 24] = [
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "access-control-request-headers",
    "access-control-request-method",
    "cache-control",
    "content-encoding",
    "content-type",
    "dnt",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "pragma",
    "priority",
    "range",
    "sec-fetch-dest",
    "sec-fetch-mode",
    "sec-fetch-site",
    "sec-fetch-user",
    "upgrade-insecure-requests",
    "user-agent",
    "x-forwarded-proto",
    "x-requested-with",
];
const SCHEMES: [&str; 6] = ["basic ", "bearer ", "digest ", "negotiate ", "ntlm ", "token "];

pub struct Anonymizer(Hasher);

impl Anonymizer {
    pub fn new(key: &[u8]) -> Result<Self, BadInput> {
        if key.len() < LEAST_KEY_BYTES {
            return refuse!("a key needs at least {LEAST_KEY_BYTES} bytes, or it and all values could be guessed");
        }
        Ok(Self(Hasher::new(key)))
    }

    /// None is not to be expected, since no length changes.
    pub fn anonymize(&self, record: &Record) -> Option<Record> {
        let [mut client, mut host, mut target, mut body] =
            [record.client(), record.host().as_bytes(), record.target().as_bytes(), record.body()].map(<[u8]>::to_vec);
        self.0.value(&mut client);
        self.host(&mut host, !client.is_empty());
        self.target(&mut target);
        body::anonymize(&self.0, record.header("content-type").unwrap_or_default(), &mut body);
        let mut headers: Vec<_> = record.headers().map(|(name, value)| (name, value.to_vec())).collect();
        headers.iter_mut().for_each(|(name, value)| self.header(&name.to_ascii_lowercase(), value));
        let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_bytes(), &value[..])).collect();
        let Record { time, connection, status, size, precision, .. } = *record;
        let (method, host) = (record.method().as_bytes(), &host[..]);
        let (client, target, headers, body) = (&client[..], &target[..], &headers[..], &body[..]);
        let parts = Parts { time, client, connection, method, host, target, headers, body, status, size };
        Record::new(parts).ok().map(|record| record.known_to(precision))
    }

    /// Some logs call the client the host, and others put its address where a virtual host would stand. So only a name
    /// beside a known client is surely the server's.
    fn host(&self, host: &mut [u8], has_client: bool) {
        let mut pieces = host.split_mut(|byte| b"[]".contains(byte)).filter(|piece| !piece.is_empty());
        let Some(name) = pieces.next() else { return };
        let port = memchr(b':', name).filter(|_| !is_address(name));
        let (name, _) = name.split_at_mut(port.unwrap_or(name.len()));
        if is_address(name) || !has_client {
            self.0.value(name);
        }
    }

    fn header(&self, name: &str, value: &mut [u8]) {
        match name {
            _ if KEPT.contains(&name) => {}
            "cookie" => self.0.pairs(value, b";"),
            "referer" | "origin" => self.url(value),
            "authorization" | "proxy-authorization" => {
                let known = |scheme: &&&str| {
                    value.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme.as_bytes()))
                };
                let scheme = SCHEMES.iter().find(known).map_or(0, |scheme| scheme.len());
                self.0.value(&mut value[scheme..]);
            }
            "x-forwarded-for" => value.split_mut(|byte| b", ".contains(byte)).for_each(|address| self.0.value(address)),
            _ => self.0.value(value),
        }
    }

    fn url(&self, url: &mut [u8]) {
        let scheme = url.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let rest = match url[scheme..] {
            [b':', b'/', b'/', ..] => &mut url[scheme + 3..],
            _ if url.starts_with(b"/") => url,
            _ => return self.0.value(url),
        };
        // An unescaped password may hold a slash, so all before the last @ that precedes the query is taken for one.
        let query = memchr2(b'?', b'#', rest).unwrap_or(rest.len());
        let user = memchr::memrchr(b'@', &rest[..query])
            .filter(|&at| !rest[..at].contains(&b'/') || rest[..at].contains(&b':'));
        let (user, rest) = rest.split_at_mut(user.unwrap_or(0));
        user.split_mut(|&byte| byte == b':').for_each(|part| self.0.value(part));
        self.target(rest);
    }

    /// The path stays, since it decides what a request costs; its `;parameters` and the query do not.
    fn target(&self, target: &mut [u8]) {
        let Some(start) = memchr3(b';', b'?', b'#', target) else { return };
        let rest = &mut target[start..];
        let (parameters, query) = rest.split_at_mut(memchr2(b'?', b'#', rest).unwrap_or(rest.len()));
        for segment in parameters.split_mut(|&byte| byte == b'/') {
            let start = memchr(b';', segment).unwrap_or(segment.len());
            self.0.pairs(&mut segment[start..], b";");
        }
        self.0.pairs(query.get_mut(1..).unwrap_or_default(), b"&#");
    }
}
