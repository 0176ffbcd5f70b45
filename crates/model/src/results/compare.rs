//! What a comparison of deployments concludes.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

// TEMPORARY
pub use crate::doubt::CompareDoubt;
use crate::load::Load;
use crate::refuse;
use crate::results::{Capacity, Interval, Latencies};
use crate::slo::Slo;
use crate::text::BadInput;
use crate::units::{Share, Span, split_number};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompareConclusion {
    /// With the baseline's thresholds.
    pub slo: Slo,
    pub baseline: Side,
    pub candidates: Vec<Candidate>,
    /// How often each candidate was measured next to the baseline; none for run folders.
    pub pairs: Option<usize>,
    pub gate: Option<Gate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub name: String,
    /// None if no load meets the objective, or the run was at one given load.
    pub capacity: Option<Capacity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    #[serde(flatten)]
    pub side: Side,
    pub outcome: Standing,
    /// Its capacity over the baseline's; none for runs at one given load.
    pub ratio: Option<Interval>,
    pub latency: Option<LatencyComparison>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Better,
    Worse,
    Undecided,
}

impl Standing {
    /// For a ratio of which more is better.
    pub fn against(par: f64, ratio: Interval) -> Self {
        match ratio.high {
            _ if ratio.low > par => Self::Better,
            Some(high) if high < par => Self::Worse,
            _ => Self::Undecided,
        }
    }
}

impl Display for Standing {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A candidate and the baseline under the same load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LatencyComparison {
    pub load: Load,
    pub baseline_ms: Latencies,
    pub candidate_ms: Latencies,
    /// The candidate's over the baseline's, by the keys of [`Latencies`].
    pub ratios: BTreeMap<String, Interval>,
    /// None if the objective has no limit on latency.
    pub within: Option<Within>,
}

/// The requests that had an ok answer within the objective's first limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Within {
    pub class: Option<String>,
    pub threshold: Span,
    pub baseline: Share,
    pub candidate: Share,
    pub ratio: Interval,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub max_regression: Tolerance,
    /// The worst over all candidates.
    pub result: GateResult,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateResult {
    Passed,
    Undecided,
    Regression,
}

/// The share of its capacity that a candidate may lose.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
    fn the_gate_goes_by_the_ends_of_the_interval() {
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
