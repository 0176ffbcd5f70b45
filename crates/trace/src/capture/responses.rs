//! Reads the responses on one connection, and gives each one's status and size to its request.
//!
//! They pair up in order. After a hole that order proves nothing, and a response counts only if it starts at the
//! very byte that its request acknowledged.

use std::collections::VecDeque;

use corewise_http::response::{Head, MOST_HEAD_BYTES, Observer, ResponseReader};

use super::Sink;
use super::queue::Ticket;
use super::stream::{Piece, distance};
use crate::Record;

/// Far more than any client pipelines; it is reached where only one direction was captured.
const MOST_UNANSWERED: usize = 256;

struct Asked {
    /// None while its body is still coming, or if it was skipped.
    ticket: Option<Ticket>,
    acknowledged: Option<u32>,
    is_head: bool,
    after_hole: bool,
}

#[derive(Default)]
struct Size(u64);

impl Observer for Size {
    fn content(&mut self, bytes: &[u8]) {
        self.0 += bytes.len() as u64;
    }
}

#[derive(Default)]
pub struct Responses {
    asked: VecDeque<Asked>,
    /// The answer to the first of those.
    current: Option<(ResponseReader, Size)>,
    lost: bool,
    missed_requests: bool,
    /// Whether the connection has changed to another protocol.
    pub upgraded: bool,
}

pub fn opens_response(bytes: &[u8]) -> bool {
    bytes.starts_with(b"HTTP/1.")
}

impl Responses {
    /// A request's head has come, which a server may answer before its body has.
    pub fn expect(&mut self, acknowledged: Option<u32>, is_head: bool) {
        let after_hole = std::mem::take(&mut self.missed_requests);
        self.asked.push_back(Asked { ticket: None, acknowledged, is_head, after_hole });
    }

    /// That request is now whole.
    pub fn await_answer(&mut self, record: Record, sink: &mut Sink) {
        let ticket = sink.queue.push(record);
        match self.asked.back_mut() {
            Some(asked) => asked.ticket = Some(ticket),
            None => sink.queue.settle(ticket, None),
        }
        while self.asked.len() > MOST_UNANSWERED {
            self.settle(None, sink);
        }
    }

    pub fn miss_requests(&mut self) {
        self.missed_requests = true;
    }

    pub fn take(&mut self, piece: Piece, sink: &mut Sink) {
        match (piece, &mut self.current) {
            (Piece::Bytes(bytes, origin), _) => self.feed(bytes, origin.sequence, sink),
            (Piece::Hole(length, _), Some((reader, size))) if reader.content_ahead() >= length => {
                reader.skip(length);
                size.0 += length;
                self.settle_if_whole(sink);
            }
            (Piece::Hole(..), Some(_)) => self.settle(None, sink),
            (Piece::Hole(..), None) => self.lost = true,
        }
    }

    /// `orderly` if the server's FIN was reached, which ends a body that has no length.
    pub fn close(&mut self, orderly: bool, sink: &mut Sink) {
        let mut head = self.current.as_ref().and_then(|(reader, _)| reader.whole_at_close()).filter(|_| orderly);
        while !self.asked.is_empty() {
            self.settle(head.take(), sink);
        }
    }

    pub fn weight(&self) -> usize {
        let in_head = self.current.as_ref().is_some_and(|(reader, size)| size.0 == 0 && reader.content_ahead() == 0);
        self.asked.capacity() * size_of::<Asked>() + if in_head { MOST_HEAD_BYTES } else { 0 }
    }

    fn feed(&mut self, mut bytes: &[u8], mut sequence: u32, sink: &mut Sink) {
        while !bytes.is_empty() && !self.upgraded {
            if self.current.is_none() && (!self.lost || opens_response(bytes)) {
                self.begin(sequence, sink);
            }
            let Some((reader, size)) = &mut self.current else { return };
            let Ok(used) = reader.feed(bytes, size) else { return self.settle(None, sink) };
            (bytes, sequence) = (&bytes[used..], sequence.wrapping_add(used as u32));
            self.settle_if_whole(sink);
        }
    }

    /// Finds the request that a response starting at `sequence` answers.
    fn begin(&mut self, sequence: u32, sink: &mut Sink) {
        while let Some(asked) = self.asked.front() {
            let ahead = asked.acknowledged.map_or(-1, |acknowledged| distance(sequence, acknowledged));
            if ahead == 0 || !(self.lost || asked.after_hole) {
                (self.current, self.lost) = (Some((ResponseReader::new(asked.is_head), Size(0))), false);
                return;
            } else if ahead > 0 {
                break;
            }
            self.settle(None, sink);
        }
        self.lost = true;
    }

    fn settle_if_whole(&mut self, sink: &mut Sink) {
        if let Some(head) = self.current.as_ref().and_then(|(reader, _)| reader.whole()) {
            self.upgraded = head.status == 101;
            self.settle(Some(head), sink);
        }
    }

    /// Is done with the first request. Without its answer, the place of the next is unknown.
    fn settle(&mut self, head: Option<Head>, sink: &mut Sink) {
        let answer = head.zip(self.current.take()).map(|(head, (_, size))| (head.status, size.0));
        self.lost = answer.is_none();
        if let Some(ticket) = self.asked.pop_front().and_then(|asked| asked.ticket) {
            sink.queue.settle(ticket, answer);
        }
    }
}
