//! One stage of a survey: the question that its own command would ask, with the survey's trials that are relevant to
//! it.

use std::borrow::Cow;

use corewise_model::deployment::Deployment;
use corewise_model::results::Capacity;
use corewise_model::slo::SloSpec;
use corewise_model::trial::{SurveyStage, Trial, TrialOutcome, TrialPurpose};
use corewise_model::units::Span;

use super::plan::{SurveyPlan, SurveyQuestion};
use crate::explain::ExplainQuestion;
use crate::scale::ScaleQuestion;
use crate::tune::TuneQuestion;
use crate::{CapacityQuestion, Question, probe};

/// A stage begins only if this much of the time that it needs is left.
const MIN_TIME_LEFT: f64 = 0.5;

pub struct StageTask<'a> {
    pub stage: SurveyStage,
    pub question: Box<dyn Question>,
    /// The question's budget, in seconds.
    pub budget: f64,
    pub trials: Cow<'a, [Trial]>,
    /// The number that each of those trials has in the whole survey.
    pub numbers: Vec<usize>,
}

impl<'a> StageTask<'a> {
    /// The error says why the stage is skipped. `known` are the capacities that the stages before it found.
    pub fn new(
        survey: &SurveyQuestion,
        plan: &SurveyPlan,
        stage: SurveyStage,
        history: &'a [Trial],
        known: Vec<(Deployment, Option<Capacity>)>,
    ) -> Result<Self, String> {
        let time = plan.time(stage)?;
        let spent = history.iter().filter(|trial| trial.spec.stage != Some(stage)).map(|it| it.took.as_secs_f64());
        let left = plan.usable() - spent.sum::<f64>();
        let mut goals = survey.search.goals.clone();
        if stage != SurveyStage::Capacity {
            goals = resolved_goals(survey, history).ok_or("the server could not be measured")?;
            let needed = match stage {
                SurveyStage::Tune => plan.min_tuning_time(),
                // Explain is brief and central to the result, so it always runs.
                SurveyStage::Explain => 0.0,
                _ => time,
            };
            if left < MIN_TIME_LEFT * needed && history.iter().all(|trial| trial.spec.stage != Some(stage)) {
                return Err("the stages before it used up the budget".to_owned());
            }
        }
        let deployments = match stage {
            SurveyStage::Scale => plan.sizes().to_vec(),
            SurveyStage::Explain => {
                let few = plan.smaller_deployment().filter(|few| was_measured(few, history));
                few.into_iter().chain([&survey.deployment]).cloned().collect()
            }
            SurveyStage::Capacity | SurveyStage::Tune => vec![survey.deployment.clone()],
        };
        let budget = if stage == SurveyStage::Tune { left } else { time };
        let numbers: Vec<_> = (1..=history.len()).filter(|number| is_relevant(stage, &history[number - 1])).collect();
        // A stage's trials are contiguous, unless a resumed run came back to it.
        let trials = match (numbers.first(), numbers.last()) {
            (Some(first), Some(last)) if last + 1 - first == numbers.len() => history[first - 1..*last].into(),
            _ => numbers.iter().map(|number| history[number - 1].clone()).collect(),
        };
        let search =
            CapacityQuestion { goals, budget: Span::from_millis((1e3 * budget) as u64), ..survey.search.clone() };
        let question: Box<dyn Question> = match stage {
            SurveyStage::Capacity => Box::new(search),
            SurveyStage::Scale => Box::new(ScaleQuestion { search, deployments, die: None }),
            SurveyStage::Explain => Box::new(ExplainQuestion {
                search,
                deployments,
                passes: survey.passes.clone(),
                class_shares: survey.class_shares.clone(),
                known: Some(known),
            }),
            SurveyStage::Tune => Box::new(TuneQuestion { search, cases: vec![survey.case.clone()?], policy_key: None }),
        };
        Ok(Self { stage, question, budget, trials, numbers })
    }
}

fn is_relevant(stage: SurveyStage, trial: &Trial) -> bool {
    // An inspection runs only once, so one that the lab lost must not count.
    let is_lost = trial.spec.purpose == TrialPurpose::Inspect && matches!(trial.outcome, TrialOutcome::Lost(_));
    // In older runs, scale and explain had no searches of their own on a deployment that had been searched.
    let is_shared = trial.spec.round.is_none()
        && matches!(stage, SurveyStage::Scale | SurveyStage::Explain)
        && matches!(trial.spec.stage, Some(SurveyStage::Capacity | SurveyStage::Scale));
    (trial.spec.stage == Some(stage) || is_shared) && !is_lost
}

/// The SLOs as the first stage resolved them. None if it found no server to measure.
fn resolved_goals(survey: &SurveyQuestion, history: &[Trial]) -> Option<Vec<SloSpec>> {
    let slos = survey.slos(history).filter(|_| was_measured(&survey.deployment, history))?;
    Some(slos.iter().map(SloSpec::from).collect())
}

/// Whether a deployment's search has begun, and has not ended in a fatal error.
fn was_measured(deployment: &Deployment, history: &[Trial]) -> bool {
    let is_search = |trial: &&Trial| matches!(trial.spec.stage, Some(SurveyStage::Capacity | SurveyStage::Scale));
    let last = history.iter().filter(is_search).rfind(|trial| trial.spec.deployment == *deployment);
    last.is_some_and(|last| probe::unusable(last).is_none())
}
