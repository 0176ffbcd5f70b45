//! The parameters of a survey, how it divides its budget, and which stages a small one leaves out.

use std::collections::BTreeMap;

use corewise_model::deployment::Deployment;
use corewise_model::results::host::HostCheckResult;
use corewise_model::trial::{SurveyStage, Trial};
use corewise_model::units::{Share, format_budget};

use crate::CapacityQuestion;
use crate::tune::Case;

/// The share of the time budget for trials. The rest is for the overhead between them.
const TRIAL_SHARE: f64 = 0.98;
/// The parts of the budget for the capacity stage. Each size of the sweep gets one part.
const CAPACITY_PARTS: f64 = 2.0;
/// The fewest parts for the tuning stage. It gets as many as the sweep has sizes, if that is more.
const MIN_TUNE_PARTS: f64 = 4.0;
/// The parts for explain, for each deployment. Its capacities are known by then.
const EXPLAIN_PARTS: f64 = 0.5;
/// The most time that explain gets for each deployment. A longer profile adds little.
const MAX_EXPLAIN_SECONDS: f64 = 40.0;
/// The shortest time in which a search brackets a capacity: seconds, plus think times.
const MIN_SEARCH_TIME: (f64, f64) = (1.5, 4.0);
/// The shortest time for tuning, in such searches.
const MIN_TUNING_SEARCHES: f64 = 6.0;
/// The sets of stages to skip, tried in this order as the budget shrinks.
const SKIP_ORDER: [&[SurveyStage]; 5] = [
    &[],
    &[SurveyStage::Scale],
    &[SurveyStage::Tune],
    &[SurveyStage::Scale, SurveyStage::Tune],
    &[SurveyStage::Scale, SurveyStage::Explain, SurveyStage::Tune],
];

pub struct SurveyQuestion {
    /// The capacity search. Its budget covers all stages.
    pub search: CapacityQuestion,
    /// The deployment whose capacity is found, explained and tuned.
    pub deployment: Deployment,
    pub preset: Option<String>,
    /// The deployments of the scaling sweep, from the smallest to the largest, or why there can be no sweep.
    pub sizes: Result<Vec<Deployment>, String>,
    /// The hardware events to count, one list for each trial.
    pub passes: Vec<Vec<String>>,
    /// See [`ExplainQuestion::class_shares`](crate::explain::ExplainQuestion::class_shares).
    pub class_shares: BTreeMap<String, Share>,
    /// What to tune, with the deployment as its baseline, or why there is nothing.
    pub case: Result<Case, String>,
    pub host: HostCheckResult,
}

/// Which stages of a survey run, and for how long. All times are in seconds.
#[derive(Clone, Copy)]
pub struct SurveyPlan<'a> {
    survey: &'a SurveyQuestion,
    left_out: &'static [SurveyStage],
}

impl SurveyQuestion {
    /// The fullest plan that the budget allows. It keeps each stage that has begun.
    pub fn plan(&self, history: &[Trial]) -> SurveyPlan<'_> {
        let has_begun = |stage: &SurveyStage| history.iter().any(|trial| trial.spec.stage == Some(*stage));
        let mut plan = SurveyPlan { survey: self, left_out: &[] };
        for left_out in SKIP_ORDER.into_iter().filter(|stages| !stages.iter().any(has_begun)) {
            plan.left_out = left_out;
            if plan.min_budget() <= self.search.budget.as_secs_f64() {
                break;
            }
        }
        plan
    }
}

impl<'a> SurveyPlan<'a> {
    /// The time that a stage is expected to take, or why it is skipped.
    pub fn time(&self, stage: SurveyStage) -> Result<f64, String> {
        if let Some(reason) = self.obstacle(stage) {
            return Err(reason.clone());
        } else if self.left_out.contains(&stage) {
            let keeping = SKIP_ORDER.into_iter().filter(|stages| !stages.contains(&stage));
            let keeping = keeping.filter(|stages| stages.iter().all(|other| self.left_out.contains(other)));
            let needed = keeping.map(|left_out| Self { left_out, ..*self }.min_budget()).fold(f64::MAX, f64::min);
            return Err(format!("it needs a --budget of {} or more", format_budget(needed)));
        }
        // Explain's time is capped, and what it leaves goes to the stage that gains most from more time.
        let gets_remainder = if self.includes(SurveyStage::Tune) { SurveyStage::Tune } else { SurveyStage::Capacity };
        let others =
            || SurveyStage::ALL.into_iter().filter(|&other| other != gets_remainder).flat_map(|other| self.time(other));
        Ok(match stage {
            _ if stage == gets_remainder => self.usable() - others().sum::<f64>(),
            SurveyStage::Explain => self.parts(stage) * self.part().min(MAX_EXPLAIN_SECONDS / EXPLAIN_PARTS),
            _ => self.parts(stage) * self.part(),
        })
    }

    /// The smallest size of the sweep, if it has fewer cores than the survey's deployment.
    pub fn smaller_deployment(&self) -> Option<&'a Deployment> {
        let smallest = self.sizes().first()?;
        (smallest.cores < self.survey.deployment.cores).then_some(smallest)
    }

    /// The deployments of the scaling sweep. Empty if it is skipped.
    pub fn sizes(&self) -> &'a [Deployment] {
        self.survey.sizes.as_deref().ok().filter(|_| self.includes(SurveyStage::Scale)).unwrap_or_default()
    }

    pub(super) fn usable(&self) -> f64 {
        TRIAL_SHARE * self.survey.search.budget.as_secs_f64()
    }

    fn part(&self) -> f64 {
        self.usable() / self.all_parts()
    }

    pub(super) fn min_tuning_time(&self) -> f64 {
        MIN_TUNING_SEARCHES * self.min_search_time()
    }

    fn min_budget(&self) -> f64 {
        let for_tuning =
            self.includes(SurveyStage::Tune).then(|| self.min_tuning_time() / self.parts(SurveyStage::Tune));
        self.min_search_time().max(for_tuning.unwrap_or_default()) * self.all_parts() / TRIAL_SHARE
    }

    fn all_parts(&self) -> f64 {
        SurveyStage::ALL.into_iter().filter(|&stage| self.includes(stage)).map(|stage| self.parts(stage)).sum()
    }

    fn parts(&self, stage: SurveyStage) -> f64 {
        let sizes = self.sizes().len() as f64;
        match stage {
            SurveyStage::Capacity => CAPACITY_PARTS,
            SurveyStage::Scale => sizes,
            SurveyStage::Explain => EXPLAIN_PARTS * if self.smaller_deployment().is_some() { 2.0 } else { 1.0 },
            SurveyStage::Tune => MIN_TUNE_PARTS.max(sizes),
        }
    }

    fn includes(&self, stage: SurveyStage) -> bool {
        self.obstacle(stage).is_none() && !self.left_out.contains(&stage)
    }

    /// Why a stage cannot run, whatever the budget.
    fn obstacle(&self, stage: SurveyStage) -> Option<&'a String> {
        match stage {
            SurveyStage::Scale => self.survey.sizes.as_ref().err(),
            SurveyStage::Tune => self.survey.case.as_ref().err(),
            SurveyStage::Capacity | SurveyStage::Explain => None,
        }
    }

    fn min_search_time(&self) -> f64 {
        let CapacityQuestion { scale, warmup, .. } = &self.survey.search;
        let [think, warmup] = [scale.think_time, *warmup].map(|time| time.unwrap_or_default().as_secs_f64());
        MIN_SEARCH_TIME.0 + MIN_SEARCH_TIME.1 * think + warmup
    }
}
