//! What an import is given: its options, and the text of its files.

use corewise_model::refuse;
use corewise_model::text::{BadInput, decode};

use crate::placeholders;

/// The size of the largest input.
pub const MAX_INPUT_BYTES: usize = 64 << 20;

pub struct Options<'a> {
    /// Whether requests with this method, in capitals, are imported.
    pub allows_method: &'a dyn Fn(&str) -> bool,
    /// The content of a Postman environment file.
    pub environment: Option<&'a [u8]>,
    /// The host whose requests are imported, in place of the file's main host.
    pub host: Option<&'a str>,
}

pub fn text_of(bytes: &[u8]) -> Result<String, BadInput> {
    if bytes.len() > MAX_INPUT_BYTES {
        return refuse!("it is over the limit of 64 MiB");
    }
    Ok(placeholders::literal(&decode(bytes)?))
}
