//! Parses a target URL, and the addresses of `--connect-to`.

use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use corewise_stack::Stack;
use url::Url;

pub fn parse_url(text: &str) -> Result<Url, BadInput> {
    let text = text.trim();
    let has_scheme = text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric));
    let whole = match text {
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
        scheme => Err(unknown("URL scheme", scheme, ["http", "https"])),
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
