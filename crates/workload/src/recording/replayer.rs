//! The request source for a recording. It completes each entry for the target, and compares the response with the
//! recorded one.

use std::fs::File;
use std::io;
use std::time::Duration;

use corewise_model::failure::FailureCause;
use corewise_model::load::Load;
use corewise_model::recording::Fidelity;
use corewise_model::units::Rate;
use rand_pcg::Pcg64Mcg;

use super::Playlist;
use super::clients::CookieJars;
use super::entry::{RecordedResponse, ScheduledEntry};
use super::in_order::{InOrder, InOrderParams};
use super::sampled::SampledVisits;
use crate::Workload;
use crate::cookies::{self, RequestUrl};
use crate::request::{
    EncodedRequest, HIDDEN_VALUE, Header, Origin, end_with_body, is_idempotent, is_success, method_and_path, takes_body,
};
use crate::schedule::{LoadShare, Schedule};
use crate::source::{Completion, EndEffects, ScheduledRequest, Source};

/// A response size matches the recorded one within one part in this many.
const SIZE_TOLERANCE: u64 = 20;
/// The bytes of a response's status line and its empty line, with the shortest reason and with the longest.
const STATUS_LINE_BYTES: [u64; 2] = [17, 48];
/// An idle buffer is shrunk to this size, or a few uploads would in time enlarge them all.
const MAX_IDLE_BYTES: usize = 16 << 10;

enum Playback {
    InOrder(InOrder),
    SampledVisits(SampledVisits),
}

#[derive(Default)]
struct Replayed {
    encoded: EncodedRequest,
    expected: RecordedResponse,
    jar: u64,
    /// The bytes of the response body so far.
    size: u64,
    /// The bytes of the response's header lines, as HTTP/1.1 writes them.
    header_bytes: u64,
}

/// What the user adds to every request.
struct UserHeaders {
    /// Host and the other header lines.
    headers: Vec<u8>,
    cookie: Vec<u8>,
    closes: bool,
    is_tls: bool,
}

pub struct Replayer {
    playback: Playback,
    user_headers: UserHeaders,
    expect_status: Vec<u16>,
    /// The requests in flight, by id.
    exchanges: Vec<Replayed>,
    free: Vec<usize>,
    jars: CookieJars,
    has_responded: bool,
    has_set_cookie: bool,
    fidelity: Fidelity,
    error: Option<io::Error>,
}

/// What one event loop replays in one trial.
pub struct ReplayParams<'a> {
    pub workload: &'a Workload,
    pub origin: Origin<'a>,
    pub segment: Option<usize>,
    pub load: Load,
    pub share: LoadShare,
    pub seed: u64,
}

impl ReplayParams<'_> {
    fn sampled_schedule(&self, playlist: &Playlist) -> (Schedule, Pcg64Mcg) {
        let load = match self.load {
            Load::Speed(times) => Load::Rate(Rate(times * playlist.recorded.peak_rate)),
            other => other,
        };
        let mut random = self.share.random(self.seed);
        (Schedule::new(load, self.workload.arrivals, 0, self.share, &mut random), random)
    }
}

impl Replayer {
    /// Keeps the visits in progress and their cookies. A replay in order starts again.
    pub fn set_load(&mut self, playlist: &Playlist, params: &ReplayParams) -> io::Result<()> {
        match &mut self.playback {
            Playback::InOrder(_) => *self = Self::new(playlist, params)?,
            Playback::SampledVisits(playback) => {
                let (schedule, random) = params.sampled_schedule(playlist);
                playback.set_schedule(schedule, random);
            }
        }
        Ok(())
    }

    pub fn new(playlist: &Playlist, params: &ReplayParams) -> io::Result<Self> {
        let &ReplayParams { workload, origin, segment, load, share, seed } = params;
        let (entries, arrivals) = (File::open(&playlist.entries)?, workload.arrivals);
        let params_for = |range, requests| InOrderParams { range, requests, load, arrivals, share, seed };
        let playback = match (&playlist.index, load) {
            (_, Load::OneOfEach) => Playback::InOrder(InOrder::new(entries, params_for(playlist.probe.clone(), 1))?),
            (None, _) => {
                let segment = segment.unwrap_or(playlist.warm_up_blocks);
                let (range, segment) =
                    playlist.ranges.get(segment).zip(playlist.segments.get(segment)).ok_or(io::ErrorKind::NotFound)?;
                Playback::InOrder(InOrder::new(entries, params_for(range.clone(), segment.requests))?)
            }
            (Some(index), _) => {
                let (schedule, random) = params.sampled_schedule(playlist);
                Playback::SampledVisits(SampledVisits::new(entries, File::open(index)?, playlist, schedule, random)?)
            }
        };
        let (user_headers, expect_status) = (UserHeaders::new(workload, origin), workload.expect_status.clone());
        let (exchanges, free, jars, has_responded, has_set_cookie, fidelity, error) = Default::default();
        Ok(Self {
            playback,
            user_headers,
            expect_status,
            exchanges,
            free,
            jars,
            has_responded,
            has_set_cookie,
            fidelity,
            error,
        })
    }
}

impl UserHeaders {
    fn new(Workload { template, .. }: &Workload, Origin { authority, is_tls }: Origin) -> Self {
        let given = |name| template.headers.iter().filter(move |header| header.is(name)).map(|header| header.value());
        let mut headers = format!("Host: {}\r\n", given("host").next_back().unwrap_or(authority));
        let is_other = |header: &&Header| !["host", "cookie", "connection"].iter().any(|name| header.is(name));
        headers.extend(template.headers.iter().filter(is_other).map(|header| format!("{header}\r\n")));
        let connection = if template.new_connection { Some("close") } else { given("connection").next_back() };
        headers.extend(connection.map(|how| format!("Connection: {how}\r\n")));
        let closes = connection.is_some_and(|how| how.eq_ignore_ascii_case("close"));
        Self { headers: headers.into(), cookie: given("cookie").collect::<Vec<_>>().join("; ").into(), closes, is_tls }
    }

    #[inline]
    fn write(&self, scheduled: &ScheduledEntry, jars: &mut CookieJars, encoded: &mut EncodedRequest) {
        let ScheduledEntry { entry, jar, .. } = scheduled;
        let out = &mut encoded.bytes;
        out.clear();
        [entry.line, &self.headers, entry.headers].iter().for_each(|part| out.extend_from_slice(part));

        let recorded = if self.cookie.is_empty() { entry.cookie } else { &self.cookie };
        let cookies = jars.cookie_header(*jar, recorded, out, self.is_tls);
        cookies::write_header(out, cookies);

        let method = entry.line.split(|&byte| byte == b' ').next().unwrap_or_default();
        end_with_body(out, entry.body, !entry.body.is_empty() || takes_body(method));
        encoded.is_idempotent = is_idempotent(method);
        (encoded.is_head, encoded.closes) = (method == b"HEAD", self.closes);
    }
}

impl Source for Replayer {
    fn next_time(&self, end: Duration) -> Option<Duration> {
        let scheduled_at = match &self.playback {
            Playback::InOrder(playback) => playback.next_time(),
            Playback::SampledVisits(playback) => playback.next_time(),
        };
        scheduled_at.filter(|&time| time < end && self.error.is_none())
    }

    fn take(&mut self, now: Duration, _: Duration) -> Option<ScheduledRequest> {
        let begin = |taken: ScheduledEntry| {
            let id = self.free.pop().unwrap_or_else(|| {
                self.exchanges.push(Replayed::default());
                self.exchanges.len() - 1
            });
            let exchange = &mut self.exchanges[id];
            self.user_headers.write(&taken, &mut self.jars, &mut exchange.encoded);
            (exchange.expected, exchange.jar, exchange.size) = (taken.entry.expected, taken.jar, 0);
            exchange.header_bytes = 0;
            ScheduledRequest::new(taken.scheduled_at, 0, None, taken.slot, id)
        };
        let taken = match &mut self.playback {
            Playback::InOrder(playback) => playback.take(now, begin),
            Playback::SampledVisits(playback) => playback.take(now, self.has_responded && !self.has_set_cookie, begin),
        };
        taken.map_err(|error| self.error = Some(error)).ok()?
    }

    fn encoded(&self, request: &ScheduledRequest) -> &EncodedRequest {
        &self.exchanges[request.id].encoded
    }

    fn describe(&self, request: &ScheduledRequest) -> String {
        // Any part of a recorded path may be a token or a name, so only short words and file names are shown.
        let is_word = |part: &str| {
            part.len() <= 20 && part.bytes().all(|byte| byte.is_ascii_lowercase() || b"._-".contains(&byte))
        };
        let line = method_and_path(&self.encoded(request).bytes);
        let (method, path) = line.split_once(' ').unwrap_or_default();
        let parts: Vec<_> = path.split('/').map(|part| if is_word(part) { part } else { HIDDEN_VALUE }).collect();
        format!("{method} {}", parts.join("/"))
    }

    fn header(&mut self, request: &ScheduledRequest, name: &str, value: &[u8]) {
        self.exchanges[request.id].header_bytes += (name.len() + value.len() + 4) as u64;
        if name.eq_ignore_ascii_case("set-cookie") {
            let exchange = &self.exchanges[request.id];
            self.jars.set(exchange.jar, value, &RequestUrl::of(&exchange.encoded.bytes, self.user_headers.is_tls));
            self.has_set_cookie = true;
        }
    }

    fn content(&mut self, request: &ScheduledRequest, bytes: &[u8]) {
        self.discarded(request, bytes.len());
    }

    fn discarded(&mut self, request: &ScheduledRequest, count: usize) {
        self.exchanges[request.id].size += count as u64;
    }

    fn check(&mut self, request: &ScheduledRequest, status: u16) -> Result<(), FailureCause> {
        let Replayed { expected, size, header_bytes, .. } = self.exchanges[request.id];
        self.has_responded = true;
        if let Some(recorded) = expected.status {
            self.fidelity.status.count(status == recorded);
        }
        if let Some(recorded) = expected.size {
            // Many logs count the response's head in its size, and nothing in a line says so.
            let [least, most] = STATUS_LINE_BYTES.map(|line| line + header_bytes + size);
            let is_alike = |size: u64| size.abs_diff(recorded) <= recorded / SIZE_TOLERANCE;
            self.fidelity.size.count(is_alike(size) || is_alike(recorded.clamp(least, most)));
        }
        let is_ok = is_success(status)
            || expected.status == Some(status)
            || self.expect_status.contains(&status)
            || (expected.takes_any_status && matches!(status, 0..=499 | 501));
        is_ok.then_some(()).ok_or(FailureCause::Status)
    }

    fn ended(&mut self, request: &ScheduledRequest, now: Duration, _: Completion) -> EndEffects {
        let bytes = &mut self.exchanges[request.id].encoded.bytes;
        bytes.clear();
        bytes.shrink_to(MAX_IDLE_BYTES);
        self.free.push(request.id);
        let closed = match &mut self.playback {
            Playback::InOrder(playback) => playback.ended(request.client, now),
            Playback::SampledVisits(playback) => playback.ended(request.client, now),
        };
        closed.iter().filter_map(|closed| closed.jar).for_each(|jar| self.jars.forget(jar));
        EndEffects { closed_client: closed.map(|closed| closed.slot), ..EndEffects::default() }
    }

    fn end_turn(&mut self, end: Duration, _: Duration) {
        // A replay in order has only one turn.
        if let Playback::SampledVisits(playback) = &mut self.playback {
            playback.end_turn(end);
        }
    }

    fn finish(&mut self) -> io::Result<Option<Fidelity>> {
        self.error.take().map_or(Ok(Some(std::mem::take(&mut self.fidelity))), Err)
    }
}
