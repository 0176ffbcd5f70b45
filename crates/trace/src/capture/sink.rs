//! The output of a capture's connections.

use corewise_model::skip::SkipReason;

use super::queue::ResponseQueue;
use crate::ReadNotes;

/// Receives the requests that connections complete, and notes those that they skip.
pub struct CaptureSink<'a> {
    pub queue: &'a mut ResponseQueue,
    pub notes: &'a mut ReadNotes,
    pub file: &'a str,
    pub packet: u64,
}

impl CaptureSink<'_> {
    pub fn skip(&mut self, reason: SkipReason, text: &[u8]) {
        self.notes.skip(reason, format_args!("{}, by packet {}", self.file, self.packet), text);
    }
}
