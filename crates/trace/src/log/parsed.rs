//! The result of parsing one line or entry of a log.

use corewise_model::skip::SkipReason;

use crate::entry::ParsedRecord;

/// A line that matched a layout: its record, or why it is skipped.
pub struct ParsedLine {
    pub layout: &'static str,
    pub outcome: Result<ParsedRecord, SkipReason>,
}

impl ParsedLine {
    pub fn new(layout: &'static str, outcome: Result<ParsedRecord, SkipReason>) -> Self {
        Self { layout, outcome }
    }
}
