//! How a survey divides its budget, and which stages a small one leaves out.

use corewise_model::deployment::Deployment;
use corewise_model::survey::Stage;
use corewise_model::trial::Trial;
use corewise_model::units::as_budget;

use super::SurveyQuestion;

/// Of the budget. The rest is for what happens between trials.
const FOR_TRIALS: f64 = 0.98;
/// Time is counted in parts, of which each size of the sweep gets one.
const FOR_CAPACITY: f64 = 2.0;
/// It gets as many as the sweep has sizes, but no fewer than this.
const FOR_TUNING: f64 = 4.0;
/// What the sweep and the explanation would spend of their own budgets on searches, which they take over instead.
const SEARCHING_IN_SCALE: f64 = 0.9;
const SEARCHING_IN_EXPLAIN: f64 = 0.6;
/// The explanation's own budget for each deployment, in seconds. A longer profile adds little.
const MOST_FOR_EXPLAINING: f64 = 60.0;
/// The least in which a search brackets a capacity: seconds, and on top of them cycles of users who think.
const LEAST_SEARCH: (f64, f64) = (1.5, 20.0);
/// The least in which the tuning reads one deployment's capacity, likewise.
const LEAST_READING: (f64, f64) = (1.3, 6.5);
/// What is left out as the budget shrinks.
const SACRIFICES: [&[Stage]; 5] =
    [&[], &[Stage::Scale], &[Stage::Tune], &[Stage::Scale, Stage::Tune], &[Stage::Scale, Stage::Explain, Stage::Tune]];

/// All times are in seconds.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    survey: &'a SurveyQuestion,
    left_out: &'static [Stage],
}

impl SurveyQuestion {
    /// The fullest plan that the budget allows. It keeps each stage that has begun.
    pub fn plan(&self, history: &[Trial]) -> Plan<'_> {
        let has_begun = |stage: &Stage| history.iter().any(|trial| trial.spec.stage == Some(*stage));
        let mut plan = Plan { survey: self, left_out: &[] };
        for left_out in SACRIFICES.into_iter().filter(|stages| !stages.iter().any(has_begun)) {
            plan.left_out = left_out;
            if plan.least_budget() <= self.search.budget.as_secs_f64() {
                break;
            }
        }
        plan
    }
}

impl<'a> Plan<'a> {
    /// The time that a stage is expected to take, or why it is skipped.
    pub fn time(&self, stage: Stage) -> Result<f64, String> {
        if let Some(reason) = self.obstacle(stage) {
            return Err(reason.clone());
        } else if self.left_out.contains(&stage) {
            let keeping = SACRIFICES.into_iter().filter(|stages| !stages.contains(&stage));
            let keeping = keeping.filter(|stages| stages.iter().all(|other| self.left_out.contains(other)));
            let needed = keeping.map(|left_out| Self { left_out, ..*self }.least_budget()).fold(f64::MAX, f64::min);
            return Err(format!("it needs a --budget of {} or more", as_budget(needed)));
        }
        // A profile does not grow without end, and what it leaves goes to the stage that gains most from time.
        let heir = if self.includes(Stage::Tune) { Stage::Tune } else { Stage::Capacity };
        let others = || Stage::ALL.into_iter().filter(|&other| other != heir).flat_map(|other| self.time(other));
        Ok(match stage {
            _ if stage == heir => self.usable() - others().sum::<f64>(),
            Stage::Explain => self.parts(stage) * self.explaining(),
            _ => self.parts(stage) * self.part(),
        })
    }

    /// The smallest size of the sweep, if the deployment can be held against it.
    pub fn few(&self) -> Option<&'a Deployment> {
        let smallest = self.sizes().first()?;
        (smallest.cores < self.survey.deployment.cores).then_some(smallest)
    }

    /// Empty without a sweep.
    pub fn sizes(&self) -> &'a [Deployment] {
        self.survey.sizes.as_deref().ok().filter(|_| self.includes(Stage::Scale)).unwrap_or_default()
    }

    pub(super) fn usable(&self) -> f64 {
        FOR_TRIALS * self.survey.search.budget.as_secs_f64()
    }

    pub(super) fn part(&self) -> f64 {
        self.usable() / self.all_parts()
    }

    /// The explanation's own budget for each deployment.
    pub(super) fn explaining(&self) -> f64 {
        self.part().min(MOST_FOR_EXPLAINING)
    }

    /// The tuning runs two rounds of pairs whatever its budget, after an opening that costs about one reading.
    pub(super) fn least_tuning(&self) -> f64 {
        let subjects = match self.survey.case.as_ref().map(|case| case.size()) {
            Ok(few @ 2..=4) => few as f64,
            _ => 2.0,
        };
        (2.0 * subjects + 1.0) * self.least(LEAST_READING)
    }

    fn least_budget(&self) -> f64 {
        let for_tuning = self.includes(Stage::Tune).then(|| self.least_tuning() / self.parts(Stage::Tune));
        let part = self.least(LEAST_SEARCH).max(for_tuning.unwrap_or_default());
        part * self.all_parts() / FOR_TRIALS
    }

    fn all_parts(&self) -> f64 {
        Stage::ALL.into_iter().filter(|&stage| self.includes(stage)).map(|stage| self.parts(stage)).sum()
    }

    fn parts(&self, stage: Stage) -> f64 {
        let sizes = self.sizes().len() as f64;
        match stage {
            Stage::Capacity => FOR_CAPACITY,
            Stage::Scale if self.sizes().contains(&self.survey.deployment) => sizes - SEARCHING_IN_SCALE,
            Stage::Scale => sizes,
            Stage::Explain => (1.0 - SEARCHING_IN_EXPLAIN) * if self.few().is_some() { 2.0 } else { 1.0 },
            Stage::Tune => FOR_TUNING.max(sizes),
        }
    }

    fn includes(&self, stage: Stage) -> bool {
        self.obstacle(stage).is_none() && !self.left_out.contains(&stage)
    }

    /// Why no budget would do.
    fn obstacle(&self, stage: Stage) -> Option<&'a String> {
        match stage {
            Stage::Scale => self.survey.sizes.as_ref().err(),
            Stage::Tune => self.survey.case.as_ref().err(),
            Stage::Capacity | Stage::Explain => None,
        }
    }

    /// So many seconds and cycles on a server that has to be started, and so warmed.
    fn least(&self, (seconds, cycles): (f64, f64)) -> f64 {
        let search = &self.survey.search;
        seconds + cycles * search.scale.cycle.as_secs_f64() + search.warmup.unwrap_or_default().as_secs_f64()
    }
}
