//! A loop's sense of time: it reads the clock, waits for events or the next request, and knows how late it is.

use std::io;
use std::time::{Duration, Instant};

use corewise_sys::timer::Timer;
use mio::{Events, Poll, Registry, Token};

use crate::gauge::Gauge;
use crate::lateness::Lateness;

/// No connection has it.
const TIMER: Token = Token(usize::MAX);

/// A sleep that ends this long before a request is due leaves the rest to spinning. Waking takes 50-300 µs in a VM.
const SPIN_AHEAD: Duration = Duration::from_millis(1);

/// All times count from the start of the warm-up.
pub struct Pacer {
    /// The last reading of the clock.
    pub now: Duration,
    pub gauge: Gauge,
    pub lateness: Lateness,
    began: Instant,
    may_spin: bool,
    poll: Poll,
    timer: Timer,
    timer_set_for: Duration,
    /// The longest that the loop has not been looking since this was last taken.
    longest_away: Duration,
}

impl Pacer {
    /// Returns when the trial begins.
    pub fn start(poll: Poll, began: Instant, may_spin: bool) -> io::Result<Self> {
        let timer = Timer::new(poll.registry(), TIMER)?;
        // By default the kernel may add 50 µs to any sleep.
        rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN))?;
        let (gauge, lateness, zero) = (Gauge::new(), Lateness::default(), Duration::ZERO);
        std::thread::sleep(began.saturating_duration_since(Instant::now()));
        Ok(Self { now: zero, gauge, lateness, began, may_spin, poll, timer, timer_set_for: zero, longest_away: zero })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    /// `next` is when the next request could leave.
    #[inline]
    pub fn read_clock(&mut self, next: Option<Duration>) {
        self.read_clock_after(self.now, next);
    }

    /// The loop meant to be away until `expected`. Returns how much longer it was.
    #[inline]
    fn read_clock_after(&mut self, expected: Duration, next: Option<Duration>) -> Duration {
        self.now = self.began.elapsed();
        let away = self.now.saturating_sub(expected);
        self.longest_away = self.longest_away.max(away);
        self.lateness.note(self.now, away.max(self.now.saturating_sub(next.unwrap_or(self.now))));
        away
    }

    #[inline]
    pub fn take_longest_away(&mut self) -> Duration {
        std::mem::take(&mut self.longest_away)
    }

    /// Sleeps without looking at events. The time counts as lateness.
    pub fn nap(&mut self, length: Duration) {
        std::thread::sleep(length);
        self.read_clock(None);
    }

    /// Waits for events, until the `next` request can leave or the `latest` moment.
    pub fn wait(
        &mut self,
        events: &mut Events,
        next: Option<Duration>,
        latest: Duration,
        expects_answers: bool,
    ) -> io::Result<()> {
        let (before, due) = (self.now, next.unwrap_or(Duration::MAX));
        if !expects_answers && due > before {
            self.lateness.caught_up();
        }
        let wake = match self.may_spin && self.gauge.has_core(before) {
            true if expects_answers => before,
            true => due.saturating_sub(SPIN_AHEAD).min(latest),
            false => due.min(latest),
        };
        let sleeps = wake > before;
        if sleeps && (wake < self.timer_set_for || self.timer_set_for <= before) {
            self.timer.set(wake.saturating_sub(self.began.elapsed()))?;
            self.timer_set_for = wake;
        }
        match self.poll.poll(events, (!sleeps).then_some(Duration::ZERO)) {
            // A process that is stopped and continued gets this.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => result?,
        }
        let away = self.read_clock_after(wake.max(before), next);
        if !sleeps && events.is_empty() && due > before {
            self.gauge.spun(away);
        }
        Ok(())
    }
}
