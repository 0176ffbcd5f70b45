//! One stage of a survey: the question that its own command would ask, with the survey's trials that are relevant to
//! it.

use corewise_model::deployment::Deployment;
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

pub struct StageTask {
    pub stage: SurveyStage,
    pub question: Box<dyn Question>,
    /// The question's budget, in seconds.
    pub budget: f64,
    pub trials: Vec<Trial>,
    /// The number that each of those trials has in the whole survey.
    pub numbers: Vec<usize>,
}

impl StageTask {
    /// The error says why the stage is skipped.
    pub fn new(
        survey: &SurveyQuestion,
        plan: &SurveyPlan,
        stage: SurveyStage,
        history: &[Trial],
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
        // Scale and explain give a search less time than it has already had, so they add no trials to it.
        let budget = match stage {
            SurveyStage::Capacity => time,
            SurveyStage::Scale => plan.part() * deployments.len() as f64,
            SurveyStage::Explain => plan.explain_time() * deployments.len() as f64,
            SurveyStage::Tune => left,
        };
        let relevant = history.iter().zip(1..).filter(|(trial, _)| is_relevant(stage, &deployments, trial));
        let (trials, numbers) = relevant.map(|(trial, number)| (trial.clone(), number)).unzip();
        let search =
            CapacityQuestion { goals, budget: Span::from_millis((1e3 * budget) as u64), ..survey.search.clone() };
        let question: Box<dyn Question> = match stage {
            SurveyStage::Capacity => Box::new(search),
            SurveyStage::Scale => Box::new(ScaleQuestion { search, deployments, die: None }),
            SurveyStage::Explain => Box::new(ExplainQuestion { search, deployments, passes: survey.passes.clone() }),
            SurveyStage::Tune => Box::new(TuneQuestion { search, cases: vec![survey.case.clone()?], policy_key: None }),
        };
        Ok(Self { stage, question, budget, trials, numbers })
    }
}

/// Whether a stage uses a trial. Tuning trials are kept apart, since only fresh ones can confirm a gain.
fn is_relevant(stage: SurveyStage, deployments: &[Deployment], trial: &Trial) -> bool {
    let is_tuning = trial.spec.stage == Some(SurveyStage::Tune);
    // Steady and inspection trials run only once, so one that the lab lost must not count.
    let is_lost = matches!(trial.outcome, TrialOutcome::Lost(_));
    match trial.spec.purpose {
        _ if stage == SurveyStage::Tune || is_tuning => stage == SurveyStage::Tune && is_tuning,
        _ if !deployments.contains(&trial.spec.deployment) => false,
        TrialPurpose::Steady => stage == SurveyStage::Scale && !is_lost,
        TrialPurpose::Inspect => stage == SurveyStage::Explain && !is_lost,
        _ => true,
    }
}

/// The SLOs as the first stage resolved them. None if it found no server to measure.
fn resolved_goals(survey: &SurveyQuestion, history: &[Trial]) -> Option<Vec<SloSpec>> {
    let slos = survey.resolved_slos(history).filter(|_| was_measured(&survey.deployment, history))?;
    Some(slos.iter().map(SloSpec::from).collect())
}

/// Whether a deployment's search has begun, and has not ended in a fatal error.
fn was_measured(deployment: &Deployment, history: &[Trial]) -> bool {
    let last =
        history.iter().rfind(|trial| is_relevant(SurveyStage::Capacity, std::slice::from_ref(deployment), trial));
    last.is_some_and(|last| probe::fatal_error(std::slice::from_ref(last)).is_none())
}
