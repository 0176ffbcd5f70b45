//! The parameters of a survey, how it divides its budget, and which stages a small one leaves out.

use corewise_model::deployment::Deployment;
use corewise_model::results::host::HostCheckResult;
use corewise_model::slo::Slo;
use corewise_model::trial::{SurveyStage, Trial};
use corewise_model::units::format_budget;

use crate::tune::Case;
use crate::{CapacityQuestion, Question};

/// The share of the time budget for trials. The rest is for the overhead between them.
const TRIAL_SHARE: f64 = 0.98;
/// The parts of the budget for the capacity stage. Each size of the sweep gets one part.
const CAPACITY_PARTS: f64 = 2.0;
/// The fewest parts for the tuning stage. It gets as many as the sweep has sizes, if that is more.
const MIN_TUNE_PARTS: f64 = 4.0;
/// The shares of their budgets that scale and explain spend on searches. In a survey they reuse earlier ones.
const SCALE_SEARCH_SHARE: f64 = 0.9;
const EXPLAIN_SEARCH_SHARE: f64 = 0.6;
/// The most time that explain gets for each deployment. A longer profile adds little.
const MAX_EXPLAIN_SECONDS: f64 = 60.0;
/// The shortest time in which a search brackets a capacity: seconds, plus think cycles.
const MIN_SEARCH_TIME: (f64, f64) = (1.5, 20.0);
/// The shortest time for one capacity reading in the tuning stage: seconds, plus think cycles.
const MIN_READING_TIME: (f64, f64) = (1.3, 6.5);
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
    /// The SLOs with the absolute limits that the capacity stage resolved. All stages use them.
    pub(super) fn resolved_slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        let opening = history.iter().take_while(|trial| trial.spec.stage == Some(SurveyStage::Capacity)).count();
        self.search.slos(&history[..opening])
    }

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
            SurveyStage::Explain => self.parts(stage) * self.explain_time(),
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

    pub(super) fn part(&self) -> f64 {
        self.usable() / self.all_parts()
    }

    /// Explain's budget for each deployment.
    pub(super) fn explain_time(&self) -> f64 {
        self.part().min(MAX_EXPLAIN_SECONDS)
    }

    /// The shortest time for tuning: two rounds, after an opening that costs about one reading.
    pub(super) fn min_tuning_time(&self) -> f64 {
        let variants = match self.survey.case.as_ref().map(|case| case.size()) {
            Ok(few @ 2..=4) => few as f64,
            _ => 2.0,
        };
        (2.0 * variants + 1.0) * self.time_with_warm_up(MIN_READING_TIME)
    }

    fn min_budget(&self) -> f64 {
        let for_tuning =
            self.includes(SurveyStage::Tune).then(|| self.min_tuning_time() / self.parts(SurveyStage::Tune));
        let part = self.time_with_warm_up(MIN_SEARCH_TIME).max(for_tuning.unwrap_or_default());
        part * self.all_parts() / TRIAL_SHARE
    }

    fn all_parts(&self) -> f64 {
        SurveyStage::ALL.into_iter().filter(|&stage| self.includes(stage)).map(|stage| self.parts(stage)).sum()
    }

    fn parts(&self, stage: SurveyStage) -> f64 {
        let sizes = self.sizes().len() as f64;
        match stage {
            SurveyStage::Capacity => CAPACITY_PARTS,
            SurveyStage::Scale if self.sizes().contains(&self.survey.deployment) => sizes - SCALE_SEARCH_SHARE,
            SurveyStage::Scale => sizes,
            SurveyStage::Explain => {
                (1.0 - EXPLAIN_SEARCH_SHARE) * if self.smaller_deployment().is_some() { 2.0 } else { 1.0 }
            }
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

    /// The time for `seconds` and `cycles` think cycles, plus the warm-up of a newly started server.
    fn time_with_warm_up(&self, (seconds, cycles): (f64, f64)) -> f64 {
        let search = &self.survey.search;
        seconds + cycles * search.scale.think_cycle.as_secs_f64() + search.warmup.unwrap_or_default().as_secs_f64()
    }
}
