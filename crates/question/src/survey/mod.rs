//! Runs capacity, scale, explain and tune on one deployment within one budget.
//! docs/reference/survey.md gives the method.

mod plan;
mod result;
mod stored;
mod task;

use corewise_model::results::{CommandError, CommandResult};
use corewise_model::slo::Slo;
use corewise_model::trial::{SurveyStage, Trial, TrialSpec};

pub use self::plan::{SurveyPlan, SurveyQuestion};
pub use self::stored::{as_capacity, explained};
use self::task::StageTask;
use crate::scale::sweep::Sweep;
use crate::{Lab, Question, probe};

impl Question for SurveyQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        self.next_task(history).map(|(_, spec)| spec)
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        result::build(self, history)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.resolved_slos(history)
    }

    fn run_to_end(&self, lab: &mut dyn Lab, mut history: Vec<Trial>) -> Result<CommandResult, CommandError> {
        while let Some((task, spec)) = self.next_task(&history) {
            // Tuning, the last stage, runs to its end here. Asking it for each trial would replay all earlier ones.
            if task.stage == SurveyStage::Tune {
                task.question.run_to_end(&mut TuningLab { lab, history: &mut history }, task.trials)?;
                break;
            }
            history.extend(lab.run(&[spec])?);
        }
        Ok(self.conclude(&history))
    }
}

impl SurveyQuestion {
    /// The first stage that wants a trial, and that trial.
    fn next_task(&self, history: &[Trial]) -> Option<(StageTask, TrialSpec)> {
        if probe::lab_error(history).is_some() {
            // This is no failure of a stage. The survey ends here, so that it can be resumed here.
            return None;
        }
        let plan = self.plan(history);
        let tasks = SurveyStage::ALL.into_iter().filter_map(|stage| StageTask::new(self, &plan, stage, history).ok());
        let (spec, task) = tasks.map(|task| (task.question.next(&task.trials), task)).find(|it| it.0.is_some())?;
        let mut spec = TrialSpec { stage: Some(task.stage), ..spec? };
        if task.stage == SurveyStage::Capacity {
            spec.deployment = self.deployment.clone();
        }
        if task.stage != SurveyStage::Tune {
            // A stage does not see all earlier trials, so it cannot tell whether its deployment is still running.
            spec = Sweep { search: self.search.clone(), deployments: &[] }.warmed(spec, history);
        }
        Some((task, spec))
    }
}

/// The lab for the tuning stage. It labels each trial with that stage and adds it to the survey's history.
struct TuningLab<'a> {
    lab: &'a mut dyn Lab,
    history: &'a mut Vec<Trial>,
}

impl Lab for TuningLab<'_> {
    fn run(&mut self, round: &[TrialSpec]) -> Result<Vec<Trial>, CommandError> {
        let trials = self.lab.run(&[TrialSpec { stage: Some(SurveyStage::Tune), ..round[0].clone() }])?;
        self.history.extend(trials.clone());
        Ok(trials)
    }
}
