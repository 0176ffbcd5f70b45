//! What the parsers of all formats share: their context, file reading and limits.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::Span;

const MAX_BYTES: u64 = 16 << 20;
const MAX_REQUESTS: usize = 100_000;

/// What parsing a workload file needs besides its text.
pub struct ParseContext<'a> {
    /// The folder that relative file names start from.
    pub folder: &'a Path,
    pub environment: &'a dyn Fn(&str) -> Option<Vec<u8>>,
    /// The think time after a page that gives none.
    pub default_think: Span,
    /// Whether bodies are gRPC or WebSocket messages, which need no Content-Type to tell JSON from text.
    pub sends_messages: bool,
}

pub fn read(path: &Path) -> Result<Vec<u8>, BadInput> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > MAX_BYTES => refuse!("{} is over the limit of 16 MiB", path.display()),
        Ok(_) => Ok(bytes),
        Err(error) => refuse!("cannot read {}: {error}", path.display()),
    }
}

/// The number of the line that holds `offset`.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1
}

/// Rejects a workload with no requests or too many.
pub fn check_request_count(requests: usize) -> Result<(), BadInput> {
    match requests {
        0 => refuse!("there is no request in it"),
        1..=MAX_REQUESTS => Ok(()),
        _ => refuse!("it is over the limit of 100,000 requests"),
    }
}
