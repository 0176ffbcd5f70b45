//! The tuning question, and how its budget is divided between the search, the settings' effects and the confirmation
//! pairs.

use corewise_model::units::Span;

use super::space::{Case, SMALL_CASE};
use crate::CapacityQuestion;
use crate::compare::rounds;
use crate::compare::runner::TrialRunner;

/// The share of the budget for the confirmation pairs: the minimum, and the maximum when trials are slow.
const PAIRS_SHARE: (f64, f64) = (0.35, 0.75);
/// With fewer rounds than this, only a very large gain can be confirmed.
const NEEDED_ROUNDS: f64 = 7.0;
/// The rounds that run whatever the budget, since there is no confidence interval without them.
pub const MIN_ROUNDS: usize = 2;
/// The share of the budget that the search keeps even if the minimum rounds need all of it.
const MIN_SEARCH_SHARE: f64 = 0.1;
/// The share of the time before the pairs that goes to the effects of single settings.
const EFFECTS_SHARE: f64 = 0.3;

#[derive(Clone, Debug, PartialEq)]
pub struct TuneQuestion {
    /// The capacity search. Its first SLO is the one tuned for, and its budget covers the whole question.
    pub search: CapacityQuestion,
    pub cases: Vec<Case>,
    /// The one workload key in which the cases differ, if the result is to include a policy.
    pub policy_key: Option<String>,
}

impl TuneQuestion {
    /// The expected duration: the budget, or more if the minimum number of rounds does not fit in it.
    pub fn expected_duration(&self) -> Span {
        let budget = self.search.budget.as_secs_f64();
        let runner = TrialRunner::for_estimates(&self.search, self.trial_seconds(budget));
        let choosing = |case: &Case| {
            let once_each = if case.size() <= SMALL_CASE { case.size() as f64 * runner.cost_of_burst() } else { 0.0 };
            self.seconds_to_choose(&runner, budget).max(once_each)
        };
        let searches: f64 = self.cases.iter().filter(|case| case.has_a_choice()).map(choosing).sum();
        Span::from_secs(budget.max(self.min_seconds(&runner) + searches))
    }

    /// The length of the pairs' trials, in a run with a budget of `planned` seconds.
    pub(super) fn trial_seconds(&self, planned: f64) -> f64 {
        rounds::trial_seconds(PAIRS_SHARE.0 * planned, self.cases.iter().map(|case| self.variants(case)).sum())
    }

    /// The seconds that each case gets before the pairs.
    pub(super) fn seconds_to_choose(&self, runner: &TrialRunner, planned: f64) -> f64 {
        let round = self.total(runner, |runner, variants| variants * runner.cost_of_reading());
        let usual = planned * (1.0 - (NEEDED_ROUNDS * round / planned).clamp(PAIRS_SHARE.0, PAIRS_SHARE.1));
        usual.min(planned - self.min_seconds(runner)).max(MIN_SEARCH_SHARE * planned) / self.cases.len() as f64
    }

    /// The part of a case's seconds that is for its effects.
    pub(super) fn seconds_for_effects(&self, case: &Case, seconds: f64) -> f64 {
        if self.cases.len() == 1 && case.knobs.len() > 1 { EFFECTS_SHARE * seconds } else { 0.0 }
    }

    fn min_seconds(&self, runner: &TrialRunner) -> f64 {
        self.total(runner, |runner, variants| {
            runner.cost_of_opening() + variants * (runner.cost_of_probe() + rounds::cost_of_first(runner, MIN_ROUNDS))
        })
    }

    /// Sums a cost over the cases, given each one's runner and the number of deployments in its pairs.
    fn total(&self, runner: &TrialRunner, cost: impl Fn(&TrialRunner, f64) -> f64) -> f64 {
        self.cases.iter().map(|case| cost(&runner.with_scale(case.scale), self.variants(case))).sum()
    }

    /// The number of deployments in a case's pairs. For a policy it is a guess, as the challengers are not yet known.
    fn variants(&self, case: &Case) -> f64 {
        let rivals = if self.policy_key.is_some() { self.cases.len().min(2) } else { 1 };
        if case.size() <= SMALL_CASE { case.size().max(2) as f64 } else { 1.0 + rivals as f64 }
    }
}
