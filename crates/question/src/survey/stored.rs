//! Presents a stored survey to the commands that read runs. Any other run passes through unchanged.

use corewise_model::deployment::Deployment;
use corewise_model::results::survey::{StageStatus, StageSummary};
use corewise_model::results::{CapacityResult, CommandResult, ResultDetails};
use corewise_model::run::StoredRun;
use corewise_model::trial::SurveyStage;

use crate::explain;

/// The run that `corewise capacity` would have stored for the survey's own deployment.
pub fn as_capacity(mut run: StoredRun) -> StoredRun {
    if run.metadata.question != "survey" {
        return run;
    }
    run.metadata.question = "capacity".to_owned();
    run.trials.retain(|trial| trial.spec.stage == Some(SurveyStage::Capacity));
    run.trials.iter_mut().for_each(|trial| trial.spec.deployment = Deployment::default());
    if let Some(result) = &mut run.result
        && let Some(ResultDetails::Survey(found)) = result.details.take()
        && let Some(StageSummary { status, trials, took, doubts, .. }) = found.stages.into_iter().next()
    {
        result.doubts.retain(|doubt| doubts.contains(&doubt.code));
        // An error in a later stage does not affect this one.
        result.error.take_if(|_| status == StageStatus::Done && found.search.capacity.is_some());
        result.details = Some(ResultDetails::Capacity(CapacityResult { trials, took, ..found.search }));
    }
    run
}

/// The bottleneck of a stored run. A survey may have found it already.
pub fn explained(run: StoredRun) -> CommandResult {
    if let Some(CommandResult { details: Some(ResultDetails::Survey(found)), doubts, .. }) = &run.result
        && let Some(explanation) = &found.explain
        && let Some(summary) = found.stages.iter().find(|summary| summary.stage == SurveyStage::Explain)
    {
        let doubts = doubts.iter().filter(|doubt| summary.doubts.contains(&doubt.code)).cloned().collect();
        return CommandResult::new(Some(ResultDetails::Explain(Box::new(explanation.clone()))), doubts, None);
    }
    explain::of_run(&as_capacity(run))
}
