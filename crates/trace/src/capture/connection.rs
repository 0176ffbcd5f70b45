//! One TCP connection: which end is the client, what is spoken on it, and the way of its bytes to their readers.

use corewise_model::trace::Skip;
use jiff::Timestamp;

use super::Sink;
use super::requests::{Requests, opens_request};
use super::responses::{Responses, opens_response};
use super::segment::Segment;
use super::stream::{Piece, Stream};

pub struct Connection {
    pub last_seen: Timestamp,
    number: u64,
    streams: [Stream; 2],
    first_sequences: [Option<u32>; 2],
    talk: Talk,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
enum Talk {
    /// With the reason to count it under if that never changes; none while it has carried nothing.
    Unknown(Option<Skip>),
    Http {
        client: usize,
        requests: Requests,
        responses: Responses,
    },
    Unreadable,
}

impl Connection {
    pub fn new(number: u64, time: Timestamp) -> Self {
        let (streams, first_sequences) = Default::default();
        Self { last_seen: time, number, streams, first_sequences, talk: Talk::Unknown(None) }
    }

    /// Whether this is the SYN of a later connection between the same ports.
    pub fn is_replaced_by(&self, side: usize, segment: &Segment) -> bool {
        let stream = &self.streams[side];
        let repeated = self.first_sequences[side] == Some(segment.sequence) && !stream.is_finished();
        segment.syn && stream.next_sequence().is_some() && !repeated
    }

    /// `side` is the index of the end that sent it.
    pub fn take(&mut self, side: usize, segment: &Segment, sink: &mut Sink) {
        self.last_seen = segment.time;
        if segment.syn {
            self.first_sequences[side] = Some(segment.sequence);
        }
        let opens = self.learn(side, segment, sink);
        let Self { streams, talk, .. } = self;
        // A bare acknowledgment can overtake its data on the way to the capture; an answer to that data cannot.
        if let Some(acknowledged) = segment.acknowledged.filter(|_| !segment.data.is_empty()) {
            streams[1 - side].acknowledge(acknowledged, &mut |piece| talk.take(1 - side, piece, sink));
        }
        streams[side].push(segment, opens, &mut |piece| talk.take(side, piece, sink));
    }

    /// Learns what it can of the connection from a segment, and says whether reading can begin there.
    fn learn(&mut self, side: usize, segment: &Segment, sink: &mut Sink) -> bool {
        let data = segment.data;
        let unproven = match &self.talk {
            Talk::Unknown(_) => true,
            Talk::Http { requests, .. } => !requests.proven && requests.is_idle(),
            Talk::Unreadable => return true,
        };
        let in_turn =
            matches!(self.talk, Talk::Unknown(_)) || self.streams[side].next_sequence() == Some(segment.sequence);
        if let Some(reason) = other_protocol(data).filter(|_| unproven && in_turn) {
            sink.skip(reason, format!("{} to {}", segment.from, segment.to).as_bytes());
            self.talk = Talk::Unreadable;
            return true;
        }
        let (asks, answers) = (opens_request(data), opens_response(data));
        if let Talk::Unknown(reason) = &mut self.talk {
            if segment.syn || asks || answers {
                let from_client = if segment.syn { segment.acknowledged.is_none() } else { asks };
                let (client, address) = if from_client { (side, segment.from) } else { (1 - side, segment.to) };
                let requests = Requests::new(address.ip(), self.number);
                self.talk = Talk::Http { client, requests, responses: Responses::default() };
            } else if segment.missing > 0 || !data.is_empty() {
                reason.get_or_insert(if segment.missing > 0 { Skip::CutPackets } else { Skip::NotHttp });
            }
        }
        matches!(self.talk, Talk::Http { client, .. } if if client == side { asks } else { answers })
    }

    /// Stops waiting for the segments that are missing.
    fn give_up(&mut self, sink: &mut Sink) {
        let Self { streams, talk, .. } = self;
        let first = if let Talk::Http { client, .. } = talk { *client } else { 0 };
        for side in [first, 1 - first] {
            streams[side].give_up(&mut |piece| talk.take(side, piece, sink));
        }
    }

    /// Returns where each direction ended.
    pub fn close(&mut self, name: impl FnOnce() -> String, sink: &mut Sink) -> [Option<u32>; 2] {
        self.give_up(sink);
        match &mut self.talk {
            Talk::Http { client, requests, responses } => {
                requests.close(responses, sink);
                responses.close(self.streams[1 - *client].is_finished(), sink);
            }
            Talk::Unknown(Some(reason)) => sink.skip(*reason, name().as_bytes()),
            Talk::Unknown(None) | Talk::Unreadable => {}
        }
        self.streams.each_ref().map(Stream::next_sequence)
    }

    pub fn is_over(&self) -> bool {
        self.streams.iter().all(Stream::is_over)
    }

    pub fn has_holes(&self) -> bool {
        self.streams.iter().any(|stream| stream.weight() > 0)
    }

    /// Whether forgetting it would lose no request.
    pub fn is_idle(&self) -> bool {
        !matches!(&self.talk, Talk::Http { requests, .. } if !requests.is_idle())
    }

    /// The bytes that it holds of unfinished messages.
    pub fn weight(&self) -> usize {
        let messages = match &self.talk {
            Talk::Http { requests, responses, .. } => requests.weight() + responses.weight(),
            Talk::Unknown(_) | Talk::Unreadable => 0,
        };
        messages + self.streams.iter().map(Stream::weight).sum::<usize>()
    }
}

impl Talk {
    fn take(&mut self, side: usize, piece: Piece, sink: &mut Sink) {
        match self {
            Self::Http { responses, .. } if responses.upgraded => {}
            Self::Http { client, requests, responses } if *client == side => requests.take(piece, responses, sink),
            Self::Http { responses, .. } => responses.take(piece, sink),
            Self::Unknown(_) | Self::Unreadable => {}
        }
    }
}

fn other_protocol(data: &[u8]) -> Option<Skip> {
    match data {
        // The kind of a TLS record, and its version.
        [0x14..=0x17, 3, 0..=4, ..] => Some(Skip::Encrypted),
        _ => data.starts_with(b"PRI * HTTP/2").then_some(Skip::Http2),
    }
}
