//! The part of a response that is kept for checks, captures and examples.

use std::io::Read;

/// So many bytes of a body are kept, before and after it is decompressed.
const MAX_BODY_BYTES: usize = 4 << 20;
/// An idle buffer is shrunk to this size, or a few large responses would in time enlarge them all.
const MAX_IDLE_BYTES: usize = 128 << 10;
/// A transcript or an example of a failure has so many bytes of a body.
pub const EXCERPT_BYTES: usize = 4096;

#[derive(Clone, Default)]
pub struct KeptResponse {
    /// Each header as its name, a colon, its value and a NUL, which neither can hold.
    head: Vec<u8>,
    body: Vec<u8>,
    is_decompressed: bool,
}

impl KeptResponse {
    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        [name.as_bytes(), b":", value, b"\0"].iter().for_each(|part| self.head.extend_from_slice(part));
    }

    pub fn add_content(&mut self, bytes: &[u8]) {
        self.body.extend_from_slice(&bytes[..bytes.len().min(MAX_BODY_BYTES.saturating_sub(self.body.len()))]);
    }

    pub fn clear(&mut self) {
        self.head.clear();
        self.body.clear();
        self.body.shrink_to(MAX_IDLE_BYTES);
        self.is_decompressed = false;
    }

    pub fn body(&self) -> &[u8] {
        &self.body
    }

    pub fn set_body(&mut self, body: Vec<u8>) {
        self.body = body;
    }

    pub fn headers(&self) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        let split = |line| memchr::memchr(b':', line).map(|at| (&line[..at], &line[at + 1..]));
        self.head.split(|&byte| byte == 0).filter_map::<(&[u8], &[u8]), _>(split)
    }

    /// The values of the headers with this name.
    pub fn header(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.headers().filter(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| value)
    }

    /// Undoes the body's `Content-Encoding`, as far as it can. Returns false if the body is corrupt or incomplete.
    pub fn decompress(&mut self) -> bool {
        if std::mem::replace(&mut self.is_decompressed, true) || self.body.is_empty() {
            return true;
        }
        let codings = self.header("content-encoding").flat_map(|value| value.split(|&byte| byte == b','));
        let codings: Vec<_> = codings.map(|name| name.trim_ascii().to_ascii_lowercase()).collect();
        let mut is_partial = false;
        for coding in codings.iter().rev() {
            // Of a large body only the start was kept, so its decoder must come to an early end.
            is_partial |= self.body.len() == MAX_BODY_BYTES;
            let (packed, mut plain) = (&self.body[..], Vec::new());
            let reader: Box<dyn Read> = match &coding[..] {
                b"gzip" | b"x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
                b"deflate" => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
                b"br" => Box::new(brotli_decompressor::Decompressor::new(packed, EXCERPT_BYTES)),
                b"zstd" if let Ok(decoder) = zstd::Decoder::with_buffer(packed) => Box::new(decoder),
                // Browsers ignore a name that is no coding, such as `identity` or `UTF-8`.
                _ => continue,
            };
            let has_failed = reader.take(MAX_BODY_BYTES as u64).read_to_end(&mut plain).is_err();
            self.body = plain;
            if has_failed && (!is_partial || self.body.is_empty()) {
                return false;
            }
        }
        true
    }
}

/// The start of a body, if that is text.
pub fn excerpt(body: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(&body[..body.len().min(EXCERPT_BYTES)]);
    let odd = text.chars().filter(|&c| c == char::REPLACEMENT_CHARACTER || c.is_control() && !c.is_whitespace());
    (!text.trim().is_empty() && 20 * odd.count() < text.len()).then(|| text.into_owned())
}
