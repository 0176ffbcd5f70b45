//! A mergeable histogram of durations that keeps its sum and its largest value exactly.

mod counts;
mod layout;
mod stored;

use std::time::Duration;

use self::counts::Counts;
use self::layout::{MAX_NANOS, Precision};

/// A histogram of durations, in nanoseconds. Its memory grows only with the buckets in use.
#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    precision: Precision,
    /// None until the first value.
    values: Option<Box<Values>>,
}

#[derive(Clone, Debug)]
struct Values {
    count: u64,
    sum_ns: f64,
    max_ns: u64,
    counts: Counts,
}

impl PartialEq for Values {
    fn eq(&self, other: &Self) -> bool {
        (self.sum_ns, self.max_ns) == (other.sum_ns, other.max_ns)
            && self.counts.starting_at(0).eq(other.counts.starting_at(0))
    }
}

impl Histogram {
    /// Percentiles read at most 0.1% high. For whole trials.
    pub const FINE: Self = Self { precision: Precision::Fine, values: None };
    /// Percentiles read at most 0.8% high, with an eighth of the buckets. For time slices.
    pub const COARSE: Self = Self { precision: Precision::Coarse, values: None };

    #[inline]
    pub fn record(&mut self, value: Duration) {
        let (value, precision) = (nanos(value), self.precision);
        self.grow(1, value as f64, value).add(precision.bucket(value), 1);
    }

    pub fn merge(&mut self, other: &Self) {
        let (Some(theirs), precision) = (&other.values, self.precision) else { return };
        let counts = self.grow(theirs.count, theirs.sum_ns, theirs.max_ns);
        let own = |bucket| precision.bucket(other.precision.lowest_in(bucket));
        theirs.counts.starting_at(0).for_each(|(bucket, count)| counts.add(own(bucket), count));
    }

    /// Updates the count, sum and maximum for new values, and returns the buckets for the caller to add them to.
    #[inline]
    fn grow(&mut self, count: u64, sum_ns: f64, max_ns: u64) -> &mut Counts {
        let empty = || Box::new(Values { count: 0, sum_ns: 0.0, max_ns: 0, counts: Counts::Paged(Vec::new()) });
        let values = self.values.get_or_insert_with(empty);
        values.count += count;
        values.sum_ns += sum_ns;
        values.max_ns = values.max_ns.max(max_ns);
        &mut values.counts
    }

    /// Compacts the buckets, to save memory while the histogram is kept. Adding a value undoes that.
    pub fn pack(&mut self) {
        self.values.iter_mut().for_each(|values| values.counts = Counts::Packed(values.counts.packed()));
    }

    pub fn count(&self) -> u64 {
        self.values.as_ref().map_or(0, |values| values.count)
    }

    /// How many values may exceed `limit`. The bucket that holds the limit counts as over it, so that this agrees with
    /// [`Self::quantile`].
    pub fn count_over(&self, limit: Duration) -> u64 {
        let limit = nanos(limit);
        let Some(values) = self.values.as_ref().filter(|values| values.max_ns > limit) else { return 0 };
        values.counts.starting_at(self.precision.bucket(limit + 1)).map(|(_, count)| count).sum()
    }

    pub fn mean(&self) -> Option<Duration> {
        let values = self.values.as_ref()?;
        Duration::try_from_secs_f64(values.sum_ns / 1e9 / values.count as f64).ok()
    }

    pub fn max(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.values.as_ref()?.max_ns))
    }

    /// The smallest value that at least `share` of all values do not exceed.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        self.quantiles([share]).next()
    }

    /// The quantiles of rising `shares`, in one pass. There are none without a value.
    pub fn quantiles(&self, shares: impl IntoIterator<Item = f64>) -> impl Iterator<Item = Duration> {
        let mut buckets = self.values.iter().flat_map(|values| values.counts.starting_at(0));
        let (mut bucket, mut seen) = (0, 0);
        shares.into_iter().map_while(move |share| {
            while seen < ((share.min(1.0) * self.count() as f64).ceil() as u64).max(1) {
                let (next, count) = buckets.next()?;
                (bucket, seen) = (next, seen + count);
            }
            Some(Duration::from_nanos(self.precision.highest_in(bucket)).min(self.max()?))
        })
    }
}

#[inline]
fn nanos(value: Duration) -> u64 {
    value.as_nanos().min(MAX_NANOS.into()) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(micros: impl IntoIterator<Item = u64>) -> Histogram {
        let mut histogram = Histogram::FINE;
        micros.into_iter().for_each(|value| histogram.record(Duration::from_micros(value)));
        histogram
    }

    #[test]
    fn the_mean_and_the_largest_are_exact_and_percentiles_within_a_thousandth() {
        let histogram = of(1..=10_000);
        assert_eq!(histogram.mean(), Some(Duration::from_nanos(5_000_500)));
        assert_eq!(histogram.max(), Some(Duration::from_millis(10)));
        let p99 = histogram.quantile(0.99).unwrap().as_nanos();
        assert!((9_900_000..9_909_900).contains(&p99), "{p99}");
        assert!((100..=110).contains(&histogram.count_over(Duration::from_micros(9_900))));
        assert_eq!(histogram.count_over(Duration::from_millis(10)), 0);
    }

    #[test]
    fn an_empty_histogram_has_no_figures() {
        let empty = Histogram::FINE;
        assert_eq!((empty.mean(), empty.max(), empty.quantile(0.5)), (None, None, None));
    }

    #[test]
    fn stored_histograms_merge_to_the_histogram_of_all_values() {
        let stored = serde_json::to_string(&of(1..=100)).unwrap();
        let mut merged: Histogram = serde_json::from_str(&stored).unwrap();
        merged.merge(&of(101..=50_000));
        assert_eq!(merged, of(1..=50_000));
    }

    /// Values from a nanosecond to a day, some alone in their bucket and some by the thousand.
    fn spread() -> impl Iterator<Item = u64> {
        (0..3000).map(|step| 1.0107_f64.powi(step) as u64).chain([777_777; 5000])
    }

    #[test]
    fn it_agrees_with_hdrhistogram_in_its_figures_and_its_encoding() {
        use base64::prelude::{BASE64_STANDARD, Engine};
        use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};
        for (mut ours, digits) in [(Histogram::COARSE, 2), (Histogram::FINE, 3)] {
            let mut theirs = hdrhistogram::Histogram::<u64>::new(digits).unwrap();
            for value in spread() {
                ours.record(Duration::from_nanos(value));
                theirs.record(value).unwrap();
            }
            let mut bytes = Vec::new();
            V2DeflateSerializer::new().serialize(&theirs, &mut bytes).unwrap();
            assert_eq!(ours.encoded().unwrap(), BASE64_STANDARD.encode(bytes));
            let stored: Histogram = serde_json::from_str(&serde_json::to_string(&ours).unwrap()).unwrap();
            for histogram in [ours, stored] {
                for share in [0.001, 0.1, 0.5, 0.9, 0.999] {
                    let value = theirs.value_at_quantile(share);
                    assert_eq!(histogram.quantile(share), Some(Duration::from_nanos(value)));
                    let over = histogram.count_over(Duration::from_nanos(value - 1));
                    assert_eq!(over, theirs.count_between(value, u64::MAX));
                }
            }
        }
    }

    #[test]
    fn a_packed_histogram_takes_a_few_bytes_for_each_bucket_in_use() {
        let mut histogram = of([20, 300, 5_000_000]);
        histogram.pack();
        assert!(matches!(&histogram.values.as_ref().unwrap().counts, Counts::Packed(bytes) if bytes.len() <= 12));
        histogram.record(Duration::from_micros(40));
        assert_eq!(histogram, of([20, 40, 300, 5_000_000]));
    }

    #[test]
    fn damaged_counts_are_refused() {
        let stored = serde_json::to_string(&of(1..=100)).unwrap();
        for damaged in [stored.replace("HIST", "HISS"), stored.replace("\"digits\":3", "\"digits\":2")] {
            assert!(serde_json::from_str::<Histogram>(&damaged).is_err(), "{damaged}");
        }
    }
}
