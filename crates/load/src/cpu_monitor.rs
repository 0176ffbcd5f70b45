//! Monitors an event loop's own thread: how busy it is, and whether it has its CPU to itself.

use std::ops::Range;
use std::time::Duration;

use corewise_model::reading::Reading;
use corewise_model::units::Share;

use crate::os::ThreadTimes;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

/// A loop that waits for its CPU for more than this share of the time is sharing it, and stops spinning for a while.
const MAX_CPU_WAIT: f64 = 0.1;
const SPIN_BACKOFF: Duration = Duration::from_millis(500);

/// Above this utilisation the generator is the bottleneck.
const SATURATION: f64 = 0.9;

/// An idle iteration that takes longer was preempted, so the rest of it was not this thread's CPU time.
const MAX_IDLE_ITERATION: Duration = Duration::from_micros(20);

#[derive(Clone, Copy, Default)]
struct Times {
    wall: Duration,
    work: Duration,
    cpu_wait: Duration,
}

pub struct CpuMonitor {
    thread: ThreadTimes,
    spun: Duration,
    last: Times,
    /// The sum over the periods in the measured interval.
    measured: Times,
    no_spin_until: Duration,
    saturated: bool,
}

impl CpuMonitor {
    /// Monitors the calling thread.
    pub fn new() -> Self {
        let (spun, last, measured, no_spin_until, saturated) = Default::default();
        Self { thread: ThreadTimes::open(), spun, last, measured, no_spin_until, saturated }
    }

    /// Starts the first period of a turn, at time zero.
    pub fn start(&mut self) {
        self.no_spin_until = self.no_spin_until.saturating_sub(self.last.wall);
        self.last = self.times(Duration::ZERO);
    }

    /// Notes that an iteration of the event loop took `time` and found nothing to do.
    #[inline]
    pub fn spun(&mut self, time: Duration) {
        self.spun += time.min(MAX_IDLE_ITERATION);
    }

    #[inline]
    pub fn tick(&mut self, now: Duration, window: &Range<Duration>) {
        if now >= self.last.wall + SAMPLE_INTERVAL {
            self.sample(now, window);
        }
    }

    pub fn sample(&mut self, now: Duration, window: &Range<Duration>) {
        let times = self.times(now);
        let last = std::mem::replace(&mut self.last, times);
        let wall = now.saturating_sub(last.wall);
        let (work, cpu_wait) = (times.work.saturating_sub(last.work), times.cpu_wait.saturating_sub(last.cpu_wait));
        // A turn's last period may be too short to judge by.
        if wall >= SAMPLE_INTERVAL / 2 {
            self.saturated = work + cpu_wait > wall.mul_f64(SATURATION);
            if cpu_wait > wall.mul_f64(MAX_CPU_WAIT) {
                self.no_spin_until = now + SPIN_BACKOFF;
            }
        }
        if window.contains(&(last.wall + wall / 2)) {
            self.measured.wall += wall;
            self.measured.work += work;
            self.measured.cpu_wait += cpu_wait;
        }
    }

    #[inline]
    pub fn has_cpu_to_itself(&self, now: Duration) -> bool {
        now >= self.no_spin_until
    }

    #[inline]
    pub fn is_saturated(&self) -> bool {
        self.saturated
    }

    pub fn busy(&self) -> Share {
        self.share(self.measured.work)
    }

    pub fn cpu_wait(&self) -> Reading<Share> {
        match self.thread.run_queue_wait() {
            Some(_) => Reading::Value(self.share(self.measured.cpu_wait)),
            None => Reading::Unavailable("this kernel has no /proc/PID/schedstat".to_owned()),
        }
    }

    fn share(&self, time: Duration) -> Share {
        Share::of(time.min(self.measured.wall).as_secs_f64(), self.measured.wall.as_secs_f64())
    }

    fn times(&self, wall: Duration) -> Times {
        let cpu = self.thread.cpu_time();
        Times { wall, work: cpu.saturating_sub(self.spun), cpu_wait: self.thread.run_queue_wait().unwrap_or_default() }
    }
}
