//! The parameters of a survey.

use corewise_model::deployment::Deployment;
use corewise_model::results::host::HostCheckResult;
use corewise_model::slo::Slo;
use corewise_model::trial::{SurveyStage, Trial};

use crate::tune::Case;
use crate::{CapacityQuestion, Question};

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

impl SurveyQuestion {
    /// The SLOs with the absolute limits that the capacity stage resolved. All stages use them.
    pub(super) fn resolved_slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        let opening = history.iter().take_while(|trial| trial.spec.stage == Some(SurveyStage::Capacity)).count();
        self.search.slos(&history[..opening])
    }
}
