//! The statistics by which a result describes a latency distribution.

use std::collections::BTreeMap;
use std::time::Duration;

use corewise_stats::Histogram;
use serde::{Deserialize, Serialize};

use crate::slo::{Slo, SloCondition, Statistic};
use crate::units::Share;

/// The percentiles that every result has, whatever its SLO.
const FIXED_PERCENTILES: [f64; 5] = [0.5, 0.9, 0.95, 0.99, 0.999];

/// Latency statistics in milliseconds. Each is null if there was no sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Latencies {
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    #[serde(default)]
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    /// The 99.9th percentile.
    pub p999: Option<f64>,
    pub max: Option<f64>,
    /// Any other percentiles that the SLOs name, under names such as `p99.99`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub slo_percentiles: BTreeMap<String, f64>,
}

impl Latencies {
    pub fn new(histogram: &Histogram, slos: &[Slo]) -> Self {
        let millis = |time: Option<Duration>| time.map(|time| time.as_nanos() as f64 / 1e6);
        let quantile = |share| millis(histogram.quantile(share));
        Self::from_quantiles(millis(histogram.mean()), millis(histogram.max()), quantile, slos)
    }

    /// `quantile` gives the latency that a share of the requests stayed within.
    pub fn from_quantiles(
        mean: Option<f64>,
        max: Option<f64>,
        quantile: impl Fn(f64) -> Option<f64>,
        slos: &[Slo],
    ) -> Self {
        let [p50, p90, p95, p99, p999] = FIXED_PERCENTILES.map(&quantile);
        let others = percentiles(&[], slos).into_iter().filter(|&share| fixed_index(share).is_none());
        let named = others.filter_map(|share| Some((Statistic::Percentile(share).to_string(), quantile(share.0)?)));
        Self { mean, p50, p90, p95, p99, p999, max, slo_percentiles: named.collect() }
    }

    /// The mean, then the percentiles that a result under these SLOs has, in rising order.
    pub fn stored_statistics(slos: &[Slo]) -> Vec<Statistic> {
        Self::statistics(&FIXED_PERCENTILES, slos)
    }

    /// The mean, then the `usual` percentiles and those that the SLOs name, each once and in rising order.
    pub fn statistics(usual: &[f64], slos: &[Slo]) -> Vec<Statistic> {
        [Statistic::Mean].into_iter().chain(percentiles(usual, slos).into_iter().map(Statistic::Percentile)).collect()
    }

    /// The name of a statistic in the JSON: `mean`, `p95`, `p999` for p99.9, but `p99.99`.
    pub fn key(statistic: Statistic) -> String {
        Some(statistic.to_string()).filter(|name| name != "p99.9").unwrap_or_else(|| "p999".to_owned())
    }

    pub fn get(&self, statistic: Statistic) -> Option<f64> {
        let Statistic::Percentile(share) = statistic else { return self.mean };
        match fixed_index(share) {
            Some(index) => [self.p50, self.p90, self.p95, self.p99, self.p999][index],
            None => self.slo_percentiles.get(&statistic.to_string()).copied(),
        }
    }
}

impl From<&Histogram> for Latencies {
    fn from(histogram: &Histogram) -> Self {
        Self::new(histogram, &[])
    }
}

fn percentiles(usual: &[f64], slos: &[Slo]) -> Vec<Share> {
    let named = slos.iter().flat_map(|slo| &slo.clauses).filter_map(|clause| match clause.condition {
        SloCondition::Latency(Statistic::Percentile(share), _) => Some(share),
        _ => None,
    });
    let mut shares: Vec<_> = usual.iter().copied().map(Share).chain(named).collect();
    shares.sort_by(|one, other| one.0.total_cmp(&other.0));
    shares.dedup_by(|one, other| is_same(one.0, other.0));
    shares
}

fn fixed_index(share: Share) -> Option<usize> {
    FIXED_PERCENTILES.iter().position(|&fixed| is_same(fixed, share.0))
}

/// In binary, 99.9 / 100 is not exactly 0.999.
fn is_same(one: f64, other: f64) -> bool {
    (one - other).abs() < 1e-12
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_has_p95_and_each_percentile_of_its_slos_once() {
        let slos = ["p99.99<1s,p99.9<1s", "page:p75<1s,p95<1s"].map(|slo| slo.parse().unwrap());
        let latencies = Latencies::from_quantiles(Some(1.0), Some(200.0), |share| Some((share * 1e4).round()), &slos);
        let stored = Latencies::stored_statistics(&slos).into_iter();
        let stored =
            stored.map(|statistic| format!("{}={}", Latencies::key(statistic), latencies.get(statistic).unwrap()));
        assert_eq!(
            Vec::from_iter(stored).join(" "),
            "mean=1 p50=5000 p75=7500 p90=9000 p95=9500 p99=9900 p999=9990 p99.99=9999"
        );
        assert_eq!(Vec::from_iter(latencies.slo_percentiles.keys()), ["p75", "p99.99"]);
    }
}
