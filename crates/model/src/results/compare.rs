//! The result of `compare`.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::load::Load;
use crate::refuse;
use crate::results::{Capacity, Interval, Latencies};
use crate::slo::Slo;
use crate::text::BadInput;
use crate::units::{Share, Span, split_number};

/// The result of `compare`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CompareResult {
    /// The SLO, with relative limits resolved against the baseline.
    pub slo: Slo,
    pub baseline: ComparedSide,
    pub candidates: Vec<CandidateResult>,
    /// How often each candidate was measured next to the baseline. Null when run folders are compared.
    pub pairs: Option<usize>,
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CandidateResult {
    #[serde(flatten)]
    pub side: ComparedSide,
    pub outcome: ComparisonOutcome,
    /// Its capacity divided by the baseline's. Null for runs at one given load.
    pub ratio: Option<Interval>,
    pub latency: Option<LatencyComparison>,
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

/// The check that no candidate lost more capacity than is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Gate {
    pub max_regression: Tolerance,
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

/// The share of its capacity that a candidate may lose.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tolerance(pub Share);

impl Tolerance {
    pub fn judge(self, ratio: Option<Interval>) -> GateResult {
        let least = 1.0 - self.0.0;
        match ratio {
            Some(Interval { high: Some(high), .. }) if high < least => GateResult::Regression,
            Some(Interval { low, .. }) if low >= least => GateResult::Passed,
            _ => GateResult::Undecided,
        }
    }
}

impl FromStr for Tolerance {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        match split_number(text)? {
            (percent @ 0.0..100.0, "%") | (percent @ 0.0, "") => Ok(Self(Share(percent / 100.0))),
            (_, "") => refuse!("'{text}' could be a fraction or a percentage; write it with its sign, as in 5%"),
            _ => refuse!("'{text}' is not a percentage under 100%, such as 5%"),
        }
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
            assert_eq!(tolerance.judge(Some(Interval { estimate: None, low, high })), result, "{low} {high:?}");
        }
    }

    #[test]
    fn a_tolerance_needs_its_sign() {
        for (text, cause) in [("5", "as in 5%"), ("0.05", "as in 5%"), ("100%", "under 100%"), ("-1%", "negative")] {
            assert!(text.parse::<Tolerance>().unwrap_err().0.contains(cause), "{text}");
        }
    }
}
