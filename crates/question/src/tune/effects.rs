//! Measures what each changed setting contributes, by alternating the winner with copies that have one setting
//! reverted.

use corewise_model::results::tune::{EffectMetric, SettingEffect};

use super::space::{Case, Combination, Knob};
use crate::compare::driver::{Driver, Stop};
use crate::compare::rounds::{self, Rounds};
use crate::compare::runner::TrialRunner;

/// Trials are shortened until about this many rounds fit. If half as many rounds of capacity readings do not fit,
/// throughput is measured instead.
const TARGET_ROUNDS: f64 = 10.0;

/// None if only one setting changed, or if there is no time for two rounds.
pub fn measure(
    driver: &mut Driver,
    runner: &TrialRunner,
    case: &Case,
    winner: &Combination,
    seconds: f64,
) -> Result<Option<Rounds>, Stop> {
    let others: Vec<_> = case.changes(winner).map(|(knob, _)| case.deployment_without(winner, &knob.key)).collect();
    let each = seconds / (others.len() + 1) as f64;
    let runner = runner.shortened(each / TARGET_ROUNDS / 2.0).with_restart_time(driver);
    if others.len() < 2 || each < runner.cost_of_probe() + 2.0 * runner.cost_of_burst() {
        return Ok(None);
    }
    let is_affordable = each >= TARGET_ROUNDS / 2.0 * runner.cost_of_reading();
    let metric = if is_affordable { EffectMetric::Capacity } else { EffectMetric::Throughput };
    let until = driver.spent + seconds;
    // A deployment that does not run has no effect to show, and the result says so.
    let mut unusable = Vec::new();
    let mut deployments = vec![case.deployment(winner)];
    for other in others {
        deployments.extend(driver.probe_or_skip(other, &mut unusable)?);
    }
    let mut rounds = Rounds::new(runner, metric, deployments);
    match rounds::repeat(driver, (2, until), |driver| rounds.run_round_skipping(driver, &mut unusable)) {
        Err(Stop::Unusable(_)) => Ok(None),
        other => other.map(|()| Some(rounds)),
    }
}

/// The effect of each changed setting. `pairs` are the rounds of the winner against the baseline.
pub fn of(case: &Case, winner: &Combination, measured: Option<&Rounds>, pairs: &Rounds) -> Vec<SettingEffect> {
    let is_alone = case.changes(winner).count() == 1;
    let rounds = if is_alone { Some(pairs) } else { measured };
    let effect = |(knob, value): (&Knob, &String)| {
        let without = if is_alone { case.baseline.clone() } else { case.deployment_without(winner, &knob.key) };
        let ratio = |rounds: &Rounds| rounds.ratio(rounds.find(&case.deployment(winner))?, rounds.find(&without)?);
        SettingEffect {
            key: knob.key.clone(),
            from: knob.baseline.clone(),
            to: value.clone(),
            ratio: rounds.and_then(ratio),
            of: rounds.map_or(EffectMetric::Capacity, |rounds| rounds.metric),
        }
    };
    case.changes(winner).map(effect).collect()
}
