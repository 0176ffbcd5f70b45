//! Finds the best deployment: a screening chooses one of many, and fresh interleaved measurements against the baseline
//! confirm or reject it. docs/method/tune.md gives the method.

mod model;
mod progress;
mod question;
mod result;
mod search;
mod space;

use corewise_model::deployment::Deployment;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialSpec, TunePhase};

use self::progress::CaseProgress;
pub use self::question::TuneQuestion;
use self::space::SMALL_CASE;
pub use self::space::{Case, Knob, with_setting};
use crate::driver::replicate::seconds;
use crate::driver::{Driver, Focus};
use crate::{Question, probe};

/// The shares of a case's time for its screening: in a policy whose deployments will all be confirmed, and otherwise.
const SMALL_SCREEN_SHARE: f64 = 0.25;
const SCREEN_SHARE: f64 = 0.5;
/// The share of the time for the effects of single settings, if several have changed.
const EFFECTS_SHARE: f64 = 0.17;

impl Question for TuneQuestion {
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        let cases = self.progress(history);
        let of_phase = |phase, round: Vec<TrialSpec>| {
            (!round.is_empty())
                .then(|| round.into_iter().map(|spec| TrialSpec { phase: Some(phase), ..spec }).collect())
        };
        let next_in_replicate = || {
            let last = &history.last()?.spec;
            let (phase, index) = (last.phase?, cases.iter().position(|state| state.case.has(&last.deployment))?);
            of_phase(phase, self.driver(&cases, index, phase, history).next_in_replicate(&[]))
        };
        let usable = || cases.iter().enumerate().filter(|(_, state)| state.is_usable(&state.case.baseline));
        let screen = |(index, state): (usize, &CaseProgress)| {
            let driver = self.driver(&cases, index, TunePhase::Screen, history);
            let is_open = state.trials(TunePhase::Effects).is_empty() && state.trials(TunePhase::Confirm).is_empty();
            let search = (is_open && self.is_screened(state.case)).then(|| self.screening(&cases, index, history))?;
            let (group, seconds) = search.next_group(driver.budget, driver.left())?;
            of_phase(TunePhase::Screen, driver.start(&group, seconds))
        };
        let effects = |(index, state): (usize, &CaseProgress)| {
            let is_open =
                self.cases.len() == 1 && self.is_screened(state.case) && state.trials(TunePhase::Confirm).is_empty();
            let winner = is_open.then(|| self.challenger(&cases, index, history))??;
            let others = state.case.changes(&winner).map(|(knob, _)| state.case.deployment_without(&winner, &knob.key));
            let all: Vec<_> =
                [state.case.deployment(&winner)].into_iter().chain(others).filter(|it| state.is_usable(it)).collect();
            let driver = self.driver(&cases, index, TunePhase::Effects, history);
            // Effects are for information, so they never overrun their time.
            of_phase(TunePhase::Effects, (all.len() > 2 && driver.left() > 0.0).then(|| driver.start_next(&all))?)
        };
        let confirm = |(index, state): (usize, &CaseProgress)| {
            let rivals = self.rivals(&cases, index, history).into_iter().map(|combo| state.case.deployment(&combo));
            let all: Vec<_> = [state.case.baseline.clone()].into_iter().chain(rivals).collect();
            of_phase(TunePhase::Confirm, self.driver(&cases, index, TunePhase::Confirm, history).start_next(&all))
        };
        if self.fatal_error(history).is_some() {
            return Vec::new();
        }
        let start =
            || usable().find_map(screen).or_else(|| usable().find_map(effects)).or_else(|| usable().find_map(confirm));
        next_in_replicate().or_else(start).unwrap_or_default()
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let result = result::build(self, history);
        CommandResult { error: self.fatal_error(history).or(result.error), ..result }
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.search.resolve(history)
    }
}

impl TuneQuestion {
    /// Any deployment may fail to run, except the first baseline.
    fn fatal_error(&self, history: &[Trial]) -> Option<CommandError> {
        let is_baseline = |deployment: &Deployment| self.cases.first().is_some_and(|case| case.baseline == *deployment);
        let of_baseline = || probe::unusable(history.iter().rfind(|trial| is_baseline(&trial.spec.deployment))?);
        probe::lab_error(history).or_else(of_baseline)
    }

    fn driver<'a>(&self, cases: &'a [CaseProgress], index: usize, phase: TunePhase, history: &[Trial]) -> Driver<'a> {
        let (state, whole) = (&cases[index], self.search.budget.as_secs_f64());
        let (each, trials) = (whole / cases.len() as f64, state.trials(phase));
        let spent = |cases: &[CaseProgress], phase| {
            cases.iter().map(|it| seconds(&it.trials(phase)) - it.lost(phase)).sum::<f64>()
        };
        // The confirmations share what all that ran before them has left.
        let left = || {
            whole
                - spent(cases, TunePhase::Screen)
                - spent(cases, TunePhase::Effects)
                - spent(&cases[..index], TunePhase::Confirm)
        };
        let (focus, budget) = match phase {
            TunePhase::Screen if state.case.size() <= SMALL_CASE => (Focus::Screen, SMALL_SCREEN_SHARE * each),
            TunePhase::Screen => (Focus::Screen, SCREEN_SHARE * each),
            TunePhase::Effects => (Focus::Confirm, EFFECTS_SHARE * each),
            TunePhase::Confirm => (Focus::Confirm, left() / (cases.len() - index) as f64),
        };
        Driver {
            search: &state.search,
            focus,
            history: trials,
            budget: budget + state.lost(phase),
            slos: self.slos(history),
        }
    }
}
