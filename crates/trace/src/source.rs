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
    Log,
}

pub(crate) fn open(mut input: Input, log_format: Option<&LogFormat>) -> Result<Box<dyn Source>, BadInput> {
    Ok(match kind(&mut input)? {
        Kind::Trace => Box::new(format::Reader::new(input)?),
        Kind::Capture => Box::new(capture::Reader::new(input)?),
        Kind::Har => Box::new(har::Reader::new(input)),
        Kind::Log => Box::new(log::Reader::new(input, log_format.cloned())),
    })
}

/// Whether a file is a recording rather than some other workload, judged by its start. `-` is one, and so is
/// whatever is packed. A log that needs a [`LogFormat`] is not known as one.
pub fn is_recording(path: &Path) -> bool {
    let judge = |mut input: Input| match kind(&mut input) {
        Ok(Kind::Log) => input.is_packed() || log::starts_like_one(&mut input),
        Ok(_) => true,
        Err(_) => input.is_packed(),
    };
    // Looking into a pipe would use up its start.
    path == Path::new("-") || (path.is_file() && Input::open(path).is_ok_and(judge))
}

fn kind(input: &mut Input) -> Result<Kind, BadInput> {
    let unread = match input.peek(TELLING_BYTES)? {
        start if start.starts_with(format::MAGIC) => return Ok(Kind::Trace),
        start if capture::starts_like_one(start) => return Ok(Kind::Capture),
        start if har::starts_like_one(start) => return Ok(Kind::Har),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "it is UTF-16 text; convert it with iconv -f utf-16 -t utf-8",
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => "it is packed with bzip2; pipe it in: bzcat FILE | corewise ... -",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "it is packed with xz; pipe it in: xzcat FILE | corewise ... -",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive; unpack it first",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is packed twice; unpack it once first",
        _ => return Ok(Kind::Log),
    };
    Err(input.refusal(unread))
}
