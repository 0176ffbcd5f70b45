//! What a comparison of deployments concludes.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::answer::{Capacity, Interval, Latencies, LimitedBy};
use crate::doubt::{Caveat, MoreTime, caveat};
use crate::refuse;
use crate::slo::Slo;
use crate::text::BadInput;
use crate::trial::Load;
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

#[derive(Clone, Debug, PartialEq)]
pub enum CompareDoubt {
    /// Something other than the server kept a deployment from more load.
    Capped {
        name: String,
        by: LimitedBy,
    },
    /// `reach` is how far the interval extends from its estimate.
    WideRatio {
        reach: Share,
        budget_needed: Duration,
    },
    /// Its trials under the common load break the objective together, although some of them pass.
    Unsteady {
        name: String,
        load: Load,
    },
    DifferentTimes {
        apart: Duration,
    },
    DifferentHosts {
        baseline: String,
        other: String,
    },
    /// A run has no digests that this user can read.
    RequestsUnchecked,
}

const INTERLEAVE: &str = "Give compare the deployments themselves, so that it measures them in turns.";

impl From<CompareDoubt> for Caveat {
    fn from(doubt: CompareDoubt) -> Self {
        const UNKNOWN: &str =
            "Its capacity is only a lower bound, so a ratio has one end at most, and a tie means nothing.";
        match doubt {
            CompareDoubt::Capped { name, by: LimitedBy::MaxRate } => {
                caveat("capped_by_max_rate", format!("--max-rate set the limit for {name}."), UNKNOWN, "Raise it.")
            }
            CompareDoubt::Capped { name, .. } => caveat(
                "capped_by_generator",
                format!("The generator, not the server, set the limit for {name}."),
                UNKNOWN,
                "Give the generator more cores (-t, --generator-cpus) or a quieter machine.",
            ),
            CompareDoubt::WideRatio { reach, budget_needed } => caveat(
                "wide_ratio",
                format!("The ratio's interval reaches {reach} from its estimate, so a real difference can hide in it."),
                "The pairs were too few for how much they vary.",
                "",
            )
            .asking_for(MoreTime { budget: budget_needed, resumes: false }),
            CompareDoubt::Unsteady { name, load } => caveat(
                "unsteady",
                format!("Taken together, the trials of {name} at {load} miss the objective."),
                "That is under its capacity. Short trials pass between stalls, and a server that batches may fail only \
                 at light loads.",
                "Do not rely on that capacity; try the load with corewise load, or give a larger --budget.",
            )
            .about(name),
            CompareDoubt::RequestsUnchecked => caveat(
                "requests_unchecked",
                "The runs' masked values and the files that they sent could not all be compared.".to_owned(),
                "A run is from the first release, or only its owner may read its digests.",
                "Make sure that they sent the same requests.",
            ),
            CompareDoubt::DifferentTimes { apart } => caveat(
                "different_times",
                match apart.as_secs() {
                    seconds @ ..120 => format!("The runs began {seconds} s apart."),
                    seconds @ ..7200 => format!("The runs began {} minutes apart.", seconds / 60),
                    seconds => format!("The runs began {} hours apart.", seconds / 3600),
                },
                "A machine's speed drifts between runs, and that is in none of these intervals.",
                INTERLEAVE,
            ),
            CompareDoubt::DifferentHosts { baseline, other } => caveat(
                "different_hosts",
                format!("One run was made on {baseline}, and another on {other}."),
                "The ratio holds the difference between the hosts as well as that between the deployments.",
                INTERLEAVE,
            ),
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
