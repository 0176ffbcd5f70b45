//! Hashes the fields of a JSON, form or multipart body, and any other body whole.

use memchr::{memchr, memmem};

use super::hash::{Hasher, unquoted};
use crate::json::{Json, is_separator};

pub fn anonymize(hasher: &Hasher, content_type: &[u8], body: &mut [u8]) {
    let lower = content_type.to_ascii_lowercase();
    let trimmed = body.trim_ascii();
    // JSON is detected from the body, since clients often label it as a form or plain text.
    if matches!(trimmed, [b'{', .., b'}'] | [b'[', .., b']']) {
        json(hasher, body);
    } else if lower.starts_with(b"application/x-www-form-urlencoded") {
        hasher.pairs(body, b"&");
    } else if let Some(at) = memmem::find(&lower, b"boundary=").filter(|_| lower.starts_with(b"multipart/")) {
        let mut boundary = content_type[at + 9..].split(|&byte| byte == b';').next().unwrap_or_default().to_vec();
        multipart(hasher, &[b"--", &*unquoted(&mut boundary)].concat(), body);
    } else {
        hasher.value(body);
    }
}

fn json(hasher: &Hasher, mut rest: &mut [u8]) {
    while let Some(start) = rest.iter().position(|byte| !is_separator(byte) && !b"{}[]".contains(byte)) {
        rest = &mut rest[start..];
        let length = Json::first(rest).map_or(rest.len(), |token| token.raw().len());
        let token;
        (token, rest) = rest.split_at_mut(length);
        let is_number = str::from_utf8(token).is_ok_and(|text| text.parse::<f64>().is_ok_and(f64::is_finite));
        match &*token {
            b"true" | b"false" | b"null" => {}
            [b'"', ..] if rest.trim_ascii_start().starts_with(b":") => hasher.name(unquoted(token)),
            _ if is_number => {
                let digits = token.iter().position(|byte| b"eE".contains(byte)).unwrap_or(token.len());
                token[..digits].split_mut(|byte| !byte.is_ascii_digit()).for_each(|digits| hasher.value(digits));
            }
            _ => hasher.value(unquoted(token)),
        }
    }
}

fn multipart(hasher: &Hasher, delimiter: &[u8], body: &mut [u8]) {
    let ends: Vec<_> = memmem::find_iter(body, delimiter).chain([body.len()]).collect();
    let mut start = 0;
    for end in ends {
        match &mut body[start..end] {
            [b'-', b'-'] | [b'-', b'-', b'\r', b'\n'] => {}
            [b'\r', b'\n', inner @ .., b'\r', b'\n'] if start > 0 => part(hasher, inner),
            other => hasher.value(other),
        }
        start = end + delimiter.len();
    }
}

fn part(hasher: &Hasher, part: &mut [u8]) {
    let Some(end) = memmem::find(part, b"\r\n\r\n").filter(|_| !part.starts_with(b"\r\n")) else {
        return hasher.value(part);
    };
    hasher.value(&mut part[end + 4..]);
    for line in part[..end].split_mut(|byte| matches!(byte, b'\r' | b'\n')) {
        let (name, value) = line.split_at_mut(memchr(b':', line).map_or(0, |colon| colon + 1));
        match &name.to_ascii_lowercase()[..] {
            b"content-type:" | b"content-transfer-encoding:" => {}
            b"content-disposition:" => disposition(hasher, value),
            _ => hasher.value(value),
        }
    }
}

/// `form-data; name="photo"; filename="me.jpg"` keeps all but the file's name.
fn disposition(hasher: &Hasher, value: &mut [u8]) {
    let mut quoted = false;
    let separates = |&byte: &u8| {
        quoted ^= byte == b'"';
        byte == b';' && !quoted
    };
    for parameter in value.split_mut(separates).skip(1) {
        let (name, value) = parameter.split_at_mut(memchr(b'=', parameter).map_or(0, |at| at + 1));
        if name.trim_ascii() == b"name=" { hasher.name(unquoted(value)) } else { hasher.value(unquoted(value)) }
    }
}
