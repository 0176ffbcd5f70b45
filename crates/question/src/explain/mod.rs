//! Finds a server's bottleneck: its capacity on few and on many cores, and a profile at saturation on each.

mod inspection;
mod result;

use corewise_model::deployment::Deployment;
use corewise_model::results::CommandResult;
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::Span;

pub use self::result::of_run;
use crate::doubts::one_of_each_code;
use crate::scale::sweep::{self, DeploymentSearch, Sweep};
use crate::{CapacityQuestion, Question};

/// The share of the time budget for the capacity searches.
const SEARCH_SHARE: f64 = 0.6;

pub struct ExplainQuestion {
    /// The capacity search to run on each deployment. Its budget covers the whole question.
    pub search: CapacityQuestion,
    /// The deployment on few cores and on many, or only one of them.
    pub deployments: Vec<Deployment>,
    /// The hardware events to count, one list for each trial.
    pub passes: Vec<Vec<String>>,
}

impl Question for ExplainQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        let budget = self.search.budget.as_secs_f64() / self.deployments.len() as f64;
        self.sweep().next(history, |search| inspection::next(search, &self.passes, budget, history))
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let mut searches = self.sweep().searches(history);
        searches.retain(|search| !search.trials.is_empty());
        let capacity = |deployment: &Deployment| {
            searches.iter().find(|search| search.deployment == deployment)?.objectives().first()?.capacity
        };
        let slo = self.slos(history).and_then(|slos| slos.into_iter().next());
        let details = result::of_trials(history, None, capacity, slo);
        // If no load meets the SLO, that is something to explain and not an error.
        let unexplained = || searches.last().filter(|_| details.is_none())?.result.error.clone();
        let error = searches.iter().find_map(DeploymentSearch::fatal_error).or_else(unexplained);
        let inspections = history.iter().rev().filter(|trial| trial.spec.purpose == TrialPurpose::Inspect);
        let doubts =
            sweep::doubts(&searches, self.search.budget).into_iter().chain(inspections.flat_map(inspection::doubts));
        CommandResult::new(details, one_of_each_code(doubts.filter(result::affects_findings)), error)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.sweep().slos(history)
    }
}

impl ExplainQuestion {
    fn sweep(&self) -> Sweep<'_> {
        let budget = Span::from_secs(SEARCH_SHARE * self.search.budget.as_secs_f64());
        Sweep { search: CapacityQuestion { budget, ..self.search.clone() }, deployments: &self.deployments }
    }
}
