//! A WebSocket: an HTTP/1.1 upgrade, and then messages that are each matched to a reply.
//!
//! A request in HTTP/1.1 form stands for a message. Its body is the message, and its head is the upgrade request if it
//! is the first on its connection.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use corewise_http::websocket::{FrameReader, Opcode, Part, write_frame};
use corewise_model::failure::FailureCause;
use corewise_workload::protocol::{Replies, SWITCHING_PROTOCOLS};
use corewise_workload::request::{EncodedRequest, split_request};

use super::outcome::{AttemptEnd, InFlight, Response, ResponseSink, failure_cause};
use super::upgrade::{Upgrade, UpgradeEnd};
use crate::transport::{Fill, Transport};

/// The limit on a message that has to be kept until its field is known.
const MAX_KEPT_BYTES: usize = 4 << 20;
/// Pings get no reply while this much is unsent, against a server that sends them and never reads.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
const NORMAL_CLOSURE: u16 = 1000;

pub struct WebSocket {
    replies: Replies,
    max_pending: usize,
    state: State,
    /// The bytes to send now, and the messages that wait for the upgrade and the next write.
    output: Vec<u8>,
    held_output: Vec<u8>,
    /// The messages that await replies, oldest first, each with the value of its field if replies are matched by one.
    pending: VecDeque<(InFlight, Option<String>)>,
    /// The replies that are still due to messages that have timed out, where replies come in order.
    late_replies: usize,
    frames: FrameReader,
    /// What came together with the upgrade's response before the load began.
    unread: Vec<u8>,
    incoming: Incoming,
    /// Whether it takes no further message.
    is_last: bool,
}

enum State {
    New,
    Upgrading(Box<Upgrade>),
    Open,
    Closed,
}

/// The message that is being received.
#[derive(Default)]
struct Incoming {
    /// Whether it is the oldest pending message's reply. None between two messages.
    is_reply: Option<bool>,
    bytes: u64,
    kept: Vec<u8>,
}

impl WebSocket {
    pub fn new(replies: Replies, max_pending: usize) -> Self {
        let (output, held_output, pending, late_replies, frames, unread, incoming, is_last) = Default::default();
        let state = State::New;
        Self {
            replies,
            max_pending,
            state,
            output,
            held_output,
            pending,
            late_replies,
            frames,
            unread,
            incoming,
            is_last,
        }
    }

    pub fn has_room(&self) -> bool {
        !self.is_last && self.pending.len() < self.max_pending
    }

    pub fn is_finished(&self) -> bool {
        self.is_last && self.pending.is_empty()
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Begins the upgrade with the head of this request, unless it has begun.
    pub fn upgrade(&mut self, request: &[u8]) {
        if let State::New = self.state {
            self.state = State::Upgrading(Upgrade::new(request, &mut self.output).into());
        }
    }

    pub fn prepare(&mut self, transport: &mut Transport, buffer: &mut [u8]) -> io::Result<()> {
        while let State::Upgrading(upgrade) = &mut self.state {
            let mut end = None;
            let fill = transport.receive_all(buffer, |mut bytes| {
                end = end.or_else(|| upgrade.feed(&mut bytes));
                self.unread.extend_from_slice(bytes);
            })?;
            match end {
                Some(UpgradeEnd::Accepted) => self.state = State::Open,
                Some(_) => return Err(io::ErrorKind::InvalidData.into()),
                None if fill == Fill::Full => {}
                None => break,
            }
        }
        self.write(transport)
    }

    pub fn begin(&mut self, in_flight: InFlight, encoded: &EncodedRequest) {
        self.upgrade(&encoded.bytes);
        let (_, _, message) = split_request(&encoded.bytes);
        self.is_last |= self.replies == Replies::Stream;
        if !message.is_empty() || self.replies != Replies::Stream {
            let opcode = if str::from_utf8(message).is_ok() { Opcode::Text } else { Opcode::Binary };
            let out =
                if self.is_open() && self.held_output.is_empty() { &mut self.output } else { &mut self.held_output };
            write_frame(opcode, message, rand::random(), out);
        }
        self.pending.push_back((in_flight, self.replies.key_of(message)));
    }

    pub fn send(&mut self, transport: &mut Transport, _: &mut ResponseSink) -> io::Result<bool> {
        self.write(transport).map(|()| true)
    }

    fn write(&mut self, transport: &mut Transport) -> io::Result<()> {
        if self.is_open() {
            self.output.append(&mut self.held_output);
        }
        let sent = transport.send(&self.output)?;
        self.output.drain(..sent);
        Ok(())
    }

    pub fn receive(
        &mut self,
        transport: &mut Transport,
        _closing: bool,
        buffer: &mut [u8],
        sink: &mut ResponseSink,
    ) -> io::Result<Fill> {
        if !self.unread.is_empty() {
            let unread = std::mem::take(&mut self.unread);
            self.take(&unread, sink);
        }
        transport.receive_all(buffer, |bytes| self.take(bytes, sink))
    }

    fn take(&mut self, mut bytes: &[u8], sink: &mut ResponseSink) {
        if let State::Upgrading(upgrade) = &mut self.state {
            match upgrade.feed(&mut bytes) {
                None => return,
                Some(UpgradeEnd::Accepted) => self.open(sink),
                Some(UpgradeEnd::Refused(status)) => {
                    for (in_flight, _) in &self.pending {
                        sink.on_error_message(in_flight, status, upgrade.body());
                    }
                    self.close(AttemptEnd::Response(response(status, 0)), &mut sink.ends);
                }
                Some(UpgradeEnd::Failed(cause)) => self.close(AttemptEnd::Failed(cause), &mut sink.ends),
            }
        }
        let mut frames = std::mem::take(&mut self.frames);
        if frames.feed(bytes, |part| self.on_part(part, sink)).is_err() {
            self.close(AttemptEnd::Failed(FailureCause::WebsocketError), &mut sink.ends);
        }
        self.frames = frames;
    }

    fn open(&mut self, sink: &mut ResponseSink) {
        self.state = State::Open;
        if let (Replies::Stream, Some((in_flight, _))) = (&self.replies, self.pending.front()) {
            sink.on_status(in_flight, SWITCHING_PROTOCOLS);
        }
    }

    fn on_part(&mut self, part: Part, sink: &mut ResponseSink) {
        match part {
            _ if !self.is_open() => {}
            Part::Ping(_) if self.output.len() > MAX_OUTPUT_BYTES => {}
            Part::Ping(payload) => write_frame(Opcode::Pong, payload, rand::random(), &mut self.output),
            Part::Close(code) => self.close(AttemptEnd::WebSocketClosed(code), &mut sink.ends),
            Part::Data(bytes, is_last) => {
                self.on_data(bytes, sink);
                if is_last {
                    self.on_message(sink);
                }
            }
        }
    }

    fn on_data(&mut self, bytes: &[u8], sink: &mut ResponseSink) {
        self.incoming.bytes += bytes.len() as u64;
        if let Replies::ByField(_) = self.replies {
            if self.incoming.kept.len() + bytes.len() > MAX_KEPT_BYTES {
                return self.close(AttemptEnd::Failed(FailureCause::WebsocketError), &mut sink.ends);
            }
            return self.incoming.kept.extend_from_slice(bytes);
        }
        // A greeting that comes with the upgrade cannot reply to messages that have not been written yet.
        let may_reply = self.held_output.is_empty() || self.replies == Replies::Stream;
        let oldest = self.pending.front().filter(|_| self.late_replies == 0 && may_reply);
        if let (true, Some((in_flight, _))) = (*self.incoming.is_reply.get_or_insert(oldest.is_some()), oldest) {
            sink.on_content(in_flight, bytes);
        }
    }

    /// Handles the end of a message.
    fn on_message(&mut self, sink: &mut ResponseSink) {
        let Incoming { is_reply, bytes, kept } = &mut self.incoming;
        let answered = match (&self.replies, is_reply.take()) {
            (Replies::Stream, _) => {
                self.pending.iter().for_each(|(in_flight, _)| sink.on_event(in_flight));
                None
            }
            (Replies::ByField(_), _) => {
                let key = self.replies.key_of(kept);
                let index = self.pending.iter().position(|(_, own)| own.is_some() && *own == key);
                index.and_then(|index| self.pending.remove(index)).inspect(|(it, _)| sink.on_content(it, kept))
            }
            (Replies::InOrder, _) if self.late_replies > 0 => {
                self.late_replies -= 1;
                None
            }
            (Replies::InOrder, Some(true)) => self.pending.pop_front(),
            (Replies::InOrder, _) => {
                sink.unmatched_messages += 1;
                None
            }
        };
        let reply = AttemptEnd::Response(response(SWITCHING_PROTOCOLS, std::mem::take(bytes)));
        sink.ends.extend(answered.map(|(in_flight, _)| (in_flight, reply)));
        kept.clear();
        kept.shrink_to(MAX_KEPT_BYTES / 256);
    }

    /// Ends the connection, and every pending message with `end`.
    fn close(&mut self, end: AttemptEnd, ends: &mut VecDeque<(InFlight, AttemptEnd)>) {
        self.write_close_frame();
        self.is_last = true;
        ends.extend(self.pending.drain(..).map(|(in_flight, _)| (in_flight, end)));
    }

    fn write_close_frame(&mut self) {
        if let State::Open = std::mem::replace(&mut self.state, State::Closed) {
            write_frame(Opcode::Close, &NORMAL_CLOSURE.to_be_bytes(), rand::random(), &mut self.output);
        }
    }

    /// Tells the server that the connection ends, if the socket takes that at once.
    pub fn leave(&mut self, transport: &mut Transport) {
        self.write_close_frame();
        _ = self.write(transport);
    }

    pub fn fail(&mut self, error: &io::Error, ends: &mut VecDeque<(InFlight, AttemptEnd)>) {
        let end =
            if self.is_open() { AttemptEnd::WebSocketClosed(None) } else { AttemptEnd::Failed(failure_cause(error)) };
        self.state = State::Closed;
        self.close(end, ends);
    }

    /// After a timeout the connection takes no further message, since the late reply could be taken for that one's.
    pub fn expire(&mut self, now: Duration, sink: &mut ResponseSink) -> Option<Duration> {
        while let Some((in_flight, _)) = self.pending.pop_front_if(|(in_flight, _)| sink.deadline(in_flight) <= now) {
            (self.is_last, self.late_replies) = (true, self.late_replies + 1);
            sink.ends.push_back((in_flight, AttemptEnd::TimedOut { was_streaming: false }));
        }
        self.pending.front().map(|(in_flight, _)| sink.deadline(in_flight))
    }
}

fn response(status: u16, bytes: u64) -> Response {
    Response { status, bytes, grpc_status: None, is_uploaded: true }
}
