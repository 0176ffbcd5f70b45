//! The URL of a request as a browser would see it, which decides what cookies go with it.

use std::net::IpAddr;

#[derive(Clone, Copy)]
pub struct RequestUrl<'a> {
    /// Without the port.
    pub(super) host: &'a [u8],
    /// Without the query.
    pub(super) path: &'a [u8],
    request: &'a [u8],
    is_tls: bool,
}

impl<'a> RequestUrl<'a> {
    /// `request` is one that corewise wrote, so its second line is the Host header.
    pub fn of(request: &'a [u8], is_tls: bool) -> Self {
        let path = request.split(|byte| matches!(byte, b' ' | b'?')).nth(1).unwrap_or_default();
        let authority = header_lines(request).next().and_then(|line| line.strip_prefix(b"Host: ")).unwrap_or_default();
        let host = match authority {
            [b'[', rest @ ..] => rest.split(|&byte| byte == b']').next(),
            _ => authority.split(|&byte| byte == b':').next(),
        };
        Self { host: host.unwrap_or_default(), path, request, is_tls }
    }

    /// Browsers trust loopback as they do HTTPS. `X-Forwarded-Proto` marks a request that stands for one over HTTPS.
    pub(super) fn is_secure(&self) -> bool {
        self.is_tls
            || self.address().is_some_and(|address| address.is_loopback())
            || self.is_within(b"localhost")
            || header_lines(self.request).any(|line| line.eq_ignore_ascii_case(b"x-forwarded-proto: https"))
    }

    /// Whether the host is `domain` or a name under it.
    pub(super) fn is_within(&self, domain: &[u8]) -> bool {
        let Some(start) = self.host.len().checked_sub(domain.len()) else { return false };
        let (labels, rest) = self.host.split_at(start);
        rest.eq_ignore_ascii_case(domain) && (labels.is_empty() || (labels.ends_with(b".") && self.address().is_none()))
    }

    /// Whether the path is `folder` or one under it.
    pub(super) fn is_under(&self, folder: &[u8]) -> bool {
        let rest = self.path.strip_prefix(folder);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/") || folder.ends_with(b"/"))
    }

    /// The path of a cookie that names none.
    pub(super) fn folder(&self) -> &'a [u8] {
        match self.path.iter().rposition(|&byte| byte == b'/') {
            None | Some(0) => b"/",
            Some(slash) => &self.path[..slash],
        }
    }

    fn address(&self) -> Option<IpAddr> {
        str::from_utf8(self.host).ok()?.parse().ok()
    }
}

fn header_lines(request: &[u8]) -> impl Iterator<Item = &[u8]> {
    request.split(|&byte| byte == b'\n').skip(1).map(<[u8]>::trim_ascii_end).take_while(|line| !line.is_empty())
}
