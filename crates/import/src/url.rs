//! Splits and encodes URLs that may hold marks, which a strict parser would encode or refuse.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::placeholders::{is_mark, literal};

const NOT_IN_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const NOT_IN_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'{').add(b'}').add(b'#');

pub struct Url {
    /// With its port, in lower case. It is empty if the URL is only a path.
    pub host: String,
    pub user_info: Option<String>,
    /// The path and the query.
    pub target: String,
}

impl Url {
    /// `None` unless it is an HTTP URL. The scheme may be left out.
    pub fn parse(url: &str) -> Option<Self> {
        let url = url.trim().split('#').next().filter(|url| !url.is_empty())?;
        let rest = match url.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
            Some((scheme, rest)) => {
                let is_http = ["http", "https"].contains(&scheme.to_lowercase().as_str()) || scheme.contains(is_mark);
                is_http.then_some(rest)?
            }
            None => url.strip_prefix("//").unwrap_or(url),
        };
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (user_info, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        let port = host.rsplit(']').next()?.split_once(':').map_or("", |(_, port)| port);
        port.chars().all(|c| c.is_ascii_digit() || is_mark(c)).then(|| Self {
            host: host.to_lowercase(),
            user_info: user_info.map(decode),
            target: format!("{}{}", if target.starts_with('/') { "" } else { "/" }, encode_target(target)),
        })
    }
}

fn encode(text: &str, set: &'static AsciiSet) -> String {
    let mut encoded = String::new();
    for piece in text.split_inclusive(is_mark) {
        let plain = piece.trim_end_matches(is_mark);
        encoded.extend(utf8_percent_encode(plain, set).chain([&piece[plain.len()..]]));
    }
    encoded
}

/// Encodes only what cannot stand in a request line.
pub fn encode_target(text: &str) -> String {
    encode(text, NOT_IN_TARGET)
}

pub fn encode_component(text: &str) -> String {
    encode(text, NOT_IN_COMPONENT)
}

pub fn decode(text: &str) -> String {
    let mut decoded = String::new();
    for piece in text.split_inclusive(is_mark) {
        let plain = piece.trim_end_matches(is_mark);
        decoded.extend([&literal(&percent_decode_str(plain).decode_utf8_lossy()), &piece[plain.len()..]]);
    }
    decoded
}

pub fn encode_form(fields: &[(String, String)]) -> String {
    let pairs = fields.iter().map(|(name, value)| format!("{}={}", encode_component(name), encode_component(value)));
    pairs.collect::<Vec<_>>().join("&")
}

pub fn append_query(target: &mut String, query: &str) {
    if !query.is_empty() {
        target.push(if target.contains('?') { '&' } else { '?' });
        target.push_str(&encode_target(query));
    }
}
