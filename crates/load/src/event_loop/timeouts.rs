//! What a loop ends by the clock: overdue requests, an interrupted trial, and one whose server cannot be reached.

use std::sync::atomic::Ordering;
use std::time::Duration;

use corewise_model::measurement::SendBlocker;
use corewise_workload::source::Source;
use mio::Token;

use super::EventLoop;
use crate::admission::Hold;
use crate::recorder::RequestEnd;

/// The longest time between ticks. It bounds how late a timeout is seen, and how long a stall can go unnoticed.
const TICK_INTERVAL: Duration = Duration::from_millis(10);

/// A trial ends after this much measured time if no request has reached the server.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(1);

/// The longest wait for responses after an interruption.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

impl EventLoop<'_> {
    /// Gives up on requests that have waited a whole timeout to be sent, which bounds the backlog and the trial.
    #[inline]
    pub(super) fn drop_overdue(&mut self) {
        let now = self.pacer.now;
        while self.next_time().is_some_and(|time| (time + *self.job.workload.timeout).min(self.gives_up_at) <= now) {
            let Some(request) = self.take() else { return };
            let end = if now < request.scheduled_at + *self.job.workload.timeout && now >= self.gives_up_at {
                RequestEnd::Unfinished
            } else if !self.admission.is_held_by_server(now, self.pacer.cpu.is_saturated())
                // Catching up never holds a request this long, unless the loop itself has stalled.
                || self.admission.hold == Some(Hold::CatchUp)
            {
                self.recorder.lag(&request, now, self.lag_of(&request));
                RequestEnd::Unsent(None)
            } else if self.admission.hold == Some(Hold::PoolGrowth) {
                // A server that completes no handshake has not responded in time.
                RequestEnd::TimedOut { was_streaming: false }
            } else {
                RequestEnd::Unsent(Some(SendBlocker::Connections))
            };
            let stream = self.sink.begin(&request);
            self.record(&request, stream, end, None);
        }
    }

    /// The periodic work: interruption, CPU monitoring, timeouts, and giving up on an unreachable server.
    pub(super) fn tick(&mut self) {
        let now = self.pacer.now;
        self.next_tick = now + TICK_INTERVAL.min(*self.job.workload.timeout / 20);
        self.recorder.tick(now);
        self.pool.stop_awaiting_fins();
        if self.sink.source.halt().is_some() {
            self.stop.end_early.store(true, Ordering::Relaxed);
        }
        if self.gives_up_at == Duration::MAX && self.stop.end_early.load(Ordering::Relaxed) {
            self.recorder.interrupt(now);
            self.gives_up_at = now + GRACE_PERIOD;
        }
        if !self.spec.load.is_paced() {
            self.coalescing.review(now);
        }
        self.pacer.cpu.tick(now, &self.recorder.window);
        if now >= self.earliest_deadline.min(self.gives_up_at) {
            self.earliest_deadline =
                self.pool.tokens().filter_map(|token| self.expire(token)).min().unwrap_or(Duration::MAX);
            self.handle_ends();
        }
        let (is_warm_up_block, recorder) = (self.is_warm_up_block(), &mut self.recorder);
        // A warm-up block has no time limit, so it also ends if the server is reachable but never responds.
        if (recorder.window.start + UNREACHABLE_TIMEOUT..recorder.window.end).contains(&now)
            && (recorder.is_unreachable() || (is_warm_up_block && recorder.has_no_response()))
        {
            recorder.window.end = now;
        }
    }

    /// Times out the overdue requests of one connection, and returns the earliest deadline of its others.
    fn expire(&mut self, token: Token) -> Option<Duration> {
        let (connection, ended) = (self.pool.get(token)?, self.sink.ends.len());
        let overdue_by = if self.pacer.now < self.gives_up_at { self.pacer.now } else { Duration::MAX };
        let next = connection.expire(overdue_by, &mut self.sink);
        if self.sink.ends.len() > ended {
            connection.send(&mut self.sink);
            self.pool.update(token);
        }
        next
    }
}
