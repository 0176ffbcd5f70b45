//! Reconstructs the request body from a HAR entry.
//!
//! HAR holds a body as text or as a list of parameters. Browsers omit files, truncate long bodies and decode others, so
//! a body is accepted only if it has the length that was sent.

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_model::skip::SkipReason;
use memchr::memmem;

use crate::entry::{EntrySlot, RequestEntry};
use crate::json::Json;
use crate::placeholder;
use crate::text::{count, form_encoded};

/// The body that was sent. `entry` must already have the request's method and headers.
pub fn reconstruct(request: Json, entry: &RequestEntry) -> Result<Vec<u8>, SkipReason> {
    let (posted, stated_size) = (request.get("postData"), request.get("bodySize"));
    let media_type =
        entry.header("content-type").map_or(posted.get("mimeType").text(), Into::into).to_ascii_lowercase();
    let is_multipart = media_type.starts_with(b"multipart/");
    let candidates = candidates(posted, &media_type);
    let of_length = |length: u64| candidates.iter().find(|body| body.len() as u64 == length).cloned();
    let (length, size) = (entry.header("content-length").and_then(count), stated_size.count().filter(|&size| size > 0));
    if let Some(body) = length.and_then(of_length) {
        return Ok(body);
    } else if length == Some(0) || matches!(entry.get(EntrySlot::Method), Some(b"GET" | b"HEAD")) {
        // The GET that follows a redirect may be listed with the body and the headers of the POST before it.
        return Ok(Vec::new());
    }
    let Some(text) = candidates.first() else {
        let had_body = length.or(size).is_some() || is_multipart || entry.header("transfer-encoding").is_some();
        return if had_body { Err(SkipReason::Incomplete) } else { Ok(Vec::new()) };
    };
    // Every exporter writes bodySize. An entry without one was written by hand, and its Content-Length may be stale.
    let contradicted = length.is_some() && (is_multipart || !stated_size.raw().is_empty());
    let was_changed = entry.header("content-encoding").is_some() || placeholder::is_in_body(text) || lacks_bytes(text);
    let characters = String::from_utf8_lossy(text).encode_utf16().count() as u64;
    let body = match size {
        _ if contradicted || was_changed => None,
        // Some browsers count the characters of a text.
        Some(size) if size == characters && !is_binary(&media_type) => Some(text.clone()),
        Some(size) => of_length(size),
        None => Some(text.clone()),
    };
    body.ok_or(SkipReason::Incomplete)
}

/// The bodies that the entry could represent, the likeliest first.
fn candidates(posted: Json, media_type: &[u8]) -> Vec<Vec<u8>> {
    let text = posted.get("text").text().into_owned();
    if text.is_empty() {
        let is_form = media_type.is_empty() || media_type.starts_with(b"application/x-www-form-urlencoded");
        return forms(posted.get("params")).into_iter().filter(|form| is_form && !form.is_empty()).collect();
    } else if ["encoding", "_encoding"].iter().any(|key| *posted.get(key).text() == *b"base64") {
        return BASE64_STANDARD.decode(&text).into_iter().collect();
    }
    // Firefox writes each byte as the character of that number, and may put two header lines before a form.
    let latin1 = str::from_utf8(&text).ok().and_then(|text| text.chars().map(|it| u8::try_from(it).ok()).collect());
    let mut candidates: Vec<Vec<u8>> = [Some(text), latin1].into_iter().flatten().collect();
    let after_headers = |body: &Vec<u8>| {
        let end = memmem::find(body, b"\r\n\r\n").filter(|_| body.starts_with(b"Content-Type: "))?;
        Some(body[end + 4..].to_vec())
    };
    candidates.extend(candidates.iter().filter_map(after_headers).collect::<Vec<_>>());
    candidates
}

/// The parameters as a form: with `%20` for a space, with `+`, and as they stand, since some exporters keep them encoded.
fn forms(params: Json) -> [Vec<u8>; 3] {
    let joined = |encode: fn(&[u8]) -> Vec<u8>| {
        let pair = |param: Json| ["name", "value"].map(|key| encode(&param.get(key).text())).join(&b'=');
        params.items().map(pair).collect::<Vec<_>>().join(&b'&')
    };
    [
        joined(|text| form_encoded(text).into()),
        joined(|text| form_encoded(text).replace("%20", "+").into()),
        joined(<[u8]>::to_vec),
    ]
}

fn is_binary(media_type: &[u8]) -> bool {
    let kinds = ["multipart/", "image/", "audio/", "video/", "octet-stream", "protobuf", "pdf", "zip"];
    kinds.iter().any(|kind| memmem::find(media_type, kind.as_bytes()).is_some())
}

/// Whether invalid UTF-8 was replaced in the body, or an uploaded file has a name but no content.
fn lacks_bytes(text: &[u8]) -> bool {
    let is_left_out = |at: usize| {
        let part = &text[at..text.len().min(at + 1024)];
        let content = memmem::find(part, b"\r\n\r\n").map(|end| &part[end + 4..]);
        !part.starts_with(b"filename=\"\"") && content.is_some_and(|content| content.starts_with(b"\r\n--"))
    };
    memmem::find(text, "\u{fffd}".as_bytes()).is_some() || memmem::find_iter(text, b"filename=\"").any(is_left_out)
}
