//! Combines the results of a survey's stages.

use corewise_model::doubts::Doubt;
use corewise_model::results::survey::{StageStatus, StageSummary, SurveyResult};
use corewise_model::results::{CapacityResult, CommandResult, ErrorCode, ResultDetails};
use corewise_model::trial::{SurveyStage, Trial, total_time};
use corewise_model::units::Span;

use super::plan::SurveyQuestion;
use super::task::StageTask;
use crate::doubts::one_of_each_code;
use crate::probe;

pub fn build(survey: &SurveyQuestion, history: &[Trial]) -> CommandResult {
    let plan = survey.plan(history);
    let mut known = Vec::new();
    let results = SurveyStage::ALL.map(|stage| {
        let found = stage_result(survey, stage, StageTask::new(survey, &plan, stage, history, known.clone()), history);
        match &found.1.details {
            Some(ResultDetails::Capacity(found)) => known.push((survey.deployment.clone(), found.capacity)),
            Some(ResultDetails::Scale(found)) => {
                known.extend(found.points.iter().map(|it| (it.deployment.clone(), it.capacity)))
            }
            _ => {}
        }
        found
    });
    let stages = results.iter().map(|(summary, _)| summary.clone()).collect();
    let doubts = one_of_each_code(results.iter().flat_map(|(_, result)| result.doubts.clone()));
    let [capacity, scale, explain, tune] = results.map(|(_, result)| result);
    // The failure of a later stage is reported in its summary, and is not the survey's error.
    let error = probe::lab_error(history).or(capacity.error);
    let Some(ResultDetails::Capacity(search)) = capacity.details else {
        return CommandResult::new(None, doubts, error);
    };
    let scale = if let Some(ResultDetails::Scale(found)) = scale.details { Some(*found) } else { None };
    let explain = if let Some(ResultDetails::Explain(found)) = explain.details { Some(*found) } else { None };
    let tune = if let Some(ResultDetails::Tune(found)) = tune.details { Some(*found) } else { None };
    let found = SurveyResult {
        deployment: survey.deployment.clone(),
        preset: survey.preset.clone(),
        search: CapacityResult { trials: history.len(), took: total_time(history), ..search },
        points: scale.iter().flat_map(|found| found.points.clone()).collect(),
        findings: explain.iter().flat_map(|found| found.findings.clone()).collect(),
        functions: explain.iter().flat_map(|found| found.functions.clone()).collect(),
        best: tune.as_ref().map(|found| found.decision.best.clone()),
        baseline: tune.as_ref().map(|found| found.decision.baseline.clone()),
        ratio: tune.as_ref().map(|found| found.decision.ratio),
        scale,
        explain,
        tune,
        host: survey.host.clone(),
        stages,
    };
    CommandResult::new(Some(ResultDetails::Survey(Box::new(found))), doubts, error)
}

fn stage_result(
    survey: &SurveyQuestion,
    stage: SurveyStage,
    task: Result<StageTask, String>,
    history: &[Trial],
) -> (StageSummary, CommandResult) {
    let own = || history.iter().filter(|trial| trial.spec.stage == Some(stage));
    let mut result = CommandResult::new(None, Vec::new(), None);
    let (status, reason) = match task {
        Err(reason) => (StageStatus::Skipped, Some(reason)),
        Ok(task) => {
            if stage == SurveyStage::Capacity || own().next().is_some() {
                result = in_survey_terms(task.question.conclude(&task.trials), &task, survey);
            }
            match result
                .error
                .as_ref()
                .filter(|error| !matches!(error.code, ErrorCode::NoLoadMeetsSlo | ErrorCode::Undecided))
            {
                _ if !task.question.next(&task.trials).is_empty() => (StageStatus::Unfinished, None),
                Some(error) => (
                    StageStatus::Failed,
                    Some(failure(&error.message, own().rfind(|it| probe::unusable(it).is_some()))),
                ),
                None => (StageStatus::Done, None),
            }
        }
    };
    let doubts = result.doubts.iter().map(|doubt| doubt.code.clone()).collect();
    (StageSummary { stage, status, reason, trials: own().count(), took: total_time(own()), doubts }, result)
}

fn failure(message: &str, last: Option<&Trial>) -> String {
    match last.map(|trial| &trial.spec.deployment).filter(|deployment| !deployment.is_default()) {
        Some(deployment) => format!("with {deployment}, {message}"),
        None => message.to_owned(),
    }
}

/// Converts a stage's trial numbers and suggested budgets, which count only its own part, to those of the whole survey.
fn in_survey_terms(mut result: CommandResult, task: &StageTask, survey: &SurveyQuestion) -> CommandResult {
    let numbers: Vec<_> = match &mut result.details {
        Some(ResultDetails::Scale(found)) => found.steady.iter_mut().map(|steady| &mut steady.trial).collect(),
        Some(ResultDetails::Explain(found)) => found.points.iter_mut().map(|point| &mut point.trial).collect(),
        _ => Vec::new(),
    };
    numbers.into_iter().for_each(|number| *number = task.numbers[*number - 1]);
    let whole = survey.search.budget.as_secs_f64() / task.budget;
    let placed = |doubt: Doubt| {
        let doubt = if task.stage == SurveyStage::Tune { doubt.prefixed(format!("In {}", task.stage)) } else { doubt };
        doubt.with_budget(|own| Span::from_secs((own.as_secs_f64() * whole).round()).0)
    };
    CommandResult { doubts: result.doubts.into_iter().map(placed).collect(), ..result }
}
