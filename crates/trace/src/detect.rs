//! Detects the kind of a recording from its content, and opens its reader.

use std::path::Path;

use corewise_model::text::BadInput;

use crate::input::Input;
use crate::log::{self, LogFormat};
use crate::source::RecordSource;
use crate::{ReadNotes, capture, format, har};

/// How many bytes at the start of a file are inspected.
const DETECTION_BYTES: usize = 256;

enum RecordingKind {
    Trace,
    Capture,
    Har,
    JsonList,
    Log,
}

pub(crate) fn open(input: Input, log_format: Option<&LogFormat>) -> Result<Box<dyn RecordSource>, BadInput> {
    Ok(match classify(input)? {
        (RecordingKind::Trace, input) => Box::new(format::TraceReader::new(input)?),
        (RecordingKind::Capture, input) => Box::new(capture::CaptureReader::new(input)?),
        (RecordingKind::Har, input) => Box::new(har::HarReader::new(input)),
        (RecordingKind::JsonList, input) if log_format.is_none() => Box::new(log::list::JsonListReader::new(input)),
        (RecordingKind::JsonList | RecordingKind::Log, input) => {
            Box::new(log::LogReader::new(input, log_format.cloned()))
        }
    })
}

/// Whether a file is a recording rather than another kind of workload, judged by its start. `-` and any compressed file
/// count as one. A log that needs a [`LogFormat`] is not recognised.
pub fn is_recording(path: &Path) -> bool {
    let is_recognised = |input: Input| {
        input.is_compressed()
            || match classify(input) {
                Ok((RecordingKind::Log, mut input)) => log::detect(&mut input),
                Ok((RecordingKind::JsonList, input)) => {
                    matches!(log::list::JsonListReader::new(input).next(&mut ReadNotes::default()), Ok(Some(_)))
                }
                other => other.is_ok(),
            }
    };
    // Reading from a pipe would consume its start.
    path == Path::new("-") || (path.is_file() && Input::open(path).is_ok_and(is_recognised))
}

/// The kind of a file and its input, which is decoded if the kind is text.
fn classify(mut input: Input) -> Result<(RecordingKind, Input), BadInput> {
    let unsupported = match input.peek(DETECTION_BYTES)? {
        start if start.starts_with(format::MAGIC) => return Ok((RecordingKind::Trace, input)),
        start if capture::detect(start) => return Ok((RecordingKind::Capture, input)),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => "it is compressed with bzip2; pipe it in: bzcat FILE | corewise ... -",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "it is compressed with xz; pipe it in: xzcat FILE | corewise ... -",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive; unpack it first",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is compressed twice; decompress it once first",
        _ => {
            let mut text = input.into_text();
            let kind = match text.peek(DETECTION_BYTES)? {
                start if har::detect(start) => RecordingKind::Har,
                start if log::list::detect(start) => RecordingKind::JsonList,
                _ => RecordingKind::Log,
            };
            return Ok((kind, text));
        }
    };
    Err(input.refusal(unsupported))
}
