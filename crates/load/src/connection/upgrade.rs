//! The opening handshake of a WebSocket (RFC 6455, section 4).

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_http::response::{Observer, ResponseReader};
use corewise_model::failure::FailureCause;
use corewise_workload::protocol::SWITCHING_PROTOCOLS;
use corewise_workload::request::split_request;
use corewise_workload::response::EXCERPT_BYTES;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

/// What the server appends to the client's key before it hashes that.
const KEY_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpgradeEnd {
    Accepted,
    /// The server responded with this status instead.
    Refused(u16),
    Failed(FailureCause),
}

pub struct Upgrade {
    reader: ResponseReader,
    response: UpgradeResponse,
}

#[derive(Default)]
struct UpgradeResponse {
    expected_accept: String,
    has_accept: bool,
    status: Option<u16>,
    body: Vec<u8>,
}

impl Observer for UpgradeResponse {
    fn status(&mut self, status: u16) {
        self.status = Some(status);
    }

    fn header(&mut self, name: &str, value: &[u8]) {
        self.has_accept |=
            name.eq_ignore_ascii_case("sec-websocket-accept") && value == self.expected_accept.as_bytes();
    }

    fn content(&mut self, bytes: &[u8]) {
        self.body.extend(bytes.iter().take(EXCERPT_BYTES - self.body.len()));
    }
}

impl Upgrade {
    /// Writes the head of `request` to `out`, with a new key.
    pub fn new(request: &[u8], out: &mut Vec<u8>) -> Self {
        let (key, (line, headers, _)) = (BASE64_STANDARD.encode(rand::random::<[u8; 16]>()), split_request(request));
        [line].into_iter().chain(headers).for_each(|line| out.extend(line.iter().chain(b"\r\n")));
        out.extend(format!("Sec-WebSocket-Key: {key}\r\n\r\n").bytes());
        let response = UpgradeResponse { expected_accept: accept_for(&key), ..UpgradeResponse::default() };
        Self { reader: ResponseReader::new(false), response }
    }

    /// Takes the response from the start of `input`. A refusal ends it at once, with as much of its body as has come.
    pub fn feed(&mut self, input: &mut &[u8]) -> Option<UpgradeEnd> {
        let Ok(used) = self.reader.feed(input, &mut self.response) else {
            return Some(UpgradeEnd::Failed(FailureCause::Malformed));
        };
        *input = &input[used..];
        Some(match self.response.status? {
            SWITCHING_PROTOCOLS if self.response.has_accept => UpgradeEnd::Accepted,
            SWITCHING_PROTOCOLS => UpgradeEnd::Failed(FailureCause::WebsocketError),
            status => UpgradeEnd::Refused(status),
        })
    }

    pub fn body(&self) -> &[u8] {
        &self.response.body
    }
}

fn accept_for(key: &str) -> String {
    BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{key}{KEY_SUFFIX}").as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hash_of_the_key_accepts_an_upgrade() {
        // RFC 6455, section 1.3.
        assert_eq!(accept_for("dGhlIHNhbXBsZSBub25jZQ=="), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
        let mut upgrade = Upgrade::new(b"GET / HTTP/1.1\r\nHost: h\r\n\r\nmessage", &mut Vec::new());
        let mut input = &b"HTTP/1.1 101 \r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n\x81\0"[..];
        assert_eq!(
            (upgrade.feed(&mut input), input),
            (Some(UpgradeEnd::Failed(FailureCause::WebsocketError)), &b"\x81\0"[..])
        );
    }
}
