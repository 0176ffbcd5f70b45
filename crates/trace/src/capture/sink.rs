//! The output of a capture's connections.

use std::collections::VecDeque;

use corewise_model::skip::SkipReason;
use jiff::Timestamp;

use crate::{ReadNotes, Record};

const MAX_WAIT_SECONDS: i64 = 120;
const MAX_BYTES: usize = 32 << 20;

/// Identifies a request in the queue.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

/// Holds requests in order until each has its response or has timed out.
#[derive(Default)]
pub struct ResponseQueue {
    /// The requests, each with whether it is finished.
    waiting: VecDeque<(Record, bool)>,
    popped: u64,
    memory_bytes: usize,
}

impl ResponseQueue {
    pub fn push(&mut self, record: Record) -> Ticket {
        self.memory_bytes += record.memory_bytes();
        self.waiting.push_back((record, false));
        Ticket(self.popped + self.waiting.len() as u64 - 1)
    }

    /// Finishes a request, with the status and size of its `response` if that was captured.
    pub fn finish_request(&mut self, Ticket(number): Ticket, response: Option<(u16, u64)>) {
        let index = number.checked_sub(self.popped);
        if let Some((record, is_finished)) = index.and_then(|index| self.waiting.get_mut(index as usize)) {
            ((record.status, record.size), *is_finished) = (response.unzip(), true);
        }
    }

    pub fn pop(&mut self, now: Timestamp) -> Option<Record> {
        let (first, is_finished) = self.waiting.front()?;
        if !is_finished
            && self.memory_bytes <= MAX_BYTES
            && now.as_second() - first.time.as_second() <= MAX_WAIT_SECONDS
        {
            return None;
        }
        self.popped += 1;
        self.memory_bytes -= first.memory_bytes();
        self.waiting.pop_front().map(|(record, _)| record)
    }
}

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
