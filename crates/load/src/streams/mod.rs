//! Times the parts of responses: the first byte, the first event and the gaps between events. An event loop has a tracker
//! only if its workload asks for those times.
//!
//! Connections pass on what they read, and the loop then gives it the time with [`StreamTracker::stamp`]. A gap is recorded
//! at once, so a stream's memory does not grow with its length. The other times wait for the request's outcome.

mod completion;
mod stream;

use std::time::Duration;

use corewise_model::classes::{EVENT_GAP, FIRST_BYTE, FIRST_EVENT};
use corewise_model::failure::FailureCause;
use corewise_model::streams::StreamCounts;
use corewise_model::tally::RequestOutcome;
use corewise_workload::Workload;
use corewise_workload::request::EncodedRequest;
use corewise_workload::source::ScheduledRequest;
use corewise_workload::streams::{StreamOptions, Timing};
use slab::Slab;

use self::stream::{Arrival, Stream};
use crate::recorder::{Outcomes, Recorder};

/// Holds end on multiples of their length divided by this. Each time that one ends, the loop looks at every connection.
const HOLD_STEPS: u32 = 100;

/// A request's key in the tracker. It means nothing in a loop that has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamId(u32);

pub struct StreamTracker {
    options: StreamOptions,
    /// The indexes of the classes `first_byte`, `first_event` and `event_gap`, where the workload has them.
    classes: [Option<usize>; 3],
    streams: Slab<Stream>,
    /// The streams that may have a head or events without a time.
    unstamped: Vec<StreamId>,
    /// When a poll last left no ready connection unreported. Whatever is read later may have waited since then.
    pub caught_up_at: Duration,
    /// The earliest end of a hold that has begun since the event loop last took this.
    pub next_release: Option<Duration>,
    pub counts: StreamCounts,
}

impl StreamTracker {
    /// None if the workload times only the ends of responses.
    pub fn new(workload: &Workload) -> Option<Box<Self>> {
        let options = Some(workload.streams).filter(|options| options.timing != Timing::Nothing)?;
        let all = workload.classes();
        let index = |name| all.iter().position(|class| class.derived && class.name == name);
        let (streams, unstamped, caught_up_at, next_release, counts) = Default::default();
        let classes = [FIRST_BYTE, FIRST_EVENT, EVENT_GAP].map(index);
        Some(Box::new(Self { options, classes, streams, unstamped, caught_up_at, next_release, counts }))
    }

    pub fn reads_content(&self) -> bool {
        self.options.timing >= Timing::Events
    }

    pub fn begin(&mut self, request: &ScheduledRequest, encoded: &EncodedRequest) -> StreamId {
        StreamId(self.streams.insert(Stream::new(*request, encoded, self.reads_content())) as u32)
    }

    /// Forgets a response that is not the request's last, such as a redirect.
    pub fn restart(&mut self, id: StreamId, encoded: &EncodedRequest) {
        let reads_content = self.reads_content();
        self.get(id).into_iter().for_each(|stream| *stream = Stream::new(stream.request, encoded, reads_content));
    }

    fn get(&mut self, StreamId(key): StreamId) -> Option<&mut Stream> {
        self.streams.get_mut(key as usize)
    }

    pub fn status(&mut self, id: StreamId, status: u16) {
        self.get(id).into_iter().for_each(|stream| stream.status = Some(status));
        self.unstamped.push(id);
    }

    pub fn header(&mut self, id: StreamId, name: &str, value: &[u8]) {
        self.get(id).into_iter().for_each(|stream| stream.header(name, value));
    }

    pub fn content(&mut self, id: StreamId, bytes: &[u8]) {
        let Some(stream) = self.get(id) else { return };
        let was_stamped = stream.events == stream.timed_events;
        stream.content(bytes);
        if was_stamped && stream.events > stream.timed_events {
            self.unstamped.push(id);
        }
    }

    pub fn event(&mut self, id: StreamId) {
        self.get(id).into_iter().for_each(|stream| stream.events += 1);
        self.unstamped.push(id);
    }

    pub fn has_unstamped(&self) -> bool {
        !self.unstamped.is_empty()
    }

    /// Gives the heads and events that have just been read their time, and records the gaps before the events.
    pub fn stamp(&mut self, now: Duration, correction: Duration, recorder: &mut Recorder) {
        let correction = correction.max(now.saturating_sub(self.caught_up_at));
        let arrival = Arrival { at: now, correction, level: recorder.present_level() };
        while let Some(StreamId(key)) = self.unstamped.pop() {
            let Some(stream) = self.streams.get_mut(key as usize) else { continue };
            if stream.first_byte.is_none() && stream.status.is_some() {
                stream.first_byte = Some(arrival);
                stream.held_until = self.options.hold.filter(|_| stream.is_open()).map(|hold| end_of_hold(now, *hold));
                self.next_release = self.next_release.into_iter().chain(stream.held_until).min();
            }
            while stream.timed_events < stream.events {
                stream.timed_events += 1;
                self.counts.arrived += u64::from(recorder.window.contains(&now) && !stream.request.is_setup);
                stream.first_event.get_or_insert(arrival);
                record_gap(stream, arrival, self.classes[2], recorder);
            }
        }
    }

    /// When a stream that is being held is to be closed. That replaces its timeout.
    pub fn held_until(&self, StreamId(key): StreamId) -> Option<Duration> {
        self.streams.get(key as usize)?.held_until
    }

    /// The status of a stream whose hold is over, and the bytes of its content.
    pub fn held(&self, StreamId(key): StreamId, now: Duration) -> Option<(u16, u64)> {
        let stream = self.streams.get(key as usize).filter(|it| it.held_until.is_some_and(|end| end <= now))?;
        Some((stream.status?, stream.bytes))
    }

    /// Checks a response that has ended `now`, and is ok otherwise.
    pub fn check(&mut self, id: StreamId, now: Duration) -> Result<(), FailureCause> {
        let (options, was_held) = (self.options, self.held(id, now).is_some());
        self.unstamped.push(id);
        self.get(id).map_or(Ok(()), |stream| stream.check(options, was_held))
    }

    pub fn problem(&self, StreamId(key): StreamId, cause: FailureCause) -> Option<&'static str> {
        self.streams.get(key as usize)?.problem(cause)
    }

    /// What a stream has sent in an event that reports an error.
    pub fn error_event(&self, StreamId(key): StreamId) -> Option<String> {
        self.streams.get(key as usize)?.contents.error.clone()
    }

    /// Records the times of a request that has ended. `outcomes` are the request's own, if it is measured.
    pub fn end(
        &mut self,
        id: StreamId,
        now: Duration,
        correction: Duration,
        outcomes: Option<Outcomes>,
        recorder: &mut Recorder,
    ) {
        self.stamp(now, correction, recorder);
        let Some(mut stream) = self.streams.try_remove(id.0 as usize) else { return };
        let [first_byte, first_event, event_gap] = self.classes;
        if let Some(opened) = stream.first_byte.filter(|_| stream.has_events() || stream.held_until.is_some()) {
            let window = &recorder.window;
            self.counts.open_seconds += now.min(window.end).saturating_sub(opened.at.max(window.start)).as_secs_f64();
        }
        // A held stream that falls silent has no event to end that gap. A short last silence is only part of a usual gap.
        let silence = stream.last_event.map_or(Duration::ZERO, |last| now.saturating_sub(last.at));
        if stream.held_until.is_some() && silence > stream.longest_gap {
            record_gap(&mut stream, Arrival { at: now, correction, level: 0 }, event_gap, recorder);
        }
        let Some(outcomes) = outcomes else { return };
        let (request, is_ok) = (&stream.request, matches!(outcomes.observed, RequestOutcome::Ok(_)));
        let until = |arrival: Option<Arrival>| match arrival {
            Some(arrival) if is_ok => Outcomes::ok(arrival.at.saturating_sub(request.scheduled_at), arrival.correction),
            None if !is_ok => outcomes,
            // Either it came and the stream then failed, or the stream ended without it.
            _ => outcomes.as_failure(),
        };
        let mut record = |class: Option<usize>, outcomes| {
            class.into_iter().for_each(|class| recorder.record_outcomes(class, request, now, outcomes));
        };
        record(first_byte, until(stream.first_byte));
        if stream.has_events() || !is_ok {
            record(first_event, until(stream.first_event));
        }
        if !is_ok {
            self.counts.failed_events += stream.events;
            return record(event_gap, outcomes.as_failure());
        }
        let (tokens, is_completion) = (stream.contents.output_tokens, stream.contents.is_completion == Some(true));
        self.counts.merge(StreamCounts {
            events: stream.events,
            output_tokens: tokens.unwrap_or(0),
            without_usage: u64::from(is_completion && tokens.is_none()),
            ..StreamCounts::default()
        });
    }
}

fn end_of_hold(opened: Duration, hold: Duration) -> Duration {
    let step = (hold / HOLD_STEPS).max(Duration::from_nanos(1));
    step.mul_f64((opened + hold).div_duration_f64(step).round())
}

/// Records the gap that an event ends, under the time and the level at which the gap began.
fn record_gap(stream: &mut Stream, event: Arrival, class: Option<usize>, recorder: &mut Recorder) {
    let (Some(last), Some(class)) = (stream.last_event.replace(event), class) else { return };
    let gap = event.at.saturating_sub(last.at);
    stream.longest_gap = stream.longest_gap.max(gap);
    // Held streams outlast the interval, and as they close the server's load falls.
    let is_measured = match stream.held_until {
        Some(_) => recorder.window.contains(&last.at),
        None => recorder.is_measured(&stream.request),
    };
    if is_measured {
        let began = ScheduledRequest { scheduled_at: last.at, level_found: last.level, ..stream.request };
        recorder.record_outcomes(class, &began, event.at, Outcomes::ok(gap, event.correction));
    }
}
