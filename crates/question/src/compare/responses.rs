//! Finds responses that differ grossly from the baseline's, as those of an error page do.

use std::collections::BTreeMap;

use corewise_model::measurement::Measurement;
use corewise_model::units::{Share, readable_number};

use super::broken::Sides;

/// Responses differ if this share of them has another class of status, or less than half or more than twice the size.
const MIN_DIFFERENT_SHARE: f64 = 0.05;
/// Smaller responses are mostly headers, whose size differs between servers.
const MIN_SIZE: u64 = 256;

type Measured<'a> = [Vec<&'a Measurement>; 2];

/// How the candidate's responses differ, as a phrase to follow its name: in status, and else in size if that counts.
pub fn difference(sides: &Sides, size_counts: bool) -> Option<String> {
    let measured = sides.each_ref().map(|side| Vec::from_iter(side.iter().filter_map(|trial| trial.measurement())));
    let in_size = || in_size(&measured).or_else(|| in_size_of_a_class(&measured));
    in_status(&measured).or_else(|| size_counts.then(in_size)?)
}

/// The responses of each side by some key.
struct Counts([BTreeMap<u64, u64>; 2]);

impl Counts {
    fn of(measured: &Measured, counts: impl Fn(&Measurement) -> Vec<(u64, u64)>) -> Self {
        Self(measured.each_ref().map(|side| {
            let mut all = BTreeMap::<u64, u64>::new();
            side.iter().flat_map(|it| counts(it)).for_each(|(key, count)| *all.entry(key).or_default() += count);
            all
        }))
    }

    fn total(&self, side: usize) -> f64 {
        self.0[side].values().sum::<u64>() as f64
    }

    fn share(&self, side: usize, keys: impl std::ops::RangeBounds<u64>) -> f64 {
        Share::of(self.0[side].range(keys).map(|(_, count)| count).sum::<u64>() as f64, self.total(side)).0
    }

    /// Whether two shares differ by more than chance explains, since each side's requests are drawn at random.
    fn is_gross(&self, difference: f64) -> bool {
        difference > MIN_DIFFERENT_SHARE + 1.5 / self.total(0).min(self.total(1)).sqrt()
    }

    /// For counts by size: the share of the responses that are smaller on one side than on the other by more than the
    /// factor `margin`, and the words for the candidate's size. None if chance explains it.
    fn moved(&self, margin: u64) -> Option<(Share, &'static str)> {
        let moved = |smaller: usize| {
            let beyond =
                |size: u64| self.share(smaller, ..=size) - self.share(1 - smaller, ..=size.saturating_mul(margin));
            self.0[smaller].keys().copied().map(beyond).fold(0.0, f64::max)
        };
        let [grown, shrunk] = [0, 1].map(moved);
        let (share, how) = if shrunk > grown { (shrunk, "under half") } else { (grown, "over twice") };
        self.is_gross(share).then_some((Share(share), how))
    }
}

fn in_status(measured: &Measured) -> Option<String> {
    // Failures are judged by the SLO, since overload causes them too.
    let counts = Counts::of(measured, |it| {
        let statuses = it.statuses.iter().filter(|_| it.observed(None).failed == 0);
        statuses.map(|(&status, &count)| (u64::from(status / 100), count)).collect()
    });
    counts.0[1].keys().find_map(|&class| {
        let [base, own] = [0, 1].map(|side| Share(counts.share(side, class..=class)));
        let phrase = format!("answered {own} of its requests with status {class}xx, and the baseline {base}");
        counts.is_gross(own.0 - base.0).then_some(phrase)
    })
}

fn in_size(measured: &Measured) -> Option<String> {
    let counts =
        Counts::of(measured, |it| it.sizes.iter().map(|(&size, it)| (size.max(MIN_SIZE), it.count())).collect());
    let [base_mean, mean] = measured.each_ref().map(|side| {
        let sum = |term: fn(&Measurement) -> u64| side.iter().map(|it| term(it)).sum::<u64>() as f64;
        (sum(|it| it.bytes) / sum(|it| it.completed)).round()
    });
    // Sizes are known to a power of two, so one that moves by two of those has more than halved. One is enough if the
    // mean has halved too.
    let has_halved = mean.max(base_mean) > 2.0 * mean.min(base_mean).max(MIN_SIZE as f64);
    let (share, how) = counts.moved(if has_halved { 1 } else { 2 })?;
    let [base_mean, mean] = [base_mean, mean].map(readable_number);
    Some(format!(
        "sent {share} of its responses at {how} the baseline's size ({mean} bytes on average, against {base_mean})"
    ))
}

/// A rare class can be all wrong without moving the sizes of the whole.
fn in_size_of_a_class(measured: &Measured) -> Option<String> {
    measured[0].first()?.classes.iter().enumerate().find_map(|(index, class)| {
        let counts = Counts::of(measured, |it| {
            let sizes = it.classes.get(index).into_iter().flat_map(|class| &class.sizes);
            sizes.map(|(&size, &count)| (size.max(MIN_SIZE), count)).collect()
        });
        // With many classes, smaller moves come by chance.
        let (share, how) = counts.moved(2).filter(|(share, _)| share.0 > 0.9)?;
        Some(format!("sent {share} of its '{}' responses at {how} the baseline's size", class.name))
    })
}
