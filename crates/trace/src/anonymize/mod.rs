//! Replaces what is personal or secret in a record, and keeps its shape: names, lengths, and which values are equal.

mod body;
mod hash;
mod path;

use std::cell::RefCell;
use std::collections::HashSet;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use memchr::{memchr, memchr2};

use self::hash::Hasher;
use crate::record::{is_address, plain_host};
use crate::{Record, RecordParts};

const MIN_KEY_BYTES: usize = 16;
const MAX_BROWSER_HOSTS: usize = 100_000;

/// The headers that are kept, which mostly negotiate the response. Any other may hold a secret.
const KEPT_HEADERS: [&str; 24] = [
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
const AUTH_SCHEMES: [&str; 6] = ["basic ", "bearer ", "digest ", "negotiate ", "ntlm ", "token "];

pub struct Anonymizer {
    hasher: Hasher,
    keeps_paths: bool,
    /// The hosts that a HAR file has requested so far, in lower case. A replay tells the site from third parties by
    /// which of them Referer and Origin name, so they are kept there too.
    browser_hosts: RefCell<HashSet<Vec<u8>>>,
}

impl Anonymizer {
    pub fn new(key: &[u8]) -> Result<Self, BadInput> {
        if key.len() < MIN_KEY_BYTES {
            return refuse!("a key needs at least {MIN_KEY_BYTES} bytes, or it and all values could be guessed");
        }
        Ok(Self { hasher: Hasher::new(key), keeps_paths: false, browser_hosts: RefCell::default() })
    }

    /// Keeps paths, and the hosts in Referer and Origin, for a replay against the real site.
    pub fn keeping_paths(self) -> Self {
        Self { keeps_paths: true, ..self }
    }

    /// The anonymised record. None only if it is no longer valid, which should not happen since all lengths are kept.
    pub fn anonymize(&self, record: &Record) -> Option<Record> {
        let [mut client, mut host, mut target, mut body] =
            [record.client(), record.host().as_bytes(), record.target().as_bytes(), record.body()].map(<[u8]>::to_vec);
        if !record.is_from_browser() {
            self.hasher.value(&mut client);
            // Some logs call the client the host, and others put its address where a virtual host would stand. So only
            // a name beside a known client is surely the server's.
            self.host(&mut host, |_| !client.is_empty());
        } else if self.browser_hosts.borrow().len() < MAX_BROWSER_HOSTS {
            self.browser_hosts.borrow_mut().insert(host.to_ascii_lowercase());
        }
        self.target(&mut target);
        body::anonymize(&self.hasher, record.header("content-type").unwrap_or_default(), &mut body);
        let mut headers: Vec<_> = record.headers().map(|(name, value)| (name, value.to_vec())).collect();
        headers.iter_mut().for_each(|(name, value)| self.header(&name.to_ascii_lowercase(), value, record, &host));
        let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_bytes(), &value[..])).collect();
        let Record { time, connection, status, size, precision, .. } = *record;
        let (method, host) = (record.method().as_bytes(), &host[..]);
        let (client, target, headers, body) = (&client[..], &target[..], &headers[..], &body[..]);
        let parts = RecordParts { time, client, connection, method, host, target, headers, body, status, size };
        Record::new(parts).ok().map(|record| record.with_precision(precision))
    }

    /// Hashes a host except for its port. A name for which `is_kept` holds is left alone.
    fn host(&self, host: &mut [u8], is_kept: impl Fn(&[u8]) -> bool) {
        let mut pieces = host.split_mut(|byte| b"[]".contains(byte)).filter(|piece| !piece.is_empty());
        let Some(name) = pieces.next() else { return };
        let is_port = |at: &usize| name[at + 1..].iter().all(u8::is_ascii_digit) && !is_address(name);
        let (name, _) = name.split_at_mut(memchr(b':', name).filter(is_port).unwrap_or(name.len()));
        if is_address(name) || !is_kept(name) {
            self.hasher.value(name);
        }
    }

    fn header(&self, name: &str, value: &mut [u8], record: &Record, own_host: &[u8]) {
        match name {
            _ if KEPT_HEADERS.contains(&name) => {}
            "cookie" => self.hasher.pairs(value, b";"),
            "referer" | "origin" => self.url(value, record, own_host),
            "authorization" | "proxy-authorization" => {
                let known = |scheme: &&&str| {
                    value.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme.as_bytes()))
                };
                let scheme = AUTH_SCHEMES.iter().find(known).map_or(0, |scheme| scheme.len());
                self.hasher.value(&mut value[scheme..]);
            }
            "x-forwarded-for" => {
                value.split_mut(|byte| b", ".contains(byte)).for_each(|address| self.hasher.value(address))
            }
            _ => self.hasher.value(value),
        }
    }

    /// Hashes a Referer or Origin. `own_host` is the request's host after anonymising.
    fn url(&self, url: &mut [u8], record: &Record, own_host: &[u8]) {
        let rest = match url {
            [b'h', b't', b't', b'p', b':', b'/', b'/', rest @ ..]
            | [b'h', b't', b't', b'p', b's', b':', b'/', b'/', rest @ ..] => rest,
            [b'/', ..] => return self.target(url),
            _ => return self.hasher.value(url),
        };
        // An unescaped password may hold a slash, so all before the last @ that precedes the query is taken for one,
        // unless the URL starts with a host and perhaps a port.
        let query = memchr2(b'?', b'#', rest).unwrap_or(rest.len());
        let first = &rest[..memchr(b'/', &rest[..query]).unwrap_or(query)];
        let after_colon =
            first.rsplit(|&byte| byte == b']').next().and_then(|end| end.splitn(2, |&byte| byte == b':').nth(1));
        let has_password = after_colon.is_some_and(|text| text.len() > 5 || !text.iter().all(u8::is_ascii_digit));
        let user = memchr::memrchr(b'@', if has_password { &rest[..query] } else { first });
        let (user, rest) = rest.split_at_mut(user.unwrap_or(0));
        user.split_mut(|&byte| byte == b':').for_each(|part| self.hasher.value(part));
        let rest = if let [b'@', rest @ ..] = rest { rest } else { rest };
        let (host, target) =
            rest.split_at_mut(rest.iter().position(|byte| b"/;?#".contains(byte)).unwrap_or(rest.len()));
        let own_name = own_host.split(|&byte| byte == b':').next().unwrap_or_default();
        let identifies_site = record.is_from_browser()
            && (record.header("sec-fetch-site") == Some(b"same-site")
                || self.browser_hosts.borrow().contains(&plain_host(host).to_ascii_lowercase()));
        if !identifies_site {
            self.host(host, |name| self.keeps_paths || name.eq_ignore_ascii_case(own_name));
        }
        self.target(target);
    }

    fn target(&self, target: &mut [u8]) {
        let (path, query) = target.split_at_mut(memchr2(b'?', b'#', target).unwrap_or(target.len()));
        for segment in path.split_mut(|&byte| byte == b'/') {
            let (name, parameters) = segment.split_at_mut(memchr(b';', segment).unwrap_or(segment.len()));
            if !self.keeps_paths {
                path::anonymize_segment(&self.hasher, name);
            }
            self.hasher.pairs(parameters, b";");
        }
        self.hasher.pairs(query.get_mut(1..).unwrap_or_default(), b"&#");
    }
}
