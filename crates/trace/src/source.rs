//! Tells what kind of recording a file is, by its content, and picks its reader.

use std::path::Path;

use corewise_model::text::BadInput;
use jiff::Timestamp;

use crate::input::Input;
use crate::log::{self, LogFormat};
use crate::{Notes, Record, capture, format, har};

/// The requests of one file, in about the order of their times.
pub(crate) trait Source: Send {
    fn next(&mut self, notes: &mut Notes) -> Result<Option<Record>, BadInput>;

    /// Whether that order is exact.
    fn is_ordered(&self) -> bool {
        false
    }

    /// Says that nothing before `time` is wanted, which a reader may use to pass over it.
    fn seek(&mut self, _time: Timestamp) {}
}

/// So much of a file's start tells its kind.
const TELLING_BYTES: usize = 256;

enum Kind {
    Trace,
    Capture,
    Har,
    JsonList,
    Log,
}

pub(crate) fn open(input: Input, log_format: Option<&LogFormat>) -> Result<Box<dyn Source>, BadInput> {
    Ok(match classify(input)? {
        (Kind::Trace, input) => Box::new(format::Reader::new(input)?),
        (Kind::Capture, input) => Box::new(capture::Reader::new(input)?),
        (Kind::Har, input) => Box::new(har::Reader::new(input)),
        (Kind::JsonList, input) if log_format.is_none() => Box::new(log::list::Reader::new(input)),
        (Kind::JsonList | Kind::Log, input) => Box::new(log::Reader::new(input, log_format.cloned())),
    })
}

/// Whether a file is a recording rather than some other workload, judged by its start. `-` is one, and so is
/// whatever is packed. A log that needs a [`LogFormat`] is not known as one.
pub fn is_recording(path: &Path) -> bool {
    let judge = |input: Input| {
        input.is_packed()
            || match classify(input) {
                Ok((Kind::Log, mut input)) => log::starts_like_one(&mut input),
                Ok((Kind::JsonList, input)) => {
                    matches!(log::list::Reader::new(input).next(&mut Notes::default()), Ok(Some(_)))
                }
                other => other.is_ok(),
            }
    };
    // Looking into a pipe would use up its start.
    path == Path::new("-") || (path.is_file() && Input::open(path).is_ok_and(judge))
}

/// The kind of a file, and its bytes, which for the kinds that are text are decoded.
fn classify(mut input: Input) -> Result<(Kind, Input), BadInput> {
    let unread = match input.peek(TELLING_BYTES)? {
        start if start.starts_with(format::MAGIC) => return Ok((Kind::Trace, input)),
        start if capture::starts_like_one(start) => return Ok((Kind::Capture, input)),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => "it is packed with bzip2; pipe it in: bzcat FILE | corewise ... -",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "it is packed with xz; pipe it in: xzcat FILE | corewise ... -",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive; unpack it first",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is packed twice; unpack it once first",
        _ => {
            let mut text = input.into_text();
            let kind = match text.peek(TELLING_BYTES)? {
                start if har::starts_like_one(start) => Kind::Har,
                start if log::list::starts_like_one(start) => Kind::JsonList,
                _ => Kind::Log,
            };
            return Ok((kind, text));
        }
    };
    Err(input.refusal(unread))
}
