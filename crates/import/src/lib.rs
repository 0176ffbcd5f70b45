//! Turns curl commands, OpenAPI descriptions, Postman collections and HAR files into the text of a workload file.
//!
//! Each format's module adds requests to a `Draft`. `credentials` then replaces what is secret, and `writer` makes the
//! TOML. Nothing here opens a file or a socket.

mod credentials;
mod curl;
mod detect;
mod draft;
mod fields;
mod har;
mod input;
mod json;
mod naming;
mod openapi;
mod placeholders;
mod postman;
mod request;
mod secret_names;
mod traces;
mod url;
mod writer;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use self::detect::Source;
use self::draft::Draft;
pub use self::input::{MAX_INPUT_BYTES, Options};
pub use self::writer::Imported;

/// Converts a file in any of the formats.
pub fn import(bytes: &[u8], options: &Options) -> Result<Imported, BadInput> {
    if let Some(imported) = import_if_known(bytes, options)? {
        return Ok(imported);
    }
    match input::text_of(bytes)?.trim_start() {
        "" => refuse!("it is empty"),
        text if text.starts_with("```") => refuse!("line 1: it has Markdown's backquotes; remove them"),
        text if text.starts_with("//") => refuse!("line 1: JSON has no comments; remove it"),
        _ => refuse!("this is not a curl command, an OpenAPI description, a Postman collection or a HAR file"),
    }
}

/// Like [`import`], but returns `None` for a file that may be a workload in one of corewise's own formats.
pub fn import_if_known(bytes: &[u8], options: &Options) -> Result<Option<Imported>, BadInput> {
    let text = input::text_of(bytes)?;
    let Some(source) = detect::source(&text)? else { return Ok(None) };
    if options.environment.is_some() && !matches!(source, Source::Postman(_)) {
        return refuse!("--environment goes with a Postman collection");
    } else if options.host.is_some() && matches!(source, Source::OpenApi(_)) {
        return refuse!("--host picks among the hosts of a file's requests, and an OpenAPI description has only one");
    }
    let mut draft = Draft::new(options);
    match &source {
        Source::Curl => curl::read(&text, &mut draft),
        Source::OpenApi(document) => openapi::read(document, &text, &mut draft),
        Source::Postman(collection) => postman::read(collection, options.environment, &mut draft),
        Source::Har(archive) => har::read(archive, &mut draft),
    }?;
    credentials::replace(&mut draft);
    writer::write(draft).map(Some)
}
