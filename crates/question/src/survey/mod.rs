//! Runs capacity, scale, explain and tune on one deployment within one budget.
//! docs/reference/survey.md gives the method.

mod plan;
mod result;
mod stored;
mod task;

use corewise_model::results::CommandResult;
use corewise_model::slo::Slo;
use corewise_model::trial::{SurveyStage, Trial, TrialSpec};

pub use self::plan::{SurveyPlan, SurveyQuestion};
pub use self::stored::{as_capacity, explained};
use self::task::StageTask;
use crate::{Question, probe};

impl Question for SurveyQuestion {
    /// The next round of the first stage that wants one.
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        let plan = self.plan(history);
        let round = |stage| {
            let task = StageTask::new(self, &plan, stage, history, Vec::new()).ok()?;
            let own = |spec: TrialSpec| {
                if stage == SurveyStage::Capacity { self.deployment.clone() } else { spec.deployment }
            };
            let round = task.question.next(&task.trials).into_iter();
            let round: Vec<_> =
                round.map(|spec| TrialSpec { stage: Some(stage), deployment: own(spec.clone()), ..spec }).collect();
            (!round.is_empty()).then_some(round)
        };
        // A broken lab is no failure of a stage. The survey ends there, so that it can be resumed there.
        SurveyStage::ALL.into_iter().filter(|_| probe::lab_error(history).is_none()).find_map(round).unwrap_or_default()
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        result::build(self, history)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.search.resolve(history.iter().filter(|trial| trial.spec.stage == Some(SurveyStage::Capacity)))
    }
}
