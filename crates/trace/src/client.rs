//! Finds the client's address, in the forms that servers and proxies log.

use std::net::IpAddr;

use corewise_http::field::{decimal, members};

use crate::RecordParts;

/// The headers in which a proxy forwards its client's address, in order of precedence.
const FORWARDING_HEADERS: [&str; 10] = [
    "x-forwarded-for",
    "forwarded",
    "cf-connecting-ip",
    "true-client-ip",
    "fastly-client-ip",
    "x-real-ip",
    "x-client-ip",
    "x-azure-clientip",
    "x-envoy-external-address",
    "cloudfront-viewer-address",
];
/// The start of Linux's default range of ephemeral ports.
const FIRST_EPHEMERAL_PORT: u64 = 32_768;

#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub text: &'a [u8],
    pub port: Option<u64>,
    ip: IpAddr,
}

impl<'a> Address<'a> {
    /// `192.0.2.1` or `2001:db8::1`, perhaps with a port, in brackets or quotes, or mapped into IPv6.
    pub fn parse(mut text: &'a [u8]) -> Option<Self> {
        while let [b'"' | b'(' | b'/' | b' ', rest @ ..] | [rest @ .., b'"' | b')' | b',' | b' '] = text {
            text = rest;
        }
        let bare = |text: &'a [u8], port| {
            let text = text.strip_prefix(b"[").and_then(|text| text.strip_suffix(b"]")).unwrap_or(text);
            let text = text.strip_prefix(b"::ffff:").filter(|rest| rest.contains(&b'.')).unwrap_or(text);
            Some(Self { text, port, ip: str::from_utf8(text).ok()?.parse().ok()? })
        };
        bare(text, None).or_else(|| {
            let colon = memchr::memrchr(b':', text)?;
            bare(&text[..colon], Some(decimal(&text[colon + 1..])?))
        })
    }

    /// The first in a list such as `unknown, 192.0.2.1` or `for="[2001:db8::1]:7";proto=https`.
    pub fn first(list: &'a [u8]) -> Option<Self> {
        members(list).flat_map(|member| member.split(|&byte| byte == b';')).find_map(|item| {
            let item = item.trim_ascii();
            let is_labelled = item.get(..4).is_some_and(|label| label.eq_ignore_ascii_case(b"for="));
            Self::parse(if is_labelled { &item[4..] } else { item })
        })
    }

    pub fn is_public(self) -> bool {
        match self.ip {
            IpAddr::V4(ip) => !(ip.is_private() || ip.is_loopback() || ip.is_link_local()),
            IpAddr::V6(ip) => !(ip.is_unique_local() || ip.is_loopback() || ip.is_unicast_link_local()),
        }
    }

    /// False for a private address with a server's port. That is an upstream, which logs put in the same positions.
    pub fn may_be_client(self) -> bool {
        self.is_public() || self.port.is_none_or(|port| port >= FIRST_EPHEMERAL_PORT)
    }
}

fn forwarded<'a>(headers: &[(&[u8], &'a [u8])]) -> Option<Address<'a>> {
    FORWARDING_HEADERS.iter().find_map(|header| {
        let mut named = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(header.as_bytes()));
        named.find_map(|(_, value)| Address::first(value))
    })
}

impl RecordParts<'_> {
    /// Strips the client's port, and prefers a forwarded address, since behind a proxy every request has the same peer.
    #[inline]
    pub(crate) fn with_real_client(self) -> Self {
        let peer = memchr::memchr3(b':', b',', b'/', self.client).and_then(|_| Address::first(self.client));
        // Most headers are ruled out by their first letter.
        let may_forward =
            |(name, _): &(&[u8], &[u8])| matches!(name.first().map(|it| it | 0x20), Some(b'x' | b'f' | b'c' | b't'));
        let forwarded = if self.headers.iter().any(may_forward) { forwarded(self.headers) } else { None };
        Self {
            client: forwarded.or(peer).map_or(self.client, |address| address.text),
            connection: self.connection.or(peer.and_then(|peer| peer.port)),
            ..self
        }
    }
}
