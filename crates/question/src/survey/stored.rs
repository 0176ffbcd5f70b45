//! Presents a stored survey to the commands that read runs. Any other run passes through unchanged.

use corewise_model::deployment::Deployment;
use corewise_model::results::survey::{Account, Status};
use corewise_model::results::{Answer, CapacityConclusion, Conclusion};
use corewise_model::run::Run;
use corewise_model::trial::Stage;

use crate::explain;

/// The run that `corewise capacity` would have stored for the survey's own deployment.
pub fn as_capacity(mut run: Run) -> Run {
    if run.facts.question != "survey" {
        return run;
    }
    run.facts.question = "capacity".to_owned();
    run.trials.retain(|trial| trial.spec.stage == Some(Stage::Capacity));
    run.trials.iter_mut().for_each(|trial| trial.spec.deployment = Deployment::default());
    if let Some(answer) = &mut run.answer
        && let Some(Conclusion::Survey(found)) = answer.conclusion.take()
        && let Some(Account { status, trials, took, doubts, .. }) = found.stages.into_iter().next()
    {
        answer.doubts.retain(|doubt| doubts.contains(&doubt.code));
        // An error in a later stage does not affect this one.
        answer.error.take_if(|_| status == Status::Done && found.search.capacity.is_some());
        answer.conclusion = Some(Conclusion::Capacity(CapacityConclusion { trials, took, ..found.search }));
    }
    run
}

/// The bottleneck of a stored run. A survey may have found it already.
pub fn explained(run: Run) -> Answer {
    if let Some(Answer { conclusion: Some(Conclusion::Survey(found)), doubts, .. }) = &run.answer
        && let Some(explanation) = &found.explain
        && let Some(account) = found.stages.iter().find(|account| account.stage == Stage::Explain)
    {
        let doubts = doubts.iter().filter(|doubt| account.doubts.contains(&doubt.code)).cloned().collect();
        return Answer::new(Some(Conclusion::Explain(Box::new(explanation.clone()))), doubts, None);
    }
    explain::of_run(&as_capacity(run))
}
