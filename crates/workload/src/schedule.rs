//! When requests are scheduled. Times count from the start of the turn, and no clock is read here.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use corewise_model::choice;
use corewise_model::load::Load;
use corewise_model::load_profile::LoadProfile;
use corewise_model::units::{Count, Rate};
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

choice! {
    pub enum Arrivals("kind of arrivals") {
        Poisson = "poisson",
        Uniform = "uniform",
    }
}

impl Arrivals {
    /// The next gap, as a multiple of the mean.
    #[inline]
    fn gap(self, random: &mut Pcg64Mcg) -> f64 {
        if self == Self::Uniform { 1.0 } else { random.sample(Exp1) }
    }
}

/// One event loop's share of the load: `width` consecutive slots from `index`, out of `of` equal slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadShare {
    pub index: usize,
    pub width: usize,
    pub of: usize,
}

impl LoadShare {
    pub const WHOLE: Self = Self { index: 0, width: 1, of: 1 };

    /// Its share of `total` items. The first loop's share rounds up.
    pub fn share(self, total: usize) -> usize {
        Self { index: self.index + self.width, ..self }.before(total) - self.before(total)
    }

    /// How many of `total` items go to the loops before it.
    pub fn before(self, total: usize) -> usize {
        (total * self.index).div_ceil(self.of)
    }

    /// Whether the item with this number belongs to this loop.
    #[inline]
    pub fn owns(self, number: usize) -> bool {
        (self.index..self.index + self.width).contains(&(number % self.of))
    }

    /// A random number generator for this loop, independent of the other loops'.
    pub fn random(self, seed: u64) -> Pcg64Mcg {
        Pcg64Mcg::seed_from_u64(seed ^ (self.index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15))
    }
}

/// The send times of one event loop. An open schedule holds only its next time, so a backlog takes no memory.
#[derive(Debug)]
pub enum Schedule {
    /// An open loop: times that do not depend on the server. They are floating-point seconds, so that rounding cannot
    /// add up.
    Open { next: f64, mean_gap: f64, arrivals: Arrivals },
    /// An open loop whose rate follows a profile. `count` is the next arrival's place among those of all loops.
    Staged { profile: Arc<LoadProfile>, count: f64, mean_step: f64, arrivals: Arrivals, next: Option<Duration> },
    /// A closed loop: each request that ends schedules another, until none are left.
    Closed { ready: VecDeque<Duration>, left: usize },
}

impl Schedule {
    pub fn new(load: Load, arrivals: Arrivals, probe_count: usize, share: LoadShare, random: &mut Pcg64Mcg) -> Self {
        let closed =
            |clients: usize, left| Self::Closed { ready: vec![Duration::ZERO; share.share(clients)].into(), left };
        match load {
            Load::OneOfEach => closed(1, probe_count.saturating_sub(1)),
            Load::Connections(Count(connections)) | Load::Users(Count(connections)) => {
                closed(connections as usize, usize::MAX)
            }
            Load::Rate(Rate(rate)) | Load::Visits(Rate(rate)) | Load::Speed(rate) => {
                let mean_gap = share.of as f64 / share.width as f64 / rate;
                // Poisson streams add up to a Poisson stream; uniform ones must take turns.
                let next = match arrivals {
                    Arrivals::Poisson => mean_gap * random.sample::<f64, _>(Exp1),
                    Arrivals::Uniform => (share.index as f64 + 0.5) / share.width as f64 / rate,
                };
                Self::Open { next, mean_gap, arrivals }
            }
        }
    }

    /// Makes an open loop, whose rate is the peak of the profile, follow that profile.
    pub fn following(self, profile: Option<&Arc<LoadProfile>>) -> Self {
        let (Self::Open { next, mean_gap, arrivals }, Some(profile)) = (&self, profile) else { return self };
        let (count, mean_step) = (next * profile.peak(), mean_gap * profile.peak());
        let next = profile.time_of_arrival(count).map(Duration::from_secs_f64);
        Self::Staged { profile: profile.clone(), count, mean_step, arrivals: *arrivals, next }
    }

    #[inline]
    pub fn next_time(&self) -> Option<Duration> {
        match self {
            Self::Open { next, .. } => Some(Duration::from_nanos((next * 1e9) as u64)),
            Self::Staged { next, .. } => *next,
            Self::Closed { ready, .. } => ready.front().copied(),
        }
    }

    #[inline]
    pub fn take(&mut self, now: Duration, random: &mut Pcg64Mcg) -> Option<Duration> {
        let time = self.next_time();
        match self {
            Self::Open { next, mean_gap, arrivals } => *next += *mean_gap * arrivals.gap(random),
            Self::Staged { profile, count, mean_step, arrivals, next } => {
                *count += *mean_step * arrivals.gap(random);
                *next = profile.time_of_arrival(*count).map(Duration::from_secs_f64);
            }
            Self::Closed { .. } => return self.take_closed(now),
        }
        time
    }

    /// Takes the next time of a closed loop. Its first requests have no schedule, so their time is `now`.
    #[inline]
    pub fn take_closed(&mut self, now: Duration) -> Option<Duration> {
        let Self::Closed { ready, .. } = self else { return None };
        ready.pop_front().map(|time| if time.is_zero() { now } else { time })
    }

    #[inline]
    pub fn request_ended(&mut self, now: Duration) {
        if let Self::Closed { ready, left: left @ 1.. } = self {
            *left -= 1;
            ready.push_back(now);
        }
    }

    /// Makes times count from `end`, so that the next turn continues where this one stopped sending.
    pub fn end_turn(&mut self, end: Duration) {
        match self {
            Self::Open { next, .. } => *next = (*next - end.as_secs_f64()).max(0.0),
            // A staged load has only one turn.
            Self::Staged { .. } => {}
            Self::Closed { ready, .. } => ready.iter_mut().for_each(|time| *time = Duration::ZERO),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gaps in milliseconds of 1,000 requests/s from three loops together.
    fn gaps(arrivals: Arrivals) -> Vec<f64> {
        let mut times = Vec::new();
        for share in (0..3).map(|index| LoadShare { index, width: 1, of: 3 }) {
            let mut random = share.random(7);
            let mut schedule = Schedule::new(Load::Rate(Rate(1000.0)), arrivals, 1, share, &mut random);
            while let Some(time) = schedule.take(Duration::ZERO, &mut random).filter(|time| time.as_secs() < 100) {
                times.push(time);
            }
        }
        times.sort();
        times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1e3).collect()
    }

    #[test]
    fn uniform_loops_take_turns() {
        let gaps = gaps(Arrivals::Uniform);
        assert_eq!(gaps.len(), 99_999);
        assert!(gaps.iter().all(|gap| (gap - 1.0).abs() < 1e-5));
    }

    #[test]
    fn poisson_loops_add_up_to_exponential_gaps() {
        let gaps = gaps(Arrivals::Poisson);
        for length in [0.01, 0.1, 0.5, 1.0, 3.0_f64] {
            let longer = gaps.iter().filter(|&&gap| gap > length).count() as f64 / gaps.len() as f64;
            assert!((longer - (-length).exp()).abs() < 0.005, "{longer} of the gaps are over {length} ms");
        }
    }
}
