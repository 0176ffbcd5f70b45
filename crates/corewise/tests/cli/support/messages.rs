//! Responses for a test's server, and the parts of the requests that it has seen.

use corewise_testkit::behaviour::{ScriptedReply, SeenRequest, send_after};

use super::{ms, path};

/// A response with these header lines.
pub fn response(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> ScriptedReply {
    let (headers, body) = (String::from_iter(headers.iter().flat_map(|header| [header, "\r\n"])), body.as_ref());
    let head = format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    send_after(ms(0), &[head.as_bytes(), body].concat())
}

/// The method and the target.
pub fn request_line(seen: &SeenRequest) -> String {
    seen.text().split_once(" HTTP/").unwrap().0.to_owned()
}

pub fn header(seen: &SeenRequest, name: &str) -> Option<String> {
    let text = seen.text();
    let mut headers = text.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(": "));
    headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
}

pub fn body(seen: &SeenRequest) -> &[u8] {
    &seen.bytes[seen.bytes.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4..]
}

/// How many of the requests were for this target.
pub fn count(seen: &[SeenRequest], target: &str) -> usize {
    seen.iter().filter(|seen| path(seen) == target).count()
}
