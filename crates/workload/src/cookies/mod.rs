//! One client's cookies, stored and sent as a browser does it (RFC 6265bis).
//!
//! The `cookie` crate reads only four spellings of a date and no cookie without a name, so it is not used.

mod date;
mod set_cookie;
mod url;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::set_cookie::SetCookie;
pub use self::url::RequestUrl;

/// The number of cookies that Chromium and Firefox keep for one site.
const MAX_COOKIES: usize = 180;

/// One client's cookies. Those with longer paths come first, and then the older ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CookieJar(Vec<Cookie>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Cookie {
    name: Box<[u8]>,
    value: Vec<u8>,
    domain: Box<[u8]>,
    is_host_only: bool,
    path: Box<[u8]>,
    is_secure: bool,
    /// An expired cookie stays in the jar, where it hides a recorded one of its name.
    expires: Timestamp,
    last_set: Timestamp,
}

impl Cookie {
    fn applies_to(&self, url: &RequestUrl) -> bool {
        url.is_under(&self.path)
            && if self.is_host_only { url.host.eq_ignore_ascii_case(&self.domain) } else { url.is_within(&self.domain) }
            && (!self.is_secure || url.is_secure())
    }

    fn is_replaced_by(&self, new: &SetCookie) -> bool {
        (&*self.name, &*self.path, self.is_host_only) == (new.name, new.path, new.is_host_only)
            && self.domain.eq_ignore_ascii_case(new.domain)
    }
}

impl CookieJar {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The values of its live cookies with this name.
    pub fn values_of(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let now = Timestamp::now();
        self.0.iter().filter(move |it| *it.name == *name.as_bytes() && it.expires > now).map(|it| &it.value[..])
    }

    /// Its approximate memory use, including its entry in a map.
    pub fn bytes(&self) -> usize {
        let texts = self.0.iter().map(|it| it.name.len() + it.value.len() + it.domain.len() + it.path.len());
        (self.0.capacity() + 1) * size_of::<Cookie>() + texts.sum::<usize>()
    }

    /// Takes a `Set-Cookie` header from the response to a request for `url`.
    pub fn set(&mut self, header: &[u8], url: &RequestUrl, now: Timestamp) {
        let Some(new) = SetCookie::parse(header, url, now) else { return };
        let expires = new.expires.unwrap_or(Timestamp::MAX);
        let evicted = match self.0.iter().position(|cookie| cookie.is_replaced_by(&new)) {
            Some(index) if self.0[index].expires > now => {
                let old = &mut self.0[index];
                new.value.clone_into(&mut old.value);
                (old.is_secure, old.expires, old.last_set) = (new.is_secure, expires, now);
                return;
            }
            Some(expired) => Some(expired),
            None if self.0.len() < MAX_COOKIES => None,
            None if expires <= now => return,
            None => (0..self.0.len()).min_by_key(|&index| (self.0[index].expires > now, self.0[index].last_set)),
        };
        evicted.into_iter().for_each(|index| drop(self.0.remove(index)));
        let SetCookie { name, value, domain, is_host_only, path, is_secure, .. } = new;
        let after = self.0.partition_point(|cookie| cookie.path.len() >= path.len());
        let (name, value, domain, path) = (name.into(), value.into(), domain.into(), path.into());
        self.0.insert(after, Cookie { name, value, domain, is_host_only, path, is_secure, expires, last_set: now });
    }

    /// Adds the cookies that go with a request for `url` to `header`, the value of its `Cookie` header.
    pub fn add_to(&self, header: &mut Vec<u8>, url: &RequestUrl, now: Timestamp) {
        for Cookie { name, value, .. } in self.0.iter().filter(|it| it.expires > now && it.applies_to(url)) {
            add_cookie(header, &[name, if name.is_empty() { b"" } else { b"=" }, value]);
        }
    }

    /// Adds those of the `given` cookies, from a recording or a workload, that the server has neither replaced nor deleted.
    pub fn add_unreplaced(&self, header: &mut Vec<u8>, given: &[u8], url: &RequestUrl) {
        for pair in given.split(|&byte| byte == b';').map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty()) {
            let name = pair.split(|&byte| byte == b'=').next().unwrap_or_default();
            if !self.0.iter().any(|cookie| *cookie.name == *name && cookie.applies_to(url)) {
                add_cookie(header, &[pair]);
            }
        }
    }
}

fn add_cookie(header: &mut Vec<u8>, parts: &[&[u8]]) {
    header.extend_from_slice(if header.is_empty() { b"" } else { b"; " });
    parts.iter().for_each(|part| header.extend_from_slice(part));
}

/// Adds the `Cookie` header to a request's head: the `given` cookies, and then those of each jar, which replace earlier ones.
pub fn write_all(
    head: &mut Vec<u8>,
    given: &[u8],
    jars: [&CookieJar; 2],
    is_tls: bool,
    [all, more]: &mut [Vec<u8>; 2],
) {
    given.clone_into(all);
    for jar in jars.into_iter().filter(|jar| !jar.is_empty()) {
        let url = RequestUrl::of(head, is_tls);
        more.clear();
        jar.add_unreplaced(more, all, &url);
        jar.add_to(more, &url, Timestamp::now());
        std::mem::swap(all, more);
    }
    write_header(head, all);
}

/// Adds a `Cookie` header to a request's head, unless it would be empty.
#[inline]
pub fn write_header(head: &mut Vec<u8>, value: &[u8]) {
    if !value.is_empty() {
        [b"Cookie: ", value, b"\r\n"].iter().for_each(|part| head.extend_from_slice(part));
    }
}

#[cfg(test)]
mod tests;
