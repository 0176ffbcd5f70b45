//! The result of `tune`: which deployment is best, and for which traffic.

use serde::{Deserialize, Serialize};

use crate::deployment::Deployment;
use crate::results::{Capacity, Interval};
use crate::settings::Settings;
use crate::slo::Slo;
use crate::units::{Share, Span};

/// The result of `tune`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TuneResult {
    /// The SLO, with relative limits resolved against the baseline.
    pub slo: Slo,
    /// The best deployment; with `--across`, that of the first case.
    #[serde(flatten)]
    pub decision: TuneCase,
    /// The result for each case of `--across`. The first is also at the top level.
    pub across: Vec<TuneCase>,
    /// Present if `--across` names one key, and that is a key of the workload.
    pub policy: Option<Policy>,
    /// The deployments that did not start or respond.
    pub skipped: Vec<SkippedDeployment>,
    /// The number of trials that were run.
    pub trials: usize,
    /// The time that all trials took.
    pub took: Span,
}

/// The best deployment in one case of `--across`, or in the only case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TuneCase {
    /// The values of `--across`.
    pub case: Settings,
    /// The baseline, unless paired trials confirmed a gain.
    pub best: MeasuredDeployment,
    pub baseline: MeasuredDeployment,
    /// The capacity of `best` divided by that of `baseline`.
    pub ratio: Interval,
    /// The other deployments that were measured in pairs, led by the search's choice if it was not confirmed.
    pub others: Vec<MeasuredDeployment>,
    /// How often the best deployment was measured next to the baseline.
    pub pairs: usize,
    /// One for each setting in which the best differs from the baseline.
    pub effects: Vec<SettingEffect>,
    /// The leaders of the search. They were chosen by these same trials, so their figures are optimistic.
    pub ranking: Vec<RankedDeployment>,
    /// The number of deployments to choose from.
    pub candidates: u64,
    /// The number of deployments that had a trial.
    pub tried: usize,
    /// A key for which the best deployment has the largest of three or more numbers tried.
    #[serde(default)]
    pub at_range_end: Option<String>,
}

impl TuneCase {
    pub fn keeps_baseline(&self) -> bool {
        self.best.deployment == self.baseline.deployment
    }
}

/// A deployment as it was measured in fresh, paired trials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MeasuredDeployment {
    /// The value of each key that was varied.
    pub settings: Settings,
    /// How it differs from the run's study, the values of `--across` included.
    pub deployment: Deployment,
    /// Null if no load meets the SLO.
    pub capacity: Option<Capacity>,
    /// Its capacity divided by the baseline's.
    pub ratio: Interval,
}

/// What one setting contributes to the best deployment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SettingEffect {
    pub key: String,
    /// The baseline's value. Null if the baseline leaves it unset.
    pub from: Option<String>,
    /// The best deployment's value.
    pub to: String,
    /// The best deployment divided by the same with this setting put back. Null if that does not run, or the budget
    /// gave fewer than two pairs.
    pub ratio: Option<Interval>,
    /// What the ratio compares.
    pub of: EffectMetric,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum EffectMetric {
    /// The capacity within the SLO.
    Capacity,
    /// The throughput of a saturated server, which is far quicker to measure.
    Throughput,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RankedDeployment {
    pub settings: Settings,
    /// Its performance divided by that of the first in the ranking, as the search estimated it.
    pub ratio: Interval,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SkippedDeployment {
    pub deployment: Deployment,
    pub reason: String,
}

/// Which deployment to run under which traffic. Its deployments are changes to the run's study, without `key`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Policy {
    /// The key of `--across` that made the mixes differ, such as `workload.replaced`.
    pub key: String,
    /// The traffic mixes, in the order in which they were given.
    pub mixes: Vec<PolicyMix>,
}

/// The best deployment for one traffic mix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PolicyMix {
    /// The value of the policy's key.
    pub value: String,
    /// The share of requests in the class `dynamic`.
    pub dynamic_share: Share,
    pub winner: Deployment,
    /// How the baseline and the winner of every mix do under this one. Those that do not run here are left out.
    pub standings: Vec<RelativeCapacity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RelativeCapacity {
    pub deployment: Deployment,
    /// Its capacity divided by the winner's, from fresh pairs. It is worse beyond doubt if `high` is under 1.
    pub ratio: Interval,
}
