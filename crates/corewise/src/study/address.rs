//! Parses a target URL, and the addresses of `--connect-to`.

use corewise_model::text::{BadInput, unknown};
use corewise_model::{choice, refuse};
use corewise_stack::Stack;
use url::Url;

choice! {
    pub enum ProtocolName("protocol") {
        Http = "http",
        Grpc = "grpc",
        WebSocket = "websocket",
    }
}

/// Each scheme, with its protocol and the scheme of the HTTP that carries it.
const SCHEMES: [(&str, ProtocolName, &str); 6] = [
    ("http", ProtocolName::Http, "http"),
    ("https", ProtocolName::Http, "https"),
    ("grpc", ProtocolName::Grpc, "http"),
    ("grpcs", ProtocolName::Grpc, "https"),
    ("ws", ProtocolName::WebSocket, "http"),
    ("wss", ProtocolName::WebSocket, "https"),
];

/// The entry of a URL's scheme, and what follows the scheme.
fn split_scheme(text: &str) -> Option<((&'static str, ProtocolName, &'static str), &str)> {
    let (scheme, rest) = text.trim().split_once("://")?;
    Some((SCHEMES.into_iter().find(|(name, ..)| name.eq_ignore_ascii_case(scheme))?, rest))
}

/// The scheme of a URL and its protocol, unless that is plain HTTP.
pub fn other_scheme(text: &str) -> Option<(&'static str, ProtocolName)> {
    split_scheme(text).map(|((name, protocol, _), _)| (name, protocol)).filter(|(_, it)| *it != ProtocolName::Http)
}

/// The URL has the scheme `http` or `https`, whichever carries its protocol.
pub fn parse_url(text: &str) -> Result<Url, BadInput> {
    let text = text.trim();
    let has_scheme = text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric));
    let whole = match text {
        _ if let Some(((.., carrier), rest)) = split_scheme(text) => format!("{carrier}://{rest}"),
        _ if has_scheme => text.to_owned(),
        _ if text.starts_with(':') => format!("http://localhost{text}"),
        _ if text.bytes().all(|byte| byte.is_ascii_digit()) => {
            return refuse!("'{text}' is not a URL; for a port write localhost:{text}");
        }
        _ if text.starts_with(['/', '.']) || text.ends_with(".toml") => {
            return refuse!("'{text}' is not a URL; for a file or folder use --study, --stack or --resume");
        }
        _ if Stack::names().any(|name| name == text) => {
            return refuse!("for the stack write --stack {text}, and for a host of that name http://{text}");
        }
        _ => format!("http://{text}"),
    };
    let url = Url::parse(&whole).map_err(|error| BadInput(format!("the URL is not valid: {error}")))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        scheme => Err(unknown("URL scheme", scheme, SCHEMES.map(|(name, ..)| name))),
    }
}

/// `url` with its address replaced by `HOST`, `HOST:PORT`, or curl's `FROM:PORT:HOST:PORT`.
pub fn redirected(url: &Url, text: &str) -> Result<Url, BadInput> {
    let text = text.trim();
    let place = match text.splitn(3, ':').collect::<Vec<_>>()[..] {
        _ if text.parse::<std::net::Ipv6Addr>().is_ok() && text != "::" && !text.contains('.') => &format!("[{text}]"),
        [_, _, place] if !text.starts_with('[') => place,
        _ => text,
    };
    // The made-up scheme has no default port, so a port is present only if it was given.
    let parsed =
        Url::parse(&format!("to://{place}")).ok().filter(|to| to.path().is_empty() && to.username().is_empty());
    let mut url = url.clone();
    match parsed {
        Some(to) if url.set_host(to.host_str()).is_ok() && url.set_port(to.port().or(url.port())).is_ok() => Ok(url),
        _ => refuse!("'{text}' is not a host and port, such as 10.0.0.5:8443 or [::1]:8443"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_replaces_the_host_and_only_a_given_port() {
        let url = Url::parse("https://shop.test:8443/").unwrap();
        for (text, to) in [
            ("a", "https://a:8443/"),
            ("127.0.0.1:443", "https://127.0.0.1/"),
            ("::1", "https://[::1]:8443/"),
            ("[::1]:80", "https://[::1]:80/"),
            ("shop.test:8443:a:81", "https://a:81/"),
            ("::127.0.0.1:81", "https://127.0.0.1:81/"),
        ] {
            assert_eq!(redirected(&url, text).unwrap().as_str(), to);
        }
        assert!(redirected(&url, "a/b").is_err() && redirected(&url, "").is_err());
    }
}
