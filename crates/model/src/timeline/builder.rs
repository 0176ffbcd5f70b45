//! Merges what the event loops and the servers report each second. Only the seconds whose requests may still be open are
//! kept as histograms, so a long test takes little memory.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::breaches::{Breach, BreachFinder};
use super::points::TimelinePoint;
use crate::load_profile::LoadProfile;
use crate::slo::Slo;
use crate::tally::Tally;
use crate::units::Share;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    pub points: Vec<TimelinePoint>,
    /// In order of their starts.
    pub breaches: Vec<Breach>,
}

/// What one event loop did in one second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tick {
    pub second: u32,
    /// The loop's share of the load.
    pub share: Share,
    pub sent: u64,
    /// The ok responses that arrived.
    pub completed: u64,
    /// The requests that ended: the second in which they were scheduled, their class's index, and their outcomes.
    pub ended: Vec<(u32, usize, Tally)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LiveReading {
    Tick(Tick),
    /// How many of one host's server CPUs were busy in a second, and how many it has.
    Cpu {
        second: u32,
        used: f64,
        cpus: usize,
    },
}

#[derive(Default)]
struct OpenSecond {
    /// The requests that were scheduled in it, by class.
    scheduled: BTreeMap<usize, Tally>,
    /// Those that ended in it, which are known at once.
    ended: Option<Tally>,
    sent: u64,
    completed: u64,
    /// The share of the load whose loops have reported it.
    reported: f64,
    cpu: Option<(f64, usize)>,
}

impl OpenSecond {
    fn server_cpu(&self) -> Option<Share> {
        self.cpu.map(|(used, cpus)| Share::of(used.min(cpus as f64), cpus as f64))
    }
}

pub struct TimelineBuilder {
    /// Each class's name, and whether it is derived.
    classes: Vec<(String, bool)>,
    slos: Vec<Slo>,
    /// The planned length of the measured interval, in seconds.
    length: f64,
    /// A request has ended this many seconds after it was scheduled: it may wait one timeout to be sent, and one more.
    longest: u32,
    open: BTreeMap<u32, OpenSecond>,
    /// The first second that is still open.
    first_open: u32,
    points: Vec<TimelinePoint>,
    finders: Vec<BreachFinder>,
}

impl TimelineBuilder {
    pub fn new(classes: Vec<(String, bool)>, slos: &[Slo], length: Duration, timeout: Duration) -> Self {
        let mut finders = Vec::<BreachFinder>::new();
        for clause in slos.iter().flat_map(|slo| &slo.clauses) {
            if finders.iter().all(|finder| finder.clause != *clause) {
                finders.push(BreachFinder::new(clause.clone()));
            }
        }
        let (length, longest) = (length.as_secs_f64(), 2 * timeout.as_secs() as u32 + 3);
        let (open, points) = Default::default();
        Self { classes, slos: slos.to_vec(), length, longest, open, first_open: 0, points, finders }
    }

    fn second(&mut self, second: u32) -> &mut OpenSecond {
        self.open.entry(second.max(self.first_open)).or_default()
    }

    /// Once all loops have reported a second, returns it for a live view. Its latency and errors are those of the requests
    /// that ended in it.
    pub fn add(&mut self, reading: LiveReading) -> Option<TimelinePoint> {
        let Tick { second, share, sent, completed, ended } = match reading {
            LiveReading::Tick(tick) => tick,
            LiveReading::Cpu { second, used, cpus } => {
                let all = self.second(second).cpu.get_or_insert_default();
                *all = (all.0 + used, all.1 + cpus);
                return None;
            }
        };
        for (scheduled, class, tally) in ended {
            if self.classes.get(class).is_some_and(|(_, is_derived)| !is_derived) {
                self.second(second).ended.get_or_insert(Tally::COARSE).merge(&tally);
            }
            self.second(scheduled).scheduled.entry(class).or_insert(Tally::COARSE).merge(&tally);
        }
        let it = self.second(second);
        (it.sent, it.completed, it.reported) = (it.sent + sent, it.completed + completed, it.reported + share.0);
        if it.reported < 1.0 - 1e-9 {
            return None;
        }
        let (ended, sent, completed) = (it.ended.take().unwrap_or(Tally::COARSE), it.sent, it.completed);
        // The servers' reading of this second may still be on its way.
        let server_cpu = self.open.range(..=second).rev().take(2).find_map(|(_, it)| it.server_cpu());
        while self.first_open + self.longest < second {
            self.close_second();
        }
        let point = TimelinePoint::new(second.into(), 1.0, &ended, completed, &self.slos);
        (point.second + 1.0 <= self.length).then_some(TimelinePoint { offered: sent as f64, server_cpu, ..point })
    }

    fn close_second(&mut self) {
        let (it, second) = (self.open.remove(&self.first_open).unwrap_or_default(), f64::from(self.first_open));
        self.first_open += 1;
        let of = |name: Option<&str>| {
            let is_chosen = |(own, is_derived): &(String, bool)| name.map_or(!is_derived, |name| name == own);
            let chosen = it.scheduled.iter().filter(|(class, _)| self.classes.get(**class).is_some_and(is_chosen));
            Tally::sum(chosen.map(|(_, tally)| tally))
        };
        for finder in &mut self.finders {
            finder.add(second, &of(finder.clause.class.as_deref()));
        }
        // A sliver of a second has too few requests for a rate.
        let length = (self.length - second).min(1.0);
        if length >= 0.5 {
            let point = TimelinePoint::new(second, length, &of(None), it.completed, &self.slos);
            self.points.push(TimelinePoint { server_cpu: it.server_cpu(), ..point });
        }
    }

    /// `length` is that of the measured interval, which an interruption has shortened.
    pub fn finish(mut self, length: Duration, profile: Option<&LoadProfile>) -> Timeline {
        self.length = length.as_secs_f64();
        while f64::from(self.first_open) < self.length {
            self.close_second();
        }
        let mut breaches: Vec<_> = self.finders.into_iter().flat_map(|finder| finder.finish(profile)).collect();
        breaches.sort_by(|one, other| one.start.total_cmp(&other.start));
        Timeline { points: self.points, breaches }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tally::RequestOutcome;

    #[test]
    fn a_freeze_is_charged_to_the_second_in_which_its_requests_were_scheduled() {
        let (slos, length) = (["p95<100ms".parse().unwrap()], Duration::from_secs(3600));
        let mut builder = TimelineBuilder::new(vec![("all".into(), false)], &slos, length, Duration::from_secs(5));
        let tally = |millis| {
            let mut tally = Tally::COARSE;
            (0..50).for_each(|_| tally.record(RequestOutcome::Ok(Duration::from_millis(millis))));
            tally
        };
        for (second, is_last_loop) in (0..3600).flat_map(|second| [(second, false), (second, true)]) {
            let ended = match second {
                100 => vec![],
                101 => vec![(100, 0, tally(1000)), (101, 0, tally(5))],
                _ => vec![(second, 0, tally(5))],
            };
            let tick = Tick { second, share: Share(0.5), sent: 50, completed: 50 * ended.len() as u64, ended };
            assert_eq!(builder.add(LiveReading::Tick(tick)).is_some(), is_last_loop);
            assert!(builder.open.len() < 20);
        }
        let Timeline { points, breaches } = builder.finish(length, None);
        assert_eq!((points.len(), breaches.len(), breaches[0].start, breaches[0].end), (3600, 1, 100.0, Some(101.0)));
        assert_eq!([points[100].offered, points[100].achieved, points[101].achieved], [100.0, 0.0, 200.0]);
        assert!(points[100].latency_ms.p50 > Some(900.0) && points[101].latency_ms.max < Some(6.0));
    }
}
