//! Finds generators with far more errors or slow responses than the rest. The cause is then their network path, which
//! must not count against the server.

use std::time::Duration;

use corewise_model::doubts::Doubt;
use corewise_model::measurement::Measurement;
use corewise_model::tally::Tally;
use corewise_model::units::Share;

use crate::host::ClusterHost;

/// An outlier needs this many bad requests, at `OUTLIER_RATIO` times a typical generator's share.
const MIN_REQUESTS: u64 = 20;
const OUTLIER_RATIO: f64 = 10.0;
/// Below these shares, no usual SLO is affected.
const MIN_ERROR_SHARE: f64 = 0.001;
const MIN_SLOW_SHARE: f64 = 0.01;
/// A response is slow if it takes this many times the typical generator's p99, plus `SLOW_MARGIN`.
const SLOW_FACTOR: u32 = 3;
const SLOW_MARGIN: Duration = Duration::from_millis(2);

/// Removes each outlier's requests from the lag-corrected account, so that the trial is invalid if they alone break the
/// SLO. The doubt names the first outlier.
pub fn discount_outliers(generators: &mut [(&ClusterHost, Measurement)]) -> Option<Doubt> {
    let tallies: Vec<_> = generators.iter().map(|(_, own)| own.lag_corrected(None)).collect();
    let mut doubt = None;
    for ((host, own), symptom) in generators.iter_mut().zip(symptoms(&tallies)) {
        let Some(symptom) = symptom else { continue };
        own.classes.iter_mut().for_each(|class| class.lag_corrected = Tally::FINE);
        doubt.get_or_insert(Doubt::uneven_generators(&host.name, symptom.slower_than, symptom.own, symptom.typical));
    }
    doubt
}

/// How one generator's requests fared worse than a typical generator's.
struct Symptom {
    /// The latency that they exceeded. None if they failed.
    slower_than: Option<Duration>,
    /// The share of its requests that did so, and that of the typical generator's.
    own: Share,
    typical: Share,
}

/// For each generator, how it is an outlier, or None.
fn symptoms(tallies: &[Tally]) -> Vec<Option<Symptom>> {
    let share = |count: u64, tally: &Tally| Share::of(count as f64, tally.scheduled() as f64);
    let mut ranked: Vec<_> = tallies.iter().filter(|tally| tally.scheduled() > 0).collect();
    ranked
        .sort_by(|a, b| share(a.errors(), a).0.total_cmp(&share(b.errors(), b).0).then(a.ok.mean().cmp(&b.ok.mean())));
    let Some(&typical) = ranked.get(ranked.len().saturating_sub(1) / 2) else { return Vec::new() };
    let limit = typical.ok.quantile(0.99).map_or(Duration::MAX, |p99| p99 * SLOW_FACTOR + SLOW_MARGIN);
    let symptom = |own: &Tally| {
        let outlier_shares = |count: &dyn Fn(&Tally) -> u64, min_share: f64| {
            let (mine, usual) = (share(count(own), own), share(count(typical), typical));
            let is_many = count(own) >= MIN_REQUESTS || (count(own) == own.scheduled() && usual.0 == 0.0);
            (is_many && mine.0 > min_share.max(OUTLIER_RATIO * usual.0)).then_some((mine, usual))
        };
        let errors = outlier_shares(&Tally::errors, MIN_ERROR_SHARE).map(|shares| (None, shares));
        let slow = || {
            outlier_shares(&|tally| tally.ok.count_over(limit), MIN_SLOW_SHARE)
                .filter(|_| typical.ok.count() >= MIN_REQUESTS)
        };
        let (slower_than, (own, typical)) = errors.or_else(|| slow().map(|shares| (Some(limit), shares)))?;
        Some(Symptom { slower_than, own, typical })
    };
    tallies.iter().map(symptom).collect()
}

#[cfg(test)]
mod tests {
    use corewise_model::tally::RequestOutcome;

    use super::*;

    /// 1,000 requests, of which `failed` fail, `slow` take 200 ms, and the rest take 1 ms.
    fn tally((failed, slow): (u64, u64)) -> Tally {
        let mut tally = Tally::FINE;
        let ok = |number| RequestOutcome::Ok(Duration::from_millis(if number < failed + slow { 200 } else { 1 }));
        (0..1000).for_each(|number| tally.record(if number < failed { RequestOutcome::Failed } else { ok(number) }));
        tally
    }

    fn outliers<const N: usize>(generators: [(u64, u64); N]) -> Vec<usize> {
        symptoms(&generators.map(tally)).iter().enumerate().filter(|it| it.1.is_some()).map(|it| it.0).collect()
    }

    #[test]
    fn errors_and_slowness_of_only_some_generators_make_outliers() {
        assert_eq!(outliers([(0, 0), (300, 0)]), [1]);
        assert_eq!(outliers([(0, 400), (0, 0), (1000, 0), (0, 1)]), [0, 2]);
    }

    #[test]
    fn shared_or_rare_errors_make_no_outliers() {
        for generators in [[(100, 0), (300, 0)], [(0, 30), (0, 400)], [(0, 0), (5, 5)], [(1000, 0), (1000, 0)]] {
            assert_eq!(outliers(generators), [0; 0], "{generators:?}");
        }
        assert_eq!(outliers([(500, 500)]), [0; 0]);
    }
}
