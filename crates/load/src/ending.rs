//! What becomes of a request once its connection has reported an end: it is retried, redirected, or checked and counted.

use std::time::Duration;

use corewise_model::failure::{FailureCause, FailureExample};
use corewise_model::transcript::TranscriptEntry;
use corewise_workload::source::{ScheduledRequest, Source};

use crate::connection::{AttemptEnd, InFlight, Response, ResponseSink};
use crate::examples::SeenExchange;
use crate::recorder::{Recorder, RequestEnd};
use crate::streams::StreamId;

/// How often a request is sent again after an HTTP/2 server has refused it unprocessed.
const MAX_RETRIES: u8 = 100;
/// The gRPC status of a call without valid credentials.
const UNAUTHENTICATED: u16 = 16;
const STILL_STREAMING: &str = "was still streaming; give a longer --timeout, or --hold if it never ends";

pub enum NextStep {
    /// The request is over. The number is the status of its response, if a whole one came.
    End(RequestEnd, Option<u16>),
    /// It is retried or redirected, and keeps its deadline.
    Resend { retries: u8 },
}

/// The parts of an event loop that the end of a request concerns, at the time of that end.
pub struct Ending<'a> {
    pub sink: &'a mut ResponseSink,
    pub recorder: &'a mut Recorder,
    pub now: Duration,
    /// The most that the generator's lag can have added to a latency.
    pub correction: Duration,
    pub has_transcript: bool,
}

impl Ending<'_> {
    #[inline]
    pub fn next_step(&mut self, in_flight: &InFlight, attempt: AttemptEnd) -> NextStep {
        let InFlight { ref request, retries, stream, .. } = *in_flight;
        let deadline = self.sink.deadline(in_flight);
        let end = match attempt {
            _ if let Some((status, bytes)) = self.sink.streams.as_ref().and_then(|it| it.held(stream, self.now)) => {
                return self
                    .on_response(in_flight, Response { status, bytes, grpc_status: Some(0), is_uploaded: true });
            }
            AttemptEnd::TimedOut { .. } if self.now < deadline => RequestEnd::Unfinished,
            AttemptEnd::TimedOut { was_streaming } => RequestEnd::TimedOut { was_streaming },
            _ if self.now > deadline => RequestEnd::TimedOut { was_streaming: false },
            AttemptEnd::Response(response) => return self.on_response(in_flight, response),
            AttemptEnd::Stale if retries > 0 || !self.sink.source.encoded(request).is_idempotent => {
                RequestEnd::Failed(FailureCause::Reset, None)
            }
            AttemptEnd::Unprocessed if retries >= MAX_RETRIES => RequestEnd::Failed(FailureCause::Reset, None),
            AttemptEnd::Stale | AttemptEnd::Unprocessed => {
                self.recorder.retried(request);
                return NextStep::Resend { retries: retries + 1 };
            }
            AttemptEnd::WebSocketClosed(code) => RequestEnd::Failed(FailureCause::WebsocketClosed, code),
            AttemptEnd::Failed(cause) => RequestEnd::Failed(cause, None),
        };
        NextStep::End(end, None)
    }

    #[inline]
    fn on_response(&mut self, in_flight: &InFlight, response: Response) -> NextStep {
        if (300..400).contains(&response.status) && self.redirect(in_flight, response.status) {
            return NextStep::Resend { retries: 0 };
        }
        self.recorder.status(&in_flight.request, response.status);
        NextStep::End(self.check(in_flight, response), Some(response.status))
    }

    /// Makes the request the one that its response redirects to, if the workload asks for that.
    fn redirect(&mut self, InFlight { request, stream, .. }: &InFlight, status: u16) -> bool {
        let seen = SeenExchange { source: &self.sink.source, request, status: Some(status), error_body: None };
        let entry = self.has_transcript.then(|| seen.entry());
        if !self.sink.source.redirect(request, status) {
            return false;
        }
        entry.into_iter().for_each(|entry| self.recorder.transcribe(entry, request, self.now, None));
        self.sink.error_bodies.take(request);
        self.sink.streams.iter_mut().for_each(|streams| streams.restart(*stream, self.sink.source.encoded(request)));
        self.recorder.redirected(request);
        true
    }

    #[inline]
    fn check(&mut self, in_flight: &InFlight, response: Response) -> RequestEnd {
        let Response { status, bytes, grpc_status, is_uploaded } = response;
        if let (Some(code @ 1..), 200) = (grpc_status, status) {
            // It asks for the set-ups again just as a 401 does.
            (code == UNAUTHENTICATED).then(|| self.sink.source.check(&in_flight.request, 401));
            return RequestEnd::Failed(FailureCause::GrpcStatus, grpc_status);
        }
        match self.sink.source.check(&in_flight.request, status) {
            Err(FailureCause::Status) => RequestEnd::Failed(FailureCause::Status, Some(status)),
            _ if grpc_status.is_some_and(|code| code != 0) => RequestEnd::Failed(FailureCause::GrpcStatus, grpc_status),
            // An error status that the user expects is ok even if it cuts the upload short.
            _ if !is_uploaded && (200..300).contains(&status) => RequestEnd::Failed(FailureCause::UploadCutOff, None),
            _ if let Some(Err(cause)) = self.sink.streams.as_mut().map(|it| it.check(in_flight.stream, self.now)) => {
                RequestEnd::Failed(cause, None)
            }
            Err(cause) => RequestEnd::Failed(cause, None),
            Ok(()) => RequestEnd::Ok { bytes },
        }
    }

    /// Counts a request and tells the workload of its end. Returns a client whose connections are to be closed.
    #[inline]
    pub fn count(
        self,
        request: &ScheduledRequest,
        stream: StreamId,
        end: RequestEnd,
        status: Option<u16>,
    ) -> Option<usize> {
        let Self { sink, recorder, now, correction, has_transcript } = self;
        let error_body = sink.error_bodies.take(request);
        let seen = SeenExchange { source: &sink.source, request, status, error_body: error_body.as_ref() };
        let stream_problem = |cause| match end {
            RequestEnd::TimedOut { was_streaming: true } => Some(STILL_STREAMING.to_owned()),
            _ => sink.streams.as_ref()?.problem(stream, cause).map(str::to_owned),
        };
        if has_transcript {
            let stream_problem = end.failure().and_then(stream_problem);
            recorder.transcribe(TranscriptEntry { stream_problem, ..seen.entry() }, request, now, Some(end));
        }
        let example = |cause| {
            let example = seen.example();
            let event = sink.streams.as_ref().filter(|_| cause == FailureCause::ErrorEvent);
            let body = event.map_or(example.body, |streams| streams.error_event(stream));
            FailureExample { reason: stream_problem(cause).or(example.reason), body, ..example }
        };
        let outcomes = recorder.ended(request, now, correction, end, example);
        if let Some(streams) = &mut sink.streams {
            streams.end(stream, now, correction, outcomes, recorder);
        }
        let effects = sink.source.ended(request, now, end.into());
        recorder.moved_on(effects.next_move, now);
        if let Some(page) = effects.page {
            recorder.page(page, request, now, correction);
        }
        effects.closed_client
    }
}
