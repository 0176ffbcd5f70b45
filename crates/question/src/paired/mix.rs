//! Corrects closed loops for chance differences in their mix of requests.
//!
//! A closed loop on a slow application completes some dozens of requests, and one costly page more or fewer changes its
//! rate by several percent. Both sides have the same mix in the long run, so counting each request by its class's cost
//! removes that noise. A cost that is off, as that of a class which mostly waits, adds noise but no bias.

use std::collections::BTreeMap;

use corewise_model::measurement::{ClassTally, Measurement};
use corewise_model::tally::Tally;
use corewise_stats::paired::ratio_of_sums;

/// For each class, the share by which it costs more than an average request.
#[derive(Default)]
pub struct ClassCosts<'a>(BTreeMap<&'a str, f64>);

/// The mean over the ok requests whose class has a value.
fn mean_over(all: &[&Measurement], values: &BTreeMap<&str, f64>) -> Option<f64> {
    let counted = |class: &ClassTally| Some((values.get(&*class.name)?, class.observed.ok.count() as f64));
    let terms = all.iter().flat_map(|measured| measured.request_classes()).filter_map(counted);
    ratio_of_sums(terms.map(|(value, count)| (value * count, count)))
}

impl<'a> ClassCosts<'a> {
    /// The costs are the latencies under `open` loads, and the average is that of the `closed` loops.
    pub fn new(open: impl Iterator<Item = &'a Measurement>, closed: &[&Measurement]) -> Self {
        let mut tallies = BTreeMap::<&str, Tally>::new();
        for class in open.flat_map(Measurement::request_classes) {
            tallies.entry(&class.name).or_insert(Tally::COARSE).merge(&class.lag_corrected);
        }
        let seconds = |(name, all): (&'a str, Tally)| Some((name, all.unqueued_latency()?.as_secs_f64()));
        let latencies = tallies.into_iter().filter_map(seconds).collect();
        let Some(average) = mean_over(closed, &latencies).filter(|it| it.is_normal()) else { return Self::default() };
        // The rest of a latency is a wait, such as for the network, which takes nothing from the throughput.
        let service = |measured: &&Measurement| measured.cpu_per_request().unwrap_or(1.0 / measured.achieved().0);
        let busy = (closed.iter().map(service).fold(f64::INFINITY, f64::min) / average).min(1.0);
        Self(latencies.into_iter().map(|(name, latency)| (name, busy * (latency / average - 1.0))).collect())
    }

    /// The number of average requests that would have been as much work as those that a closed loop completed.
    pub fn work(&self, measured: &Measurement) -> f64 {
        measured.completed as f64 * (1.0 + mean_over(&[measured], &self.0).unwrap_or(0.0))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use corewise_model::tally::RequestOutcome;
    use corewise_model::units::Span;

    use super::*;

    /// A server that takes 50 ms for one class and 350 ms for the other, at a `distance` in milliseconds.
    fn served(counts: [u64; 2], distance: u64) -> Measurement {
        let class = |(millis, count): (u64, u64)| {
            let mut tally = Tally::FINE;
            (0..count).for_each(|_| tally.record(RequestOutcome::Ok(Duration::from_millis(millis + distance))));
            ClassTally::new(millis.to_string(), tally)
        };
        let (classes, completed) = ([50, 350].into_iter().zip(counts).map(class).collect(), counts.iter().sum());
        let duration = Span::from_millis(50 * counts[0] + 350 * counts[1]);
        Measurement { classes, completed, duration, ..Measurement::default() }
    }

    #[test]
    fn two_mixes_on_one_server_give_the_same_rate_of_work() {
        for distance in [0, 200] {
            let both = [[40, 6], [36, 9]].map(|counts| served(counts, distance));
            let uncorrected = both[0].achieved().0 / both[1].achieved().0;
            let open = served([5, 5], distance);
            let costs = ClassCosts::new([&open].into_iter(), &both.each_ref());
            let [one, other] = both.each_ref().map(|it| costs.work(it) / it.duration.as_secs_f64());
            // A wait hides part of the classes' costs, which leaves part of the difference.
            let expected = if distance == 0 { 0.97..1.03 } else { 1.0..uncorrected };
            assert!(uncorrected > 1.2 && expected.contains(&(one / other)), "{one} {other}");
            assert!((costs.work(&both[0]) + costs.work(&both[1]) - 91.0).abs() < 1e-6);
        }
    }
}
