//! Normalises a request target into a path that cannot climb above `/`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::request::BadRequest;

/// The path and the query of a target in origin or absolute form, both still encoded.
#[inline]
pub fn split(target: &str) -> Result<(&str, Option<&str>), BadRequest> {
    let mark = target.bytes().position(|byte| byte == b'?');
    let (path, query) = mark.map_or((target, None), |at| (&target[..at], Some(&target[at + 1..])));
    if path.starts_with('/') {
        return Ok((path, query));
    }
    match path.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https") => {
            Ok((rest.find('/').map_or("/", |at| &rest[at..]), query))
        }
        _ => Err(BadRequest::Malformed),
    }
}

/// Decodes `path` into `plain`, which then starts with `/` and has no NUL and no empty, `.` or `..` segment.
/// Decoding comes first, so that an encoded dot or slash is judged as what it stands for.
pub fn normalise(path: &str, plain: &mut Vec<u8>) -> Result<(), BadRequest> {
    plain.clear();
    plain.push(b'/');
    for byte in percent_decode_str(path) {
        match byte {
            0 => return Err(BadRequest::Malformed),
            b'/' => {
                drop_dot_segment(plain)?;
                if !plain.ends_with(b"/") {
                    plain.push(b'/');
                }
            }
            _ => plain.push(byte),
        }
    }
    drop_dot_segment(plain)
}

/// Percent-encodes a normalised path for use in a URL.
pub fn encode(plain: &[u8]) -> impl std::fmt::Display {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');
    percent_encode(plain, ENCODED)
}

fn drop_dot_segment(plain: &mut Vec<u8>) -> Result<(), BadRequest> {
    if plain.ends_with(b"/.") {
        plain.pop();
    } else if let Some(before) = plain.strip_suffix(b"/..") {
        let parent = before.iter().rposition(|&byte| byte == b'/').ok_or(BadRequest::Malformed)?;
        plain.truncate(parent + 1);
    }
    Ok(())
}
