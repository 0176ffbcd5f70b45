//! An event loop's timekeeping: it reads the clock, waits for events or the next request, and tracks the loop's lag.

use std::io;
use std::time::{Duration, Instant};

use crate::cpu_monitor::CpuMonitor;
use crate::lag_correction::LagCorrection;
use crate::os::{Events, Poller};

/// A loop that may spin stops sleeping this long before a request's time. Waking takes 50-300 µs in a VM.
const SPIN_AHEAD: Duration = Duration::from_millis(1);

/// All times count from the start of the turn.
pub struct Pacer {
    /// The last reading of the clock.
    pub now: Duration,
    pub cpu: CpuMonitor,
    pub correction: LagCorrection,
    pub poller: Poller,
    may_spin: bool,
    timer_set_for: Duration,
    /// The longest unplanned time between two readings of the clock, since this was last taken.
    longest_gap: Duration,
}

impl Pacer {
    pub fn new(poller: Poller, may_spin: bool) -> Self {
        let (now, correction, timer_set_for, longest_gap) = Default::default();
        Self { now, cpu: CpuMonitor::new(), correction, poller, may_spin, timer_set_for, longest_gap }
    }

    /// Sleeps until `start`, and restarts the clock from it. The time since the last turn is no lag.
    pub fn start_turn(&mut self, start: Instant) {
        (self.now, self.correction, self.timer_set_for, self.longest_gap) = Default::default();
        self.cpu.start();
        self.poller.start_at(start);
    }

    /// Updates `now` and the lag. `next_send` is when the next request can be sent.
    #[inline]
    pub fn read_clock(&mut self, next_send: Option<Duration>) {
        self.read_clock_after(self.now, next_send);
    }

    /// Reads the clock after a wait that was meant to end at `expected`, and returns how much later it is.
    #[inline]
    fn read_clock_after(&mut self, expected: Duration, next_send: Option<Duration>) -> Duration {
        self.now = self.poller.now();
        let gap = self.now.saturating_sub(expected);
        self.longest_gap = self.longest_gap.max(gap);
        self.correction.note(self.now, gap.max(self.now.saturating_sub(next_send.unwrap_or(self.now))));
        gap
    }

    #[inline]
    pub fn take_longest_gap(&mut self) -> Duration {
        std::mem::take(&mut self.longest_gap)
    }

    /// Sleeps without polling. The time counts as lag.
    pub fn sleep(&mut self, length: Duration) {
        self.poller.sleep(length);
        self.read_clock(None);
    }

    /// Waits for events, but no longer than until `next_send` or `deadline`.
    pub fn wait(
        &mut self,
        events: &mut Events,
        next_send: Option<Duration>,
        deadline: Duration,
        expects_responses: bool,
    ) -> io::Result<()> {
        let (before, send_at) = (self.now, next_send.unwrap_or(Duration::MAX));
        if !expects_responses && send_at > before {
            self.correction.caught_up();
        }
        let wake = match self.may_spin && self.cpu.has_cpu_to_itself(before) {
            true if expects_responses => before,
            true => send_at.saturating_sub(SPIN_AHEAD).min(deadline),
            false => send_at.min(deadline),
        };
        let sleeps = wake > before;
        if sleeps && (wake < self.timer_set_for || self.timer_set_for <= before) {
            self.poller.set_timer(wake)?;
            self.timer_set_for = wake;
        }
        self.poller.poll(events, (!sleeps).then_some(Duration::ZERO))?;
        let gap = self.read_clock_after(wake.max(before), next_send);
        if !sleeps && events.is_empty() && send_at > before {
            self.cpu.spun(gap);
        }
        Ok(())
    }
}
