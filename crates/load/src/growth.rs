//! How fast an open load may add connections that need a handshake.
//!
//! A TLS handshake costs a server as much as dozens of requests. If every request that finds the pool busy opened a
//! connection, the handshakes would delay the responses, which would keep the pool busy: a storm that feeds itself.
//! So the pool grows no faster than handshakes end, and requests wait for the first connection that is free.
//!
//! Where handshakes take about as long as responses, both are waiting in the server's own queue. More connections would
//! only lengthen that queue, so the pool grows slowly, and a request's wait counts against the server. Where responses
//! take much longer, the pool is what holds the load back: it grows without a pause, and the wait is the generator's lag.

use std::time::Duration;

use mio::Token;

use crate::pool::Pool;

/// Of a handshake on an idle server, at most this is the server's work and the rest is the network. One handshake may
/// be under way for each such part of the quickest one.
const HANDSHAKE_WORK: Duration = Duration::from_millis(2);
/// Responses that take this many times as long as handshakes show that the server has room for more of them.
const MUCH_LONGER: f64 = 2.0;
/// One more handshake may overlap for each so many that fit into a response's time, up to a limit. Overlapping ones that
/// slow each other thus lower their own number.
const OVERLAP_FROM: f64 = 4.0;
const MOST_OVERLAP: f64 = 8.0;
/// On a server without room, a handshake is followed by a pause of so many times its length, up to a limit.
const PAUSE_FACTOR: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// The typical response time is an average over about so many responses.
const SMOOTHING: u32 = 16;

#[derive(Debug, Default)]
pub struct Growth {
    /// Up to this many connections, a new one only replaces one that the server closed.
    most_open: usize,
    /// The handshakes that add to the pool, with their beginnings, oldest first.
    under_way: Vec<(Token, Duration)>,
    quickest: Option<Duration>,
    /// The length of the latest handshake, and when it ended.
    latest: (Duration, Duration),
    response_time: Duration,
    last_response: Duration,
}

impl Growth {
    /// For a pool that starts with so many connections, whose quickest handshake took so long.
    pub fn new(open: usize, quickest: Option<Duration>) -> Self {
        Self { most_open: open, quickest, latest: (quickest.unwrap_or_default(), Duration::ZERO), ..Self::default() }
    }

    pub fn at_once(quickest: Option<Duration>) -> usize {
        quickest.map_or(1, |time| time.div_duration_f64(HANDSHAKE_WORK) as usize).max(1)
    }

    pub fn may_open(&mut self, now: Duration, pool: &mut Pool) -> bool {
        self.review(now, pool);
        let (length, ended) = self.latest;
        let has_paused =
            self.would_help(now) || ended.is_zero() || now >= ended + LONGEST_PAUSE.min(PAUSE_FACTOR * length);
        let overlap = (self.slowness(now) / OVERLAP_FROM).clamp(1.0, MOST_OVERLAP) as usize;
        let at_once = overlap * Self::at_once(self.quickest);
        pool.connections() < self.most_open || (self.under_way.len() < at_once && has_paused)
    }

    /// Whether more connections would shorten the wait for a response.
    pub fn would_help(&self, now: Duration) -> bool {
        self.slowness(now) > MUCH_LONGER
    }

    /// How many times as long as a handshake a response takes.
    fn slowness(&self, now: Duration) -> f64 {
        let oldest = self.under_way.first().map_or(Duration::ZERO, |&(_, began)| now - began);
        self.response_time.max(now - self.last_response).div_duration_f64(self.latest.0.max(oldest))
    }

    pub fn opened(&mut self, token: Token, now: Duration, pool: &Pool) {
        if pool.has_handshakes() && pool.connections() > self.most_open {
            self.most_open = pool.connections();
            self.under_way.push((token, now));
        }
    }

    #[inline]
    pub fn answered(&mut self, sent: Duration, now: Duration) {
        if self.most_open > 0 {
            let time = now.saturating_sub(sent);
            let known = if self.last_response.is_zero() { time } else { self.response_time };
            (self.response_time, self.last_response) = (known - known / SMOOTHING + time / SMOOTHING, now);
        }
    }

    /// Takes note of the handshakes that have ended.
    #[inline]
    pub fn review(&mut self, now: Duration, pool: &mut Pool) {
        self.under_way.retain(|&(token, began)| match pool.get(token).map(|connection| connection.is_ready()) {
            Some(true) => {
                self.latest = (now - began, now);
                self.quickest = Some(self.quickest.map_or(now - began, |known| known.min(now - began)));
                false
            }
            state => state.is_some(),
        });
    }
}
