//! One captured TCP connection: finds its client and its protocol, and passes its bytes to the HTTP parsers.

use corewise_model::skip::SkipReason;
use jiff::Timestamp;

use super::requests::{RequestParser, starts_request};
use super::responses::{ResponseParser, starts_response};
use super::sink::CaptureSink;
use super::stream::{Segment, StreamEvent, TcpReassembler};

pub struct CapturedConnection {
    pub last_seen: Timestamp,
    number: u64,
    streams: [TcpReassembler; 2],
    first_sequences: [Option<u32>; 2],
    protocol: Protocol,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
enum Protocol {
    /// Not identified yet. Holds the reason to skip it if it stays so; None until it has carried data.
    Unknown(Option<SkipReason>),
    Http {
        client: usize,
        requests: RequestParser,
        responses: ResponseParser,
    },
    Unreadable,
}

impl CapturedConnection {
    pub fn new(number: u64, time: Timestamp) -> Self {
        let (streams, first_sequences) = Default::default();
        Self { last_seen: time, number, streams, first_sequences, protocol: Protocol::Unknown(None) }
    }

    /// Whether this is the SYN of a later connection between the same ports.
    pub fn is_replaced_by(&self, side: usize, segment: &Segment) -> bool {
        let stream = &self.streams[side];
        let repeated = self.first_sequences[side] == Some(segment.sequence) && !stream.is_finished();
        segment.syn && stream.next_sequence().is_some() && !repeated
    }

    /// `side` is the index of the end that sent it.
    pub fn take(&mut self, side: usize, segment: &Segment, sink: &mut CaptureSink) {
        self.last_seen = segment.time;
        if segment.syn {
            self.first_sequences[side] = Some(segment.sequence);
        }
        let opens = self.detect_protocol(side, segment, sink);
        let Self { streams, protocol, .. } = self;
        // A bare ACK can be captured before the data that it acknowledges, but a reply to that data cannot.
        if let Some(acknowledged) = segment.acknowledged.filter(|_| !segment.data.is_empty()) {
            streams[1 - side].acknowledge(acknowledged, &mut |event| protocol.take(1 - side, event, sink));
        }
        streams[side].push(segment, opens, &mut |event| protocol.take(side, event, sink));
    }

    /// Detects the protocol and the client from a segment, and returns whether a message starts there.
    fn detect_protocol(&mut self, side: usize, segment: &Segment, sink: &mut CaptureSink) -> bool {
        let data = segment.data;
        let is_unconfirmed = match &self.protocol {
            Protocol::Unknown(_) => true,
            Protocol::Http { requests, .. } => !requests.is_confirmed_http && requests.is_idle(),
            Protocol::Unreadable => return true,
        };
        let is_in_order = matches!(self.protocol, Protocol::Unknown(_))
            || self.streams[side].next_sequence() == Some(segment.sequence);
        if let Some(reason) = other_protocol(data).filter(|_| is_unconfirmed && is_in_order) {
            sink.skip(reason, format!("{} to {}", segment.from, segment.to).as_bytes());
            self.protocol = Protocol::Unreadable;
            return true;
        }
        let (is_request, is_response) = (starts_request(data), starts_response(data));
        if let Protocol::Unknown(reason) = &mut self.protocol {
            if segment.syn || is_request || is_response {
                let from_client = if segment.syn { segment.acknowledged.is_none() } else { is_request };
                let (client, address) = if from_client { (side, segment.from) } else { (1 - side, segment.to) };
                let requests = RequestParser::new(address.ip(), self.number);
                self.protocol = Protocol::Http { client, requests, responses: ResponseParser::default() };
            } else if segment.missing > 0 || !data.is_empty() {
                reason.get_or_insert(if segment.missing > 0 { SkipReason::CutPackets } else { SkipReason::NotHttp });
            }
        }
        matches!(self.protocol, Protocol::Http { client, .. } if if client == side { is_request } else { is_response })
    }

    /// Stops waiting for missing segments, and returns the final sequence number of each direction.
    pub fn close(&mut self, name: impl FnOnce() -> String, sink: &mut CaptureSink) -> [Option<u32>; 2] {
        let Self { streams, protocol, .. } = self;
        let first = if let Protocol::Http { client, .. } = protocol { *client } else { 0 };
        for side in [first, 1 - first] {
            streams[side].flush(&mut |event| protocol.take(side, event, sink));
        }
        match protocol {
            Protocol::Http { client, requests, responses } => {
                requests.close(responses, sink);
                responses.close(streams[1 - *client].is_finished(), sink);
            }
            Protocol::Unknown(Some(reason)) => sink.skip(*reason, name().as_bytes()),
            Protocol::Unknown(None) | Protocol::Unreadable => {}
        }
        streams.each_ref().map(TcpReassembler::next_sequence)
    }

    pub fn is_over(&self) -> bool {
        self.streams.iter().all(TcpReassembler::is_over)
    }

    pub fn has_holes(&self) -> bool {
        self.streams.iter().any(|stream| stream.memory_bytes() > 0)
    }

    /// Whether forgetting it would lose no request.
    pub fn is_idle(&self) -> bool {
        !matches!(&self.protocol, Protocol::Http { requests, .. } if !requests.is_idle())
    }

    /// The memory held by unfinished messages.
    pub fn memory_bytes(&self) -> usize {
        let messages = match &self.protocol {
            Protocol::Http { requests, responses, .. } => requests.memory_bytes() + responses.memory_bytes(),
            Protocol::Unknown(_) | Protocol::Unreadable => 0,
        };
        messages + self.streams.iter().map(TcpReassembler::memory_bytes).sum::<usize>()
    }
}

impl Protocol {
    fn take(&mut self, side: usize, event: StreamEvent, sink: &mut CaptureSink) {
        match self {
            Self::Http { responses, .. } if responses.upgraded => {}
            Self::Http { client, requests, responses } if *client == side => requests.take(event, responses, sink),
            Self::Http { responses, .. } => responses.take(event, sink),
            Self::Unknown(_) | Self::Unreadable => {}
        }
    }
}

fn other_protocol(data: &[u8]) -> Option<SkipReason> {
    match data {
        // The kind of a TLS record, and its version.
        [0x14..=0x17, 3, 0..=4, ..] => Some(SkipReason::Encrypted),
        _ => data.starts_with(b"PRI * HTTP/2").then_some(SkipReason::Http2),
    }
}
