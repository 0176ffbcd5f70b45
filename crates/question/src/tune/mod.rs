//! Finds the best deployment: a search chooses one, and fresh paired measurements against the baseline confirm or
//! reject it. docs/method/tune.md gives the method.

mod effects;
mod model;
mod question;
mod result;
mod search;
mod space;

use corewise_model::results::tune::EffectMetric;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialSpec};

use self::question::MIN_ROUNDS;
pub use self::question::TuneQuestion;
use self::result::{CaseProgress, Progress};
use self::search::Search;
use self::space::SMALL_CASE;
pub use self::space::{Case, Knob, with_setting};
use crate::compare::driver::{Driver, Stop, finish};
use crate::compare::rounds::{self, Rounds};
use crate::compare::runner::TrialRunner;
use crate::{CapacityQuestion, Lab, Question};

/// This many leaders may fail to run before the baseline is left without a challenger.
const MAX_CHALLENGER_ATTEMPTS: usize = 6;

impl Question for TuneQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        self.drive(&mut Driver::replay(history, self.search.seed), &mut Progress::default()).err()?.next_trial()
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        self.drive_and_conclude(Driver::replay(history, self.search.seed)).unwrap_or_else(CommandResult::from)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        let opened = self.open(&mut Driver::replay(history, self.search.seed), self.cases.first()?);
        opened.ok().map(|(runner, _)| vec![runner.slo])
    }

    fn run_to_end(&self, lab: &mut dyn Lab, history: Vec<Trial>) -> Result<CommandResult, CommandError> {
        self.drive_and_conclude(Driver::live(history, self.search.seed, lab))
    }
}

impl TuneQuestion {
    fn drive_and_conclude(&self, mut driver: Driver) -> Result<CommandResult, CommandError> {
        let mut progress = Progress::default();
        let end = self.drive(&mut driver, &mut progress);
        finish(result::build(self, &progress, &driver), end)
    }

    /// The first case's runner, and the budget in seconds that the run started with.
    fn open(&self, driver: &mut Driver, first: &Case) -> Result<(TrialRunner, f64), Stop> {
        let planned = driver.begin(&first.baseline, self.search.budget)?;
        Ok((self.runner(driver, first, &self.search, planned)?, planned))
    }

    fn runner(
        &self,
        driver: &mut Driver,
        case: &Case,
        search: &CapacityQuestion,
        planned: f64,
    ) -> Result<TrialRunner, Stop> {
        let search = CapacityQuestion { scale: case.scale, ..search.clone() };
        TrialRunner::open(driver, &search, &case.baseline, self.trial_seconds(planned))
    }

    fn drive<'a>(&'a self, driver: &mut Driver, progress: &mut Progress<'a>) -> Result<(), Stop> {
        let Some(first) = self.cases.first() else { return Ok(()) };
        let (first_runner, planned) = self.open(driver, first)?;
        let seconds = self.seconds_to_choose(&first_runner, planned);
        for (index, case) in self.cases.iter().enumerate() {
            let runner = match index {
                0 => first_runner.clone(),
                _ if driver.probe_or_skip(case.baseline.clone(), &mut progress.skipped)?.is_none() => continue,
                _ => self.runner(driver, case, &first_runner.search, planned)?,
            };
            self.choose(driver, progress, case, runner, seconds)?;
        }
        self.choose_rivals(driver, progress)?;
        let Progress { cases, skipped } = progress;
        let budget = self.search.budget.as_secs_f64() + cases.iter().map(|state| state.search.lost).sum::<f64>();
        rounds::repeat(driver, (MIN_ROUNDS, budget), |driver| {
            cases.iter_mut().try_for_each(|state| state.pairs.run_round_skipping(driver, skipped))
        })
    }

    /// Finds a case's challenger within `seconds`.
    fn choose<'a>(
        &self,
        driver: &mut Driver,
        Progress { cases, skipped }: &mut Progress<'a>,
        case: &'a Case,
        runner: TrialRunner,
        seconds: f64,
    ) -> Result<(), Stop> {
        // A policy should not change deployments from one mix to the next without a gain.
        let last = cases.last().filter(|_| self.policy_key.is_some());
        let carried = last.and_then(|last| case.locate(&last.search.case.settings(last.challenger.as_ref()?)));
        let preferred = case.knobs.iter().map(|knob| knob.preferred).collect();
        let mut search = Search::new(case, carried.map_or(preferred, |combo| combo.into_iter().map(Some).collect()));
        let for_effects = self.seconds_for_effects(case, seconds);
        if case.has_a_choice() {
            search.run(driver, &runner, seconds - for_effects, skipped)?;
        }
        let mut challenger = None;
        for combo in search.choices(MAX_CHALLENGER_ATTEMPTS).into_iter().filter(|combo| !case.is_baseline(combo)) {
            if driver.probe_or_skip(case.deployment(&combo), skipped)?.is_some() {
                challenger = Some(combo);
                break;
            }
        }
        let effects = challenger.as_ref().map(|combo| effects::measure(driver, &runner, case, combo, for_effects));
        let (effects, rivals) = (effects.transpose()?.flatten(), Vec::from_iter(challenger.clone()));
        let pairs = Rounds::new(runner, EffectMetric::Capacity, []);
        cases.push(CaseProgress { search, challenger, rivals, effects, pairs });
        Ok(())
    }

    /// Decides which deployments are in each case's pairs. For a policy, that includes the challengers of all mixes.
    fn choose_rivals(&self, driver: &mut Driver, Progress { cases, skipped }: &mut Progress) -> Result<(), Stop> {
        let for_policy = cases.iter().filter(|_| self.policy_key.is_some());
        let challengers: Vec<_> =
            for_policy.filter_map(|state| Some(state.search.case.settings(state.challenger.as_ref()?))).collect();
        for state in cases {
            let case = state.search.case;
            let all = case.points().take(if case.size() <= SMALL_CASE { SMALL_CASE as usize } else { 0 });
            for combo in challengers.iter().filter_map(|settings| case.locate(settings)).chain(all) {
                let deployment = case.deployment(&combo);
                let is_settled = case.is_baseline(&combo)
                    || state.rivals.contains(&combo)
                    || skipped.iter().any(|unusable| unusable.deployment == deployment);
                if !is_settled && driver.probe_or_skip(deployment, skipped)?.is_some() {
                    state.rivals.push(combo);
                }
            }
            let rivals = state.rivals.iter().map(|combo| case.deployment(combo));
            let deployments = std::iter::once(case.baseline.clone()).chain(rivals);
            state.pairs = Rounds::new(state.pairs.runner.clone(), EffectMetric::Capacity, deployments);
        }
        Ok(())
    }
}
