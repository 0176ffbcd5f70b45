//! What each function costs per request, from a CPU profile and the throughput during it.

use serde::{Deserialize, Serialize};

use crate::measurement::Measurement;
use crate::profile::{CodeLayer, CostUnit, CpuProfile};
use crate::reading::Reading;
use crate::units::Share;

/// A profile with the throughput during it, which turns samples into costs per request.
#[derive(Clone, Copy, Debug)]
pub struct ProfileCosts<'a> {
    pub profile: &'a CpuProfile,
    /// What one sample adds to the cost per request. None if no request completed.
    per_sample: Option<f64>,
}

impl<'a> ProfileCosts<'a> {
    /// The chance that sampling noise is taken for a change, anywhere in a comparison.
    const FALSE_POSITIVE_RATE: f64 = 0.05;

    /// None without a profile that has samples.
    pub fn of(measured: &'a Measurement) -> Option<Self> {
        let Some(Reading::Value(profile)) = &measured.profile else { return None };
        let per_sample = profile.period / (measured.achieved().0 * profile.duration.as_secs_f64());
        (profile.samples() > 0).then(|| Self { profile, per_sample: Some(per_sample).filter(|cost| cost.is_normal()) })
    }

    pub fn share(&self, samples: u64) -> Share {
        Share::of(samples as f64, self.profile.samples() as f64)
    }

    pub fn per_request(&self, samples: u64) -> Option<f64> {
        Some(self.per_sample? * samples as f64)
    }

    pub fn is_comparable_to(&self, other: &Self) -> bool {
        let kind = |costs: &Self| costs.per_sample.map(|_| (costs.profile.unit, costs.profile.with_kernel));
        kind(self).is_some() && kind(self) == kind(other)
    }

    /// How much more `samples` cost per request here than `earlier` samples did in `baseline`. None if sampling noise
    /// can explain the difference, allowing for the number of `comparisons`.
    pub fn change(&self, samples: u64, baseline: &Self, earlier: u64, comparisons: usize) -> Option<f64> {
        let (here, there) = (self.per_sample?, baseline.per_sample?);
        // If the costs are equal, each sample falls in this profile with a known chance. By Chernoff's bound, a split
        // as uneven as this one then has a probability under e^-surprise, however few the samples are.
        let (chance, both) = (there / (here + there), samples as f64 + earlier as f64);
        let term = |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
        let surprise = term(samples as f64, both * chance) + term(earlier as f64, both * (1.0 - chance));
        (surprise > (comparisons.max(1) as f64 / Self::FALSE_POSITIVE_RATE).ln())
            .then_some(here * samples as f64 - there * earlier as f64)
    }
}

/// A function's own cost, without what it calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FunctionCost {
    /// The function's name, or its module in square brackets if it has no symbol.
    pub name: String,
    /// The file that holds its code, or `kernel`, `jit` or `unknown`.
    pub module: String,
    pub layer: CodeLayer,
    /// The share of all CPU time on many cores that would be saved if it cost per request what it does on few. Null if
    /// there is only one profile, or if its cost did not rise by more than sampling noise.
    pub potential_gain: Option<Share>,
    /// The unit of `per_request` in `few` and `many`.
    pub unit: CostUnit,
    /// Its cost on few cores. Null if there is only one profile.
    pub few: Option<SampledCost>,
    /// Its cost on many cores.
    pub many: SampledCost,
    /// The nearest named functions of the application that called it, on many cores, commonest first.
    pub callers: Vec<Caller>,
}

/// The cost of a function itself, without what it calls.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SampledCost {
    pub samples: u64,
    /// Its share of all the server's samples.
    pub share: Share,
    /// In cycles or nanoseconds. Null if no request completed.
    pub per_request: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Caller {
    pub name: String,
    /// The share of the called function's samples that were under this caller.
    pub share: Share,
}
