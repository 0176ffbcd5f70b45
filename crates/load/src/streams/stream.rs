//! One response, read as a head and then a series of events.

use std::time::Duration;

use corewise_http::events::{Event, EventReader, Framing};
use corewise_model::failure::FailureCause;
use corewise_workload::protocol::SWITCHING_PROTOCOLS;
use corewise_workload::request::{EncodedRequest, GrpcCall};
use corewise_workload::source::ScheduledRequest;
use corewise_workload::streams::{StreamOptions, Timing};

use super::completion::Contents;

/// When something arrived.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: Duration,
    /// The most that the generator's lag can have added to that time.
    pub correction: Duration,
    /// The level of the flow at that time.
    pub level: u16,
}

pub struct Stream {
    pub request: ScheduledRequest,
    pub status: Option<u16>,
    framing: Option<Framing>,
    /// Whether its events cannot be read, or are not wanted.
    is_opaque: bool,
    reader: Option<EventReader>,
    pub contents: Contents,
    pub bytes: u64,
    /// The events that have been read, and how many of them have been given a time.
    pub events: u64,
    pub timed_events: u64,
    pub first_byte: Option<Arrival>,
    pub first_event: Option<Arrival>,
    pub last_event: Option<Arrival>,
    pub longest_gap: Duration,
    /// When it is to be closed, once it is open and if streams are held.
    pub held_until: Option<Duration>,
}

impl Stream {
    pub fn new(request: ScheduledRequest, encoded: &EncodedRequest, reads_content: bool) -> Self {
        Self {
            request,
            status: None,
            framing: None,
            // The response to a unary gRPC call looks like a stream, and is none.
            is_opaque: !reads_content || encoded.grpc == Some(GrpcCall::Unary),
            reader: None,
            contents: Contents::new(encoded.sets_stream),
            bytes: 0,
            events: 0,
            timed_events: 0,
            first_byte: None,
            first_event: None,
            last_event: None,
            longest_gap: Duration::ZERO,
            held_until: None,
        }
    }

    pub fn header(&mut self, name: &str, value: &[u8]) {
        if name.eq_ignore_ascii_case("content-type") {
            self.framing = Framing::of(value);
        } else if name.eq_ignore_ascii_case("content-encoding") {
            self.is_opaque |= !value.eq_ignore_ascii_case(b"identity");
        }
    }

    /// Whether its head has come, and says that it succeeds.
    pub fn is_open(&self) -> bool {
        matches!(self.status, Some(SWITCHING_PROTOCOLS | 200..300))
    }

    /// Whether it is open, and its events are read.
    pub fn has_events(&self) -> bool {
        self.is_open() && (self.framing.is_some() || self.status == Some(SWITCHING_PROTOCOLS)) && !self.is_opaque
    }

    pub fn content(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        let Some(framing) = self.framing.filter(|_| self.has_events()) else { return };
        let reader = self.reader.get_or_insert_with(|| EventReader::new(framing));
        let was_undecided = self.contents.is_completion.is_none();
        reader.feed(bytes, |event| self.events += u64::from(self.contents.read(event)));
        if was_undecided && self.contents.is_completion == Some(false) {
            reader.skip_data();
        }
    }

    /// Checks a response that is ok otherwise. `was_held` is whether the generator closed it after its hold.
    pub fn check(&mut self, options: StreamOptions, was_held: bool) -> Result<(), FailureCause> {
        let each = |event: Event| self.events += u64::from(self.contents.read(event));
        let is_whole = was_held || self.reader.as_mut().is_none_or(|reader| reader.finish(each));
        let is_whole =
            if self.contents.is_completion == Some(true) { was_held || self.contents.has_finished } else { is_whole };
        if self.contents.error.is_some() {
            Err(FailureCause::ErrorEvent)
        } else if options.timing == Timing::RequiredEvents && !self.has_events() {
            Err(FailureCause::NoStream)
        } else if options.hold.is_some() && !was_held {
            Err(FailureCause::EndedEarly)
        } else {
            is_whole.then_some(()).ok_or(FailureCause::Truncated)
        }
    }

    /// Why its request failed, if the stream is the reason.
    pub fn problem(&self, cause: FailureCause) -> Option<&'static str> {
        (cause == FailureCause::NoStream).then_some(match self.framing {
            Some(Framing::Grpc) => "is that of a unary call",
            Some(_) => "is compressed; leave out Accept-Encoding",
            None => "has no Content-Type of a stream, such as text/event-stream",
        })
    }
}
