//! Limits how fast an open load adds connections that need a TLS or HTTP/2 handshake.
//!
//! A TLS handshake costs a server as much as dozens of requests. If every request that finds the pool busy opened a
//! connection, the handshakes would delay the responses, which would keep the pool busy: a handshake storm. So the pool
//! grows no faster than handshakes complete, and requests wait for the first connection that is free.
//!
//! If handshakes take about as long as responses, both are waiting in the server's queue. More connections would only
//! lengthen that queue, so the pool grows slowly, and a request's wait counts against the server. If responses take
//! much longer, the pool is the bottleneck: it grows without pauses, and the wait is generator lag.

use std::time::Duration;

use mio::Token;

use crate::pool::Pool;

/// At most this much of a handshake on an idle server is the server's work, and the rest is the network. One handshake
/// may be in progress for each such part of the fastest one.
const HANDSHAKE_WORK: Duration = Duration::from_millis(2);
/// Responses that take this many times as long as handshakes show that the server has room for more of them.
const SPARE_CAPACITY_RATIO: f64 = 2.0;
/// One more handshake may overlap for each this many that fit into a response time, up to `MAX_OVERLAP`. Handshakes
/// that slow each other down thus reduce their own number.
const HANDSHAKES_PER_OVERLAP: f64 = 4.0;
const MAX_OVERLAP: f64 = 8.0;
/// On a server with no spare capacity, each handshake is followed by a pause of this many times its length, up to
/// `MAX_PAUSE`.
const PAUSE_FACTOR: u32 = 10;
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// The response time is a moving average over about this many responses.
const SMOOTHING: u32 = 16;

#[derive(Debug, Default)]
pub struct PoolGrowth {
    /// The largest size of the pool so far. Below it, a new connection only replaces one that the server closed.
    peak_connections: usize,
    /// The handshakes in progress that enlarge the pool, with their start times, oldest first.
    in_progress: Vec<(Token, Duration)>,
    fastest: Option<Duration>,
    /// The length of the latest handshake, and when it ended.
    latest: (Duration, Duration),
    response_time: Duration,
    last_response: Duration,
}

impl PoolGrowth {
    /// For a pool that starts with `open` connections, given the time of its fastest handshake.
    pub fn new(open: usize, fastest: Option<Duration>) -> Self {
        let latest = (fastest.unwrap_or_default(), Duration::ZERO);
        Self { peak_connections: open, fastest, latest, ..Self::default() }
    }

    pub fn fastest_handshake(&self) -> Option<Duration> {
        self.fastest
    }

    /// Forgets the times of the last turn, since the clock starts again.
    pub fn start_turn(&mut self) {
        self.in_progress.clear();
        (self.latest.1, self.last_response) = Default::default();
    }

    /// How many handshakes may overlap because of the network's round-trip time alone.
    pub fn concurrent_handshakes(fastest: Option<Duration>) -> usize {
        fastest.map_or(1, |time| time.div_duration_f64(HANDSHAKE_WORK) as usize).max(1)
    }

    pub fn may_open(&mut self, now: Duration, pool: &mut Pool) -> bool {
        self.review(now, pool);
        let (length, ended) = self.latest;
        let has_paused = self.would_help(now) || ended.is_zero() || now >= ended + MAX_PAUSE.min(PAUSE_FACTOR * length);
        let overlap = (self.response_to_handshake_ratio(now) / HANDSHAKES_PER_OVERLAP).clamp(1.0, MAX_OVERLAP) as usize;
        let max_in_progress = overlap * Self::concurrent_handshakes(self.fastest);
        pool.connections() < self.peak_connections || (self.in_progress.len() < max_in_progress && has_paused)
    }

    /// Whether more connections would shorten the wait for a response.
    pub fn would_help(&self, now: Duration) -> bool {
        self.response_to_handshake_ratio(now) > SPARE_CAPACITY_RATIO
    }

    /// How many times as long as a handshake a response takes.
    fn response_to_handshake_ratio(&self, now: Duration) -> f64 {
        let oldest = self.in_progress.first().map_or(Duration::ZERO, |&(_, began)| now - began);
        self.response_time.max(now - self.last_response).div_duration_f64(self.latest.0.max(oldest))
    }

    pub fn opened(&mut self, token: Token, now: Duration, pool: &Pool) {
        if pool.has_handshakes() && pool.connections() > self.peak_connections {
            self.peak_connections = pool.connections();
            self.in_progress.push((token, now));
        }
    }

    #[inline]
    pub fn on_response(&mut self, sent: Duration, now: Duration) {
        if self.peak_connections > 0 {
            let time = now.saturating_sub(sent);
            let known = if self.last_response.is_zero() { time } else { self.response_time };
            (self.response_time, self.last_response) = (known - known / SMOOTHING + time / SMOOTHING, now);
        }
    }

    /// Takes note of the handshakes that have ended.
    #[inline]
    pub fn review(&mut self, now: Duration, pool: &mut Pool) {
        self.in_progress.retain(|&(token, began)| match pool.get(token).map(|connection| connection.is_ready()) {
            Some(true) => {
                self.latest = (now - began, now);
                self.fastest = Some(self.fastest.map_or(now - began, |known| known.min(now - began)));
                false
            }
            state => state.is_some(),
        });
    }
}
