//! Reads the responses on one connection, and gives each one's status and size to its request.
//!
//! Requests and responses are paired in order. After a hole the order is unreliable, so a response is accepted only if
//! it starts at exactly the byte that its request acknowledged.

use std::collections::VecDeque;

use corewise_http::response::{Head, MAX_HEAD_BYTES, Observer, ResponseReader};

use super::sink::{CaptureSink, Ticket};
use super::stream::{StreamEvent, distance};
use crate::Record;

/// Far more than any client pipelines. It is reached when only one direction was captured.
const MAX_PENDING: usize = 256;

struct PendingRequest {
    /// None while its body is still coming, or if it was skipped.
    ticket: Option<Ticket>,
    acknowledged: Option<u32>,
    is_head: bool,
    after_hole: bool,
}

#[derive(Default)]
struct BodySize(u64);

impl Observer for BodySize {
    fn content(&mut self, bytes: &[u8]) {
        self.0 += bytes.len() as u64;
    }
}

#[derive(Default)]
pub struct ResponseParser {
    pending: VecDeque<PendingRequest>,
    /// The response being read, which belongs to the first pending request.
    current: Option<(ResponseReader, BodySize)>,
    is_out_of_sync: bool,
    missed_requests: bool,
    /// Whether the connection has changed to another protocol.
    pub upgraded: bool,
}

pub fn starts_response(bytes: &[u8]) -> bool {
    bytes.starts_with(b"HTTP/1.")
}

impl ResponseParser {
    /// Registers a request whose head has arrived. The server may respond before the body arrives.
    pub fn expect(&mut self, acknowledged: Option<u32>, is_head: bool) {
        let after_hole = std::mem::take(&mut self.missed_requests);
        self.pending.push_back(PendingRequest { ticket: None, acknowledged, is_head, after_hole });
    }

    /// Queues the record of the last registered request, which is now complete.
    pub fn await_response(&mut self, record: Record, sink: &mut CaptureSink) {
        let ticket = sink.queue.push(record);
        match self.pending.back_mut() {
            Some(pending) => pending.ticket = Some(ticket),
            None => sink.queue.finish_request(ticket, None),
        }
        while self.pending.len() > MAX_PENDING {
            self.finish_request(None, sink);
        }
    }

    pub fn miss_requests(&mut self) {
        self.missed_requests = true;
    }

    pub fn take(&mut self, event: StreamEvent, sink: &mut CaptureSink) {
        match (event, &mut self.current) {
            (StreamEvent::Bytes(bytes, info), _) => self.feed(bytes, info.sequence, sink),
            (StreamEvent::Hole(length, _), Some((reader, size))) if reader.content_ahead() >= length => {
                reader.skip(length);
                size.0 += length;
                self.finish_if_complete(sink);
            }
            (StreamEvent::Hole(..), Some(_)) => self.finish_request(None, sink),
            (StreamEvent::Hole(..), None) => self.is_out_of_sync = true,
        }
    }

    /// Finishes all pending requests. `orderly` means that the server's FIN was seen, which ends a body without a
    /// length.
    pub fn close(&mut self, orderly: bool, sink: &mut CaptureSink) {
        let mut head = self.current.as_ref().and_then(|(reader, _)| reader.complete_at_close()).filter(|_| orderly);
        while !self.pending.is_empty() {
            self.finish_request(head.take(), sink);
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let in_head = self.current.as_ref().is_some_and(|(reader, size)| size.0 == 0 && reader.content_ahead() == 0);
        self.pending.capacity() * size_of::<PendingRequest>() + if in_head { MAX_HEAD_BYTES } else { 0 }
    }

    fn feed(&mut self, mut bytes: &[u8], mut sequence: u32, sink: &mut CaptureSink) {
        while !bytes.is_empty() && !self.upgraded {
            if self.current.is_none() && (!self.is_out_of_sync || starts_response(bytes)) {
                self.begin(sequence, sink);
            }
            let Some((reader, size)) = &mut self.current else { return };
            let Ok(used) = reader.feed(bytes, size) else { return self.finish_request(None, sink) };
            (bytes, sequence) = (&bytes[used..], sequence.wrapping_add(used as u32));
            self.finish_if_complete(sink);
        }
    }

    /// Finds the request that the response starting at `sequence` belongs to.
    fn begin(&mut self, sequence: u32, sink: &mut CaptureSink) {
        while let Some(pending) = self.pending.front() {
            let ahead = pending.acknowledged.map_or(-1, |acknowledged| distance(sequence, acknowledged));
            if ahead == 0 || !(self.is_out_of_sync || pending.after_hole) {
                (self.current, self.is_out_of_sync) =
                    (Some((ResponseReader::new(pending.is_head), BodySize(0))), false);
                return;
            } else if ahead > 0 {
                break;
            }
            self.finish_request(None, sink);
        }
        self.is_out_of_sync = true;
    }

    fn finish_if_complete(&mut self, sink: &mut CaptureSink) {
        if let Some(head) = self.current.as_ref().and_then(|(reader, _)| reader.complete()) {
            self.upgraded = head.status == 101;
            self.finish_request(Some(head), sink);
        }
    }

    /// Finishes the first pending request. If it has no response, the start of the next one is unknown.
    fn finish_request(&mut self, head: Option<Head>, sink: &mut CaptureSink) {
        let response = head.zip(self.current.take()).map(|(head, (_, size))| (head.status, size.0));
        self.is_out_of_sync = response.is_none();
        if let Some(ticket) = self.pending.pop_front().and_then(|pending| pending.ticket) {
            sink.queue.finish_request(ticket, response);
        }
    }
}
