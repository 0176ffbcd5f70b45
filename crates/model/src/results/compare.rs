//! The result of `compare`.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::application_costs::CpuGains;
use crate::choice;
use crate::load::Load;
use crate::results::{Capacity, Interval, Latencies};
use crate::slo::Slo;
use crate::text::BadInput;
use crate::units::{Share, Span};

choice! {
    /// What the gate of `compare` judges.
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename_all = "lowercase"))]
    pub enum Metric("metric") {
        Capacity = "capacity",
        /// The throughput of a saturated server.
        Throughput = "throughput",
        /// The CPU time for each request.
        Cpu = "cpu",
        Mean = "mean",
        P50 = "p50",
        P95 = "p95",
        P99 = "p99",
    }
}

impl Metric {
    pub fn is_more_better(self) -> bool {
        matches!(self, Self::Capacity | Self::Throughput)
    }

    /// The metric in words, as in "the baseline's CPU time per request".
    pub fn noun(self) -> String {
        match self {
            Self::Capacity | Self::Throughput => self.to_string(),
            Self::Cpu => "CPU time per request".to_owned(),
            _ => format!("{self} latency"),
        }
    }
}

/// The result of `compare`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CompareResult {
    /// The SLO, with relative limits resolved against the baseline.
    pub slo: Slo,
    pub baseline: ComparedSide,
    pub candidates: Vec<CandidateResult>,
    /// The rounds in which each candidate was measured next to the baseline. Null when run folders are compared.
    pub pairs: Option<usize>,
    /// How often each server was started and then measured. Null when run folders are compared.
    #[serde(default)]
    pub starts: Option<usize>,
    /// Whether the gate was clear enough to end the run before its budget.
    #[serde(default)]
    pub ended_early: bool,
    /// Null without `--max-regression`.
    pub gate: Option<Gate>,
}

/// The baseline or a candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ComparedSide {
    pub name: String,
    /// Null if no load meets the SLO, or the run was at one given load.
    pub capacity: Option<Capacity>,
    /// The ok responses per second when saturated, at the mix of both sides. Null if no trial saturated it.
    #[serde(default)]
    pub throughput: Option<f64>,
    /// Null if its CPU time is unknown.
    #[serde(default)]
    pub cpu_ms_per_request: Option<f64>,
    /// How long it was under load after a start until its speed had settled. Null if it never did.
    #[serde(default)]
    pub warm_up_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CandidateResult {
    #[serde(flatten)]
    pub side: ComparedSide,
    pub outcome: ComparisonOutcome,
    /// Its capacity divided by the baseline's. Null for runs at one given load.
    pub ratio: Option<Interval>,
    /// Its saturated throughput divided by the baseline's.
    #[serde(default)]
    pub throughput_ratio: Option<Interval>,
    /// Its CPU time for each request divided by the baseline's.
    #[serde(default)]
    pub cpu_ratio: Option<Interval>,
    pub latency: Option<LatencyComparison>,
    /// Why it cannot pass a gate however fast it is: it crashed, failed, or sent other responses than the baseline. A
    /// phrase to follow its name.
    #[serde(default)]
    pub broken: Option<String>,
    /// Whether it or the baseline was still warming up. Its ratios then decide nothing.
    #[serde(default)]
    pub cold: bool,
    /// Where its added CPU time goes. Null unless that has clearly risen, and it could be examined beside the baseline.
    #[serde(default)]
    pub cpu_gains: Option<CpuGains>,
}

impl CandidateResult {
    /// The ratio that a gate on `metric` goes by.
    pub fn judged_ratio(&self, metric: Metric) -> Option<Interval> {
        self.ratio_of(metric).filter(|_| !self.cold)
    }

    /// Its figure for `metric` divided by the baseline's.
    pub fn ratio_of(&self, metric: Metric) -> Option<Interval> {
        match metric {
            Metric::Capacity => self.ratio,
            Metric::Throughput => self.throughput_ratio,
            Metric::Cpu => self.cpu_ratio,
            _ => self.latency.as_ref()?.ratios.get(&metric.to_string()).copied(),
        }
    }
}

/// How a candidate compares with the baseline. It is undecided if the confidence interval allows both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ComparisonOutcome {
    Better,
    Worse,
    Undecided,
}

impl ComparisonOutcome {
    /// Where the interval of `ratio`, of which more is better, lies relative to `threshold`.
    pub fn against(threshold: f64, ratio: Interval) -> Self {
        match ratio.high {
            _ if ratio.low > threshold => Self::Better,
            Some(high) if high < threshold => Self::Worse,
            _ => Self::Undecided,
        }
    }
}

/// The latency of a candidate and of the baseline under the same load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LatencyComparison {
    pub load: Load,
    pub baseline_ms: Latencies,
    pub candidate_ms: Latencies,
    /// The candidate's latency divided by the baseline's, under the keys of `baseline_ms` and its `slo_percentiles`.
    pub ratios: BTreeMap<String, Interval>,
    /// Null if the SLO has no limit on latency.
    pub within: Option<WithinLimit>,
}

/// The share of requests that had an ok response within the SLO's first latency limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WithinLimit {
    /// The request class that the limit covers. Null if it covers all.
    pub class: Option<String>,
    pub threshold: Span,
    pub baseline: Share,
    pub candidate: Share,
    /// The candidate's share divided by the baseline's.
    pub ratio: Interval,
}

/// The check that no candidate is broken, or worse than the baseline by more than is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Gate {
    pub max_regression: Tolerance,
    #[serde(default)]
    pub metric: Metric,
    /// The worst result over all candidates.
    pub result: GateResult,
}

/// The result of the gate, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum GateResult {
    Passed,
    Undecided,
    Regression,
}

/// The share by which a candidate may be worse than the baseline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tolerance(pub Share);

impl Tolerance {
    /// The ratio to the baseline at which a candidate has used all of this tolerance.
    pub fn limit(self, metric: Metric) -> f64 {
        if metric.is_more_better() { 1.0 - self.0.0 } else { 1.0 + self.0.0 }
    }

    /// A candidate's result in a gate on `metric`, and the metric that decided it. On a slow server, the ratio of capacities
    /// is far less certain than that of throughputs, so a clear loss of throughput counts unless the capacity has clearly lost less.
    pub fn judge_candidate(self, metric: Metric, candidate: &CandidateResult) -> (GateResult, Metric) {
        let by = |metric| (self.judge(metric, candidate.judged_ratio(metric)), metric);
        let both = candidate.ratio.zip(candidate.throughput_ratio);
        let may_have_lost = || both.is_some_and(|(capacity, throughput)| Some(capacity.low) <= throughput.high);
        match (by(metric), by(Metric::Throughput)) {
            ((GateResult::Undecided, Metric::Capacity), lost @ (GateResult::Regression, _)) if may_have_lost() => lost,
            (own, _) => own,
        }
    }

    pub fn judge(self, metric: Metric, ratio: Option<Interval>) -> GateResult {
        let (limit, Some(Interval { low, high, .. })) = (self.limit(metric), ratio) else {
            return GateResult::Undecided;
        };
        let high = high.unwrap_or(f64::INFINITY);
        match if metric.is_more_better() { (low >= limit, high < limit) } else { (high <= limit, low > limit) } {
            (true, _) => GateResult::Passed,
            (_, true) => GateResult::Regression,
            _ => GateResult::Undecided,
        }
    }
}

impl FromStr for Tolerance {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        Share::of_percentage(text).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gate_decides_by_the_ends_of_the_interval() {
        let tolerance: Tolerance = "5 %".parse().unwrap();
        for (low, high, result) in [
            (0.8, Some(0.949), GateResult::Regression),
            (0.8, Some(0.95), GateResult::Undecided),
            (0.0, None, GateResult::Undecided),
            (0.95, Some(0.99), GateResult::Passed),
            (0.96, None, GateResult::Passed),
        ] {
            let ratio = Some(Interval { estimate: None, low, high });
            assert_eq!(tolerance.judge(Metric::Capacity, ratio), result, "{low} {high:?}");
        }
        let of_cpu = |low, high| tolerance.judge(Metric::Cpu, Some(Interval { estimate: None, low, high }));
        assert_eq!(
            [of_cpu(0.5, Some(1.04)), of_cpu(0.5, None), of_cpu(1.06, None)],
            [GateResult::Passed, GateResult::Undecided, GateResult::Regression]
        );
    }

    #[test]
    fn a_tolerance_needs_its_sign() {
        for (text, cause) in [("5", "as in 5%"), ("0.05", "as in 5%"), ("100%", "under 100%"), ("-1%", "negative")] {
            assert!(text.parse::<Tolerance>().unwrap_err().0.contains(cause), "{text}");
        }
    }
}
