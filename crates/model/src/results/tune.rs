//! Which deployment is best, and for which traffic.

use serde::{Deserialize, Serialize};

use crate::deployment::Deployment;
// TEMPORARY
pub use crate::doubt::TuneDoubt;
use crate::results::{Capacity, Interval};
use crate::settings::Settings;
use crate::slo::Slo;
use crate::units::{Share, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TuneConclusion {
    pub slo: Slo,
    /// With `--across`, that of the first case.
    #[serde(flatten)]
    pub decision: Decision,
    /// One for each case of `--across`.
    pub across: Vec<Decision>,
    /// Where `--across` names one key, and that is the workload's.
    pub policy: Option<Policy>,
    /// The deployments that did not start or answer.
    pub skipped: Vec<Skipped>,
    pub trials: usize,
    pub took: Span,
}

/// What was found in one case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// The values of `--across`.
    pub case: Settings,
    /// The baseline, unless pairs confirmed a gain.
    pub best: Contender,
    pub baseline: Contender,
    /// The capacity of the best over that of the baseline.
    pub ratio: Interval,
    /// The others that were measured in pairs, first of all the search's choice if it was not confirmed.
    pub others: Vec<Contender>,
    pub pairs: usize,
    /// One for each setting in which the best differs from the baseline.
    pub effects: Vec<Effect>,
    /// The leaders of the search. Its trials chose them, so their figures flatter them.
    pub ranking: Vec<Ranked>,
    /// How many deployments there are to choose from, and how many of them had a trial.
    pub candidates: u64,
    pub tried: usize,
    /// A key of which the winner has the largest of three or more numbers.
    #[serde(default)]
    pub at_range_end: Option<String>,
}

impl Decision {
    pub fn keeps_baseline(&self) -> bool {
        self.best.deployment == self.baseline.deployment
    }
}

/// A deployment as fresh, paired trials found it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contender {
    /// The value of each key that was varied.
    pub settings: Settings,
    /// How it differs from the run's study, the values of `--across` included.
    pub deployment: Deployment,
    /// None if no load meets the objective.
    pub capacity: Option<Capacity>,
    /// Its capacity over the baseline's.
    pub ratio: Interval,
}

/// The best deployment over the same with one setting put back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    pub key: String,
    /// None where the baseline leaves it unset.
    pub from: Option<String>,
    pub to: String,
    /// None if it does not run with the setting put back, or the budget gave fewer than two pairs.
    pub ratio: Option<Interval>,
    pub of: Yardstick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Yardstick {
    /// Within the objective.
    Capacity,
    /// Of a saturated server, which is far quicker to measure.
    Throughput,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranked {
    pub settings: Settings,
    /// Over the first in the ranking.
    pub ratio: Interval,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub deployment: Deployment,
    pub reason: String,
}

/// Which deployment to run under which traffic. Its deployments are changes to the run's study, without `key`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// What made the mixes differ, such as `workload.replaced`.
    pub key: String,
    /// In the order that they were given.
    pub mixes: Vec<Mix>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mix {
    /// That of the policy's key.
    pub value: String,
    /// The requests of the class `dynamic` among all.
    pub dynamic_share: Share,
    pub winner: Deployment,
    /// The baseline and every deployment that wins some mix, this one's winner too, but for any that does not run here.
    pub standings: Vec<Standing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub deployment: Deployment,
    /// Its capacity over the winner's, from fresh pairs. It is worse by more than the noise if `high` is under 1.
    pub ratio: Interval,
}
