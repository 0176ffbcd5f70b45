//! Sums up a recording as it is read.

use corewise_model::doubts::Doubt;
use corewise_model::results::trace::TraceInfo;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_trace::{Record, Recording, TraceSummarizer};

use crate::secrets::redact::unparsed_line;

pub type TraceSummary = (TraceInfo, Vec<Doubt>);

/// Sums up the records that `pass` lets through.
pub fn summarise(
    mut recording: Recording,
    mut pass: impl FnMut(Record) -> Result<Option<Record>, CommandError>,
) -> Result<TraceSummary, CommandError> {
    let mut summarizer = TraceSummarizer::default();
    for record in &mut recording {
        if let Some(record) = pass(record?)? {
            summarizer.add(&record);
        }
    }
    let mut info = summarizer.finish(recording.notes()).ok_or_else(|| {
        ErrorCode::BadInput.with_message(format!("no request lies in that time; the first is at {}", recording.start()))
    })?;
    info.skipped_examples.values_mut().for_each(|example| *example = unparsed_line(example));
    Ok((info, recording.notes().doubts()))
}
